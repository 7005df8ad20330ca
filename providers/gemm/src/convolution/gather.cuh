// The left operand of a product, gathered from the `Images` tap by tap. Its pieces are channels of one pixel,
// or pixels of one channel.

struct Left : Side<!PIXELS_IN_PIECES, M_FACTOR, K, false> {
    static constexpr Loader LOADER = CHANNELS_IN_PIECES || PIXELS_IN_PIECES ? Loader::CpAsync : Loader::Registers;
    static constexpr int RUN = 1;
    static constexpr bool BY_LINES = Images::CHANNEL_STEP <= Across::STEP;

    struct Source {
        const Element *images;
        KW_IMAGE_NUMBERS
    };

    KW_INLINE const Element *group_start(const Source &source, Coordinates at) { return source.images + at.batch * Images::GROUP_STEP; }

    KW_INLINE void copy(const Source &source, Coordinates at, const u32 *, u32 to) {
        u64 offset;
        const bool present = Images::find(source.OUTER, at.outer, at.k, offset);
        // Neighbouring taps read the same pixels, so these go through the L1 cache.
        asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to),
                     "l"(__cvta_generic_to_global(group_start(source, at) + (present ? offset : 0))), "r"(present ? 16 : 0) : "memory");
    }

    KW_INLINE void load(const Source &source, Coordinates at, const u32 *, Element *run) {
        u64 offset;
        *run = Images::find(source.OUTER, at.outer, at.k, offset) ? group_start(source, at)[offset] : Element();
    }
};
