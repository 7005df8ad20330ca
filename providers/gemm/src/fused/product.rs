//! The sizes and layouts of the operations that are products.

use kernweave_provider::matmul::{Gemm, GemmMatch, Matrix};
use kernweave_provider::network::{Convolution, GroupedProduct};
use kernweave_provider::{Task, Value};

use super::Groups;
use crate::{WIDEST_ACCESS, convolution};

/// Where each starts must fit in a part of a group's shared memory.
const MAX_GROUPS: usize = 4000;

/// A `matmul`, a `grouped_matmul` or a convolution, without its epilogue.
#[derive(PartialEq)]
pub(crate) struct Product {
    /// The batch, M, N and K.
    pub sizes: [usize; 4],
    /// A, B and the result.
    pub matrices: [Matrix; 3],
    pub groups: Option<Groups>,
}

impl Product {
    pub(super) fn of(task: Task<'_>) -> Result<Self, String> {
        let mut product = if let Some(it) = Convolution::of(task) {
            convolution::as_product(&it)
        } else if let Some(it) = GroupedProduct::of(task) {
            Self::grouped(task, it)?
        } else {
            let Gemm { batch, m, n, k, a, b, output, .. } = *GemmMatch::bare(task)?.gemm();
            Self { sizes: [batch, m, n, k], matrices: [a, b, output], groups: None }
        };
        for Matrix { alignment, .. } in &mut product.matrices {
            *alignment = WIDEST_ACCESS.min(*alignment);
        }
        Ok(product)
    }

    fn grouped(task: Task<'_>, product: GroupedProduct) -> Result<Self, String> {
        let (GroupedProduct { groups: count, m, n, k, .. }, inputs) = (product, task.inputs());
        if count > MAX_GROUPS {
            return Err(format!("its pipelined kernels take up to {MAX_GROUPS} groups"));
        }
        let matrix = |value: Value<'_>| {
            let mut strides = [0; 3];
            strides[3 - value.layout().rank()..].copy_from_slice(value.layout().strides());
            Matrix::new(value.dtype(), strides, value.alignment())
        };
        let groups =
            Groups { count, dtype: inputs[2].dtype(), stride: inputs[2].layout().strides()[0] };
        let matrices = [inputs[0], inputs[1], task.results()[0]].map(matrix);
        Ok(Self { sizes: [1, m, n, k], matrices, groups: Some(groups) })
    }
}
