//! The running sums within one tile: in each thread, then in each warp, then over the team.

use kernweave_core::ops::Lane;
use kernweave_jit::build::Value;

use super::Scan;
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
        let Scan { ref matrix, team, batch, .. } = *scan;
        // Along a row, a warp's lanes take turns, so that its accesses coalesce.
        let turns = if matrix.goes_across() { 1 } else { team.in_warp() };
        let first = number * (team.size * batch)
            + place.member / turns * (turns * batch)
            + place.member % turns;
        let pieces = Vec::from_iter((0..batch).map(|nth| first + nth * turns));
        let load = |piece: &Value<'b>| {
            let (row, column) =
                (place.row * matrix.width(), piece.at_most(matrix.pieces() - 1) * matrix.depth());
            let lanes =
                emitter.load(scan.input, matrix.lanes, &|part, _| matrix.piece(part, row, column));
            Vec::from_iter(lanes.into_iter().map(|lane| lane.parts()[0].cast(scan.sum_type)))
        };
        let mut runs = scan.turned(pieces.iter().map(load).collect());
        for run in &mut runs {
            (1..run.len()).for_each(|nth| run[nth] = run[nth - 1] + run[nth]);
        }

        let width = matrix.width();
        let Prefix { mut before, mut total } =
            team.prefix_in_warp(&Vec::from_iter(runs.iter().map(|run| run[run.len() - 1])));
        for nth in width..runs.len() {
            before[nth] = total[nth - width] + before[nth];
            total[nth] = total[nth - width] + total[nth];
        }
        let warps = team.prefix_of_warps(total.split_off(runs.len() - width));
        let starts = before
            .into_iter()
            .zip(warps.before.iter().cycle())
            .map(|(own, &earlier)| earlier + own);
        Self { scan, emitter, place, pieces, runs: starts.zip(runs).collect(), totals: warps.total }
    }

    /// Runs the region's stores, given the sum of each row `before` the tile.
    pub fn store(&self, before: &[Value<'b>]) {
        let Self { scan, emitter, place, .. } = *self;
        let matrix = &scan.matrix;
        let runs = self.runs.iter().zip(before.iter().cycle()).map(|((start, run), &before)| {
            let start = before + *start;
            run.iter().map(|&sum| Lane::Real(start + sum)).collect()
        });
        for (&piece, sums) in self.pieces.iter().zip(scan.turned(runs.collect())) {
            emitter.builder.when(place.live & piece.lt(matrix.pieces()), || {
                let (row, column) = (place.row * matrix.width(), piece * matrix.depth());
                emitter
                    .evaluate(matrix.lanes, &sums, |operand, _| matrix.piece(operand, row, column));
            });
        }
    }
}

impl Scan<'_> {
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
