//! `einsum`, against a sum over every value of every label.

use kernweave::DType::{F32, F64, I32};
use kernweave::prelude::*;

use super::{Array, Trial, places};

/// Each as it is given, and written out. `z` is an axis of size one that broadcasts to `a`.
const EQUATIONS: [(&str, &str); 14] = [
    ("ab,bc->ac", "ab,bc->ac"),
    ("cb, ab", "cb,ab->ac"),
    ("...cd,...ed->...ce", "abcd,bed->abce"),
    ("a...,a...", "abc,ac->bc"),
    ("aa", "aa->"),
    ("aba->ba", "aba->ba"),
    ("ba", "ba->ab"),
    ("a,b->ba", "a,b->ba"),
    ("ab,ab->a", "ab,zb->a"),
    ("abc,dcb->da", "abc,dcb->da"),
    ("ab,bc,cd,d", "ab,bc,cd,d->a"),
    ("ab,ac,ad,e->bcd", "ab,ac,ad,e->bcd"),
    (",ab->b", ",ab->b"),
    ("a,b,c,d,ab,bc,cd,de,ea,e->c", "a,b,c,d,ab,bc,cd,de,ea,e->c"),
];

pub fn equations_match_their_sums(device: &Device) {
    Trial::sweep(device, 6, |trial, seed| {
        let dtype = [F32, I32, F64][seed as usize % 3];
        let sizes = trial.sizes::<5>(if seed == 5 { &[0, 2, 3] } else { &[1, 2, 3, 4] });
        let of = |term: &str, all: &[usize], z| {
            Vec::from_iter(term.bytes().map(|it| *all.get(usize::from(it - b'a')).unwrap_or(&z)))
        };
        for (equation, written_out) in EQUATIONS {
            let (terms, result) = written_out.split_once("->").unwrap();
            let (tensors, arrays): (Vec<_>, Vec<_>) =
                terms.split(',').map(|term| trial.tensor(dtype, &of(term, &sizes, 1))).unzip();
            let used = Vec::from_iter(
                ('a'..)
                    .zip(sizes)
                    .map(|(label, size)| if terms.contains(label) { size } else { 1 }),
            );
            let product = |all: &[usize]| {
                terms
                    .split(',')
                    .zip(&arrays)
                    .map(|(term, array)| array.at(&of(term, all, 0)))
                    .product::<f64>()
            };
            let sum = |at: &[usize]| {
                places(&used).filter(|all| of(result, all, 0) == at).map(|all| product(&all)).sum()
            };
            trial.expect(
                equation,
                tensors[0].einsum(&tensors[1..], equation),
                Array::from_fn(&of(result, &sizes, 1), sum),
            );
        }
    });
}
