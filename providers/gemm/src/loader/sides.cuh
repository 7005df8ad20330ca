// What a loader knows of one side of a product. Its "outer" axis is the one that is not K.
//
// A side is a struct with a `Source`, which is its part of the kernel's arguments, and with what its
// `LOADER` needs: `load` for a run of elements, `copy` for a piece of 16 bytes, or a tensor map.

enum class Loader { Tma, CpAsync, Registers };

// When a side's scales multiply the accumulators: as each K block is promoted, or after the last.
enum class Scaling { Never, EachKBlock, Once };

constexpr int PIECE = 16 / sizeof(Element);

struct Coordinates {
    int product, batch, outer, k;
};

// With `Paired` above zero, two products take the columns of one right operand in turns, so many at a time.
template <bool AlongK, int Outer, int Depth, int Paired> struct Side {
    static constexpr bool ALONG_K = AlongK;
    static constexpr int OUTER = Outer, DEPTH = Depth;

    // Where the operand itself has a line. Beyond the edge it repeats the last.
    KW_INLINE int clamped(Coordinates at) { return position(at.product, min(at.outer, Outer - 1)); }

    KW_INLINE int position(int product, int outer) {
        if constexpr (Paired == 0) return outer;
        else return outer + ((u32)outer / Paired + product) * Paired;
    }

    // What `fetch` reads ahead of `load`, for each run.
    static constexpr int WORDS = 0;
    template <typename Source> KW_INLINE void fetch(const Source &, Coordinates, u32 *) {}

    static constexpr Scaling SCALING = Scaling::Never;
    static constexpr bool SCALES_SUB_TILES = true;
    typedef f32 Scale;
    template <typename Source> KW_INLINE Scale scale(const Source &, Coordinates) { return 1; }
    KW_INLINE f32 factor(Scale scale) { return scale; }
};

template <typename T> KW_INLINE const T *in_global_memory(const T *pointer) {
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

// A side that lies in memory as it is.
template <Loader How, typename Base, i64 BatchStride, i64 OuterStride, i64 KStride, int BoxLines> struct Stored : Base {
    static constexpr Loader LOADER = How;
    static constexpr int RUN = 1, BOX_LINES = BoxLines;
    static constexpr bool VARIES_BY_BATCH = BatchStride > 0;
    // Threads run along the axis with the smaller stride, so that their loads coalesce.
    static constexpr bool BY_LINES = KStride <= OuterStride;

    // Signed numbers cannot wrap, so the compiler may take a constant out of a coordinate.
    template <typename Source> KW_INLINE const Element *address(const Source &source, Coordinates at, int position) {
        return in_global_memory(source.first) + at.batch * BatchStride + position * OuterStride + at.k * KStride;
    }

    template <typename Source> KW_INLINE void load(const Source &source, Coordinates at, const u32 *, Element *run) {
        if (Base::DEPTH % K_BLOCK != 0) at.k = min(at.k, Base::DEPTH - 1);
        *run = *address(source, at, Base::clamped(at));
    }

    // Beyond the edges it reads nothing, and fills in zeros.
    template <typename Source> KW_INLINE void copy(const Source &source, Coordinates at, u32 to) {
        constexpr bool RAGGED = GROUPED || Base::OUTER % TILE_ROWS != 0 || Base::OUTER % TILE_COLUMNS != 0;
        const int outer_left = RAGGED ? Base::OUTER - at.outer : PIECE;
        const int k_left = Base::DEPTH % K_BLOCK != 0 ? Base::DEPTH - at.k : PIECE;
        const int count = outer_left > 0 && k_left > 0 ? min(PIECE, Base::ALONG_K ? k_left : outer_left) : 0;
        const Element *const from = address(source, at, Base::position(at.product, at.outer));
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(__cvta_generic_to_global(from)),
                     "r"(count * (int)sizeof(Element)) : "memory");
    }
};

// The element that is `along` a sub-tile's `line`, where the sub-tile starts at `corner`.
template <typename Side> KW_INLINE Coordinates within(Coordinates corner, int line, int along) {
    corner.outer += Side::ALONG_K ? line : along;
    corner.k += Side::ALONG_K ? along : line;
    return corner;
}

KW_INLINE u32 piece_address(u32 sub_tile, u32 line, u32 piece) {
    return sub_tile + line * LINE_BYTES + (piece ^ line % 8) * 16;
}
