// A divisor that comes as an argument, with the multiplier that the compiler would find for a constant.
// A dividend must be below 2³¹.
struct Divisor {
    u32 value, multiplier, shift;

    __device__ operator u32() const { return value; }
};

template <typename T> KW_INLINE u32 operator/(T x, Divisor by) { return (__umulhi((u32)x, by.multiplier) + (u32)x) >> by.shift; }
template <typename T> KW_INLINE u32 operator%(T x, Divisor by) { return (u32)x - x / by * by.value; }
