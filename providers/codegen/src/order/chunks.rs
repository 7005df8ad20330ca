//! Narrows a long list to the chunks that can hold its first `k` elements.
//!
//! Order the chunks by their first elements. Any element of a later chunk than the `k`th has `k`
//! others before it, so only those `k` chunks matter. Finding each chunk's first reads the list once,
//! and takes the same time whatever the data. With chunks of `√(len / k)`, two lists of `√(len · k)` remain.

use kernweave_core::ops::Reduction;
use kernweave_jit::build::{IntoValue, Value};
use kernweave_jit::ir::{Type, WARP};

use super::keys::Keys;
use super::lists::{Buffer, Format, Record, Sink, Source};
use super::{Job, Sorter};
use crate::reduction::Team;

/// Shorter chunks would leave over half of the work.
const SHORTEST: usize = 4;
const LONGEST: usize = 128;

/// The elements that a thread loads of its chunk, if others share that.
const SHARE: usize = 8;

/// The elements that a group sorts in about the time of a few launches.
const QUICK_TILE: usize = 4096;

/// The elements that make it worth waking a CPU core.
const CPU_GRAIN: usize = 16_384;

impl Sorter<'_> {
    pub(super) fn narrows(&self, job: &Job) -> bool {
        // Tiles that all run at once take less than the four launches of this.
        let is_one_wave = self.capabilities.thread_groups
            && job.len <= QUICK_TILE
            && self.matrix.rows * job.len <= 2 * self.capabilities.units * QUICK_TILE
            && self.fits_in_a_tile(job);
        job.len >= SHORTEST * SHORTEST * job.count && !is_one_wave
    }

    pub(super) fn narrow(&mut self, job: Job) {
        let (rows, count) = (self.matrix.rows, job.count);
        let chunk = (1 << (job.len / count).ilog2().div_ceil(2)).min(LONGEST);
        let chunks = job.len.div_ceil(chunk);
        let keys = Format { keys: job.format.keys.of_keys(), has_position: false };
        let numbers =
            Format { keys: Keys::new(Type::U32, false).below(chunks), has_position: false };
        let firsts = self.buffer(keys, rows, chunks);
        let [best, chosen] = [(); 2].map(|()| self.buffer(numbers, rows, count));

        self.find_firsts(&job, chunk, firsts);
        let format = Format { has_position: true, ..keys };
        self.order(Job {
            source: Source::Stored(firsts),
            sink: Sink::Positions(best),
            format,
            len: chunks,
            count,
        });
        // In the list's own order, so that ties still go to the earlier element.
        self.order(Job {
            source: Source::Stored(best),
            sink: Sink::Stored(chosen),
            format: numbers,
            len: count,
            count,
        });
        let source = Source::Chunks { of: Box::new(job.source), len: job.len, chosen, chunk };
        self.order(Job { source, len: count * chunk, ..job });
    }

    /// Stores the least key of each chunk.
    fn find_firsts(&mut self, job: &Job, chunk: usize, firsts: Buffer) {
        let (rows, chunks, keys) = (self.matrix.rows, firsts.len, job.format.keys);
        let is_input = matches!(job.source, Source::Input);
        let across = is_input && self.matrix.goes_across();
        let lanes = if is_input && self.matrix.depth() <= chunk { self.matrix.depth() } else { 1 };
        let team = match self.capabilities.thread_groups {
            true if across => Team::of_threads(1, rows * chunks, self.capabilities),
            true => Team::of_threads(
                (chunk / SHARE.max(2 * lanes)).clamp(1, WARP),
                rows * chunks,
                self.capabilities,
            ),
            false => Team::of_one((rows * chunks).min(CPU_GRAIN / chunk)),
        };
        let kernel =
            self.kernel(job, "chunks", [team.groups(rows * chunks), team.threads()], |lists| {
                let emitter = lists.emitter;
                team.each_row(emitter, rows * chunks, 1, |place| {
                    let [row, number] = match across {
                        true => [place.row % rows, place.row / rows],
                        false => [place.row / chunks, place.row % chunks],
                    };
                    // Past the list's end, a thread repeats the last piece, which is in the same chunk.
                    let piece = |nth: usize| {
                        let at = (number * chunk + (place.member + nth * team.size) * lanes)
                            .at_most(job.len - lanes);
                        match lanes {
                            1 => vec![lists.load(&job.source, row, at).bits],
                            _ => lists.load_piece(row, at),
                        }
                    };
                    let bits = Vec::from_iter((0..chunk / (lanes * team.size)).flat_map(piece));
                    let own = bits.into_iter().map(|bits| keys.key(bits)).reduce(Value::at_most);
                    let least = team.combine(Reduction::Min, Vec::from_iter(own))[0];
                    emitter.builder.when(place.live & place.member.eq(0), || {
                        let record =
                            Record { bits: least, position: 0.like(number).cast(Type::U32) };
                        firsts.store(emitter.workspace(), row, number, record);
                    });
                });
            });
        self.kernels.push(kernel);
    }
}
