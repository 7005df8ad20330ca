//! Random decoders give the same bits before and after the pass.

use super::packing;
use crate::build::{Builder, IntoValue, Value, packed};
use crate::interpret;
use crate::ir::{BinaryOp, Expression, Kernel, PackedOp, Scalar, Space, Statement, Type};

const THREADS: usize = 64;
const LANES: usize = 4;

#[derive(Clone)]
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        self.0 >> 24
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.next() as usize % choices.len()]
    }
}

/// Some integer work on a `code`, and then some on floats, which is rounded to `ty` here and there.
fn decode<'b>(
    random: &mut Random,
    mut code: Value<'b>,
    others: [Value<'b>; 2],
    ty: Type,
) -> Value<'b> {
    use BinaryOp::*;
    for _ in 0..if code.ty().is_float() { 0 } else { random.pick(&[0, 1, 2, 3]) } {
        code = code.cast(random.pick(&[
            code.ty(),
            code.ty(),
            Type::I8,
            Type::U8,
            Type::I32,
            Type::U64,
        ]));
        let op = random.pick(&[And, And, Shr, Shr, Shl, Or, Xor, Add, Sub, Mul, Div, Rem]);
        code = code.binary(op, random.pick(&[1, 2, 3, 4, 4, 8, 15, 15, 16, 127]).like(code));
    }
    let mut value = code.cast(Type::F32);
    for _ in 0..random.pick(&[0, 1, 2, 3]) {
        let constant = random.pick(&[8.0, 1.0, 0.5, 0.1, 200.0, -0.0, 1e30]).like(value);
        let other = random.pick(&[constant, others[0].cast(Type::F32), others[1].cast(Type::F32)]);
        value = value.binary(random.pick(&[Add, Sub, Sub, Mul]), other).rounded();
        value = value.cast(random.pick(&[ty, Type::F32])).cast(Type::F32);
    }
    value.cast(ty)
}

/// Each thread decodes four elements of the first argument, with a float and a byte from the next two.
fn decoder(random: &mut Random, ty: Type) -> Kernel {
    let builder = Builder::new("decode", 1, THREADS as u32);
    let stored =
        random.pick(&[Type::U8, Type::I8, Type::U16, Type::I32, Type::F8E4M3, Type::F8E5M2]);
    let [codes, scales, zeros] = [stored, ty, Type::U8]
        .map(|ty| builder.array(Space::Argument { writable: false }, ty, THREADS * LANES));
    let given = random.pick(&[Type::U32, ty]);
    let results = builder.array(Space::Argument { writable: true }, given, THREADS * LANES);
    let (thread, is_alike) = (builder.thread_index(), random.pick(&[true, true, false]));
    let others = [scales, zeros].map(|it| it.load(thread));
    let values = Vec::from_iter(codes.load_lanes(thread * LANES, LANES).into_iter().map(|code| {
        decode(&mut if is_alike { random.clone() } else { Random(random.next()) }, code, others, ty)
    }));
    let values = if given == ty { values } else { values.chunks(2).map(packed).collect() };
    results.store(thread * values.len(), &values);
    builder.finish()
}

/// The bits of each result that is no NaN.
fn results(kernel: &Kernel, mut random: Random, ty: Type) -> Vec<Option<u64>> {
    let mut arguments = [(); 4].map(|()| {
        Vec::from_iter(
            (0..THREADS).map(|_| (0..4).fold(0, |all, _| all << 32 ^ u128::from(random.next()))),
        )
    });
    let pointers = arguments.each_mut().map(|argument| argument.as_mut_ptr().cast());
    // SAFETY: each argument has 16 aligned bytes for each thread, which is the most that it takes.
    unsafe { interpret::check(kernel, &pointers, &mut interpret::Blanks::default()) }.unwrap();
    let halves = arguments[3][..THREADS / 2]
        .iter()
        .flat_map(|all| (0..8).map(move |nth| (all >> (16 * nth)) as u64));
    halves
        .map(|bits| Scalar::from_bits(ty, bits))
        .map(|it| (!it.float().is_nan()).then_some(it.bits()))
        .collect()
}

#[test]
fn no_result_changes() {
    let mut paired = 0;
    for seed in 0..1500 {
        let mut random = Random(seed);
        let ty = random.pick(&[Type::F16, Type::BF16]);
        let kernel = decoder(&mut random, ty);
        let packed = packing(&kernel);
        assert_eq!(
            results(&packed, random.clone(), ty),
            results(&kernel, random, ty),
            "seed {seed}"
        );
        let is_fma = |it: &Statement| {
            matches!(it, Statement::Let(_, Expression::Packed(PackedOp::Fma(_), _)))
        };
        paired += usize::from(packed.contains(is_fma));
    }
    assert!(paired > 200, "only {paired} kernels compute in pairs");
}
