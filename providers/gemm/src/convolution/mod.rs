//! Convolutions on tensor cores, as implicit GEMMs: the left operand is never stored.

mod halo;
mod launch;
mod pack;
mod patches;
mod product;
mod source;
mod spans;

use std::fmt;

use halo::Halo;
use kernweave_provider::network::Convolution;
use kernweave_provider::{Candidate, DType, GraphView, Offers, Result, Target};
pub(crate) use launch::ConvolutionLaunch;
use pack::{Repacking, TAP_BY_TAP};
use patches::Patches;
pub(crate) use product::{as_product, as_rows};
use serde::{Deserialize, Serialize};
pub(crate) use source::TEMPLATES;
use spans::Spans;

use crate::fused::{FusedGemm, FusedMatch, WarpTile};
use crate::loader::UNPACKED;
use crate::provider::{Form, check};
use crate::scheduler::{Grid, SUB_TILE, Schedule};

/// Quick tuning times this many kernels of the likeliest family, and one of each other.
const LIKELY_KERNELS: usize = 3;

/// With fewer output channels in a group, a tile would be nearly empty.
const FEWEST_FILTERS: usize = 4;

/// The guess where nothing is timed: with fewer output channels in a group, most of a tile is wasted.
const FILTERS_WORTH_A_TILE: usize = 8;

/// With fewer input channels in a group, most of a K block of one tap is wasted, and a halo is likely best.
const CHANNELS_WORTH_A_K_BLOCK: usize = 16;

/// With fewer input or output channels, memory bounds a product, and a copy of the images cannot pay.
const WIDTH_WORTH_A_COPY: usize = 256;

/// A convolution, and the kernels for it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Convolved {
    convolution: Convolution,
    repacking: Option<Repacking>,
    kernel: Kernel,
    has_constant_weights: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Kernel {
    /// `mma.sync`, for any layout. Each tap of each window is fetched by itself.
    Gathering(Schedule),
    /// `mma.sync`, for few channels in any layout. The lines under a tile are fetched once for all taps.
    Halo(Halo),
    /// `wgmma`. The pixels under a tile are fetched once for all taps, a K block of channels at a time.
    Spanning(Spans),
}

pub(crate) fn offer(graph: GraphView<'_>, target: &Target, offers: &mut Offers) -> Result<()> {
    for (convolution, mut matched) in FusedMatch::convolutions(graph, offers) {
        if target.has_free_sizes() {
            matched.free_rows();
        }
        let gemm = matched.gemm();
        if let Err(reason) = check(gemm, target).and_then(|()| check_sizes(&convolution, gemm)) {
            if matched.is_bare() {
                offers.decline(matched.product(), reason);
            }
            continue;
        }
        let (mut offer, mut likely) = (matched.offer(), LIKELY_KERNELS);
        let has_constant_weights = matched.constant_sides()[1];
        let families = families(&convolution, gemm, target);
        let of_family = Candidate::family(gemm)?;
        for &(repacking, ref kernels) in &families {
            for (nth, &kernel) in kernels.iter().enumerate() {
                let convolution = convolution.clone();
                let convolved = Convolved { convolution, repacking, kernel, has_constant_weights };
                let candidate =
                    of_family(convolved.to_string(), &Form::Convolution(convolved.into()))?;
                let candidate = candidate.rank(i32::from(gemm.n >= FILTERS_WORTH_A_TILE));
                offer =
                    offer.candidate(if nth < likely { candidate } else { candidate.long_shot() });
            }
            likely = 1;
        }
        if !families.is_empty() {
            offers.push(offer);
        }
    }
    Ok(())
}

/// The kernels of each kind that can run `convolution`, the likeliest to be fastest first. Where the images'
/// layout rules out the best kind, one family runs it on a copy, and the tuner weighs that against the others.
fn families(
    convolution: &Convolution,
    gemm: &FusedGemm,
    target: &Target,
) -> Vec<(Option<Repacking>, Vec<Kernel>)> {
    let [spans, halos, gathering] = kernels(convolution, gemm, target);
    let patches = Patches::of(convolution);
    let repacking = Repacking::of(convolution).filter(|_| spans.is_empty());
    let copied = repacking.map(|it| it.apply(convolution, gemm));
    let copied = copied.filter(|(convolution, gemm)| check_sizes(convolution, gemm).is_ok());
    // Images in whole pieces can gain only the first kind from a copy.
    let gains = if patches.has_whole_pieces() { 1 } else { 3 };
    let mut repacked = copied.into_iter().flat_map(|it| kernels(&it.0, &it.1, target)).take(gains);
    let repacked = (repacking, repacked.find(|it| !it.is_empty()).unwrap_or_default());

    let mut families = vec![(None, spans), repacked, (None, gathering)];
    let is_narrow = patches.channels() < CHANNELS_WORTH_A_K_BLOCK || gemm.n <= SUB_TILE / 2;
    families.insert(if is_narrow { 0 } else { 2 }, (None, halos));
    if patches.has_pieces_of_pixels() && gemm.n.min(gemm.k) < WIDTH_WORTH_A_COPY {
        families.rotate_right(1);
    }
    families.retain(|(_, kernels)| !kernels.is_empty());
    families
}

