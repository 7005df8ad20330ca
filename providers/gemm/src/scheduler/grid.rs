//! Describes the tiles of a product, and who takes which, to the scheduler's templates.

use super::{Partition, Schedule, k_blocks};
use crate::fused::{FusedGemm, Groups};
use crate::numbers::{Number, Numbers};

const TILES: &str = include_str!("tiles.cuh");
const STREAM_K: &str = include_str!("stream_k.cuh");
const GROUPS: &str = include_str!("groups.cuh");
pub(crate) const TEMPLATES: [&str; 3] = [TILES, STREAM_K, GROUPS];

/// A band that runs down has so many rows. One that runs across has so many columns, or else all.
const BAND_LENGTH: usize = 2048;
/// A right operand of this size stays in the L2 cache from one row of tiles to the next.
const CACHED_BYTES: usize = 16 << 20;

/// A product as its scheduler sees it.
#[derive(Clone, Copy)]
pub(crate) struct Grid<'a> {
    pub gemm: &'a FusedGemm,
    pub schedule: Schedule,
    pub batch: Number,
    pub n: Number,
    pub k_blocks: Number,
}

impl<'a> Grid<'a> {
    pub fn new(gemm: &'a FusedGemm, schedule: Schedule) -> Self {
        let [batch, _, n, k] = gemm.sizes();
        Self { gemm, schedule, batch, n, k_blocks: k.map(|_| k_blocks(gemm)) }
    }

    /// The `Scheduler`, and its `SchedulerArguments`.
    pub fn source(self) -> String {
        let scheduler = match self.gemm.groups {
            Some(Groups { count, dtype, stride }) => format!(
                "typedef {dtype} GroupSize;\n\
                 constexpr u32 GROUPS = {count};\n\
                 constexpr u64 SIZES_STRIDE = {stride};\n\n{GROUPS}"
            ),
            None => STREAM_K.to_owned(),
        };
        let [along, _, band] = self.bands();
        format!(
            "#define KW_SCHEDULER_NUMBERS{}\n\
             constexpr bool BANDS_RUN_ACROSS = {}, BANDS_ARE_WHOLE = {}, SHARES_TILES = {};\n\
             {TILES}\n{scheduler}",
            self.numbers().members(),
            self.bands_run_across(),
            !band.is_free && along.factor().is_multiple_of(band.value),
            self.schedule.partition.shares_tiles(),
        )
    }

    pub fn numbers(self) -> Numbers {
        let Self { gemm, schedule, batch, k_blocks, .. } = self;
        let Partition { clusters, streamed, share, tile_pitch, is_adaptive } = schedule.partition;
        let ([down, across], [along, between, band]) = (self.tiles(), self.bands());
        let cluster_tiles = Number::fixed(gemm.siblings) * batch * down * across;
        let mut numbers = Numbers::default();
        numbers
            .signed("M", gemm.sizes()[1])
            .signed("K_BLOCKS", k_blocks)
            .divisor("BATCH", batch)
            .divisor("MATRIX_TILES", down * across)
            .divisor("CLUSTER_TILES", cluster_tiles)
            .divisor("CLUSTERS", Number::new(clusters, gemm.has_free_sizes()))
            .unsigned("ALONG", along)
            .unsigned("BAND", band)
            .divisor("BAND_TILES", band * between);
        if gemm.groups.is_some() {
            let band = Number::fixed(BAND_LENGTH / schedule.rows);
            numbers
                .divisor("ACROSS", across)
                .unsigned("GROUP_BAND", band)
                .divisor("GROUP_BAND_TILES", band * across);
        } else {
            numbers
                .unsigned("WHOLE_TILES", cluster_tiles.map(|all| all - streamed))
                .unsigned("STREAM_END", Number::new(streamed * tile_pitch, is_adaptive))
                .divisor("SHARE", Number::new(share, is_adaptive))
                .divisor("TILE_PITCH", Number::new(tile_pitch, is_adaptive));
        }
        numbers
    }

    /// The cluster tiles down and across one matrix.
    fn tiles(self) -> [Number; 2] {
        let Schedule { rows, columns, cluster, .. } = self.schedule;
        [
            self.gemm.sizes()[1].div_ceil(cluster * rows),
            self.n.div_ceil(columns / self.gemm.products),
        ]
    }

    /// So that neighbours share the operand of which each group loads more.
    fn bands_run_across(self) -> bool {
        self.schedule.rows * self.schedule.cluster >= self.schedule.columns
    }

    /// The cluster tiles of a matrix in a band's direction and in the other, and those along one band.
    fn bands(self) -> [Number; 3] {
        let (Schedule { rows, columns, cluster, .. }, [down, across]) =
            (self.schedule, self.tiles());
        if !self.bands_run_across() {
            return [down, across, Number::fixed(BAND_LENGTH / (cluster * rows))];
        }
        let element_bytes = Number::fixed(self.gemm.products * self.gemm.a.dtype.size());
        let right_bytes = element_bytes * self.n * self.gemm.sizes()[3];
        let band = |bytes| if bytes <= CACHED_BYTES { across.value } else { BAND_LENGTH / columns };
        [across, down, right_bytes.map(band)]
    }
}
