// The left operand of a convolution, gathered from the images. A row holds the window of one output pixel,
// tap by tap, with the channels innermost.

struct Left : Side<true, M, K, 0> {
    static constexpr Loader LOADER = CHANNELS_IN_PIECES ? Loader::CpAsync : Loader::Registers;
    static constexpr int RUN = 1;
    static constexpr bool BY_LINES = CHANNEL_STEP <= Across::PIXEL_STEP;

    struct Source {
        const Element *images;
    };

    // Whether an element is in the images, and if so where. Padding wraps around to beyond them.
    KW_INLINE bool find(Coordinates at, u64 &offset) {
        const u32 row = at.outer, k = at.k, line = row / Across::POSITIONS, tap = k / CHANNELS;
        const u32 y = line % Down::POSITIONS * Down::STRIDE + tap / Across::TAPS * Down::DILATION - Down::PAD;
        const u32 x = row % Across::POSITIONS * Across::STRIDE + tap % Across::TAPS * Across::DILATION - Across::PAD;
        offset = line / Down::POSITIONS * IMAGE_STEP + y * Down::PIXEL_STEP + x * Across::PIXEL_STEP + k % CHANNELS * CHANNEL_STEP;
        return row < M && k < K && y < Down::PIXELS && x < Across::PIXELS;
    }

    KW_INLINE const Element *group_start(const Source &source, Coordinates at) { return source.images + at.batch * CHANNELS * CHANNEL_STEP; }

    KW_INLINE void copy(const Source &source, Coordinates at, u32 to) {
        u64 offset;
        const bool present = find(at, offset);
        // Neighbouring taps read the same pixels, so these go through the L1 cache.
        asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to),
                     "l"(__cvta_generic_to_global(group_start(source, at) + (present ? offset : 0))), "r"(present ? 16 : 0) : "memory");
    }

    KW_INLINE void load(const Source &source, Coordinates at, const u32 *, Element *run) {
        u64 offset;
        *run = find(at, offset) ? group_start(source, at)[offset] : Element();
    }
};
