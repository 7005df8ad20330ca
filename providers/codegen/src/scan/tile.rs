//! The running sums within one tile: in each thread, then in each warp, then over the team.

use kernweave_core::ops::Lane;
use kernweave_jit::build::Value;

use super::Scan;
use crate::cursor::Locate;
use crate::emit::Emitter;
use crate::reduction::{Place, Prefix};

pub(super) struct Tile<'b> {
    scan: &'b Scan<'b>,
    emitter: &'b Emitter<'b>,
    place: Place<'b>,
    /// The thread's pieces, by their numbers in the strip.
    pieces: Vec<Value<'b>>,
    /// The thread's runs of consecutive elements, which belong to the strip's rows by turns. For each:
    /// the sum of all before it in the tile, and its own running sums.
    runs: Vec<(Value<'b>, Vec<Value<'b>>)>,
    /// By row.
    pub totals: Vec<Value<'b>>,
}

impl<'b> Tile<'b> {
    /// Past the strip's end it repeats the last piece, which no stored sum includes.
    pub fn new(
        scan: &'b Scan<'b>,
        emitter: &'b Emitter<'b>,
        place: Place<'b>,
        number: Value<'b>,
    ) -> Self {
        let Scan { ref matrix, team, batch, fold, .. } = *scan;
        // Along a row, a warp's lanes take turns, so that its accesses coalesce.
        let turns = if matrix.goes_across() { 1 } else { team.in_warp() };
        let first = number * (team.size * batch)
            + place.member / turns * (turns * batch)
            + place.member % turns;
        let pieces = Vec::from_iter((0..batch).map(|nth| first + nth * turns));
        let load = |count, locate: Locate<'_, 'b>| {
            let lanes = emitter.load(scan.input, count, locate).into_iter();
            Vec::from_iter(lanes.map(|lane| lane.parts()[0].cast(scan.sum_type)))
        };
        let row = place.row * matrix.width();
        let mut runs = if scan.takes_runs(scan.input) {
            let column = (first / batch).at_most(matrix.columns / batch - 1) * batch;
            let run =
                |nth: usize| load(batch, &|part, _| matrix.stretch(part, row + nth, column, batch));
            (0..matrix.width()).map(run).collect()
        } else {
            let column = |piece: Value<'b>| piece.at_most(matrix.pieces() - 1) * matrix.depth();
            let piece = |column| load(matrix.lanes, &|part, _| matrix.piece(part, row, column));
            scan.turned(pieces.iter().copied().map(column).map(piece).collect())
        };
        for run in &mut runs {
            (1..run.len()).for_each(|nth| run[nth] = fold.of(run[nth - 1], run[nth]));
        }

        let width = matrix.width();
        let Prefix { mut before, mut total } =
            team.prefix_in_warp(fold, &Vec::from_iter(runs.iter().map(|run| run[run.len() - 1])));
        for nth in width..runs.len() {
            before[nth] = fold.of(total[nth - width], before[nth]);
            total[nth] = fold.of(total[nth - width], total[nth]);
        }
        let warps = team.prefix_of_warps(fold, total.split_off(runs.len() - width));
        let starts = before
            .into_iter()
            .zip(warps.before.iter().cycle())
            .map(|(own, &earlier)| fold.of(earlier, own));
        Self { scan, emitter, place, pieces, runs: starts.zip(runs).collect(), totals: warps.total }
    }

    /// Runs the region's stores, given the sum of each row `before` the tile.
    pub fn store(&self, before: &[Value<'b>]) {
        let Self { scan, emitter, place, .. } = *self;
        let matrix = &scan.matrix;
        let runs = self.runs.iter().zip(before.iter().cycle()).map(|((start, run), &before)| {
            let start = scan.fold.of(before, *start);
            run.iter().map(|&sum| Lane::Real(scan.fold.of(start, sum))).collect()
        });
        let (runs, row): (Vec<Vec<_>>, _) = (runs.collect(), place.row * matrix.width());
        let is_real = |piece: Value<'b>| place.live & piece.lt(matrix.pieces());
        if scan.region.stores.iter().all(|&(operand, _)| scan.takes_runs(operand)) {
            return emitter.builder.when(is_real(self.pieces[0]), || {
                for (nth, sums) in runs.iter().enumerate() {
                    let locate =
                        |part, _: &_| matrix.stretch(part, row + nth, self.pieces[0], scan.batch);
                    emitter.evaluate(scan.batch, sums, locate);
                }
            });
        }
        for (&piece, sums) in self.pieces.iter().zip(scan.turned(runs)) {
            emitter.builder.when(is_real(piece), || {
                let column = piece * matrix.depth();
                emitter.evaluate(matrix.lanes, &sums, |part, _| matrix.piece(part, row, column));
            });
        }
    }
}

impl Scan<'_> {
    /// Whether an operand lies along the rows that pieces go across, so that its accesses are a thread's runs.
    fn takes_runs(&self, operand: usize) -> bool {
        let Self { matrix, batch, .. } = self;
        matrix.goes_across() && matrix.lies_along(operand) && matrix.columns.is_multiple_of(*batch)
    }

    /// Makes runs of a thread's pieces, or pieces of its runs.
    fn turned<T: Copy>(&self, lists: Vec<Vec<T>>) -> Vec<Vec<T>> {
        match self.matrix.goes_across() {
            true => {
                (0..lists[0].len()).map(|nth| lists.iter().map(|it| it[nth]).collect()).collect()
            }
            false => lists,
        }
    }
}
