// Takes cuFFT's result. It follows `glue.cuh` and these definitions:
//
// - `Element`, and `Index`, which counts the `COUNT` of them in row-major order.
// - `compute(operands, at, element)`, which writes the outputs of one.
// - For the inverse of a complex signal: `KW_SCALE`.

KW_INLINE void store(const Operands &operands, Index at, Element element) {
#ifdef KW_SCALE
    element = {element.x * KW_SCALE, element.y * KW_SCALE};
#endif
    compute(operands, at, element);
}

#ifdef KW_CALLBACK
__device__ void kernweave_store(void *, unsigned long long at, Element element, void *table, void *) {
    store(look_up(table), at, element);
}
#else
struct Staging {
    Operands operands;
    const Element *elements;
};

extern "C" __global__ void kernweave_store(const Staging staging) {
    const u64 at = (u64)blockIdx.x * blockDim.x + threadIdx.x;
    if (at < COUNT) store(staging.operands, at, staging.elements[at]);
}
#endif
