//! Describes an epilogue's operands to `epilogue.cuh`, which does the rest.

use super::{FusedGemm, Operand, Over, Role};

/// A warp's sums come in blocks of this many rows.
const BLOCK_ROWS: usize = 16;

/// An epilogue with more lines than this stays a loop, which bounds its code and its compile time.
const LONGEST_UNROLLED: usize = 150;

/// The sums that one warp holds for each product.
///
/// They are blocks of 16 rows, one after another. A block is in the order in which `mma.sync` and
/// `wgmma` leave it: four sums for every 8 columns.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct WarpTile {
    /// The number of blocks.
    pub blocks: usize,
    /// The rows from the start of one block to that of the next.
    pub block_stride: usize,
    /// The columns of each block: a multiple of 32. A tile starts at a multiple of it.
    pub columns: usize,
}

impl WarpTile {
    /// A tile of `blocks` blocks of `columns` columns, `block_stride` rows apart.
    pub fn new(blocks: usize, block_stride: usize, columns: usize) -> Self {
        Self { blocks, block_stride, columns }
    }
}

impl FusedGemm {
    /// The fixed parts of an epilogue's source, for a provider's version to cover.
    #[doc(hidden)]
    pub const TEMPLATES: [&str; 2] = [include_str!("operands.cuh"), include_str!("epilogue.cuh")];
    /// CUDA C++, to follow [the prelude](crate::services::Compiler::prelude), that defines:
    ///
    /// - `Sum`, and the sizes `BATCH`, `M`, `N`, `K`, `PRODUCTS` and `SIBLINGS`.
    /// - `Operands`: a pointer for each of the epilogue's operands, and then one to the workspace.
    /// - `finish_tile(operands, sums, batch, row, column)`. A whole warp calls it with its tile's
    ///   `Sum sums[PRODUCTS][TILE_SUMS]` and first element, which may lie beyond the result.
    /// - `prefetch_tile(operands, batch, row, column)`, which starts fetching what that will read.
    pub fn epilogue_source(&self, tile: WarpTile) -> String {
        let Self { batch, m, n, k, products, siblings, sum_type, .. } = *self;
        let WarpTile { blocks, block_stride, columns } = tile;
        let unrolled = self.function.lines().count() <= LONGEST_UNROLLED;
        let mut source = format!(
            "typedef {sum_type} Sum;\n\
             constexpr int BATCH = {batch}, M = {m}, N = {n}, K = {k};\n\
             constexpr int PRODUCTS = {products}, SIBLINGS = {siblings}, OPERANDS = {};\n\
             constexpr int BLOCKS = {blocks}, BLOCK_STRIDE = {block_stride}, COLUMNS = {columns};\n\
             constexpr bool UNROLLED = {unrolled};\n\n{}\n{}\n",
            self.operands.len(),
            self.function,
            Self::TEMPLATES[0],
        );
        let (mut lists, mut partials) = ([const { String::new() }; 3], 0);
        for (nth, operand) in self.operands.iter().enumerate() {
            let (list, description) = match operand.role {
                Role::Input => (0, self.matrix(nth, operand)),
                Role::Output => (1, self.matrix(nth, operand)),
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
        let sums = if products == 1 { "sums[0][at]" } else { "sums[0][at], sums[1][at]" };
        source + &format!("#define KW_SUMS(at) {sums}\n\n{}", Self::TEMPLATES[1])
    }

    /// How many partial results the warps leave for each result of a reduction, and how many of
    /// those there are.
    pub(super) fn partials(&self, over: Over, tile: WarpTile) -> [usize; 2] {
        let (down, across) =
            (self.batch * self.m.div_ceil(BLOCK_ROWS), self.n.div_ceil(tile.columns));
        match over {
            Over::Everything => [down * across, 1],
            Over::EachRow => [across, self.batch * self.m],
            Over::EachColumn => [down, self.n],
        }
    }

    fn matrix(&self, nth: usize, operand: &Operand) -> String {
        let Operand { dtype, ref rows, column_stride, alignment, .. } = *operand;
        let moving = || rows.iter().filter(|&&(size, stride)| size > 1 && stride > 0);
        let runs_of = |count: usize| {
            column_stride == 1
                && alignment >= count * dtype.size()
                && moving().map(|axis| axis.1).chain([self.n]).all(|step| step % count == 0)
        };
        let varies_down = moving().next().is_some();
        let access = match () {
            _ if varies_down && dtype.size() <= 2 && runs_of(8) => "Eights",
            _ if runs_of(2) => "Pairs",
            _ => "Singles",
        };
        let (mut terms, mut inner) = (Vec::new(), 1);
        for (axis, &(size, stride)) in rows.iter().enumerate().rev() {
            if size > 1 && stride > 0 {
                let above = if inner == 1 { "row".to_owned() } else { format!("row / {inner}u") };
                let along = if axis == 0 { above } else { format!("{above} % {size}u") };
                terms.push(format!("{along} * {stride}ull"));
            }
            inner *= size;
        }
        let start = if terms.is_empty() { "0".to_owned() } else { terms.join(" + ") };
        // A buffer of `bool` may hold any byte.
        let element = if dtype == crate::DType::Bool { "u8".to_owned() } else { dtype.to_string() };
        format!(
            "Matrix<{nth}, {element}, Access::{access}, {varies_down}, {column_stride}> {{\n    \
             KW_INLINE u64 row_start(u32 row) {{ return {start}; }}\n}}"
        )
    }
}
