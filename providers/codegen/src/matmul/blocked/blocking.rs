//! The sizes of a product's tiles and blocks.

use kernweave_core::backend::Capabilities;
use kernweave_core::provider::DType;
use kernweave_jit::build::{IntoValue, TileProduct, Value};

use super::{BLOCKS_IN_A_CHAIN, lies_across};
use crate::loops::{Pieces, even_part};
use crate::matmul::Factors;
use crate::region::{Product, Region};

/// An element is packed once for each tile that needs it, so tiles are as large as the cache allows.
const TILE_ROWS: usize = 256;
const TILE_PANELS: usize = 4;
const BLOCK_BYTES: usize = 1024;
/// The strips that are packed together where the left side lies across its rows, so as to fill vectors.
const BAND_STRIPS: usize = 8;
/// A tile with fewer multiplications is not worth a core of its own.
const LEAST_WORK: usize = 1 << 19;

pub(super) struct Blocking {
    pub tile: [usize; 2],
    /// The rows and the columns whose sums are in registers together.
    pub strip: usize,
    pub panel: usize,
    /// What the sides are packed as.
    pub dtype: DType,
    /// By side.
    pub lies_across: [bool; 2],
    /// Of K. A block is one piece, or several that are each a whole stretch.
    pub pieces: Pieces,
    pub in_block: usize,
}

impl Blocking {
    pub fn new(
        region: &Region,
        product: &Product,
        factors: &dyn Factors,
        capabilities: Capabilities,
    ) -> Self {
        let Product { n, k, sum_type, sides, .. } = *product;
        let (m, stretch) = (product.usual_rows(), factors.stretch(0, 1));
        let in_pairs = capabilities.bf16_pairs
            && sum_type == DType::F32
            && sides.iter().all(|&side| region.operands[side].dtype == DType::BF16)
            && stretch.is_multiple_of(2);
        let dtype = if in_pairs { DType::BF16 } else { sum_type };
        let (strip, panel) = (strip_for(m), panel_for(n, sum_type));
        let lies_across = [0, 1].map(|side| lies_across(region, product, factors, side));
        let with = |[rows, columns, depth]: [usize; 3]| {
            let pieces = Pieces::new(k, stretch, even_part(stretch, depth, depth.min(32)));
            let whole_stretches = if pieces.len == stretch { depth / stretch } else { 1 };
            let in_block = even_part(pieces.count(), whole_stretches, 1);
            let tile = [even_part(m, rows, strip), even_part(n, columns, panel)];
            Self { tile, strip, panel, dtype, lies_across, pieces, in_block }
        };

        let rows = TILE_ROWS.next_multiple_of(strip);
        let mut most = [rows, TILE_PANELS * panel, BLOCK_BYTES / dtype.real().size().max(2)];
        loop {
            let it = with(most);
            let (tiles, units) = (product.tile_count(it.tile), capabilities.units);
            let is_balanced = tiles.is_multiple_of(units)
                || tiles >= 4 * units
                || it.tile[0] * it.tile[1] * k < 2 * LEAST_WORK;
            let fits = it.bytes(sum_type) <= capabilities.private_bytes;
            let sizes = [it.tile[0], it.tile[1], if fits { 0 } else { most[2] / 2 }];
            let can_shrink = (0..3).filter(|&axis| sizes[axis] > [strip, panel, 8][axis]);
            match can_shrink.max_by_key(|&axis| sizes[axis]) {
                Some(2) => most[2] /= 2,
                Some(axis) if !(fits && is_balanced) => most[axis] = sizes[axis] - 1,
                _ => return it,
            }
        }
    }

    /// The blocks of K.
    pub fn count(&self) -> usize {
        self.pieces.count().div_ceil(self.in_block)
    }

    /// That of the deepest block.
    pub fn depth(&self) -> usize {
        self.in_block * self.pieces.len
    }

    pub fn pieces_of<'b>(&self, block: Value<'b>) -> Value<'b> {
        (self.pieces.count().like(block) - block * self.in_block).at_most(self.in_block)
    }

    pub fn depth_of<'b>(&self, block: Value<'b>) -> Value<'b> {
        self.pieces_of(block) * self.pieces.locate(block * self.in_block)[1]
    }

    /// The neighbours along K that one instruction multiplies.
    pub fn terms(&self) -> usize {
        if self.dtype == DType::BF16 { 2 } else { 1 }
    }

    /// The rows of the left side that are packed at a time.
    pub fn band(&self) -> usize {
        (self.strip * if self.lies_across[0] { BAND_STRIPS } else { 1 }).min(self.tile[0])
    }

    fn bytes(&self, sum_type: DType) -> usize {
        let copies = 1 + usize::from(self.count() > BLOCKS_IN_A_CHAIN);
        let lines = self.band() + self.tile[1] * (self.dtype.parts() + 1) / 2 + 16;
        copies * self.tile[0] * self.tile[1] * sum_type.size()
            + lines * self.depth() * self.dtype.size()
    }
}

/// The height of the strips that cover so many `rows` soonest. A step loads a panel's row however few they have.
pub(crate) fn strip_for(rows: usize) -> usize {
    let cost = |&strip: &usize| rows.div_ceil(strip) * (4 * strip.max(3) + 1);
    (1..=TileProduct::MOST_ROWS).min_by_key(cost).expect("the range is not empty")
}

/// The width of the panels that cover so many `columns` of sums.
pub(crate) fn panel_for(columns: usize, sum_type: DType) -> usize {
    let size = sum_type.real().size();
    even_part(columns, TileProduct::MOST_BYTES / size, TileProduct::VECTOR_BYTES / size)
}
