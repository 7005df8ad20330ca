//! `cumsum`. Neighbouring lanes make a strip, which is summed a row at a time. Few strips are cut into
//! pieces, and a first pass finds the total that each piece starts from.

use std::ops::Range;

use kernweave_provider::{Call, Candidate, DType, GraphView, Offer, Offers, Prepared, Result};
use serde::{Deserialize, Serialize};

use super::Job;
use super::lanes::{Axis, GRAIN, Lane, Lanes, each, each_chunk, operands};
use super::terms::{Load, Store, Sum};

/// The terms that are added in a row, before their sum joins a compensated total.
const BLOCK: usize = 256;

/// The lanes of a strip, at most: enough to read whole pages, and few enough for the L1 cache.
const WIDEST: usize = 1024;

/// Below this many elements at a time, the calls cost more than the sums.
const SHORTEST_RUN: usize = 8;

/// Strips are cut until there are this many pieces. It does not follow the number of threads, so
/// that rounding does not.
const PIECES: usize = 32;

#[derive(Serialize, Deserialize)]
pub(super) struct ScanProblem {
    dtype: DType,
    result: DType,
    /// Without the axis that strips lie `across`.
    lanes: Lanes,
    across: Axis,
    /// The length of a piece.
    span: usize,
}

pub(super) fn offer(graph: GraphView<'_>, offers: &mut Offers) -> Result<()> {
    for task in graph.tasks_of("cumsum") {
        let operands = operands(task);
        if !operands[0].layout().is_empty() {
            let problem =
                ScanProblem::new(Lanes::of(task)?, [0, 1].map(|nth| operands[nth].dtype()));
            let candidate = Candidate::new("scan", &Job::Scan(problem))?;
            offers.push(Offer::new([task]).operands(operands).candidate(candidate));
        }
    }
    Ok(())
}

pub(super) fn prepare(problem: ScanProblem) -> Box<dyn Prepared> {
    match problem.result.is_float() {
        true => Box::new(Scan::<f64>::new(problem)),
        false => Box::new(Scan::<u64>::new(problem)),
    }
}

impl ScanProblem {
    fn new(mut lanes: Lanes, [dtype, result]: [DType; 2]) -> Self {
        let Axis { size: len, strides } = lanes.along;
        let is_better = |across: &mut Axis| {
            let is_nearer = across.strides[0] + across.strides[1] < strides[0] + strides[1];
            across.size >= SHORTEST_RUN && (is_nearer || len < SHORTEST_RUN)
        };
        let across = lanes.batch.pop_if(is_better).unwrap_or(Axis::SINGLE);
        let whole = Self { dtype, result, lanes, across, span: len };
        let least = BLOCK.max(4 * GRAIN / whole.width());
        let pieces = (PIECES / whole.strips()).min(len / least).max(1);
        Self { span: len.div_ceil(pieces), ..whole }
    }

    fn width(&self) -> usize {
        self.across.size.min(WIDEST)
    }

    fn strips(&self) -> usize {
        self.lanes.count() * self.across.size.div_ceil(WIDEST)
    }

    /// In each strip.
    fn pieces(&self) -> usize {
        self.lanes.along.size.div_ceil(self.span)
    }

    fn piece(&self, first: [Lane; 3], strip: usize, piece: usize) -> Piece {
        let Axis { size, strides } = self.across;
        let side_by_side = size.div_ceil(WIDEST);
        let (lanes, skipped) =
            (self.lanes.nth(first, strip / side_by_side), strip % side_by_side * WIDEST);
        let [input, output] = [0, 1].map(|nth| lanes[nth].moved(skipped * strides[nth]));
        let rows = piece * self.span..self.lanes.along.size.min((piece + 1) * self.span);
        Piece { input, output, rows, width: WIDEST.min(size - skipped) }
    }
}

/// Some rows of a strip, given by its first lane.
struct Piece {
    input: Lane,
    output: Lane,
    rows: Range<usize>,
    width: usize,
}

/// Adds `rest` to `total`, and leaves in it what the total has no room for, as in Kahan's summation.
#[inline]
fn carry<S: Sum>(total: &mut S, rest: &mut S) {
    let sum = total.plus(*rest);
    (*total, *rest) = (sum, total.lost(*rest, sum));
}

struct Scan<S> {
    problem: ScanProblem,
    load: Load<S>,
    store: Store<S>,
}

impl<S: Sum> Scan<S> {
    fn new(problem: ScanProblem) -> Self {
        let (load, store) = (S::load(problem.dtype, problem.result), S::store(problem.result));
        Self { problem, load, store }
    }

    /// Adds a piece to the `totals` of its lanes, and if it `stores`, writes each sum on the way.
    ///
    /// # Safety
    /// The piece is this problem's, and nothing else touches its output.
    unsafe fn add(&self, piece: &Piece, totals: &mut [S], stores: bool, room: &mut Room<S>) {
        // SAFETY: the caller's promise.
        unsafe {
            match &mut totals[..piece.width] {
                [total] => self.add_lane(piece, total, stores, room),
                totals => self.add_rows(piece, totals, stores, room),
            }
        }
    }

