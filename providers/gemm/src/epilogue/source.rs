//! Describes an epilogue's operands to `epilogue.cuh`, which does the rest.

use std::hash::Hash;

use kernweave_provider::DType;

use super::staging::{STEP, Staging};
use super::{EpilogueOperand, Over, Role};
use crate::fused::FusedGemm;
use crate::hopper::HOPPER;

/// An epilogue with more lines than this stays a loop, which bounds its code and its compile time.
const LONGEST_UNROLLED: usize = 150;

/// The accumulators that one warp holds for each product.
///
/// They are blocks of 16 rows, one after another. A block is in the order in which `mma.sync` and
/// `wgmma` leave it: four accumulators for every 8 columns.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct WarpTile {
    /// The number of blocks.
    pub blocks: usize,
    /// The rows from the start of one block to that of the next.
    pub block_stride: usize,
    /// The columns of each block: a multiple of 32. A tile starts at a multiple of it.
    pub columns: usize,
    /// The shared memory that the warp has for staging inputs, 128-byte aligned.
    pub ring_bytes: usize,
    /// Whether the GPU has Hopper's TMA.
    pub copy_engine: bool,
}

impl WarpTile {
    /// A tile of `blocks` blocks of `columns` columns, `block_stride` rows apart.
    pub fn new(blocks: usize, block_stride: usize, columns: usize, ring_bytes: usize) -> Self {
        Self { blocks, block_stride, columns, ring_bytes, copy_engine: false }
    }

    /// Lets TMA load the inputs.
    pub fn with_copy_engine(self) -> Self {
        Self { copy_engine: true, ..self }
    }
}

const OPERANDS: &str = include_str!("operands.cuh");
const EPILOGUE: &str = include_str!("epilogue.cuh");

impl FusedGemm {
    /// Changes with the fixed parts of an epilogue's source, which a provider's version must cover.
    pub fn source_version() -> impl Hash {
        (HOPPER, OPERANDS, EPILOGUE)
    }

    /// CUDA C++, to follow [the prelude](kernweave_provider::services::Compiler::prelude), that defines:
    ///
    /// - `Sum`, and the sizes `BATCH`, `M`, `N`, `K`, `PRODUCTS` and `SIBLINGS`.
    /// - `Operands`, which [`LoadedEpilogue::operands`](super::LoadedEpilogue::operands) fills, and `TensorMap`.
    /// - `Ring`: the address of a warp's shared memory. Its `open()` is called once, before all else.
    /// - `TilePlace`: the batch, row and column of a tile's first element, which may lie beyond the result.
    /// - `prefetch_tile(operands, place)`, which starts bringing the inputs into the L2 cache. That
    ///   pays only where the ring cannot be used until the accumulators are done.
    /// - `start_tile(operands, place, ring)`, which starts copying them to the warp's shared memory.
    /// - `finish_tile(operands, place, ring, acc)`, to follow that, with `Sum acc[PRODUCTS][TILE_SUMS]`.
    ///
    /// A whole warp calls each function.
    pub fn epilogue_source(&self, tile: WarpTile) -> String {
        let Self { batch, m, n, k, products, siblings, sum_type, .. } = *self;
        let (WarpTile { blocks, block_stride, columns, .. }, staging) = (tile, self.staging(tile));
        let Staging { mapped_bytes, slot_bytes, slots, ref maps, ref offsets } = staging;
        let (maps, stages_itself) = (maps.len(), offsets.iter().flatten().count() > maps.len());
        let unrolled = self.function.lines().count() <= LONGEST_UNROLLED;
        let mut source = format!(
            "{HOPPER}\n\
             typedef {sum_type} Sum;\n\
             constexpr int BATCH = {batch}, M = {m}, N = {n}, K = {k};\n\
             constexpr int PRODUCTS = {products}, SIBLINGS = {siblings}, OPERANDS = {};\n\
             constexpr int BLOCKS = {blocks}, BLOCK_STRIDE = {block_stride}, COLUMNS = {columns};\n\
             constexpr int SLOT_BYTES = {slot_bytes}, MAPPED_BYTES = {mapped_bytes}, AHEAD = {slots};\n\
             constexpr bool UNROLLED = {unrolled}, STAGES_ITSELF = {stages_itself};\n\
             #define KW_MAPS {maps}\n\n{}\n{}\n",
            self.operands.len(),
            self.function,
            OPERANDS,
        );
        let (mut lists, mut partials) = ([const { String::new() }; 3], 0);
        for (nth, operand) in self.operands.iter().enumerate() {
            let (list, description) = match operand.role {
                Role::Input => (0, self.matrix(nth, operand, &staging)),
                Role::Output => (1, self.matrix(nth, operand, &staging)),
                Role::Total(combine, over) => {
                    let (dtype, start) = (operand.dtype, partials);
                    let [parts, results] = self.partials(over, tile);
                    partials += parts * results;
                    let base = format!("Total<{nth}, Combine::{combine:?}, Over::{over:?}");
                    let rounded =
                        if dtype.size() == 4 { String::new() } else { format!("f32_to_{dtype}") };
                    let finish =
                        format!("KW_INLINE {dtype} rounded(f32 x) {{ return {rounded}(x); }}");
                    (2, format!("{base}, {start}, {parts}, {results}> {{\n    {finish}\n}}"))
                }
            };
            source += &format!("struct Operand{nth} : {description};\n");
            lists[list] += &format!(" each({nth})");
        }
        for (name, list) in ["INPUTS", "OUTPUTS", "TOTALS"].into_iter().zip(lists) {
            source += &format!("#define KW_{name}(each){list}\n");
        }
        let acc = if products == 1 { "acc[0][at]" } else { "acc[0][at], acc[1][at]" };
        source + &format!("#define KW_ACCUMULATORS(at) {acc}\n\n{EPILOGUE}")
    }

