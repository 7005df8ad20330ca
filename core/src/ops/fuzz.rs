//! Calls every standard operation with seeded operands and attributes, sound and absurd. A call may
//! be a mistake, and may not panic. `KERNWEAVE_SEEDS` sets the number of calls of each.

use std::panic::{AssertUnwindSafe, catch_unwind};

use kernweave_provider::{Attribute, Attributes, DType};
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{Definition, standard};
use crate::{Graph, Operand};

const INTEGERS: &[i64] = &[0, 0, 1, 1, 1, 2, 2, 3, -1, -1, -2, 7, 1 << 32, i64::MAX, i64::MIN];
const TEXTS: &[&str] = &[
    "edge",
    "reflect",
    "wrap",
    "linear",
    "right",
    "ii",
    "...,...->",
    "...i,...i",
    "ij,jk,k->i",
    "é->",
];
const SIZES: &[usize] = &[0, 1, 1, 2, 2, 2, 2, 3, 4, 4, 1 << 20, 1 << 40];

fn pick<T: Copy>(random: &mut Random, among: &[T]) -> T {
    *among.choose(random).unwrap()
}

/// Mostly of the same kind as the `default`.
fn attribute(random: &mut Random, default: Option<&Attribute>) -> Attribute {
    let kind = match default.filter(|_| random.random_bool(0.9)) {
        Some(Attribute::List(_)) => 0,
        Some(Attribute::DType(_)) => 1,
        Some(Attribute::Text(_)) => 7,
        Some(_) => random.random_range(2..7),
        None => random.random_range(0..8),
    };
    match kind {
        0 => Vec::from_iter((0..pick(random, &[0, 1, 2, 2, 2, 3])).map(|_| pick(random, INTEGERS)))
            .into(),
        1 => pick(random, DType::ALL).into(),
        2 => random.random::<bool>().into(),
        3 => pick(random, &[0.5, -1.0, f64::NAN, f64::INFINITY]).into(),
        7 => pick(random, TEXTS).into(),
        _ => pick(random, INTEGERS).into(),
    }
}

/// Whether the call was sound.
fn call(definition: &Definition, seed: u64) -> bool {
    let (random, graph) = (&mut Random::seed_from_u64(seed), Graph::new());
    let mut attributes = Attributes::new();
    for (name, default) in &definition.attributes {
        if default.is_none() || random.random_bool(0.4) {
            attributes = attributes.with(name, attribute(random, default.as_ref()));
        }
    }
    let (least, most) = definition.operands.clone().into_inner();
    let (mut dtype, mut shape) = (DType::F32, vec![2; random.random_range(0..5)]);
    let operand = |nth: usize| -> Operand<'_> {
        dtype = if random.random_bool(0.3) { pick(random, DType::ALL) } else { dtype };
        if random.random_bool(0.4) {
            let rank = if random.random() { shape.len() } else { random.random_range(0..5) };
            shape = Vec::from_iter((0..rank).map(|_| pick(random, SIZES)));
        }
        match random.random_range(0..12) {
            0 => pick(random, INTEGERS).into(),
            1 => graph.input(&nth.to_string(), dtype, []).broadcast(&shape).into(),
            _ => graph.input(&nth.to_string(), dtype, &shape).into(),
        }
    };
    let operands =
        Vec::from_iter((0..least + seed as usize % (most.min(least + 3) - least + 1)).map(operand));
    let called = catch_unwind(AssertUnwindSafe(|| {
        graph.call(&definition.name, &operands, attributes.clone())
    }));
    assert!(called.is_ok(), "{} of {operands:?} with {attributes:?}", definition.name);
    graph.mistake().is_none()
}

#[test]
fn no_call_panics() {
    let seeds = std::env::var("KERNWEAVE_SEEDS").map_or(300, |count| count.parse().unwrap());
    let calls = standard().values().flat_map(|it| (0..seeds).map(|seed| call(it, seed)));
    let sound = calls.filter(|&is_sound| is_sound).count();
    assert!(sound > standard().len() * seeds as usize / 4, "only {sound} calls were sound");
}
