// How a side of a transform reaches its operands. It follows the prelude and `OPERANDS`.

typedef float2 c32;
typedef double2 c64;

struct Operands {
    u64 addresses[OPERANDS];
};

// No operand that is read is also written, so loads may pass stores.
template <typename T> KW_INLINE T fetch(const Operands &operands, int nth, u64 position) {
    return __ldg((const T *)__cvta_global_to_generic(operands.addresses[nth]) + position);
}

template <typename T> KW_INLINE void put(const Operands &operands, int nth, u64 position, T value) {
    ((T *)__cvta_global_to_generic(operands.addresses[nth]))[position] = value;
}

// A callback gets one pointer, which is fixed before the operands have addresses, so it finds them
// in a table. The assembly declares no access to memory: a thread then reads each address once.
KW_INLINE Operands look_up(const void *table) {
    Operands operands;
#pragma unroll
    for (int nth = 0; nth < OPERANDS; nth++) {
        asm("ld.global.nc.u64 %0, [%1];"
            : "=l"(operands.addresses[nth])
            : "l"(__cvta_generic_to_global(table) + 8 * nth));
    }
    return operands;
}