    /// # Safety
    /// As for [`Self::add`].
    unsafe fn add_lane(&self, piece: &Piece, total: &mut S, stores: bool, room: &mut Room<S>) {
        let (mut base, mut rest) = (*total, S::default());
        for first in piece.rows.clone().step_by(BLOCK) {
            let terms = &mut room.terms[..BLOCK.min(piece.rows.end - first)];
            // SAFETY: the caller's promise.
            unsafe { (self.load)(piece.input.skip(first), terms, self.problem.result) };
            if stores {
                for term in &mut *terms {
                    rest = rest.plus(*term);
                    *term = base.plus(rest);
                }
                // SAFETY: the caller's promise.
                unsafe { (self.store)(piece.output.skip(first), terms) };
            } else {
                rest = rest.plus(sum_of(terms));
            }
            carry(&mut base, &mut rest);
        }
        *total = base;
    }

    /// # Safety
    /// As for [`Self::add`].
    unsafe fn add_rows(&self, piece: &Piece, totals: &mut [S], stores: bool, room: &mut Room<S>) {
        let (terms, rests) = (&mut room.terms[..piece.width], &mut room.rests[..piece.width]);
        let ScanProblem { across: Axis { strides, .. }, result, .. } = self.problem;
        rests.fill(S::default());
        for row in piece.rows.clone() {
            // SAFETY: the caller's promise.
            unsafe { (self.load)(piece.input.skip(row).turned(strides[0]), terms, result) };
            for ((term, rest), total) in terms.iter_mut().zip(&mut *rests).zip(&*totals) {
                *rest = rest.plus(*term);
                *term = total.plus(*rest);
            }
            if stores {
                // SAFETY: the caller's promise.
                unsafe { (self.store)(piece.output.skip(row).turned(strides[1]), terms) };
            }
            if (row + 1).is_multiple_of(BLOCK) || row + 1 == piece.rows.end {
                totals.iter_mut().zip(&mut *rests).for_each(|(total, rest)| carry(total, rest));
            }
        }
    }

    /// Fills `starts` with the sums before each piece but the first of its strip.
    ///
    /// # Safety
    /// The lanes are this problem's.
    unsafe fn find_starts(&self, first: [Lane; 3], starts: &mut [S]) {
        let (width, cuts) = (self.problem.width(), self.problem.pieces() - 1);
        starts.fill(S::default());
        each_chunk(starts, width, &|nth, totals| {
            let piece = self.problem.piece(first, nth / cuts, nth % cuts);
            // SAFETY: the caller's promise.
            unsafe { self.add(&piece, totals, false, &mut Room::new()) };
        });
        for strip in starts.chunks_mut(cuts * width) {
            (width..strip.len()).for_each(|at| strip[at] = strip[at - width].plus(strip[at]));
        }
    }
}

/// In several chains, which the processor adds side by side.
fn sum_of<S: Sum>(terms: &[S]) -> S {
    let (groups, rest) = terms.as_chunks::<8>();
    let mut chains = [S::default(); 8];
    for group in groups {
        chains.iter_mut().zip(group).for_each(|(chain, &term)| *chain = chain.plus(term));
    }
    chains.iter().chain(rest).fold(S::default(), |sum, &term| sum.plus(term))
}

/// A thread's scratch memory.
struct Room<S> {
    terms: [S; WIDEST],
    /// For each lane, the sum of the terms that have not joined its total.
    rests: [S; WIDEST],
}

impl<S: Sum> Room<S> {
    fn new() -> Self {
        Self { terms: [S::default(); WIDEST], rests: [S::default(); WIDEST] }
    }
}

impl<S: Sum> Prepared for Scan<S> {
    fn workspace_bytes(&self) -> usize {
        let problem = &self.problem;
        problem.strips() * (problem.pieces() - 1) * problem.width() * size_of::<S>()
    }

    unsafe fn enqueue(&mut self, call: &Call<'_>) -> Result<()> {
        let problem = &self.problem;
        let (first, pieces, width) = (problem.lanes.first(call), problem.pieces(), problem.width());
        let mut starts: &mut [S] = &mut [];
        if pieces > 1 {
            // SAFETY: the caller's promise. The workspace has this size, and any bits are a sum.
            unsafe {
                let len = self.workspace_bytes() / size_of::<S>();
                starts = std::slice::from_raw_parts_mut(call.workspace().cast(), len);
                self.find_starts(first, starts);
            }
        }
        let (count, together) = (problem.strips() * pieces, GRAIN.div_ceil(problem.span * width));
        each(count.div_ceil(together), &|group| {
            let (mut room, mut totals) = (Room::new(), [S::default(); WIDEST]);
            let totals = &mut totals[..width];
            for nth in group * together..count.min((group + 1) * together) {
                let (strip, piece) = (nth / pieces, nth % pieces);
                match piece {
                    0 => totals.fill(S::default()),
                    _ => totals.copy_from_slice(&starts[(nth - strip - 1) * width..][..width]),
                }
                // SAFETY: the caller's promise. No two pieces of the result overlap.
                unsafe { self.add(&problem.piece(first, strip, piece), totals, true, &mut room) };
            }
        });
        Ok(())
    }
}
