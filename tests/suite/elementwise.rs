//! Every element-wise operation against plain Rust, and every way of addressing its operands.

use kernweave::prelude::*;
use kernweave::{Operand, c64};
use rand::RngExt;

use crate::support::*;

cases! {
    EVERY: float_functions_match_rust, integer_arithmetic_matches_release_rust,
        complex_arithmetic_matches_rust, casts_match_rust, narrow_floats_convert_exactly,
        strided_and_broadcast_operands_are_addressed_rightly;
    CPU: vectorised_functions_are_within_three_ulp;
}

const EDGES: [f64; 12] = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    2.5,
    -2.5,
    100.0,
    -100.0,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];

/// Calls each of `names` on the first operands that it takes, all in one plan.
pub fn apply_all(device: &Device, operands: &[Buffer], calls: &[(&str, usize)]) -> Vec<Buffer> {
    let graph = Graph::new();
    let operands: Vec<Operand> =
        operands.iter().map(|buffer| graph.constant(buffer).into()).collect();
    // A shared first step lets the calls fuse, which saves compiling a kernel for each.
    let first = graph.call("copy", &operands[..1], Attributes::new())[0].into();
    let operands = [&[first], &operands[1..]].concat();
    for &(name, count) in calls {
        graph.output(name, graph.call(name, &operands[..count], Attributes::new())[0]);
    }
    let mut plan = device.compile(&graph).unwrap();
    calls.iter().for_each(|(name, _)| poison(plan.output(name).unwrap()));
    plan.run().unwrap();
    calls.iter().map(|(name, _)| plan.output(name).unwrap().clone()).collect()
}

