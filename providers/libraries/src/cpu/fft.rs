//! Fourier transforms along one axis, through rustfft and realfft.

use std::sync::{Arc, LazyLock};

use kernweave_provider::{
    Call, Candidate, DType, Error, ErrorKind, GraphView, Layout, Offer, Offers, Prepared, Result,
};
use rayon::prelude::*;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::num_complex::Complex;
use rustfft::{Fft, FftNum, FftPlanner};
use serde::{Deserialize, Serialize};

use super::Job;
use super::lanes::{GRAIN, Lane};
use crate::transform::{Axes, Transform};

#[derive(Serialize, Deserialize)]
pub(super) struct FftProblem {
    transform: Transform,
    /// For the input and the result: the axes of the batch, and the one of a signal.
    sides: [[Axes; 2]; 2],
    /// Each takes a share of the signals, and has its own part of the workspace.
    workers: usize,
}

/// Asking reads several files on Linux.
static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

pub(super) fn offer(graph: GraphView<'_>, offers: &mut Offers) -> Result<()> {
    for (task, transform) in Transform::all(graph)? {
        if transform.axes.len() == 1 {
            let operands = [task.inputs()[0], task.results()[0]];
            let sides = operands.map(|side| transform.split(side.layout().axes()));
            let worthwhile = (transform.batch * transform.points()).div_ceil(GRAIN);
            let workers = CORES.min(worthwhile).min(transform.batch);
            let label = if transform.real { "realfft" } else { "rustfft" };
            let job = Job::Transform(FftProblem { transform, sides, workers });
            offers.push(
                Offer::new([task]).operands(operands).candidate(Candidate::new(label, &job)?),
            );
        }
    }
    Ok(())
}

pub(super) fn prepare(problem: FftProblem) -> Box<dyn Prepared> {
    match problem.transform.precision {
        DType::F64 => Box::new(Planned::<f64>::new(problem)),
        _ => Box::new(Planned::<f32>::new(problem)),
    }
}

enum Routine<T> {
    Complex(Arc<dyn Fft<T>>),
    FromReal(Arc<dyn RealToComplex<T>>),
    ToReal(Arc<dyn ComplexToReal<T>>),
}

struct Planned<T> {
    problem: FftProblem,
    routine: Routine<T>,
    /// The complex elements that one worker needs: a signal, its spectrum, and the routine's scratch.
    share: usize,
}

impl<T: FftNum> Planned<T> {
    fn new(problem: FftProblem) -> Self {
        let (Transform { real, inverse, .. }, len) =
            (&problem.transform, problem.transform.points());
        let routine = match (real, inverse) {
            (false, false) => Routine::Complex(FftPlanner::new().plan_fft_forward(len)),
            (false, true) => Routine::Complex(FftPlanner::new().plan_fft_inverse(len)),
            (true, false) => Routine::FromReal(RealFftPlanner::new().plan_fft_forward(len)),
            (true, true) => Routine::ToReal(RealFftPlanner::new().plan_fft_inverse(len)),
        };
        let share = match &routine {
            Routine::Complex(fft) => len + fft.get_inplace_scratch_len(),
            Routine::FromReal(fft) => len + 1 + fft.get_scratch_len(),
            Routine::ToReal(fft) => len + 1 + fft.get_scratch_len(),
        };
        Self { problem, routine, share }
    }

    /// Transforms one signal. It goes through `room`, since the routines overwrite their input.
    ///
    /// # Safety
    /// The lanes are valid and of the routine's types, and nothing else touches `to`.
    unsafe fn run(&self, [from, to]: [Lane; 2], room: &mut [Complex<T>]) -> Result<()> {
        let Transform { inverse, real, .. } = self.problem.transform;
        let len = self.problem.transform.points();
        let scale =
            T::from_f64(if inverse { 1.0 / len as f64 } else { 1.0 }).expect("it is a float");
        let (bins, rest) = room.split_at_mut(if real { len / 2 + 1 } else { len });
        let (samples, scratch) = rest.split_at_mut(if real { len.div_ceil(2) } else { 0 });
        // SAFETY: a complex number is laid out as its two parts. The rest is the caller's promise.
        let done = unsafe {
            let count = if real { len } else { 0 };
            let samples = std::slice::from_raw_parts_mut(samples.as_mut_ptr().cast::<T>(), count);
            match &self.routine {
                Routine::Complex(fft) => {
                    from.read(bins, |_, bin| bin);
                    fft.process_with_scratch(bins, scratch);
                    to.write(bins, |bin| bin * scale);
                    Ok(())
                }
                Routine::FromReal(fft) => {
                    from.read(samples, |_, sample| sample);
                    let done = fft.process_with_scratch(samples, bins, scratch);
                    done.map(|()| to.write(bins, |bin| bin))
                }
                Routine::ToReal(fft) => {
                    from.read(bins, |_, bin| bin);
                    bins[0].im = T::zero();
                    if len.is_multiple_of(2) {
                        bins[len / 2].im = T::zero();
                    }
                    let done = fft.process_with_scratch(bins, samples, scratch);
                    done.map(|()| to.write(samples, |sample| sample * scale))
                }
            }
        };
        done.map_err(|error| Error::new(ErrorKind::Provider, format!("realfft failed: {error}")))
    }
}

impl<T: FftNum> Prepared for Planned<T> {
    fn workspace_bytes(&self) -> usize {
        self.problem.workers * self.share * size_of::<Complex<T>>()
    }

    unsafe fn enqueue(&mut self, call: &Call<'_>) -> Result<()> {
        let FftProblem { ref transform, ref sides, workers } = self.problem;
        // SAFETY: the workspace has this size and is ours alone, and any bits are a float.
        let workspace = unsafe {
            std::slice::from_raw_parts_mut(call.workspace().cast(), workers * self.share)
        };
        let operands = [0, 1].map(|side| {
            let [batch, signal] = &sides[side];
            (Layout::from_axes(batch.iter().copied(), 0), Lane::of(call, side, signal[0].1))
        });
        workspace.par_chunks_mut(self.share).enumerate().try_for_each(|(worker, room)| {
            let [first, end] = [worker, worker + 1].map(|nth| nth * transform.batch / workers);
            (first..end).try_for_each(|nth| {
                let lanes =
                    operands.each_ref().map(|(batch, lane)| lane.moved(batch.position(nth)));
                // SAFETY: the caller's promise. No two signals of the result overlap.
                unsafe { self.run(lanes, room) }
            })
        })
    }
}
