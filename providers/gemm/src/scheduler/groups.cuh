// Deals out the tiles of a grouped product. Each group of rows starts a new tile, and the rows after the
// last group count as one more, whose sums are zero.

struct SchedulerArguments {
    const GroupSize *sizes;
    u32 *fault;
    KW_SCHEDULER_NUMBERS
};

// For each group, and for the end: the rows before it, and the tiles that those are cut into downwards.
__shared__ u32 rows_before[GROUPS + 2], tiles_before[GROUPS + 2];

struct Scheduler {
    // A sum over the lanes up to this one that stops growing at `most`.
    KW_INLINE u32 scan(u32 x, u32 most) {
        #pragma unroll
        for (int step = 1; step < 32; step *= 2) {
            const u32 earlier = __shfl_up_sync(0xffffffff, x, step);
            if (threadIdx.x % 32 >= step) x = min(x + earlier, most);
        }
        return x;
    }

    // One warp calls this, and a barrier follows.
    KW_INLINE void start(const SchedulerArguments &grid) {
        const u32 too_many = grid.M + 1;
        const u32 lane = threadIdx.x % 32;
        // These loads are in flight together, where those of the scan would wait for one another.
        for (u32 group = lane; group <= GROUPS; group += 32) {
            // A negative size is huge without its sign.
            rows_before[group + 1] = group < GROUPS ? min((u64)grid.sizes[group * SIZES_STRIDE], (u64)too_many) : grid.M;
        }
        if (lane == 0) rows_before[0] = tiles_before[0] = 0;
        u32 rows = 0, tiles = 0;
        for (u32 group = lane; group - lane <= GROUPS; group += 32) {
            const u32 wanted = min(rows + scan(group <= GROUPS ? rows_before[group + 1] : 0, too_many), too_many);
            if (group == GROUPS - 1 && wanted == too_many) *grid.fault = 1;
            const u32 end = min(wanted, (u32)grid.M), above = __shfl_up_sync(0xffffffff, end, 1);
            const u32 size = end - (lane == 0 ? min(rows, (u32)grid.M) : above);
            const u32 cut = tiles + scan((size + TILE_ROWS - 1) / TILE_ROWS, grid.M);
            if (group <= GROUPS) rows_before[group + 1] = end, tiles_before[group + 1] = cut;
            rows = __shfl_sync(0xffffffff, wanted, 31), tiles = __shfl_sync(0xffffffff, cut, 31);
        }
    }

    KW_INLINE u32 count(const SchedulerArguments &grid) {
        return (tiles_before[GROUPS + 1] * grid.ACROSS + grid.CLUSTERS - 1 - blockIdx.x) / grid.CLUSTERS;
    }

    KW_INLINE Work at(const SchedulerArguments &grid, u32 nth) {
        const u32 tile = blockIdx.x + nth * grid.CLUSTERS;
        u32 group = 0;
        for (u32 end = GROUPS + 1; end - group > 1;) {
            const u32 middle = (group + end) / 2;
            if (tiles_before[middle] <= tile / grid.ACROSS) group = middle;
            else end = middle;
        }
        // Neighbours lie above one another in a band, and so share their part of the right operand.
        const u32 within = tile - tiles_before[group] * grid.ACROSS, start = within / grid.GROUP_BAND_TILES * grid.GROUP_BAND;
        const u32 length = min(grid.GROUP_BAND, tiles_before[group + 1] - tiles_before[group] - start), in_band = within % grid.GROUP_BAND_TILES;
        const int row = rows_before[group] + (start + in_band % length) * TILE_ROWS, column = in_band / length * TILE_COLUMNS;
        // The rows after the last group take one K block, so that no main loop is empty.
        const Tile found{0, 0, row, column, (int)min(group, GROUPS - 1), (int)rows_before[group + 1]};
        return {found, 0, group < GROUPS ? grid.K_BLOCKS : 1, grid.K_BLOCKS};
    }

    KW_INLINE bool complete(const SchedulerArguments &, Work work, int, Sum (&acc)[PRODUCTS][TILE_SUMS]) {
        if (work.tile.row >= rows_before[GROUPS]) {
            #pragma unroll
            for (int nth = 0; nth < PRODUCTS * TILE_SUMS; nth++) acc[nth / TILE_SUMS][nth % TILE_SUMS] = 0;
        }
        return true;
    }
};
