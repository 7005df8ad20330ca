// Stores a matrix of patches. The groups lie side by side, each padded with zeros to whole pieces,
// and so is a row to its `Pieces`.

struct Packing {
    const Element *from;
    uint4 *to;
};

// The first groups of a launch take the weights, and any others the images.
struct PackingArguments {
    Packing images, weights;
    u64 weight_groups;
    KW_PACKING_NUMBERS
};

// Reading this from the host waits for a packing that no plan orders.
__device__ u32 packed;

// A thread makes one piece, and two neighbours fill a sector. The next pairs take so many `Rows` before
// they go on along K, which coalesces their loads where the channels are not innermost.
template <typename Matrix, u32 Rows, u32 Pieces> KW_INLINE void pack(Packing packing, u32 all_rows, u32 own_group) {
    constexpr u32 GROUP_PIECES = (Matrix::DEPTH + PIECE - 1) / PIECE, PAIRS = (Pieces + 1) / 2;
    const u32 pair = (own_group * blockDim.x + threadIdx.x) / 2;
    const u32 row = pair / (Rows * PAIRS) * Rows + pair % Rows, piece = pair / Rows % PAIRS * 2 + threadIdx.x % 2;
    if (row >= all_rows || piece >= Pieces) return;
    const Element *const group = packing.from + piece / GROUP_PIECES * Matrix::GROUP_STEP;
    Lanes<PIECE, Element> elements;
    #pragma unroll
    for (u32 nth = 0; nth < PIECE; nth++) {
        u64 offset;
        const bool present = Matrix::find(all_rows, row, piece % GROUP_PIECES * PIECE + nth, offset) && piece < Matrix::GROUPS * GROUP_PIECES;
        elements.lane[nth] = present ? __ldg(group + offset) : Element();
    }
    packing.to[row * Pieces + piece] = elements.word;
}

extern "C" __global__ void pack_operands(const PackingArguments arguments) {
    if (blockIdx.x < arguments.weight_groups) KW_PACK_WEIGHTS(arguments.weights, arguments.WEIGHT_ROWS, blockIdx.x);
    else KW_PACK_IMAGES(arguments.images, arguments.IMAGE_ROWS, blockIdx.x - (u32)arguments.weight_groups);
}
