//! The matrix of patches: a row for each position of a window, with its taps and channels as K.

use kernweave_provider::Layout;
use kernweave_provider::network::{Convolution, Strided, Window};

use crate::WIDEST_ACCESS;

/// `patches.cuh` finds its elements.
#[derive(Clone, Copy)]
pub(super) struct Patches {
    /// Indexed NCHW.
    pub images: Strided,
    pub window: Window,
    pub positions: [usize; 2],
    pub groups: usize,
    /// A packed row takes a multiple of so many pieces.
    pub unit: usize,
}

impl Patches {
    pub fn of(convolution: &Convolution) -> Self {
        let Convolution { input, window, output, groups, .. } = *convolution;
        let [.., down, across] = output.shape;
        Self { images: input, window, positions: [down, across], groups, unit: 1 }
    }

    /// The weights, as images that the window covers once. Their axes are taken in this `order`.
    pub fn of_weights(convolution: &Convolution, order: [usize; 4]) -> Self {
        let Convolution { weights, mut window, .. } = *convolution;
        let mut images = weights;
        images.shape = order.map(|axis| weights.shape[axis]);
        images.strides = order.map(|axis| weights.strides[axis]);
        window.size = [images.shape[2], images.shape[3]];
        (window.stride, window.pad, window.dilation) = ([1; 2], [0; 2], [1; 2]);
        Self { images, window, positions: [1; 2], groups: 1, unit: 1 }
    }

    /// The same, but along the axes that are not `folded` into K, each pixel is a position.
    pub fn folding(mut self, folded: [bool; 2]) -> Self {
        for axis in (0..2).filter(|&axis| !folded[axis]) {
            self.window = narrowed(self.window, axis);
            self.positions[axis] = self.images.shape[2 + axis];
        }
        self
    }

    /// Of one group.
    pub fn channels(self) -> usize {
        self.images.shape[1] / self.groups
    }

    pub fn rows(self) -> usize {
        self.images.shape[0] * self.positions[0] * self.positions[1]
    }

    pub fn depth(self) -> usize {
        self.window.size[0] * self.window.size[1] * self.channels()
    }

    /// The elements in 16 bytes.
    pub fn piece(self) -> usize {
        WIDEST_ACCESS / self.images.dtype.size()
    }

    /// The matrix as `pack.cuh` stores it: channels-last images with a pixel for each position.
    pub fn packed(self) -> Strided {
        let (mut packed, [down, across]) = (self.images, self.positions);
        let channels = self.groups * self.depth().next_multiple_of(self.piece());
        packed.shape = [self.images.shape[0], channels, down, across];
        let pitch = channels.next_multiple_of(self.unit * self.piece());
        packed.strides = [down * across * pitch, 1, across * pitch, pitch];
        packed.alignment = WIDEST_ACCESS;
        packed
    }

    /// Whether a matrix [of weights](Self::of_weights) already lies as it would be packed, but for its padding.
    pub fn is_packed(self) -> bool {
        let (Strided { shape, strides, alignment, .. }, packed) = (self.images, self.packed());
        let filter = Layout::from_axes([2, 3, 1].map(|axis| (shape[axis], strides[axis])), 0);
        alignment >= WIDEST_ACCESS
            && filter.is_dense()
            && (shape[0] == 1 || strides[0] == packed.strides[0])
    }

    /// Whether the channels of each pixel and group are contiguous, in whole pieces of 16 bytes.
    pub fn has_whole_pieces(self) -> bool {
        let Strided { shape, strides, alignment, .. } = self.images;
        let steps = [0, 2, 3].into_iter().filter(|&axis| shape[axis] > 1).map(|axis| strides[axis]);
        strides[1] == 1
            && alignment >= WIDEST_ACCESS
            && steps.chain([self.channels()]).all(|count| count.is_multiple_of(self.piece()))
    }

    /// Whether the matrix is the images themselves, with each channel's pixels in whole pieces. Tensor
    /// cores transpose only 16-bit elements.
    pub fn has_pieces_of_pixels(self) -> bool {
        self.images.dtype.size() == 2 && self.pixel_run() == self.piece()
    }

    /// The neighbouring rows that one aligned access can take of a channel.
    pub fn pixel_run(self) -> usize {
        let Strided { dtype, shape, strides, alignment, .. } = self.images;
        let plane = Layout::from_axes([2, 3].map(|axis| (shape[axis], strides[axis])), 0);
        if self.window != (0..2).fold(self.window, narrowed) || !plane.is_dense() {
            return 1;
        }
        let steps = (0..2).filter(|&axis| shape[axis] > 1).map(|axis| strides[axis]);
        crate::common_power(steps.chain([plane.len(), alignment / dtype.size(), self.piece()]))
    }

    /// Whether a pixel's channels lie closer together than a channel's pixels.
    pub fn is_interleaved(self) -> bool {
        let Strided { shape, strides, .. } = self.images;
        self.channels() > 1 && (2..4).all(|axis| shape[axis] == 1 || strides[1] < strides[axis])
    }

    /// Its type in `patches.cuh`.
    pub fn declaration(self) -> String {
        let Self { images: Strided { shape, strides, .. }, window, positions, groups, .. } = self;
        let [down, across] = [0, 1].map(|axis| {
            let [taps, stride, pad, dilation] =
                [window.size, window.stride, window.pad, window.dilation].map(|pair| pair[axis]);
            let (pixels, positions, step) = (shape[2 + axis], positions[axis], strides[2 + axis]);
            format!("Axis<{pixels}, {positions}, {taps}, {stride}, {pad}, {dilation}, {step}>")
        });
        let (channels, [image_step, channel_step, ..]) = (self.channels(), strides);
        format!("Patches<{down}, {across}, {groups}, {channels}, {image_step}, {channel_step}>")
    }
}

/// The `window` with one tap along an `axis`, which visits each pixel.
pub(super) fn narrowed(mut window: Window, axis: usize) -> Window {
    (window.size[axis], window.stride[axis]) = (1, 1);
    (window.pad[axis], window.dilation[axis]) = (0, 1);
    window
}
