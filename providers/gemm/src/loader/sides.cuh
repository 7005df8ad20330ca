// What a loader knows of one side of a product. Its "outer" axis is the one that is not K.
//
// A side is a struct with a `Source`, which is its part of the kernel's arguments, and with what its
// `LOADER` needs: `load` for a run of elements, `copy` for a piece of 16 bytes, or a tensor map. A source
// has the extents `OUTER` and `DEPTH`.

enum class Loader { Tma, CpAsync, Registers };

// When a side's scales multiply the accumulators: as each K block is promoted, or after the last.
enum class Scaling { Never, EachKBlock, Once };

constexpr int PIECE = 16 / sizeof(Element);

struct Coordinates {
    int product, batch, outer, k;
};

// Where two products take the columns of one operand in turns, so many at a time.
template <typename Count> KW_INLINE int in_turns(Count paired, int product, int outer) {
    return outer + ((u32)outer / paired + product) * paired;
}

// The extents are known to be multiples of the factors. If it `IsPaired`, its source has a number `PAIRED`.
template <bool AlongK, int OuterFactor, int DepthFactor, bool IsPaired> struct Side {
    static constexpr bool ALONG_K = AlongK, RAGGED_K = DepthFactor % K_BLOCK != 0, IS_STORED = false;
    static constexpr bool RAGGED_OUTER = GROUPED || OuterFactor % TILE_ROWS != 0 || OuterFactor % TILE_COLUMNS != 0;

    // Where the operand itself has a line. Beyond the edge it repeats the last.
    template <typename Source> KW_INLINE int clamped(const Source &source, Coordinates at) {
        return position(source, at.product, min(at.outer, source.OUTER - 1));
    }

    template <typename Source> KW_INLINE int position(const Source &source, int product, int outer) {
        if constexpr (IsPaired) return in_turns(source.PAIRED, product, outer);
        else return outer;
    }

    // What `fetch` reads ahead of `load` or `copy`, for each run or piece.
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

// Starts copying so many elements of a piece, and fills the rest with zeros.
KW_INLINE void copy_piece(u32 to, const Element *from, int count) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(__cvta_generic_to_global(from)),
                 "r"(count * (int)sizeof(Element)) : "memory");
}

// A side that lies in memory as it is. `ByLines`, K has the smaller stride.
template <Loader How, typename Base, bool VariesByBatch, bool ByLines, int BoxLines> struct Stored : Base {
    static constexpr Loader LOADER = How;
    static constexpr int RUN = 1, BOX_LINES = BoxLines;
    static constexpr bool IS_STORED = true, VARIES_BY_BATCH = VariesByBatch;
    // Threads run along the axis with the smaller stride, so that their loads coalesce.
    static constexpr bool BY_LINES = ByLines;

    // Signed numbers cannot wrap, so the compiler may take a constant out of a coordinate.
    template <typename Source> KW_INLINE const Element *address(const Source &source, Coordinates at, int position) {
        return in_global_memory(source.first) + (i64)at.batch * source.BATCH_STRIDE + (i64)position * source.OUTER_STRIDE +
               (i64)at.k * source.K_STRIDE;
    }

    template <typename Source> KW_INLINE void load(const Source &source, Coordinates at, const u32 *, Element *run) {
        if (Base::RAGGED_K) at.k = min(at.k, source.DEPTH - 1);
        *run = *address(source, at, Base::clamped(source, at));
    }

    // Beyond the edges it reads nothing, and fills in zeros.
    template <typename Source> KW_INLINE void copy(const Source &source, Coordinates at, const u32 *, u32 to) {
        const int outer_left = Base::RAGGED_OUTER ? source.OUTER - at.outer : PIECE;
        const int k_left = Base::RAGGED_K ? source.DEPTH - at.k : PIECE;
        const int count = outer_left > 0 && k_left > 0 ? min(PIECE, Base::ALONG_K ? k_left : outer_left) : 0;
        copy_piece(to, address(source, at, Base::position(source, at.product, at.outer)), count);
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
