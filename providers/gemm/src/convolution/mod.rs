//! Convolutions on tensor cores, as implicit GEMMs: the left operand is never stored.

mod launch;
mod product;
mod source;
mod spans;

use std::fmt;

use kernweave_provider::network::{Convolution, Strided};
use kernweave_provider::{Candidate, DType, GraphView, Offers, Result, Target};
pub(crate) use launch::ConvolutionLaunch;
pub(crate) use product::{as_product, as_rows};
use serde::{Deserialize, Serialize};
pub(crate) use source::TEMPLATES;
use spans::Spans;

use crate::WIDEST_ACCESS;
use crate::fused::{FusedGemm, FusedMatch, WarpTile};
use crate::provider::{Form, check};
use crate::scheduler::Schedule;

/// Quick tuning times this many kernels, the likeliest first. At least one of them gathers.
const LIKELY_KERNELS: usize = 3;

/// With fewer output channels in a group, a tile would be nearly empty.
const FEWEST_FILTERS: usize = 4;

/// The guess where nothing is timed: with fewer output channels in a group, most of a tile is wasted.
const FILTERS_WORTH_A_TILE: usize = 16;

/// A convolution, and the kernel for it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Convolved {
    convolution: Convolution,
    kernel: Kernel,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Kernel {
    /// `mma.sync`, for any layout. Each tap of each window is fetched by itself.
    Gathering(Schedule),
    /// `wgmma`. The pixels under a tile are fetched once for all taps.
    Spanning(Spans),
}

pub(crate) fn offer(graph: GraphView<'_>, target: &Target, offers: &mut Offers) -> Result<()> {
    for (convolution, matched) in FusedMatch::convolutions(graph, offers) {
        let gemm = matched.gemm();
        if let Err(reason) = check(gemm, target).and_then(|()| check_sizes(&convolution, gemm)) {
            if matched.is_bare() {
                offers.decline(matched.product(), reason);
            }
            continue;
        }
        let mut kernels: Vec<_> =
            Spans::ranked(&convolution, gemm, target).into_iter().map(Kernel::Spanning).collect();
        let unlikely = kernels.split_off(kernels.len().min(LIKELY_KERNELS - 1));
        let schedules = Schedule::ranked(gemm, [false; 2], target).into_iter();
        kernels.extend(schedules.filter(|it| it.is_plain()).map(Kernel::Gathering).chain(unlikely));

        let mut offer = matched.offer();
        for (nth, &kernel) in kernels.iter().enumerate() {
            let form =
                Form::Convolution(Convolved { convolution: convolution.clone(), kernel }.into());
            let candidate = Candidate::new(kernel.to_string(), &(gemm, form))?;
            let candidate = candidate.rank(i32::from(gemm.n >= FILTERS_WORTH_A_TILE));
            offer = offer.candidate(if nth < LIKELY_KERNELS {
                candidate
            } else {
                candidate.long_shot()
            });
        }
        if !kernels.is_empty() {
            offers.push(offer);
        }
    }
    Ok(())
}

fn check_sizes(convolution: &Convolution, gemm: &FusedGemm) -> Result<(), String> {
    if gemm.sum_type == DType::F64 {
        return Err("its convolutions on tensor cores take no f64".to_owned());
    }
    if gemm.n < FEWEST_FILTERS {
        return Err(format!("tensor cores need {FEWEST_FILTERS} output channels in each group"));
    }
    let ([images, _, height, width], [down, across]) =
        (convolution.input.shape, convolution.window.pad);
    let padded =
        [images, height + 2 * down, width + 2 * across].into_iter().fold(1, usize::saturating_mul);
    if padded.max(gemm.batch * gemm.b.batch_stride) > 1 << 30 {
        return Err(
            "the padded images have over 2³⁰ pixels, or there are over 2³⁰ weights".to_owned()
        );
    }
    Ok(())
}

impl Convolved {
    /// Whether the weights must first be copied to the workspace, in the layout that `gemm` gives them.
    fn packs_weights(&self, gemm: &FusedGemm) -> bool {
        let Strided { shape: shape @ [_, channels, _, columns], strides, alignment, .. } =
            self.convolution.weights;
        let packed = [gemm.b.column_stride, 1, columns * channels, channels];
        alignment < WIDEST_ACCESS
            || (0..4).any(|axis| shape[axis] > 1 && strides[axis] != packed[axis])
    }
}

/// Whether the channels of each pixel and group are contiguous, in whole pieces of 16 bytes.
fn has_whole_pieces(convolution: &Convolution) -> bool {
    let Strided { dtype, shape, strides, alignment, .. } = convolution.input;
    let steps = [0, 2, 3].into_iter().filter(|&axis| shape[axis] > 1).map(|axis| strides[axis]);
    let is_whole = |count: usize| count.is_multiple_of(WIDEST_ACCESS / dtype.size());
    strides[1] == 1
        && alignment >= WIDEST_ACCESS
        && steps.chain([convolution.weights.shape[1]]).all(is_whole)
}

impl Kernel {
    fn warp_tile(self, gemm: &FusedGemm) -> WarpTile {
        match self {
            Self::Gathering(schedule) => schedule.warp_tile(gemm),
            Self::Spanning(spans) => spans.warp_tile(),
        }
    }

    /// The kernel's name, as a profiler shows it.
    fn symbol(self) -> String {
        match self {
            Self::Gathering(Schedule { rows, columns, .. }) => {
                format!("conv2d_mma_{rows}x{columns}")
            }
            Self::Spanning(Spans { rows, columns, .. }) => format!("conv2d_wgmma_{rows}x{columns}"),
        }
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gathering(schedule) => schedule.fmt(f),
            Self::Spanning(Spans { rows, columns, .. }) => write!(f, "wgmma {rows}×{columns}"),
        }
    }
}
