// What every CUTLASS kernel starts with. Nothing here depends on a shape or an epilogue: those are
// arguments, and two functions that are linked in afterwards.

#include <cuda/std/cstddef>
#include <cuda/std/tuple>
#include <cuda/std/type_traits>

// NVRTC has no standard library, and CUTLASS names a little of it in code that is never run.
namespace std {
using cuda::std::is_const_v;
using cuda::std::is_pointer_v;
using cuda::std::void_t;
template <typename T> constexpr T max(T a, T b) { return a < b ? b : a; }
}

#include "cutlass/cutlass.h"
#include "cutlass/layout/matrix.h"
#include "cutlass/numeric_types.h"

// The epilogue's pointers, and its workspace.
struct Operands {
    void *pointer[KW_MAX_OPERANDS + 1];
};

// A warp calls these with its tile's first element. The sums are in the order of a `WarpTile`.
extern "C" __device__ void kw_prefetch_tile(const void *operands, int batch, int row, int column);
extern "C" __device__ void kw_finish_tile(const void *operands, const KW_SUM *sums, int batch, int row, int column);

struct Sizes {
    int batch, m, n, k;
};
