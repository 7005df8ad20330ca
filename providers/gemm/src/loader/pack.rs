//! Copies a side that has no whole pieces to a layout that has, so that it reaches the fast loaders.

use std::ffi::c_void;

use kernweave_provider::Result;
use kernweave_provider::matmul::Matrix;
use kernweave_provider::services::{Kernel, Module};
use serde::{Deserialize, Serialize};

use super::{Loader, Side};
use crate::WIDEST_ACCESS;
use crate::arguments::Arguments;
use crate::fused::FusedGemm;
use crate::numbers::Numbers;
use crate::scheduler::{K_BLOCK_BYTES, SUB_TILE};

pub(super) const PACK: &str = include_str!("pack.cuh");
const THREADS: u32 = 128;

/// When a side is packed.
#[derive(Clone, Copy, Hash, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Packing {
    Never,
    /// Into the workspace.
    EachRun,
    /// A constant, into memory that the plan keeps.
    Once,
}

/// For the left and the right side, and then for those of a summand.
pub(crate) type Packings = [Packing; 4];
pub(crate) const UNPACKED: Packings = [Packing::Never; 4];

impl FusedGemm {
    /// The product that is left after `packing`.
    pub(crate) fn packed(&self, packing: Packings) -> Self {
        let mut packed = self.clone();
        let [left, right] = self.sides();
        if packing[0] != Packing::Never {
            packed.a = left.packed();
        }
        if packing[1] != Packing::Never {
            (packed.b, packed.paired) =
                (right.packed().transposed(), self.paired.and(Some(self.n)));
        }
        if let Some((summand, second)) = self.summand.zip(self.second_product()) {
            let Self { a, b, .. } =
                second.packed([packing[2], packing[3], Packing::Never, Packing::Never]);
            packed.summand = Some(summand.with_sides(a, b));
        }
        packed
    }

    /// The ways to pack it that are worth weighing, given which sides are `constant`.
    pub(crate) fn packings(&self, constant: [bool; 4]) -> Vec<Packings> {
        let second = self.second_product();
        let with = |packs_own_sides: bool| {
            let mut packing = UNPACKED;
            for (nth, side) in self.sides_with(second.as_ref()).enumerate() {
                // A summand's side must lie as the first product's does, and packing lays it along K.
                let along_k =
                    packing[side.nth] != Packing::Never || self.sides()[side.nth].along_k();
                let is_usable = side.has_whole_pieces() && side.along_k() == along_k;
                let packs = !is_usable && (packs_own_sides || nth >= 2) && side.can_be_packed();
                packing[nth] = match (packs, constant[nth]) {
                    (false, _) => Packing::Never,
                    (true, true) => Packing::Once,
                    (true, false) => Packing::EachRun,
                };
            }
            packing
        };
        let mut packings = vec![with(false), with(true)];
        packings.dedup();
        packings
    }

    /// The kernels that do the `packing`, each with its side's number.
    pub(crate) fn packing_source(&self, packing: Packings) -> String {
        let kernel = |(nth, (side, _)): (usize, (Side<'_>, Packing))| {
            let (name, products) = (format!("AsGiven{nth}"), side.products());
            format!(
                "{}extern \"C\" __global__ void pack_{nth}(const Packing<{name}> packing) {{ pack<{name}, {products}>(packing); }}\n",
                side.stored(&name, Loader::Registers, None).0,
            )
        };
        let second = self.second_product();
        let sides = self.sides_with(second.as_ref()).zip(packing).enumerate();
        let kernels = String::from_iter(sides.filter(|(_, it)| it.1 != Packing::Never).map(kernel));
        if kernels.is_empty() { kernels } else { format!("{PACK}\n{kernels}") }
    }
}

impl Side<'_> {
    fn can_be_packed(self) -> bool {
        !self.is_virtual() && self.gemm.siblings == 1 && self.sub_tiles() < 1 << 31
    }

    pub fn packed_bytes(self) -> usize {
        self.distinct_matrices() * self.shape()[1] * self.k_blocks() * K_BLOCK_BYTES
    }

    /// All that decides its packed copy.
    pub fn packing_key(self) -> String {
        let [_, outer, k] = self.shape();
        let sizes = [self.distinct_matrices(), outer, k];
        format!("jit lines {:?}", (self.matrix(), sizes, self.paired()))
    }

    fn packed(self) -> Matrix {
        let dtype = self.matrix().dtype;
        let pitch = self.k_blocks() * K_BLOCK_BYTES / dtype.size();
        let batch_stride = if self.distinct_matrices() > 1 { self.shape()[1] * pitch } else { 0 };
        Matrix::new(dtype, [batch_stride, pitch, 1], WIDEST_ACCESS)
    }

    fn k_blocks(self) -> usize {
        (self.gemm.k * self.matrix().dtype.size()).div_ceil(K_BLOCK_BYTES)
    }

    fn distinct_matrices(self) -> usize {
        if self.matrix().batch_stride == 0 { 1 } else { self.shape()[0] }
    }

    /// Those whose columns it holds.
    fn products(self) -> usize {
        if self.paired().is_some() { 2 } else { 1 }
    }

    /// The sub-tiles that packing goes through, each with a group of its own.
    fn sub_tiles(self) -> usize {
        let down = (self.shape()[1] / self.products()).div_ceil(SUB_TILE);
        self.distinct_matrices() * self.products() * down * self.k_blocks()
    }
}

pub(super) struct Packer {
    kernel: Kernel,
    groups: u32,
    numbers: Numbers,
}

impl Packer {
    /// For the side with this `number`.
    pub fn new((number, side): (usize, Side<'_>), module: &Module) -> Result<Self> {
        Ok(Self {
            kernel: module.kernel(&format!("pack_{number}"), 0)?,
            groups: side.sub_tiles() as u32,
            numbers: side.stored("", Loader::Registers, None).1,
        })
    }

    /// # Safety
    /// The side lies at the first of the `ends`, and the second has room for it.
    pub unsafe fn enqueue(&self, stream: *mut c_void, ends: [*const c_void; 2]) -> Result<()> {
        let [from, to] = ends.map(Arguments::pointer);
        let from = Arguments::new([from].into_iter().chain(self.numbers.arguments()));
        let packing = Arguments::new([from, to]).into_bytes();
        // SAFETY: the caller's promise.
        unsafe { self.kernel.launch(stream, [self.groups, 1, 1], THREADS, &packing) }
    }
}
