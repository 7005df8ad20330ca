// Takes results again where an input is not finite. It follows staging.cuh.
//
// cuDNN's convolutions differ there: some give 0 for minus infinity in f16, some skip an infinite weight over
// the padding, and some spread a NaN to other groups of channels. Finite inputs cost only the search.

// A tensor. To be searched, it must be dense in some order, and aligned to 16 bytes.
template <typename Format> struct Dense {
    const void *start;
    Axes shape, strides;

    __device__ u64 len() const { return shape.of[0] * shape.of[1] * shape.of[2] * shape.of[3]; }

    // It is broadcast along each axis of size one.
    __device__ f64 operator[](Axes index) const {
#pragma unroll
        for (int axis = 0; axis < 4; axis++) index.of[axis] *= shape.of[axis] > 1;
        return Format::widen(((const typename Format::Bits *)start)[position(index, strides)]);
    }

    // Whether this thread's share has an infinity or a NaN.
    __device__ bool has_non_finite() const {
        typedef typename Format::Bits Bits;
        constexpr int LANES = 16 / sizeof(Bits);
        const Bits *const bits = (const Bits *)start;
        const auto is_non_finite = [](Bits x) { return (x & Format::EXPONENT) == Format::EXPONENT; };
        bool found = element() < len() % LANES && is_non_finite(bits[len() - 1 - element()]);
#pragma unroll 4
        for (u64 nth = element(); nth < len() / LANES; nth += (u64)gridDim.x * blockDim.x) {
            const auto lanes = load_lanes<LANES>(bits + nth * LANES);
#pragma unroll
            for (int lane = 0; lane < LANES; lane++) found |= is_non_finite(lanes.lane[lane]);
        }
        return found;
    }
};

#define KW_FORMAT(Name, Word, exponent, widened, narrowed)          \
    struct Name {                                                   \
        typedef Word Bits;                                          \
        static constexpr Bits EXPONENT = exponent;                  \
        static __device__ f64 widen(Bits bits) { return widened; }  \
        static __device__ Bits narrow(f64 x) { return narrowed; }   \
    };
KW_FORMAT(F16, u16, 0x7c00, f16_to_f32(bits), f32_to_f16(x))
KW_FORMAT(BF16, u16, 0x7f80, bf16_to_f32(bits), f32_to_bf16(x))
KW_FORMAT(F32, u32, 0x7f800000, f32_from_bits(bits), f32_to_bits(x))
KW_FORMAT(F64, u64, 0x7ff0000000000000, f64_from_bits(bits), f64_to_bits(x))

// Each group leaves a byte that says whether it found one.
template <typename... Inputs> KW_INLINE void find_non_finite(void *flags, Inputs... inputs) {
    const bool found = __syncthreads_or((inputs.has_non_finite() | ...));
    if (threadIdx.x == 0) ((u8 *)flags)[blockIdx.x] = found;
}

enum Activation { None, Relu, Tanh, Sigmoid, Silu, Gelu, GeluTanh };

template <Activation Kind> KW_INLINE f64 activated(f64 x) {
    if constexpr (Kind == Relu) return x < 0 ? 0 : x;
    else if constexpr (Kind == Tanh) return tanh(x);
    else if constexpr (Kind == Sigmoid) return 1 / (1 + exp(-x));
    else if constexpr (Kind == Silu) return x / (1 + exp(-x));
    else if constexpr (Kind == Gelu) return 0.5 * x * (1 + erf(x * 0.7071067811865476));
    else if constexpr (Kind == GeluTanh) return x / (1 + exp(-1.5957691216057308 * (x + 0.044715 * x * x * x)));
    else return x;
}

template <Activation Kind, typename Format, typename... Addends>
KW_INLINE void convolve_if_found(const void *flags, u32 flag_count, Window window, Dense<Format> result,
                                 Dense<Format> image, Dense<Format> weights, Addends... addends) {
    bool found = false;
    for (u32 nth = threadIdx.x; nth < flag_count; nth += blockDim.x) found |= ((const u8 *)flags)[nth] != 0;
    if (!__syncthreads_or(found)) return;

    const u64 channels = weights.shape.of[1], filters = result.shape.of[1] / (image.shape.of[1] / channels);
    Axes index;
    for (u64 nth = element(); locate(result.shape, index, nth); nth += (u64)gridDim.x * blockDim.x) {
        f64 sum = 0;
#pragma unroll 1
        for (u64 term = 0; term < weights.len() / weights.shape.of[0]; term++) {
            const u64 channel = term % channels, row = term / channels / window.size[1], column = term / channels % window.size[1];
            // A pixel before the image wraps around to beyond it.
            const u64 y = index.of[2] * window.stride[0] + row * window.dilation[0] - window.pad[0];
            const u64 x = index.of[3] * window.stride[1] + column * window.dilation[1] - window.pad[1];
            const bool is_inside = y < image.shape.of[2] && x < image.shape.of[3];
            const f64 pixel = is_inside ? image[Axes{index.of[0], index.of[1] / filters * channels + channel, y, x}] : 0;
            sum += pixel * weights[Axes{index.of[1], channel, row, column}];
        }
        sum = (sum + ... + addends[index]);
        ((typename Format::Bits *)result.start)[position(index, result.strides)] = Format::narrow(activated<Kind>(sum));
    }
}

// Fills a query's row of zeros with NaN if all of its products are minus infinity. The first key nearly always ends the search.
template <typename Format>
KW_INLINE void retake_weightless_row(Dense<Format> result, Dense<Format> queries, Dense<Format> keys) {
    Axes index;
    if (!locate(Axes{result.shape.of[0], result.shape.of[1], result.shape.of[2], 1}, index) || result[index] != 0) return;
    const u64 row = index.of[0], head = index.of[1], query = index.of[2], group = queries.shape.of[1] / keys.shape.of[1];
    for (u64 key = 0; key < keys.shape.of[2]; key++) {
        f32 product = 0;
        for (u64 at = 0; at < keys.shape.of[3]; at++) product += queries[Axes{row, head, query, at}] * keys[Axes{row, head / group, key, at}];
        if (!(isinf(product) && product < 0)) return;
    }
    for (; index.of[3] < result.shape.of[3]; index.of[3]++) {
        ((typename Format::Bits *)result.start)[position(index, result.strides)] = Format::EXPONENT | 1;
    }
}
