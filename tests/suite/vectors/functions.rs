//! The mathematical functions that the C dialect writes out, over their whole range.

use std::f64::consts::FRAC_PI_2;
use std::ffi::{CString, c_char};

use kernweave::prelude::*;
use rand::RngExt;

use crate::elementwise::apply_all;
use crate::support::*;

/// The most error in units of the last place, in f32 and in f64.
const FUNCTIONS: [(&str, [f64; 2]); 21] = [
    ("exp", [1.5, 1.0]),
    ("exp2", [1.0, 1.0]),
    ("exp_m1", [1.0, 1.5]),
    ("tanh", [2.0, 2.5]),
    ("erf", [2.0, 2.0]),
    ("ln", [1.0, 1.0]),
    ("log2", [1.0, 1.0]),
    ("log10", [1.0, 1.0]),
    ("ln_1p", [1.0, 1.0]),
    ("sin", [1.0, 1.0]),
    ("cos", [1.0, 1.0]),
    ("sinh", [1.0, 2.0]),
    ("cosh", [1.0, 2.0]),
    ("asinh", [1.0, 2.0]),
    ("acosh", [1.0, 2.5]),
    ("atanh", [1.0, 2.0]),
    ("atan", [1.0, 1.0]),
    // In f64, these are the C library's.
    ("tan", [1.0, 4.0]),
    ("asin", [1.0, 4.0]),
    ("acos", [1.0, 4.0]),
    ("cbrt", [1.0, 4.0]),
];

const EDGES: [f64; 17] = [
    0.0,
    0.5,
    1.0,
    2.0,
    3.0,
    5e-324,
    1e-45,
    88.72,
    103.9,
    709.78,
    710.4,
    745.1,
    1074.5,
    f32::MAX as f64,
    f64::MAX,
    f64::INFINITY,
    f64::NAN,
];

/// The first half has no huge angle, and so stays in the loop that needs no branch for one.
fn arguments(dtype: DType) -> Vec<f64> {
    let random = &mut random(31);
    let mut draw = |nth: usize, is_any: bool| {
        let unit = random.random_range(-1.0..1.0);
        match nth % 6 {
            0 if is_any && dtype == DType::F32 => f32::from_bits(random.random()).into(),
            0 if is_any => f64::from_bits(random.random()),
            1 => 2.0 * unit,
            2 => unit * if dtype == DType::F32 { 130.0 } else { 1100.0 },
            3 => 1.0 + unit * 0.5_f64.powi(random.random_range(0..40)),
            4 => (unit * 660_000.0).round() * FRAC_PI_2,
            _ => unit * 2.0_f64.powi(random.random_range(-60..if is_any { 30 } else { 20 })),
        }
    };
    let drawn = (0..1 << 15).map(|nth| draw(nth, nth >= 1 << 14));
    rounded(dtype, [-0.0].into_iter().chain(drawn).chain(signed_edges()))
}

fn signed_edges() -> impl Iterator<Item = f64> + Clone {
    EDGES.into_iter().flat_map(|x| [x, -x])
}

/// How far `actual` is from a result that is `rest` of an f64's last place away from `nearest`.
fn ulps(actual: f64, nearest: f64, rest: f64, dtype: DType) -> f64 {
    let (expected, last_place, rest) = match dtype {
        DType::F32 => {
            let size = (nearest as f32).abs();
            (f64::from(nearest as f32), f64::from(size.next_up() - size), 0.0)
        }
        _ => (nearest, nearest.abs().next_up() - nearest.abs(), rest),
    };
    if last_place.is_finite() && nearest != 0.0 {
        return ((actual - nearest) / last_place - rest).abs();
    }
    let is_same = actual.to_bits() == expected.to_bits() || (actual.is_nan() && expected.is_nan());
    if is_same { 0.0 } else { f64::INFINITY }
}

pub fn functions_keep_their_last_places(device: &Device) {
    let sources = [("precise.c", include_str!("precise.c"))];
    let folder = build_library("cc", &sources, &["precise.c", "-lm"], "precise.so");
    // SAFETY: the library is the file above, which has no initialisers and these signatures.
    let (digits, precise, _library) = unsafe {
        let library = libloading::Library::new(folder.path().join("precise.so")).unwrap();
        type Precise = unsafe extern "C" fn(*const c_char, f64, &mut f64) -> f64;
        let digits = library.get::<extern "C" fn() -> u32>("precise_digits").unwrap()();
        (digits, *library.get::<Precise>("precise").unwrap(), library)
    };
    for (nth, dtype) in [DType::F32, DType::F64].into_iter().enumerate() {
        if dtype == DType::F64 && digits <= f64::MANTISSA_DIGITS {
            ignore("long double is no more precise than double");
        }
        let x = arguments(dtype);
        let calls = FUNCTIONS.map(|(name, _)| (name, 1));
        let results = apply_all(device, &[upload(device, dtype, &[x.len()], &x)], &calls);
        for ((name, most), result) in FUNCTIONS.into_iter().zip(results) {
            let (text, mut rest) = (CString::new(name).unwrap(), 0.0);
            for (&x, actual) in x.iter().zip(values(&result)) {
                // SAFETY: the name is one that it knows.
                let nearest = unsafe { precise(text.as_ptr(), x, &mut rest) };
                let error = ulps(actual, nearest, rest, dtype);
                assert!(error <= most[nth], "{dtype} {name}({x:e}) is {actual:e}, not {nearest:e}");
            }
        }
    }
}

pub fn functions_of_two_keep_their_last_places(device: &Device) {
    let edges = signed_edges().flat_map(|x| signed_edges().map(move |y| (x, y)));
    let drawn = arguments(DType::F32);
    let whole = |y: f64| if y.abs() > 50.0 { (y % 9.0).round() } else { y };
    let drawn = drawn.iter().copied().zip(drawn.chunks(5).cycle().map(|it| whole(it[0])));
    let (x, y): (Vec<_>, Vec<_>) = edges.chain(drawn).unzip();
    let [x, y] = [x, y].map(|values| rounded(DType::F32, values));
    let operands = [&x, &y].map(|it| upload(device, DType::F32, &[it.len()], it));
    let results = apply_all(device, &operands, &[("powf", 2), ("hypot", 2), ("atan2", 2)]);
    for (result, reference) in results.iter().zip([libm::pow, libm::hypot, libm::atan2]) {
        for ((&x, &y), actual) in x.iter().zip(&y).zip(values(result)) {
            let nearest = reference(x, y);
            assert!(
                ulps(actual, nearest, 0.0, DType::F32) <= 1.0,
                "{actual}, not {nearest}, at {x}, {y}"
            );
        }
    }
}

/// The loop that looks for huge angles must leave no trace.
pub fn sines_are_taken_once_in_place_and_in_sums(device: &Device) {
    for huge in [1.0, 1e22] {
        let mut x = draw(&mut random(32), DType::F64, &[3, 500], 9.0);
        x[777] = huge;
        let (graph, buffer) = (Graph::new(), upload(device, DType::F64, &[3, 500], &x));
        let tensor = graph.buffer(&buffer);
        tensor.assign(tensor.sin().cos());
        graph.output("y", tensor.sin().sum([1]));
        let sums = run_for_y(&mut jit(device, &graph));
        let expected = Vec::from_iter(x.iter().map(|x| x.sin().cos()));
        assert_close(&values(&buffer), &expected, DType::F64, huge);
        let sum = |row: &[f64]| row.iter().map(|x| x.sin()).sum();
        assert_close(&sums, &Vec::from_iter(expected.chunks(500).map(sum)), DType::F64, huge);
    }
}
