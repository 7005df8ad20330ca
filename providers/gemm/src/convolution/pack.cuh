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

// A thread makes one piece for each row of a `Run`, which it loads channel by channel. A team lies `Abreast`
// along K, and fills whole sectors. So many teams lie one below another, `Deep`, before the next go on along K,
// which coalesces their loads where the channels are not innermost.
template <typename Matrix, u32 Pieces, u32 Run, u32 Abreast, u32 Deep> KW_INLINE void pack(Packing packing, u32 all_rows, u32 own_group) {
    constexpr u32 GROUP_PIECES = (Matrix::DEPTH + PIECE - 1) / PIECE, TEAMS_IN_A_ROW = (Pieces + Abreast - 1) / Abreast;
    const u32 team = (own_group * blockDim.x + threadIdx.x) / Abreast;
    const u32 row = (team / (Deep * TEAMS_IN_A_ROW) * Deep + team % Deep) * Run, piece = team / Deep % TEAMS_IN_A_ROW * Abreast + threadIdx.x % Abreast;
    if (row >= all_rows || piece >= Pieces) return;
    const Element *const group = packing.from + piece / GROUP_PIECES * Matrix::GROUP_STEP;
    Lanes<PIECE, Element> pieces[Run];
    #pragma unroll
    for (u32 nth = 0; nth < PIECE; nth++) {
        u64 offset;
        const bool present = Matrix::find(all_rows, row, piece % GROUP_PIECES * PIECE + nth, offset) && piece < Matrix::GROUPS * GROUP_PIECES;
        Lanes<Run, Element> run{};
        if (present) run.word = __ldg((const decltype(run.word) *)(group + offset));
        #pragma unroll
        for (u32 down = 0; down < Run; down++) pieces[down].lane[nth] = run.lane[down];
    }
    #pragma unroll
    for (u32 down = 0; down < Run; down++) packing.to[(row + down) * Pieces + piece] = pieces[down].word;
}

extern "C" __global__ void pack_operands(const PackingArguments arguments) {
    if (blockIdx.x < arguments.weight_groups) KW_PACK_WEIGHTS(arguments.weights, arguments.WEIGHT_ROWS, blockIdx.x);
    else KW_PACK_IMAGES(arguments.images, arguments.IMAGE_ROWS, blockIdx.x - (u32)arguments.weight_groups);
}
