//! Describes an epilogue's operands to `epilogue.cuh`, which does the rest.

use std::hash::Hash;

use kernweave_provider::{DType, Layout};

use super::staging::{STEP, Staging};
use super::{Combine, EpilogueOperand, Over, Role, TopK, top_k};
use crate::axes::Coefficient;
use crate::fused::{FusedGemm, Indexed};
use crate::hopper::HOPPER;
use crate::in_cuda;
use crate::numbers::{DIVISOR, Number, Numbers};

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

/// The words of the workspace in which the warps leave so many `parts` of each of a total's `results`.
#[derive(Clone, Copy)]
pub(super) struct Partials {
    start: usize,
    pub end: usize,
    parts: usize,
    pub results: usize,
}

const OPERANDS: &str = include_str!("operands.cuh");
const TOTALS: &str = include_str!("totals.cuh");
const EPILOGUE: &str = include_str!("epilogue.cuh");

impl FusedGemm {
    /// Changes with the fixed parts of an epilogue's source, which a provider's version must cover.
    pub fn source_version() -> impl Hash {
        (HOPPER, DIVISOR, OPERANDS, TOTALS, top_k::TEMPLATE, EPILOGUE)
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
        let Self { products, siblings, sum_type, .. } = *self;
        let (sizes @ [_, m, n, _], (declarations, numbers)) =
            (self.sizes(), self.declarations(tile));
        let fixed = ["BATCH", "M", "N", "K"].into_iter().zip(sizes).filter(|it| !it.1.is_free);
        let fixed = String::from_iter(fixed.map(|(name, it)| format!("{name} = {}, ", it.value)));
        let (WarpTile { blocks, block_stride, columns, .. }, staging) = (tile, self.staging(tile));
        let Staging { mapped_bytes, slot_bytes, slots, ref maps, ref offsets } = staging;
        let (maps, stages_itself) = (maps.len(), offsets.iter().flatten().count() > maps.len());
        let unrolled =
            self.function.lines().count() <= LONGEST_UNROLLED && self.spans.combines.is_empty();
        let mut source = format!(
            "{HOPPER}\n{DIVISOR}\n\
             typedef {sum_type} Sum;\n\
             constexpr int {fixed}M_FACTOR = {}, N_FACTOR = {}, MOST_COLUMNS = {};\n\
             constexpr int PRODUCTS = {products}, SIBLINGS = {siblings}, OPERANDS = {};\n\
             constexpr int BLOCKS = {blocks}, BLOCK_STRIDE = {block_stride}, COLUMNS = {columns};\n\
             constexpr int SLOT_BYTES = {slot_bytes}, MAPPED_BYTES = {mapped_bytes}, AHEAD = {slots};\n\
             constexpr int SPAN = {}, SPAN_TOTALS = {};\n\
             constexpr bool FREE_COLUMNS = {}, GROUPED = {}, UNROLLED = {unrolled}, STAGES_ITSELF = {stages_itself};\n\
             #define KW_FREE_SIZES {}\n\
             #define KW_EPILOGUE_NUMBERS{}\n\
             #define KW_MAPS {maps}\n\n{}\n{OPERANDS}\n{TOTALS}\n{}\n{declarations}",
            m.factor(),
            n.factor(),
            if n.is_free { i32::MAX as usize } else { n.value },
            self.operands.len(),
            if self.spans.combines.is_empty() { STEP[1] } else { self.spans.columns },
            self.spans.combines.len(),
            n.is_free,
            self.groups.is_some(),
            u8::from(self.has_free_sizes()),
            numbers.members(),
            self.function,
            top_k::TEMPLATE,
        );
        let spans = self.spans.combines.iter().enumerate();
        let spans =
            String::from_iter(spans.map(|(nth, combine)| format!(" each({nth}, {combine:?})")));
        source += &format!("#define KW_SPANS(each){spans}\n");
        let acc = match (products, self.summand) {
            _ if !self.links.is_empty() => "acc[0][at]",
            (1, None) => "acc[0][at]",
            (1, Some(_)) => "acc[0][at], 0",
            _ => "acc[0][at], acc[1][at]",
        };
        source + &format!("#define KW_ACCUMULATORS(at) {acc}\n\n{EPILOGUE}")
    }

