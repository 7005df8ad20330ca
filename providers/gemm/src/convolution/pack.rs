//! Changes of layout ahead of a convolution's kernel.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use kernweave_provider::network::Convolution;
use kernweave_provider::services::{Kernel, Memory, Module};
use kernweave_provider::{Call, Result, Setup};
use serde::{Deserialize, Serialize};

use super::as_product;
use super::patches::{Patches, narrowed};
use crate::WIDEST_ACCESS;
use crate::arguments::Arguments;
use crate::fused::{FusedGemm, Product};
use crate::launch::Workspace;
use crate::numbers::{Number, Numbers};

pub(super) const PACK: &str = include_str!("pack.cuh");
const THREADS: usize = 256;
/// Of 16-bit elements, they fill a cache line of one channel.
const ROWS_TOGETHER: usize = 64;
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
        let [images, weights] =
            [Patches::of(convolution), Patches::of_weights(convolution, TAP_BY_TAP)]
                .map(|patches| patches.folding(self.folded));
        // A sector that two warps share costs several times as much to write.
        let unit = if images.packed().shape[1] > images.piece() { 2 } else { 1 };
        [Patches { unit, ..images }, weights]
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

/// The kernel that packs these `matrices` of the images and of the weights, if there are any.
pub(super) fn source(matrices: [Option<Patches>; 2], gemm: &FusedGemm) -> String {
    let [images, weights] = matrices.map(|matrix| {
        matrix.map_or_else(String::new, |it| {
            let Walk { pieces, run, abreast, deep } = Walk::of(it);
            let matrix = it.declaration();
            format!("pack<{matrix}, {pieces}, {run}, {abreast}, {deep}>(packing, rows, group)")
        })
    });
    if images.is_empty() && weights.is_empty() {
        return String::new();
    }
    format!(
        "#define KW_PACKING_NUMBERS{}\n\
         #define KW_PACK_IMAGES(packing, rows, group) {images}\n\
         #define KW_PACK_WEIGHTS(packing, rows, group) {weights}\n\n{PACK}",
        numbers(matrices, gemm).members(),
    )
}

fn numbers(matrices: [Option<Patches>; 2], gemm: &FusedGemm) -> Numbers {
    let [images, weights] = matrices.map(|matrix| matrix.map_or(0, Patches::rows));
    let mut numbers = Numbers::default();
    numbers
        .unsigned("IMAGE_ROWS", Number::new(images, gemm.has_free_sizes()))
        .unsigned("WEIGHT_ROWS", Number::fixed(weights));
    numbers
}

/// How threads share a matrix. `pack.cuh` says what the numbers mean.
struct Walk {
    pieces: usize,
    run: usize,
    abreast: usize,
    deep: usize,
}

impl Walk {
    fn of(matrix: Patches) -> Self {
        let (pieces, run) = (matrix.packed().strides[3] / matrix.piece(), matrix.pixel_run());
        let is_along_k = matrix.is_interleaved() || matrix.positions == [1; 2];
        let abreast = run.min(pieces.next_power_of_two()).max(2);
        Self { pieces, run, abreast, deep: if is_along_k { 1 } else { ROWS_TOGETHER / run } }
    }

    fn threads(&self, rows: usize) -> usize {
        (rows / self.run).next_multiple_of(self.deep) * self.pieces.next_multiple_of(self.abreast)
    }
}

/// Gives a convolution's kernel its images and its weights, or copies of them.
pub(super) struct Packer {
    kernel: Option<Kernel>,
    places: [Place; 2],
    numbers: Numbers,
}

enum Place {
    AsGiven,
    /// So many `groups` fill it on each run.
    Workspace {
        start: usize,
        groups: usize,
    },
    /// The plan keeps a constant's copy.
    Kept(Memory),
}

impl Packer {
    pub fn new(
        (setup, module): (&Setup<'_>, &Module),
        matrices: [Option<Patches>; 2],
        gemm: &FusedGemm,
        has_constant_weights: bool,
        workspace: &mut Workspace,
    ) -> Result<Self> {
        let kernel =
            matrices.iter().any(Option::is_some).then(|| module.kernel("pack_operands", 0));
        let mut packer = Self {
            kernel: kernel.transpose()?,
            places: [const { Place::AsGiven }; 2],
            numbers: numbers(matrices, gemm),
        };
        for (nth, matrix) in matrices.into_iter().enumerate() {
            let Some(matrix) = matrix else { continue };
            let (walk @ Walk { pieces, .. }, rows) = (Walk::of(matrix), matrix.rows());
            let (groups, bytes) =
                (walk.threads(rows).div_ceil(THREADS), rows * pieces * WIDEST_ACCESS);
            packer.places[nth] = if nth == 1 && has_constant_weights {
                let make = |from| {
                    let to = setup.allocate(bytes)?;
                    // SAFETY: the constant is the weights, and the memory was made for their copy.
                    unsafe {
                        packer.launch(null_mut(), [[null(); 2], [from, to.pointer()]], [0, groups])
                    }?;
                    module.read("packed").map(|_| to)
                };
                let key =
                    format!("jit {} {} {rows}×{pieces}", matrix.declaration(), matrix.images.dtype);
                Place::Kept(setup.repacked(nth, &key, make)?)
            } else {
                Place::Workspace { start: workspace.reserve(bytes), groups }
            };
        }
        Ok(packer)
    }

    /// Enqueues what is packed on each run, and gives the addresses that the kernel reads.
    ///
    /// # Safety
    /// As for `Prepared::enqueue`.
    pub unsafe fn enqueue(&self, call: &Call<'_>) -> Result<[*const c_void; 2]> {
        let given = |nth| call.pointer::<c_void>(nth).cast_const();
        let [(images, image_groups), (weights, weight_groups)] =
            [0, 1].map(|nth| match self.places[nth] {
                Place::AsGiven => (given(nth), 0),
                Place::Kept(ref memory) => (memory.pointer().cast_const(), 0),
                Place::Workspace { start, groups } => {
                    (call.workspace().wrapping_byte_add(start).cast_const(), groups)
                }
            });
        let ends = [[given(0), images], [given(1), weights]];
        // SAFETY: the caller's promise, and the workspace has room for each copy that has groups.
        unsafe { self.launch(call.stream(), ends, [image_groups, weight_groups]) }?;
        Ok([images, weights])
    }

    /// # Safety
    /// Each operand that has `groups` lies at the first of its `ends`, and the second has room for its copy.
    unsafe fn launch(
        &self,
        stream: *mut c_void,
        ends: [[*const c_void; 2]; 2],
        groups: [usize; 2],
    ) -> Result<()> {
        let all = (groups[0] + groups[1]) as u32;
        let Some(kernel) = self.kernel.as_ref().filter(|_| all > 0) else { return Ok(()) };
        let members = [Arguments::pointers(ends.into_iter().flatten()), (groups[1] as u64).into()];
        let arguments =
            Arguments::new(members.into_iter().chain(self.numbers.arguments())).into_bytes();
        // SAFETY: the caller's promise, and those are the kernel's `PackingArguments`.
        unsafe { kernel.launch(stream, [all, 1, 1], THREADS as u32, &arguments) }
    }
}
