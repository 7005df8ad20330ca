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
use super::group::{Group, Groups, group_size};
use super::lanes::{GRAIN, Lane, vectorised};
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
    /// The signals that a worker takes at a time.
    group: usize,
    /// The complex elements that one worker needs: signals, their spectra, and the routine's scratch.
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
        let scratch = match &routine {
            Routine::Complex(fft) => fft.get_inplace_scratch_len(),
            Routine::FromReal(fft) => fft.get_scratch_len(),
            Routine::ToReal(fft) => fft.get_scratch_len(),
        };
        let strides =
            problem.sides.each_ref().map(|[_, signal]| [signal[0].1, size_of::<Complex<T>>()]);
        let group = group_size([problem.transform.batch / problem.workers, len], &strides);
        let share = group * (len + usize::from(*real)) + scratch;
        Self { problem, routine, group, share }
    }

    /// Transforms a group of signals. They go through `room`, since the routines overwrite their input.
    ///
    /// # Safety
    /// The lanes are valid and of the routine's types, and nothing else touches those of `to`.
    #[inline(always)]
    unsafe fn run(&self, [from, to]: [Group<'_>; 2], room: &mut [Complex<T>]) -> Result<()> {
        let Transform { inverse, real, .. } = self.problem.transform;
        let (len, count) = (self.problem.transform.points(), from.0.len());
        let scale =
            T::from_f64(if inverse { 1.0 / len as f64 } else { 1.0 }).expect("it is a float");
        let [bin_count, sample_count] = if real { [len / 2 + 1, len] } else { [len, 0] };
        let (bins, rest) = room.split_at_mut(count * bin_count);
        let (samples, scratch) = rest.split_at_mut((count * sample_count).div_ceil(2));
        // SAFETY: a complex number is laid out as its two parts. The rest is the caller's promise.
        let done = unsafe {
            let samples = std::slice::from_raw_parts_mut(
                samples.as_mut_ptr().cast::<T>(),
                count * sample_count,
            );
            match &self.routine {
                Routine::Complex(fft) => {
                    from.read(0, bins, |_, bin| bin);
                    fft.process_with_scratch(bins, scratch);
                    to.write(0..len, bins, move |_, bin| bin * scale);
                    Ok(())
                }
                Routine::FromReal(fft) => {
                    from.read(0, samples, |_, sample| sample);
                    let mut signals = samples.chunks_mut(len).zip(bins.chunks_mut(bin_count));
                    let done = signals.try_for_each(|(samples, bins)| {
                        fft.process_with_scratch(samples, bins, scratch)
                    });
                    done.map(|()| to.write(0..bin_count, bins, |_, bin| bin))
                }
                Routine::ToReal(fft) => {
                    from.read(0, bins, |_, bin| bin);
                    let mut signals = samples.chunks_mut(len).zip(bins.chunks_mut(bin_count));
                    let done = signals.try_for_each(|(samples, bins)| {
                        bins[0].im = T::zero();
                        if len.is_multiple_of(2) {
                            bins[len / 2].im = T::zero();
                        }
                        fft.process_with_scratch(bins, samples, scratch)
                    });
                    done.map(|()| to.write(0..len, samples, move |_, sample| sample * scale))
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
            let lanes =
                |nth| operands.each_ref().map(|(batch, lane)| lane.moved(batch.position(nth)));
            let mut groups = Groups::new(lanes(first));
            (first..end).step_by(self.group).try_for_each(|first| {
                let groups = groups.of((first..end.min(first + self.group)).map(lanes));
                // SAFETY: the caller's promise. No two signals of the result overlap.
                vectorised(
                    #[inline(always)]
                    || unsafe { self.run(groups, room) },
                )
            })
        })
    }
}