    /// The struct `Operand0` and those after it, and the numbers in `Operands`.
    pub(super) fn declarations(&self, tile: WarpTile) -> (String, Numbers) {
        let ([batch, m, n, _], mut numbers) = (self.sizes(), Numbers::default());
        numbers.signed("BATCH", batch).signed("M", m).signed("N", n);
        let (staging, partials) = (self.staging(tile), self.partials(tile));
        let (mut source, mut lists) = (String::new(), [const { String::new() }; 4]);
        for (nth, operand) in self.operands.iter().enumerate() {
            let (list, declaration) = match operand.role {
                Role::Input => (0, self.matrix(nth, &staging, &mut numbers)),
                Role::LinkInput(_) => (3, self.matrix(nth, &staging, &mut numbers)),
                Role::Output => (1, self.matrix(nth, &staging, &mut numbers)),
                Role::Total(Combine::Positions, _) | Role::Positions | Role::Kept => continue,
                Role::Total(combine, over) => {
                    let partials = partials[nth].expect("it is a total");
                    (2, self.total(nth, (combine, over), partials, &mut numbers))
                }
            };
            source += &declaration;
            lists[list] += &format!(" each({nth})");
        }
        for (name, list) in ["INPUTS", "OUTPUTS", "TOTALS"].into_iter().zip(lists) {
            source += &format!("#define KW_{name}(each){list}\n");
        }
        (source, numbers)
    }

    /// For each operand that is a total.
    pub(super) fn partials(&self, tile: WarpTile) -> Vec<Option<Partials>> {
        let (down, across) = (self.batch * self.m.div_ceil(STEP[0]), self.n.div_ceil(tile.columns));
        let mut last = Partials { start: 0, end: 0, parts: 0, results: 0 };
        let place = |operand: &EpilogueOperand| {
            let Role::Total(combine, over) = operand.role else { return None };
            let [parts, results] = match over {
                Over::Everything => [down * across, 1],
                Over::EachRow => [across, self.batch * self.m],
                Over::EachColumn => [down, self.n],
            };
            let words = match combine {
                Combine::ExpMax | Combine::Positions => return Some(last),
                Combine::TopK(count) => {
                    TopK { count, dtype: operand.dtype, columns: self.n }.words()
                }
                Combine::Argmax | Combine::ExpSum => 2,
                _ => 1,
            };
            // A state may hold words of 64 bits.
            let start = last.end.next_multiple_of(2);
            last = Partials { start, end: start + parts * results * words, parts, results };
            Some(last)
        };
        self.operands.iter().map(place).collect()
    }

