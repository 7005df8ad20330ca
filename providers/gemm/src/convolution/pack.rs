//! Changes of layout ahead of a convolution's kernel.

use std::ffi::c_void;
use std::ptr::null_mut;

use kernweave_provider::network::Convolution;
use kernweave_provider::services::{Kernel, Memory, Module};
use kernweave_provider::{Call, Error, ErrorKind, Result, Setup};
use serde::{Deserialize, Serialize};

use super::as_product;
use super::patches::{Patches, narrowed};
use crate::WIDEST_ACCESS;
use crate::arguments::Arguments;
use crate::fused::{FusedGemm, Product};

pub(super) const PACK: &str = include_str!("pack.cuh");
const KERNELS: [&str; 2] = ["pack_images", "pack_weights"];
const THREADS: usize = 256;
/// Weights with their axes in this order are packed as OHWI.
pub(super) const TAP_BY_TAP: [usize; 4] = [0, 1, 2, 3];

/// Copies the images to channels-last order, in whole pieces.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Repacking {
    /// The axes whose taps become channels of the copy.
    folded: [bool; 2],
}

impl Repacking {
    /// Taps are folded where windows do not overlap, which costs no memory, and where the channels alone
    /// would not fill a piece. `None` if the copy would far outweigh the images and the result.
    pub fn of(convolution: &Convolution) -> Option<Self> {
        let (patches, window) = (Patches::of(convolution), convolution.window);
        let [down, across] = [0, 1].map(|axis| window.size[axis] <= window.stride[axis]);
        let across = across || patches.channels() < patches.piece();
        // Folding down alone would change the order of K.
        let repacking = Self { folded: [down && across, across] };
        let [copy, input, output] =
            [repacking.matrices(convolution)[0].packed(), convolution.input, convolution.output]
                .map(|it| it.shape.into_iter().fold(1, usize::saturating_mul));
        (copy <= (2 * (input + output)).min(1 << 32)).then_some(repacking)
    }

    /// What is packed of the images, and of the weights.
    pub fn matrices(self, convolution: &Convolution) -> [Patches; 2] {
        [Patches::of(convolution), Patches::of_weights(convolution, TAP_BY_TAP)]
            .map(|patches| patches.folding(self.folded))
    }

    /// The convolution of the copies, and its product.
    pub fn apply(self, convolution: &Convolution, gemm: &FusedGemm) -> (Convolution, FusedGemm) {
        let mut packed = convolution.clone();
        [packed.input, packed.weights] = self.matrices(convolution).map(Patches::packed);
        packed.window = (0..2).filter(|&axis| self.folded[axis]).fold(packed.window, narrowed);
        let Product { sizes: [.., k], matrices: [_, b, _], .. } = as_product(&packed);
        (packed, FusedGemm { k, b, ..gemm.clone() })
    }
}

/// The kernel that packs the `nth` operand.
pub(super) fn source(nth: usize, matrix: Patches) -> String {
    let (name, rows, matrix) = (KERNELS[nth], rows_together(matrix), matrix.declaration());
    format!(
        "extern \"C\" __global__ void {name}(const Packing packing) {{ pack<{matrix}, {rows}>(packing); }}\n"
    )
}

fn rows_together(matrix: Patches) -> usize {
    if matrix.is_interleaved() || matrix.positions == [1; 2] { 1 } else { 64 }
}

/// An operand that the kernel reads a copy of.
pub(super) struct Packer {
    operand: usize,
    kernel: Kernel,
    groups: u32,
    to: Place,
}

enum Place {
    Workspace(usize),
    /// The plan keeps a constant's copy.
    Kept(Memory),
}

impl Packer {
    /// `reserve` gives so many bytes a place in the workspace.
    pub fn new(
        (setup, module): (&Setup<'_>, &Module),
        (operand, is_constant): (usize, bool),
        matrix: Patches,
        reserve: impl FnOnce(usize) -> usize,
    ) -> Result<Self> {
        let pieces = matrix.packed().shape[1] / matrix.piece();
        let rows = matrix.rows().next_multiple_of(rows_together(matrix));
        let bytes = matrix.rows() * pieces * WIDEST_ACCESS;
        let packer = Self {
            operand,
            kernel: module.kernel(KERNELS[operand], 0)?,
            groups: (rows * pieces.next_multiple_of(2)).div_ceil(THREADS) as u32,
            to: match is_constant {
                true => Place::Kept(setup.allocate(bytes)?),
                false => Place::Workspace(reserve(bytes)),
            },
        };
        if let Place::Kept(memory) = &packer.to {
            let changes = || Error::new(ErrorKind::Provider, "an operand is no constant");
            let from = setup.constant(operand).ok_or_else(changes)?;
            // SAFETY: the constant is the operand, and the memory was made for its copy.
            unsafe { packer.launch(null_mut(), [from, memory.pointer()]) }?;
            module.read("packed")?;
        }
        Ok(packer)
    }

    /// Enqueues the packing if it is due on each run, and gives the copy's address.
    ///
    /// # Safety
    /// As for `Prepared::enqueue`.
    pub unsafe fn enqueue(&self, call: &Call<'_>) -> Result<*const c_void> {
        match self.to {
            Place::Kept(ref memory) => Ok(memory.pointer()),
            Place::Workspace(start) => {
                let to = call.workspace().wrapping_byte_add(start).cast_const();
                // SAFETY: the caller's promise, and that much of the workspace is reserved.
                unsafe { self.launch(call.stream(), [call.pointer(self.operand), to]) }?;
                Ok(to)
            }
        }
    }

    /// # Safety
    /// The operand lies at the first of the `ends`, and the second has room for its copy.
    unsafe fn launch(&self, stream: *mut c_void, ends: [*const c_void; 2]) -> Result<()> {
        let packing = Arguments::pointers(ends).into_bytes();
        // SAFETY: the caller's promise, and those are the kernel's `Packing`.
        unsafe { self.kernel.launch(stream, [self.groups, 1, 1], THREADS as u32, &packing) }
    }
}