    /// How many partial results the warps leave for each result of a reduction, and how many of
    /// those there are.
    pub(super) fn partials(&self, over: Over, tile: WarpTile) -> [usize; 2] {
        let (down, across) = (self.batch * self.m.div_ceil(STEP[0]), self.n.div_ceil(tile.columns));
        match over {
            Over::Everything => [down * across, 1],
            Over::EachRow => [across, self.batch * self.m],
            Over::EachColumn => [down, self.n],
        }
    }

    fn matrix(&self, nth: usize, operand: &EpilogueOperand, staging: &Staging) -> String {
        let (slot_offset, map) =
            (staging.offsets[nth], staging.maps.iter().position(|map| map.0 == nth));
        let (EpilogueOperand { dtype, column_stride, .. }, varies_down) =
            (operand, operand.varies_down());
        let access = match operand.role {
            Role::Input if map.is_some() => "Mapped",
            Role::Input if slot_offset.is_some() => "Staged",
            Role::Output if dtype.size() <= 2 && operand.has_runs(8, self.n) => "Eights",
            _ if operand.has_runs(2, self.n) => "Pairs",
            _ => "Singles",
        };
        let slot_offset = slot_offset.unwrap_or(0);
        let map = map.map_or_else(String::new, |map| {
            let varies = staging.maps[map].1.axes[2][0] > 1;
            format!("static constexpr int MAP = {map}, VARIES_BY_BATCH = {varies};\n    ")
        });
        let start = operand.row_start("ull");
        // A buffer of `bool` may hold any byte.
        let element = if *dtype == DType::Bool { "u8".to_owned() } else { dtype.to_string() };
        format!(
            "Matrix<{nth}, {element}, Access::{access}, {varies_down}, {column_stride}, {slot_offset}> {{\n    \
             {map}KW_INLINE u64 row_start(u32 row) {{ return {start}; }}\n}}"
        )
    }
}

impl EpilogueOperand {
    /// An expression in the `u32` `row` for the offset of that row's first element.
    pub(super) fn row_start(&self, u64_suffix: &str) -> String {
        let (mut terms, mut inner) = (Vec::new(), 1);
        for (axis, &(size, stride)) in self.rows.iter().enumerate().rev() {
            if size > 1 && stride > 0 {
                let above = if inner == 1 { "row".to_owned() } else { format!("row / {inner}u") };
                let along = if axis == 0 { above } else { format!("{above} % {size}u") };
                terms.push(format!("{along} * {stride}{u64_suffix}"));
            }
            inner *= size;
        }
        if terms.is_empty() { "0".to_owned() } else { terms.join(" + ") }
    }
}