    fn total(
        &self,
        nth: usize,
        (combine, over): (Combine, Over),
        Partials { start, parts, results, .. }: Partials,
        numbers: &mut Numbers,
    ) -> String {
        let (dtype, is_single) = (self.operands[nth].dtype, results == 1);
        let [start, parts, results] = [start, parts, results]
            .map(|it| numbers.spell("operands", Number::new(it, self.has_free_sizes())));
        let head = format!(
            "struct Partials{nth} {{
    static constexpr bool SINGLE = {is_single};
    KW_INLINE u64 start(const Operands &operands) {{ return {start}; }}
    KW_INLINE u64 parts(const Operands &operands) {{ return {parts}; }}
    KW_INLINE u64 results(const Operands &operands) {{ return {results}; }}
}};
struct Operand{nth} : Total<{nth}, Over::{over:?}, Partials{nth}"
        );
        if let Combine::TopK(count) = combine {
            let reducer = TopK { count, dtype, columns: self.n }.reducer();
            return format!("{head}, Combine::TopK, {reducer}> {{}};\n");
        }
        let finish = match dtype {
            DType::I64 => "i64 rounded(u32 x) { return x; }".to_owned(),
            DType::F32 => "f32 rounded(f32 x) { return x; }".to_owned(),
            _ => format!("{dtype} rounded(f32 x) {{ return f32_to_{dtype}(x); }}"),
        };
        format!("{head}, Combine::{combine:?}> {{\n    KW_INLINE {finish}\n}};\n")
    }

    /// Whether an `operand`'s columns are whole runs of `count` elements, at which tiles start.
    fn has_runs_down(&self, operand: &EpilogueOperand, count: usize) -> bool {
        let mut steps = operand.columns.strides().chain([operand.offset, self.m]);
        self.groups.is_none()
            && operand.indexed.is_none()
            && operand.rows.has_runs(count)
            && operand.alignment >= count * operand.dtype.size()
            && steps.all(|step| step.is_multiple_of(count))
    }

    fn matrix(&self, nth: usize, staging: &Staging, numbers: &mut Numbers) -> String {
        let operand = &self.operands[nth];
        let (slot_offset, map) =
            (staging.offsets[nth], staging.maps.iter().position(|map| map.0 == nth));
        let (EpilogueOperand { dtype, rows, columns, first, offset, .. }, varies_down) =
            (operand, self.varies_down(operand));
        let (size, layout) = (dtype.size(), columns.layout());
        let is_dense = layout == Layout::dense(&[self.n]);
        // The rows of a narrow result share their sectors anyway.
        let has_lines = is_dense && self.n > STEP[1];
        let lies_down = rows.is_contiguous() || operand.indexed.is_some_and(|it| it.pitch == 1);
        let access = match operand.role {
            Role::Input if map.is_some() => "Mapped",
            Role::Input if slot_offset.is_some() => "Staged",
            Role::Output if size <= 2 && operand.has_runs(8) => "Eights",
            Role::Output if size == 2 && self.has_runs_down(operand, 8) => "EightsDown",
            Role::Output if size == 2 && self.has_runs_down(operand, 4) => "FoursDown",
            Role::Output if size <= 2 && lies_down => "LinesDown",
            Role::Output if size <= 2 && has_lines && operand.has_runs(2) => "EvenLines",
            Role::Output if size <= 4 && has_lines && !operand.has_runs(2) => "Lines",
            _ if operand.has_runs(2) => "Pairs",
            _ => "Singles",
        };
        let slot_offset = slot_offset.unwrap_or(0);
        let map = map.map_or_else(String::new, |map| {
            let varies = staging.maps[map].1.axes[2][0] > 1;
            format!("static constexpr int MAP = {map}, VARIES_BY_BATCH = {varies};\n    ")
        });
        let level = if operand.role == Role::Output { columns.level() } else { 1 };
        let (element, free) = (in_cuda(*dtype), self.free);
        let (contiguous, is_whole) = (columns.is_contiguous(), layout.len() == self.n);
        let [first, width, offset] = [*first, layout.len(), *offset]
            .map(|it| numbers.spell("operands", Number::new(it, free.n && it > 0)));

        // Dense rows of a fixed length are as far apart at every size.
        let pitch = if !free.n && is_dense { self.n } else { 1 };
        let mut spell = |coefficient, is_free| match coefficient {
            Coefficient::Divisor(it) => numbers.spell_divisor("operands", Number::new(it, is_free)),
            Coefficient::Stride(it) => {
                numbers.spell("operands", Number::new(it, free.m && it != 1 && it != pitch))
            }
        };
        let mut row_start = rows.offset("row", |it| spell(it, free.m));
        let column_start = columns.offset("column", |it| spell(it, free.n));
        let mut scattering = String::new();
        if let Some(Indexed { len, pitch }) = operand.indexed {
            let positions = &self.operands[nth + 1];
            let at = positions.rows.offset("row", |it| spell(it, free.m));
            row_start += &format!(
                " + position(operands, row) * {}",
                spell(Coefficient::Stride(pitch), free.m)
            );
            let [first, len] = [positions.offset, len]
                .map(|it| numbers.spell("operands", Number::new(it, free.m)));
            scattering = format!(
                "KW_INLINE u64 position(const Operands &operands, u32 row) {{ return ((const i64 *)operands.pointer[INDEX + 1])[{first} + {at}]; }}
    KW_INLINE bool has_row(const Operands &operands, u32 row) {{ return position(operands, row) < {len}; }}
    "
            );
        }
        format!(
            "struct Operand{nth} : Matrix<{nth}, {element}, Access::{access}, {varies_down}, {contiguous}, {is_whole}, {level}, {slot_offset}> {{
    {map}{scattering}KW_INLINE int first(const Operands &operands) {{ return {first}; }}
    KW_INLINE int width(const Operands &operands) {{ return {width}; }}
    KW_INLINE u64 row_start(const Operands &operands, u32 row) {{ return {offset} + {row_start}; }}
    KW_INLINE u64 column_start(const Operands &operands, u32 column) {{ return {column_start}; }}
}};
"
        )
    }
}
