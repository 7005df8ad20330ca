//! A warp's sums, as fragments.
//!
//! The matrix is the left factor, so that eight rows fill one instruction. Any order of K and of the
//! columns will do, as long as the factors and the sums agree. So a lane puts runs of neighbours into
//! its fragments just as they come from memory, and each quad has neighbouring columns.
//!
//! With four rows or fewer, the right factor has room for each row several times. Several quads can
//! then take one column at different places along K, which makes a warp's accesses longer. Of their
//! sums, those count whose two factors are from one place.

use kernweave_jit::build::{Builder, Memory, Value, Variable};
use kernweave_jit::ir::fragment::{QUAD, RUNS, SIDE, SUM_RUN, place};
use kernweave_jit::ir::{Type, WARP};

/// The quads of a warp. Each has its own columns of the matrix, and gives its own rows.
pub(super) const QUADS: usize = WARP / QUAD;
/// The values of K that a lane gives to one product of fragments.
pub(super) const DEPTH: usize = SIDE / QUAD;
/// The sums in the widest store.
pub(super) const SUMS_STORED: usize = 4;

pub(super) struct Accumulators<'b> {
    builder: &'b Builder,
    rows: usize,
    /// Those that share a column.
    quads: usize,
    /// For each two of the lane's columns, and each fragment of rows. Eight rows need only half of one.
    sums: Vec<Vec<Vec<Variable<'b>>>>,
}

impl<'b> Accumulators<'b> {
    /// For a lane that has so many `columns`.
    pub fn new(builder: &'b Builder, rows: usize, columns: usize, quads: usize) -> Self {
        let zero = |_| builder.variable(builder.float(Type::F32, 0.0));
        let fragment = |first: usize| {
            let halves = (rows - first).min(SIDE).div_ceil(QUADS);
            (0..halves * RUNS).map(zero).collect()
        };
        let fragments = |_| (0..rows).step_by(SIDE).map(fragment).collect();
        Self { builder, rows, quads, sums: (0..columns / 2).map(fragments).collect() }
    }

    pub fn variables(&self) -> impl Iterator<Item = Variable<'b>> {
        self.sums.iter().flatten().flatten().copied()
    }

    /// Adds the products of the lane's `columns` and of every eighth of the `rows`, from that of its
    /// quad on. Each is a run along K, in pairs of this type.
    pub fn add(&self, ty: Type, columns: &[Vec<Value<'b>>], rows: &[Vec<Value<'b>>]) {
        let builder = self.builder;
        let (no_run, no_sum) = (builder.integer(Type::U32, 0), builder.float(Type::F32, 0.0));
        for pair in (0..columns[0].len()).step_by(DEPTH / 2) {
            let factor = |lines: &[Vec<Value<'b>>]| -> [_; RUNS] {
                std::array::from_fn(|run| {
                    lines.get(run % 2).map_or(no_run, |it| it[pair + run / 2])
                })
            };
            for (columns, sums) in columns.chunks(2).zip(&self.sums) {
                for (rows, sums) in rows.chunks(2).zip(sums) {
                    let old: [_; RUNS * SUM_RUN] =
                        std::array::from_fn(|nth| sums.get(nth).map_or(no_sum, |it| it.get()));
                    let new = builder
                        .multiply_fragments([ty; 2], [&factor(columns), &factor(rows), &old]);
                    sums.iter().zip(new).for_each(|(sum, new)| sum.set(new));
                }
            }
        }
    }

    /// Stores them in rows of this `pitch`, where the lane's columns begin at `first`.
    pub fn store(&self, totals: Memory<'b>, first: Value<'b>, pitch: usize) {
        let (thread, quads) = (self.builder.thread_index().cast(first.ty()), self.quads);
        let (member, quad) = (thread % QUAD, thread / QUAD % quads);
        for (fragment, sums) in self.sums[0].iter().enumerate() {
            // The sum of the second column of each two is a run further on.
            for nth in (0..sums.len()).filter(|&nth| place(0, nth, SUM_RUN)[0] == 0) {
                let line = member * SUM_RUN + (fragment * SIDE + place(0, nth, SUM_RUN)[1]);
                let row = line / quads;
                let pairs = self
                    .sums
                    .iter()
                    .flat_map(|it| [it[fragment][nth], it[fragment][nth + SUM_RUN]]);
                let values = Vec::from_iter(pairs.map(Variable::get));
                self.builder.when(row.lt(self.rows) & (line % quads).eq(quad), || {
                    for (nth, values) in values.chunks(SUMS_STORED).enumerate() {
                        totals.store(first + row * pitch + nth * SUMS_STORED, values);
                    }
                });
            }
        }
    }
}