pub type Reference = (&'static str, usize, fn(f64, f64, f64) -> f64);

pub fn float_references() -> Vec<Reference> {
    macro_rules! methods {
        ($($unary:ident),*; $($binary:ident),*) => {
            [$((stringify!($unary), 1, (|x, _, _| x.$unary()) as fn(f64, f64, f64) -> f64),)*
             $((stringify!($binary), 2, |x, y, _| x.$binary(y)),)*]
        };
    }
    let methods = methods![
        abs, sqrt, cbrt, recip, exp, exp2, exp_m1, ln, ln_1p, log2, log10, sin, cos, tan, asin, acos, atan,
        sinh, cosh, tanh, atanh, floor, ceil, trunc, round, round_ties_even, fract, signum,
        to_degrees, to_radians; powf, atan2, hypot, copysign
    ];
    fn maximum(x: f64, y: f64) -> f64 {
        if x.is_nan() || y.is_nan() { f64::NAN } else { x.max(y) }
    }
    let others: [Reference; 30] = [
        ("add", 2, |x, y, _| x + y),
        ("sub", 2, |x, y, _| x - y),
        ("mul", 2, |x, y, _| x * y),
        ("div", 2, |x, y, _| x / y),
        ("rem", 2, |x, y, _| x % y),
        ("neg", 1, |x, _, _| -x),
        ("mul_add", 3, |x, y, z| x.mul_add(y, z)),
        ("maximum", 2, |x, y, _| maximum(x, y)),
        ("minimum", 2, |x, y, _| -maximum(-x, -y)),
        ("clamp", 3, |x, y, z| -maximum(-maximum(x, y), -z)),
        ("log", 1, |x, _, _| x.ln()),
        ("rsqrt", 1, |x, _, _| x.sqrt().recip()),
        // The standard library's overflow near the largest f64.
        ("asinh", 1, |x, _, _| libm::asinh(x)),
        ("acosh", 1, |x, _, _| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
        ("erf", 1, |x, _, _| libm::erf(x)),
        ("relu", 1, |x, _, _| maximum(x, 0.0)),
        ("gelu", 1, |x, _, _| 0.5 * x * libm::erfc(-x / 2.0_f64.sqrt())),
        ("gelu_tanh", 1, |x, _, _| gelu_tanh(x)),
        ("sigmoid", 1, |x, _, _| 0.5 + 0.5 * (0.5 * x).tanh()),
        ("silu", 1, |x, _, _| x * (0.5 + 0.5 * (0.5 * x).tanh())),
        ("hardswish", 1, |x, _, _| x * ((x + 3.0).clamp(0.0, 6.0) / 6.0)),
        ("eq", 2, |x, y, _| (x == y).into()),
        ("ne", 2, |x, y, _| (x != y).into()),
        ("lt", 2, |x, y, _| (x < y).into()),
        ("le", 2, |x, y, _| (x <= y).into()),
        ("gt", 2, |x, y, _| (x > y).into()),
        ("ge", 2, |x, y, _| (x >= y).into()),
        ("is_nan", 1, |x, _, _| x.is_nan().into()),
        ("is_finite", 1, |x, _, _| x.is_finite().into()),
        ("is_infinite", 1, |x, _, _| x.is_infinite().into()),
    ];
    methods.into_iter().chain(others).collect()
}

fn float_functions_match_rust(device: &Device) {
    let references = float_references();
    let calls: Vec<_> = references.iter().map(|&(name, count, _)| (name, count)).collect();
    for dtype in [DType::F64, DType::F32, DType::BF16] {
        if !has_type(device, dtype) {
            continue;
        }
        // Every pair of edge values, then random ones.
        let huge = 1.5 * 2.0_f64.powi(if dtype == DType::F64 { 1023 } else { 127 });
        let (edges, mut random) = ([&EDGES[..], &[huge, -huge]].concat(), random(2));
        let [x, y, z] = [1, edges.len(), 5].map(|period| {
            let pairs = (0..edges.len().pow(2)).map(|at| edges[at / period % edges.len()]);
            pairs.chain(draw(&mut random, dtype, &[200], 4.0)).collect::<Vec<_>>()
        });
        let operands = [&x, &y, &z].map(|values| upload(device, dtype, &[x.len()], values));
        let tolerance = if dtype.size() == 2 { 1.0 } else { 8.0 } * dtype.epsilon();
        for ((name, _, reference), result) in
            references.iter().zip(apply_all(device, &operands, &calls))
        {
            for (at, actual) in values(&result).into_iter().enumerate() {
                let expected = rounded(dtype, [reference(x[at], y[at], z[at])])[0];
                // The activations are accurate relative to their operand, and not to a tiny result.
                let floor = if name.contains("lu") || *name == "sigmoid" { 0.5 } else { 1e-30 };
                let near = (actual - expected).abs() <= tolerance * expected.abs().max(floor)
                    && expected.is_finite();
                let same = actual == expected || (actual.is_nan() && expected.is_nan());
                assert!(
                    near || same,
                    "{name}({}, {}, {}) in {dtype} is {actual}, not {expected}",
                    x[at],
                    y[at],
                    z[at]
                );
            }
        }
    }
}

fn vectorised_functions_are_within_three_ulp(device: &Device) {
    let magnitudes = (0..105.0_f32.to_bits()).step_by(2003).map(f32::from_bits);
    let x: Vec<_> = magnitudes.flat_map(|x| [x, -x]).collect();
    let results = apply_all(
        device,
        &[device.upload(&x, [x.len()]).unwrap()],
        &[("exp", 1), ("tanh", 1), ("erf", 1)],
    );
    for (result, reference) in results.iter().zip([libm::exp, libm::tanh, libm::erf]) {
        for (&x, actual) in x.iter().zip(result.read::<f32>().unwrap()) {
            let expected = reference(x.into()) as f32;
            assert!(
                actual.to_bits().abs_diff(expected.to_bits()) <= 3,
                "{actual}, not {expected}, at {x}"
            );
        }
    }
}

fn integer_arithmetic_matches_release_rust(device: &Device) {
    macro_rules! check {
        ($($ty:ty),*) => {$({
            let edges = [<$ty>::MIN, <$ty>::MIN + 1, <$ty>::MAX, <$ty>::MAX / 2, 0, 1, 7, <$ty>::wrapping_neg(7)];
            let pairs = edges.iter().flat_map(|&x| edges.map(|y| (x, y)));
            let (x, y): (Vec<_>, Vec<_>) = pairs.filter(|&(x, y)| x.checked_div(y).is_some()).unzip();
            let references: [(&str, usize, fn($ty, $ty) -> $ty); 14] = [
                ("add", 2, <$ty>::wrapping_add),
                ("sub", 2, <$ty>::wrapping_sub),
                ("mul", 2, <$ty>::wrapping_mul),
                ("div", 2, |x, y| x / y),
                ("rem", 2, |x, y| x % y),
                ("neg", 1, |x, _| x.wrapping_neg()),
                ("abs", 1, |x, _| i128::from(x).unsigned_abs() as $ty),
                ("relu", 1, |x, _| i128::from(x).max(0) as $ty),
                ("maximum", 2, <$ty>::max),
                ("minimum", 2, <$ty>::min),
                ("and", 2, |x, y| x & y),
                ("or", 2, |x, y| x | y),
                ("xor", 2, |x, y| x ^ y),
                ("not", 1, |x, _| !x),
            ];
            let operands = [&x, &y].map(|values| device.upload(values, [x.len()]).unwrap());
            let results = apply_all(device, &operands, &references.map(|(name, count, _)| (name, count)));
            for ((name, _, reference), result) in references.iter().zip(results) {
                let expected: Vec<_> = x.iter().zip(&y).map(|(&x, &y)| reference(x, y)).collect();
                assert_eq!(result.read::<$ty>().unwrap(), expected, "{name} of {}", stringify!($ty));
            }
        })*};
    }
    check!(i8, u8, i16, u16, i32, u32, i64, u64);
}

fn complex_arithmetic_matches_rust(device: &Device) {
    type Reference = (&'static str, usize, fn(c64, c64) -> c64);
    let references: [Reference; 11] = [
        ("add", 2, |x, y| x + y),
        ("sub", 2, |x, y| x - y),
        ("mul", 2, |x, y| x * y),
        ("div", 2, |x, y| x / y),
        ("neg", 1, |x, _| -x),
        ("exp", 1, |x, _| x.exp()),
        ("conj", 1, |x, _| x.conj()),
        ("abs", 1, |x, _| x.norm().into()),
        ("real", 1, |x, _| x.re.into()),
        ("imag", 1, |x, _| x.im.into()),
        ("ne", 2, |x, y| f64::from(x != y).into()),
    ];
    for (dtype, other) in
        [(DType::C64, DType::C64), (DType::C32, DType::C32), (DType::C32, DType::F32)]
    {
        if !has_type(device, dtype) {
            continue;
        }
        let mut random = random(3);
        let operands = [dtype, other]
            .map(|dtype| upload(device, dtype, &[50], &draw(&mut random, dtype, &[50], 3.0)));
        let numbers = |buffer: &Buffer| -> Vec<c64> {
            let parts = count(buffer.dtype(), &[]);
            values(buffer)
                .chunks(parts)
                .map(|z| c64::new(z[0], z.get(1).copied().unwrap_or(0.0)))
                .collect()
        };
        let flat =
            |numbers: Vec<c64>| numbers.iter().flat_map(|z| [z.re, z.im]).collect::<Vec<_>>();
        let results =
            apply_all(device, &operands, &references.map(|(name, count, _)| (name, count)));
        for ((name, _, reference), result) in references.iter().zip(results) {
            let expected = numbers(&operands[0])
                .into_iter()
                .zip(numbers(&operands[1]))
                .map(|(x, y)| reference(x, y));
            assert_close(&flat(numbers(&result)), &flat(expected.collect()), dtype, name);
        }
    }
}

fn casts_match_rust(device: &Device) {
    macro_rules! check {
        ($from:ty: $inputs:expr => $($to:ty),*) => {{
            let (graph, inputs): (_, &[$from]) = (Graph::new(), &$inputs);
            let x = graph.constant(&device.upload(inputs, [inputs.len()]).unwrap()).copy();
            $(graph.output(stringify!($to), x.cast(<$to as kernweave::Element>::DTYPE));)*
            let mut plan = device.compile(&graph).unwrap();
            plan.run().unwrap();
            $(
                let expected: Vec<_> = inputs.iter().map(|&x| x as $to).collect();
                assert_eq!(format!("{:?}", plan.read::<$to>(stringify!($to)).unwrap()), format!("{expected:?}"));
            )*
        }};
    }
    let floats = [
        &EDGES[..],
        &[300.0, -129.5, 255.9, 65535.5, 2147483648.0, -2147483904.0, 1e19, -1e19, 1e30],
    ]
    .concat();
    check!(f32: floats.iter().map(|&x| x as f32).collect::<Vec<_>>() => i8, u8, i16, u16, i32, u32, i64, u64);
    check!(i64: [i64::MIN, -1, 0, 40000, (1 << 53) + 1, i64::MAX] => i8, u8, i16, u16, i32, u32, u64, f32);
    check!(u64: [0, 255, 1 << 63, u64::MAX] => i8, i32, i64, f32);
    check!(i8: [-128, -1, 127] => u8, u16, i64, u64, f32);
    if has_type(device, DType::F64) {
        check!(f64: floats => i8, u8, i16, u16, i32, u32, i64, u64, f32);
        check!(f32: floats.iter().map(|&x| x as f32).collect::<Vec<_>>() => f64);
        check!(i64: [i64::MIN, -1, 0, 40000, (1 << 53) + 1, i64::MAX] => f64);
        check!(u64: [0, 255, 1 << 63, u64::MAX] => f64);
    }

    for (literal, to, expected) in
        [((1_i64 << 53) + 1, DType::I64, (1 << 53) + 1), (-1, DType::U8, 255), (300, DType::U8, 44)]
    {
        let graph = Graph::new();
        graph.output(
            "y",
            graph.call("cast", &[literal.into()], Attributes::new().with("to", to))[0]
                .cast(DType::I64),
        );
        let mut plan = device.compile(&graph).unwrap();
        plan.run().unwrap();
        assert_eq!(plan.read::<i64>("y").unwrap(), [expected]);
    }
}

fn narrow_floats_convert_exactly(device: &Device) {
    for dtype in [DType::F16, DType::BF16, DType::F8E4M3, DType::F8E5M2] {
        let codes = 1_usize << (8 * dtype.size());
        let bytes: Vec<_> =
            (0..codes).flat_map(|code| code.to_le_bytes().into_iter().take(dtype.size())).collect();
        let (every, all_values) = (device.zeros(dtype, [codes]).unwrap(), dtype.decode(&bytes));
        every.write_bytes(&bytes).unwrap();
        let graph = Graph::new();
        graph.output("y", graph.constant(&every).cast(DType::F32));
        assert_same(&evaluate(device, &graph), &all_values, dtype);
        assert_eq!(apply_all(device, &[every], &[("copy", 1)])[0].read_bytes().unwrap(), bytes);

        // Each tie between two neighbours, and the floats on either side of it.
        let ties = all_values.windows(2).map(|pair| (pair[0] / 2.0 + pair[1] / 2.0) as f32);
        let beyond = [464.0, 1e5, 65519.9, 65520.0, f32::MAX, f32::NEG_INFINITY, f32::NAN, -0.0];
        let wide: Vec<_> =
            ties.flat_map(|tie| [tie.next_down(), tie, tie.next_up()]).chain(beyond).collect();
        let expected = rounded(dtype, wide.iter().map(|&x| x.into()));
        for result in [dtype, DType::F32] {
            let (graph, wide) = (Graph::new(), device.upload(&wide, [wide.len()]).unwrap());
            graph.output("y", graph.constant(&wide).cast(dtype).cast(result));
            assert_same(&evaluate(device, &graph), &expected, dtype);
        }
    }
}

fn strided_and_broadcast_operands_are_addressed_rightly(device: &Device) {
    let mut random = random(4);
    for round in 0..if compiles_slowly(device) { 24 } else { 100 } {
        let dtype = at_most(device, [DType::U8, DType::BF16, DType::F32, DType::F64][round % 4]);
        let sizes = [1, 2, 3, 8, 16, 21, 40];
        let shape = [(); 3].map(|()| sizes[random.random_range(0..sizes.len())]);
        let graph = Graph::new();
        // A window of a padded buffer, perhaps broadcast, and the value at each of its indices.
        let mut operand = |broadcasts: bool| {
            let own =
                shape.map(|size| if broadcasts && random.random_bool(0.25) { 1 } else { size });
            let starts = [(); 3].map(|()| [0, 0, 0, 1, 4, 8][random.random_range(0..6)]);
            let step = if random.random_bool(0.2) { 2 } else { 1 };
            let whole = [starts[0] + own[0], starts[1] + own[1], starts[2] + own[2] * step];
            let data: Vec<f64> =
                (0..count(dtype, &whole)).map(|_| random.random_range(0..10).into()).collect();
            let buffer = upload(device, dtype, &whole, &data);
            let view = (0..3)
                .fold(graph.buffer(&buffer), |view, axis| view.slice(axis, starts[axis]..))
                .step_by(2, step);
            let place = move |at: [usize; 3]| {
                let [i, j, k] = [0, 1, 2].map(|axis| at[axis] % own[axis]);
                ((starts[0] + i) * whole[1] + starts[1] + j) * whole[2] + starts[2] + k * step
            };
            (view, buffer, data, place)
        };
        let (a, b, (target, written, mut expected, place)) =
            (operand(true), operand(true), operand(false));
        target.assign(a.0 * b.0 + target);
        device.compile(&graph).unwrap().run().unwrap();
        for flat in 0..count(dtype, &shape) {
            let at = [flat / (shape[1] * shape[2]), flat / shape[2] % shape[1], flat % shape[2]];
            expected[place(at)] += a.2[a.3(at)] * b.2[b.3(at)];
        }
        assert_same(&values(&written), &expected, (round, shape));
    }
}
