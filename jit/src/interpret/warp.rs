//! What each [`WarpOp`] does, once all lanes have come to it.

use super::defect::Defect;
use super::thread::Thread;
use super::watch::Watch;
use crate::ir::fragment::{QUAD, RUNS, SIDE, SUM_RUN, WarpOp, factor_run, place};
use crate::ir::{BinaryOp, Operand, RegisterId, Scalar, Type};

pub(super) fn complete(
    warp: &mut [Thread<'_>],
    op: WarpOp,
    operands: &[Operand],
    results: &[RegisterId],
    watch: &mut Option<Watch>,
) -> Result<(), Box<Defect>> {
    match op {
        WarpOp::Multiply(types) => multiply(warp, types, operands, results),
        WarpOp::LoadRows { array, transposed } => {
            let rows = warp.iter().map(|thread| thread.load_row(array, operands[0], watch));
            let rows = rows.collect::<Result<Vec<_>, _>>()?;
            for (lane, thread) in warp.iter_mut().enumerate() {
                for (matrix, &id) in rows.chunks(8).zip(results) {
                    let [low, high] = [0, 1].map(|nth| {
                        let (row, column) = (lane / QUAD, lane % QUAD * 2 + nth);
                        u64::from(if transposed {
                            matrix[column][row]
                        } else {
                            matrix[row][column]
                        })
                    });
                    thread.registers[id] = Scalar::from_bits(Type::U32, low | high << 16);
                }
            }
        }
        WarpOp::Agree => {
            let first = &warp[0];
            let differs =
                |other: &&Thread<'_>| operands.iter().any(|&x| other.get(x) != first.get(x));
            if let Some(other) = warp.iter().find(differs).filter(|_| watch.is_some()) {
                let (first, second) = (first.culprit(), other.culprit());
                return Err(Box::new(Defect::Disagreement { first, second }));
            }
        }
    }
    Ok(())
}

fn multiply(
    warp: &mut [Thread<'_>],
    types: [Type; 2],
    operands: &[Operand],
    results: &[RegisterId],
) {
    let [left, right] =
        [0, 1].map(|side| lines(warp, types[side], &operands[side * RUNS..][..RUNS]));
    for (lane, thread) in warp.iter_mut().enumerate() {
        for (nth, (&old, &id)) in operands[2 * RUNS..].iter().zip(results).enumerate() {
            let ([row, column], old) = (place(lane, nth, SUM_RUN), thread.get(old));
            // For `i8` this is exact, since it stays below 2²⁴.
            let dot: f32 = left[row].iter().zip(&right[column]).map(|(a, b)| a * b).sum();
            let dot = Scalar::from_float(Type::F32, dot.into()).cast(old.ty());
            thread.registers[id] =
                old.binary(BinaryOp::Add, dot).expect("only a division can fail");
        }
    }
}

/// A whole factor, from the `runs` of every lane.
fn lines(warp: &[Thread<'_>], ty: Type, runs: &[Operand]) -> Vec<Vec<f32>> {
    let run = factor_run(ty);
    let mut lines = vec![vec![0.0; 2 * QUAD * run]; SIDE];
    for (lane, thread) in warp.iter().enumerate() {
        for nth in 0..RUNS * run {
            let bits = thread.get(runs[nth / run]).bits() >> (nth % run * ty.bits() as usize);
            let [line, within] = place(lane, nth, run);
            lines[line][within] = Scalar::from_bits(ty, bits).cast(Type::F32).float() as f32;
        }
    }
    lines
}
