//! A convolution as a batch of products, one for each group, with a row for each output pixel.

use kernweave_provider::matmul::Matrix;
use kernweave_provider::network::{Convolution, Strided};
use kernweave_provider::{Layout, Value};

use crate::WIDEST_ACCESS;
use crate::fused::Product;

/// K runs tap by tap, with the channels innermost. The left operand has no strides, since it is never
/// stored. The right operand is the weights as they must be packed: OHWI, each filter on 16 bytes.
pub(crate) fn as_product(convolution: &Convolution) -> Product {
    let Strided { dtype, shape: [images, outputs, down, across], .. } = convolution.output;
    let (n, k) =
        (outputs / convolution.groups, convolution.weights.shape[1..].iter().product::<usize>());
    let pitch = k.next_multiple_of(WIDEST_ACCESS / dtype.size());
    let unplaced = Matrix::new(dtype, [0; 3], 1);
    let packed = Matrix::new(dtype, [n * pitch, 1, pitch], WIDEST_ACCESS);
    Product {
        sizes: [convolution.groups, images * down * across, n, k],
        matrices: [unplaced, packed, unplaced],
        groups: None,
    }
}

/// An operand of the epilogue with the axes of that product's rows, and then that of its columns.
pub(crate) fn as_rows(convolution: &Convolution, value: Value<'_>) -> Option<Layout> {
    let Strided { shape, strides, .. } = convolution.like_output(value)?;
    let filters = shape[1] / convolution.groups;
    let [images, down, across] = [0, 2, 3].map(|axis| (shape[axis], strides[axis]));
    let groups = (convolution.groups, filters * strides[1]);
    Some(Layout::from_axes([groups, images, down, across, (filters, strides[1])], 0))
}
