//! The methods that `Expr` has. Knowing them here gives an error that says what to do, where
//! rustc's would speak of a type that the user never wrote.

use syn::Ident;

const NUMBERS: &str = "abs min max clamp signum cast from from_f32 from_f64 to_f32 to_f64";

const FLOATS: &str = "sqrt rsqrt cbrt recip exp exp2 exp_m1 ln ln_1p log log2 log10 powf powi hypot \
    mul_add erf sin cos sin_cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh to_degrees \
    to_radians floor ceil trunc round round_ties_even fract copysign is_nan is_finite is_infinite \
    is_sign_negative is_sign_positive to_bits from_bits";

const INTEGERS: &str = "wrapping_add wrapping_sub wrapping_mul wrapping_neg wrapping_shl wrapping_shr \
    saturating_add saturating_sub pow abs_diff unsigned_abs div_ceil div_euclid rem_euclid \
    is_multiple_of count_ones count_zeros leading_zeros trailing_zeros reverse_bits swap_bytes \
    rotate_left rotate_right is_power_of_two next_power_of_two ilog2";

const COMPLEX: &str = "new conj norm norm_sqr scale";

const VIEWS: &str = "len is_empty shape get_unchecked set_unchecked atomic_add atomic_min atomic_max \
    atomic_exchange atomic_compare_exchange";

const GROUPS: &str = "thread size index count global lane warp thread_at index_at global_at barrier \
    shared shuffle shuffle_xor shuffle_up shuffle_down ballot any all warp_sum warp_min warp_max";

const FRAGMENTS: &str = "splat load_fragment load_fragment_transposed store_fragment \
    store_fragment_transposed mma accumulator_at";

const COPIES: &str = "copy_async copy_async_padded commit_copies wait_copies";

pub(crate) fn is_known(method: &str) -> bool {
    [NUMBERS, FLOATS, INTEGERS, COMPLEX, VIEWS, GROUPS, FRAGMENTS, COPIES]
        .iter()
        .flat_map(|names| names.split(' '))
        .any(|name| name == method)
}

/// The types whose names are not capitalised.
pub(crate) fn is_number_type(name: &Ident) -> bool {
    "i8 i16 i32 i64 isize u8 u16 u32 u64 usize f8e4m3 f8e5m2 f16 bf16 f32 f64 c32 c64 f16x2 bf16x2"
        .split(' ')
        .any(|ty| name == ty)
}
