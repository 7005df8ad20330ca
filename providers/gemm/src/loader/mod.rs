//! How each side of a product gets into shared memory.

mod lines;
mod loaded;
mod pack;
mod source;

use kernweave_provider::matmul::Matrix;
use kernweave_provider::services::Tiling;
use kernweave_provider::{DType, Layout, Value};
pub use lines::Lines;
pub(crate) use loaded::LoadedSide;
pub(crate) use pack::{Packing, Packings, UNPACKED};

use crate::fused::{FusedGemm, Prologue};
use crate::scheduler::{K_BLOCK_BYTES, MainLoop, SUB_TILE};

pub(crate) const STAGES: &str = concat!(include_str!("stages.cuh"), include_str!("sides.cuh"));
pub(crate) const REGISTERS: &str = include_str!("registers.cuh");
pub(crate) const TMA: &str = include_str!("tma.cuh");
pub(crate) const CP_ASYNC: &str = include_str!("cp_async.cuh");
pub(crate) const PRODUCER: &str = include_str!("producer.cuh");
pub(crate) const TEMPLATES: [&str; 6] = [STAGES, REGISTERS, TMA, CP_ASYNC, PRODUCER, pack::PACK];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Loader {
    Tma,
    CpAsync,
    Registers,
}

/// The left or the right operand. Its "outer" axis is the one that is not K.
#[derive(Clone, Copy)]
pub(crate) struct Side<'a> {
    pub gemm: &'a FusedGemm,
    /// 0 for the left.
    pub nth: usize,
}

impl FusedGemm {
    pub(crate) fn sides(&self) -> [Side<'_>; 2] {
        [0, 1].map(|nth| Side { gemm: self, nth })
    }

    /// Its own, and then those of its [`second`](Self::second_product) product.
    pub(crate) fn sides_with<'a>(
        &'a self,
        second: Option<&'a Self>,
    ) -> impl Iterator<Item = Side<'a>> {
        self.sides().into_iter().chain(second.into_iter().flat_map(Self::sides))
    }
}

impl<'a> Side<'a> {
    /// With the outer axis as its rows.
    pub fn matrix(self) -> Matrix {
        [self.gemm.a, self.gemm.b.transposed()][self.nth]
    }

    /// Its matrices, the length of its outer axis, and K.
    pub fn shape(self) -> [usize; 3] {
        let FusedGemm { batch, m, k, groups, .. } = *self.gemm;
        let columns = self.gemm.first_columns() * if self.paired().is_some() { 2 } else { 1 };
        [[batch, m, k], [groups.map_or(batch, |it| it.count), columns, k]][self.nth]
    }

    /// That of its `input`, with those three axes.
    pub fn layout(self, input: Value<'_>) -> Layout {
        let Matrix { batch_stride, row_stride, column_stride, .. } = self.matrix();
        let axes = self.shape().into_iter().zip([batch_stride, row_stride, column_stride]);
        Layout::from_axes(axes, input.layout().offset())
    }

    pub fn prologue(self) -> &'a Prologue {
        &self.gemm.prologues[self.nth]
    }

    /// Whether its matrix lies nowhere in memory.
    pub fn is_virtual(self) -> bool {
        matches!(self.prologue(), Prologue::Computed(_) | Prologue::Gathered(_))
    }

    pub fn is_gathered(self) -> bool {
        matches!(self.prologue(), Prologue::Gathered(_))
    }

    /// Whether it has scales that change from one K block to the next.
    pub fn is_block_scaled(self) -> bool {
        matches!(self.prologue(), Prologue::Scaled(scales) if scales.axes[2].varies())
    }

    /// Whether its tiles start on multiples of 8 along the outer axis, as lines across K need.
    pub fn has_aligned_tiles(self) -> bool {
        self.nth == 1 || self.gemm.groups.is_none()
    }

    /// How many such operands a sibling has.
    pub fn sources(self) -> usize {
        if self.nth == 0 || self.paired().is_some() { 1 } else { self.gemm.products }
    }

    /// Whether it can be copied 16 bytes at a time into a form that tensor cores read.
    pub fn has_whole_pieces(self) -> bool {
        self.lines().is_some()
    }

    pub fn loader(self, main_loop: MainLoop) -> Loader {
        match main_loop {
            _ if self.is_gathered() => Loader::CpAsync,
            _ if !self.has_whole_pieces() => Loader::Registers,
            MainLoop::MmaSync | MainLoop::Simt => Loader::CpAsync,
            MainLoop::Cooperative | MainLoop::PingPong => Loader::Tma,
        }
    }

    /// Whether the lines of its sub-tiles run along K.
    pub fn along_k(self) -> bool {
        match self.prologue() {
            Prologue::Computed(load) => load.along_k,
            _ => self.lines().is_none_or(|lines| lines.along_k),
        }
    }

    /// Its sub-tiles, as TMA boxes.
    pub fn tiling(self) -> Option<Tiling> {
        let dtype = self.matrix().dtype;
        let sizes = [K_BLOCK_BYTES / dtype.size(), self.box_lines()];
        let mut tiling = self.lines()?.tiling(sizes, K_BLOCK_BYTES);
        tiling.rounds_to_tf32 = dtype == DType::F32;
        Some(tiling)
    }

    pub fn paired(self) -> Option<usize> {
        self.gemm.paired.filter(|_| self.nth == 1)
    }

    /// The lines of a sub-tile that are neighbours in the operand.
    fn box_lines(self) -> usize {
        let interleaved = self.paired().filter(|&width| width < self.gemm.n);
        interleaved.map_or(SUB_TILE, |width| crate::common_power([width, SUB_TILE]))
    }

    fn lines(self) -> Option<Lines> {
        // A box must start where the swizzle's pattern does, and on 16 bytes.
        const SWIZZLED_LINES: usize = 8;
        let is_usable = |lines: &Lines| match lines.along_k {
            true => self.box_lines() >= SWIZZLED_LINES,
            // Tensor cores transpose only 16-bit elements.
            false => {
                self.matrix().dtype.size() == 2
                    && self.has_aligned_tiles()
                    && self.box_lines() == SUB_TILE
                    && self.paired().is_none_or(|width| width.is_multiple_of(8))
            }
        };
        Lines::of(self.matrix(), self.shape()).filter(|it| !self.is_virtual() && is_usable(it))
    }
}