/// Those that span, those with a halo, and those that gather.
fn kernels(convolution: &Convolution, gemm: &FusedGemm, target: &Target) -> [Vec<Kernel>; 3] {
    let schedules = Schedule::ranked(gemm, [false; 4], target).into_iter();
    [
        Spans::ranked(convolution, gemm, target).into_iter().map(Kernel::Spanning).collect(),
        Halo::ranked(convolution, gemm, target).into_iter().map(Kernel::Halo).collect(),
        schedules.filter(|it| it.packing == UNPACKED).map(Kernel::Gathering).collect(),
    ]
}

fn check_sizes(convolution: &Convolution, gemm: &FusedGemm) -> Result<(), String> {
    if gemm.sum_type == DType::F64 {
        return Err("its convolutions on tensor cores take no f64".to_owned());
    }
    if gemm.n < FEWEST_FILTERS && convolution.weights.shape[1] < CHANNELS_WORTH_A_K_BLOCK {
        return Err(format!(
            "tensor cores need {FEWEST_FILTERS} output or {CHANNELS_WORTH_A_K_BLOCK} input channels in each group"
        ));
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

/// The output pixels that shared memory is laid out for. With a free number of images, a tile may start anywhere in one.
fn most_rows(gemm: &FusedGemm) -> usize {
    if gemm.has_free_sizes() { usize::MAX } else { gemm.m }
}

impl Convolved {
    /// What the kernel sees of the convolution and of its `given` product.
    fn packed(&self, given: &FusedGemm) -> (Convolution, FusedGemm) {
        match self.repacking {
            Some(repacking) => repacking.apply(&self.convolution, given),
            None => (self.convolution.clone(), given.clone()),
        }
    }

    /// Of the images and of the weights: what must be packed before the kernel runs.
    fn packings(&self) -> [Option<Patches>; 2] {
        let order = match self.kernel {
            Kernel::Halo(halo) => halo.order_of_weights(),
            _ => TAP_BY_TAP,
        };
        let (images, weights) = match self.repacking.map(|it| it.matrices(&self.convolution)) {
            Some([images, weights]) => (Some(images), weights),
            None => (None, Patches::of_weights(&self.convolution, order)),
        };
        // Repacking makes the padding of a filter part of K, so that must be zeros.
        let is_padded = images.is_some() && !weights.depth().is_multiple_of(weights.piece());
        [images, (is_padded || !weights.is_packed()).then_some(weights)]
    }
}

impl Kernel {
    fn warp_tile(self, gemm: &FusedGemm) -> WarpTile {
        match self {
            Self::Gathering(schedule) => schedule.warp_tile(gemm),
            Self::Halo(halo) => halo.warp_tile(gemm),
            Self::Spanning(spans) => spans.warp_tile(gemm),
        }
    }

    /// `None` if each group has one tile.
    fn grid<'a>(self, convolution: &Convolution, gemm: &'a FusedGemm) -> Option<Grid<'a>> {
        match self {
            Self::Gathering(schedule) => Some(Grid::new(gemm, schedule)),
            Self::Halo(_) => None,
            Self::Spanning(spans) => Some(spans.grid(convolution, gemm)),
        }
    }

    /// The kernel's name, as a profiler shows it.
    fn symbol(self) -> String {
        match self {
            Self::Gathering(Schedule { rows, columns, .. }) => {
                format!("conv2d_mma_{rows}x{columns}")
            }
            Self::Halo(Halo { rows, .. }) => format!("conv2d_halo_{rows}x{SUB_TILE}"),
            Self::Spanning(Spans { rows, columns, .. }) => format!("conv2d_wgmma_{rows}x{columns}"),
        }
    }
}

impl fmt::Display for Convolved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kernel {
            Kernel::Gathering(schedule) => schedule.fmt(f),
            Kernel::Halo(Halo { rows, .. }) => write!(f, "halo {rows}×{SUB_TILE}"),
            Kernel::Spanning(spans) => spans.schedule().fmt(f),
        }?;
        f.write_str(if self.repacking.is_some() { ", repacked" } else { "" })
    }
}
