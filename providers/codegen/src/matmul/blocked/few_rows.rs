//! Products with a few rows or a few columns. They use each element of the wide side so seldom that
//! packing it would cost more than the product, so it is multiplied as it is read.

use std::sync::Arc;

use kernweave_core::backend::Capabilities;
use kernweave_core::ops::Lane;
use kernweave_jit::build::{IntoValue, LONGEST_CHAIN, TileProduct, Value};
use kernweave_jit::ir::Kernel;

use super::{Sides, lies_across};
use crate::emit::launch;
use crate::loops::{Buffer, FOLDED_LANES, GRAIN, Line, Pieces, even_part};
use crate::matmul::{Factors, multiply_add};
use crate::region::{Product, Region};

pub(crate) const MOST_NARROW_LINES: usize = 4;
/// The wide side is read in so many places at once.
const STREAMS: usize = 4;
/// Shorter lines are not worth adding up a vector's lanes for.
const LEAST_DOT: usize = 32;
/// The lines of a tile of dot products. They share one conversion of the narrow side.
const DOT_LINES: usize = 64;
/// What is converted of a wide line at a time, where that is not done in the loop that multiplies.
const COPIED: usize = 512;
/// The sums of a tile whose vectors lie across the lines. They stay in the first-level cache.
const SUM_BYTES: usize = 16 << 10;

struct FewRows<'a, 'b> {
    sides: Sides<'a, 'b>,
    /// Which side is the wide one, and the tile's lines of the other and of it.
    wide: usize,
    few: usize,
    lines: usize,
    /// The wide side goes through a buffer.
    is_copied: bool,
}

pub(super) fn kernel(
    region: &Region,
    product: &Product,
    factors: &dyn Factors,
    capabilities: Capabilities,
) -> Option<Arc<Kernel>> {
    let (&Product { m, n, k, batch, sum_type, .. }, wide) =
        (product, usize::from(product.m <= product.n));
    let [few, all] = [m.min(n), m.max(n)];
    let is_plain_product = factors.stretch(0, 1) == k && factors.stretch(0, 0) == m;
    (few <= MOST_NARROW_LINES && is_plain_product && product.group_sizes.is_none()).then_some(())?;

    let takes_dots =
        k >= LEAST_DOT && (all < FOLDED_LANES || !lies_across(region, product, factors, wide));
    let most = if takes_dots { DOT_LINES } else { SUM_BYTES / (few * sum_type.size()) };
    let share = all.div_ceil(capabilities.units.div_ceil(batch)).max(GRAIN / k);
    let lines = even_part(all, most.min(share), if takes_dots { 1 } else { COPIED / 8 }).min(all);
    let mut shape = [few; 2];
    shape[wide] = lines;
    Some(launch(region, product.tile_count(shape), 1, |emitter| {
        let is_copied = Line::is_better_copied(region, product.sides[wide], sum_type);
        let it = FewRows {
            sides: Sides::new(emitter, product, factors, shape),
            wide,
            few,
            lines,
            is_copied,
        };
        let (sums, lanes) = match takes_dots {
            true => (it.dots(capabilities.private_bytes / 2), FOLDED_LANES),
            false => (it.scaled_rows(), 1),
        };
        emitter.builder.repeat(it.sides.count[1 - wide], |narrow| {
            emitter.builder.repeat_simd(it.sides.count[wide], |line| {
                let sum = sums.fold((narrow * lines + line) * lanes, [lanes, 1], &add);
                let place = if wide == 1 { [narrow, line] } else { [line, narrow] };
                it.sides.finish(place, Lane::from_parts(&sum));
            });
        });
    }))
}

impl<'b> FewRows<'_, 'b> {
    /// With vectors along the lines. It gives a vector of sums for each narrow line and wide line.
    fn dots(&self, room: usize) -> Buffer<'b> {
        let Self { sides, wide, few, lines, .. } = self;
        let (&Product { k, sum_type, .. }, builder) = (sides.product, sides.emitter.builder);
        let region = sides.emitter.region;
        let loaded = region.operands[region.largest_part(sides.product.sides[*wide])].dtype.size();
        // A trip takes a whole vector of what is loaded.
        let lanes =
            if self.is_copied { 0 } else { TileProduct::VECTOR_BYTES / loaded }.max(FOLDED_LANES);
        let longest = (LONGEST_CHAIN / 2 * lanes).min(room / (few * sum_type.size()));
        let blocks = Pieces::new(k, k, even_part(k, longest, COPIED));
        let streams = (STREAMS / few.div_ceil(2)).min(*lines);
        let buffer = |len| Buffer::of(builder, sum_type, len);
        let (narrow, sums) = (buffer(few * blocks.len), buffer(few * lines * FOLDED_LANES));
        let running = Vec::from_iter((0..few * streams).map(|_| buffer(lanes)));

        sums.clear();
        Buffer::accumulate(
            &[&sums],
            blocks.count().like(sides.first[0]),
            LONGEST_CHAIN / 2,
            |block| {
                let [depth, len] = blocks.locate(block);
                builder.repeat(few.like(block), |line| {
                    self.copy(1 - wide, [line, depth], false, (&narrow, line * blocks.len), len);
                });
                builder.repeat((sides.count[*wide] + (streams - 1)) / streams, |nth| {
                    // Past the edge, the last line is read again.
                    let line =
                        |stream: usize| (nth * streams + stream).at_most(sides.count[*wide] - 1);
                    running.iter().for_each(Buffer::clear);
                    let chunk = if self.is_copied { COPIED.min(blocks.len) } else { blocks.len };
                    builder.repeat((len + (chunk - 1)) / chunk, |nth| {
                        let (done, len) = (nth * chunk, (len - nth * chunk).at_most(chunk));
                        let starts =
                            Vec::from_iter((0..streams).map(|it| [line(it), depth + done]));
                        let read = self.wide_side(&starts, false, len, chunk);
                        let add_vector = |first: Value<'b>, count| {
                            builder.repeat_simd(count, |lane| {
                                for (running, factor) in
                                    running.chunks(*few).zip(read(first + lane))
                                {
                                    for (line, sum) in running.iter().enumerate() {
                                        let other =
                                            narrow.lane(done + first + lane + line * blocks.len);
                                        sum.store(
                                            lane,
                                            &multiply_add(other, factor, sum.lane(lane)).parts(),
                                        );
                                    }
                                }
                            });
                        };
                        builder.repeat(len / lanes, |nth| add_vector(nth * lanes, lanes.like(nth)));
                        if !k.is_multiple_of(lanes) {
                            add_vector(len / lanes * lanes, len % lanes);
                        }
                    });
                    for (stream, running) in running.chunks(*few).enumerate() {
                        let line = nth * streams + stream;
                        builder.when(line.lt(sides.count[*wide]), || {
                            builder.repeat_simd(FOLDED_LANES.like(nth), |lane| {
                                for (narrow, running) in running.iter().enumerate() {
                                    let at = (line + narrow * lines) * FOLDED_LANES + lane;
                                    let sum = running.fold(
                                        lane,
                                        [lanes / FOLDED_LANES, FOLDED_LANES],
                                        &add,
                                    );
                                    sums.store(at, &add(&sums.load(at), &sum));
                                }
                            });
                        });
                    }
                });
            },
        );
        sums
    }

    /// With vectors across the lines. It gives a sum for each narrow line and wide line.
    fn scaled_rows(&self) -> Buffer<'b> {
        let Self { sides, wide, few, lines, .. } = self;
        let (&Product { k, sum_type, .. }, builder) = (sides.product, sides.emitter.builder);
        let streams = (1..=STREAMS).rfind(|&it| k.is_multiple_of(it)).expect("one divides it");
        let (sums, zero) = (Buffer::zeros(builder, sum_type, few * lines), 0.like(sides.first[0]));
        Buffer::accumulate(&[&sums], (k / streams).like(zero), LONGEST_CHAIN / streams, |nth| {
            let starts = Vec::from_iter((0..streams).map(|stream| [zero, nth * streams + stream]));
            let scales = Vec::from_iter((0..*few).map(|line| {
                sides.read(1 - wide, [line.like(zero), nth * streams], false, |it| {
                    Vec::from_iter((0..streams).map(|nth| it.reader()(nth.like(zero)).to(sum_type)))
                })
            }));
            let read = self.wide_side(&starts, true, sides.count[*wide], *lines);
            builder.repeat_simd(sides.count[*wide], |line| {
                let factors = read(line);
                for (narrow, scales) in scales.iter().enumerate() {
                    let (at, terms) = (line + narrow * lines, scales.iter().zip(&factors));
                    let sum = terms.fold(sums.lane(at), |sum, (&a, &b)| multiply_add(a, b, sum));
                    sums.store(at, &sum.parts());
                }
            });
        });
        sums
    }

    /// Prepares to read `len` elements, and `most` at most, from each of several `starts`. The function
    /// gives the `nth` of each.
    fn wide_side<'s>(
        &'s self,
        starts: &'s [[Value<'b>; 2]],
        is_across: bool,
        len: Value<'b>,
        most: usize,
    ) -> impl Fn(Value<'b>) -> Vec<Lane<'b>> + 's {
        let sum_type = self.sides.product.sum_type;
        let copy = |&start: &[Value<'b>; 2]| {
            let buffer = Buffer::of(len.builder(), sum_type, most);
            self.copy(self.wide, start, is_across, (&buffer, 0.like(len)), len);
            buffer
        };
        let copies = self.is_copied.then(|| Vec::from_iter(starts.iter().map(copy)));
        move |nth| match &copies {
            Some(copies) => copies.iter().map(|copy| copy.lane(nth)).collect(),
            None => {
                let read =
                    |&start| self.sides.read(self.wide, start, is_across, |it| it.reader()(nth));
                starts.iter().map(|start| read(start).to(sum_type)).collect()
            }
        }
    }

    fn copy(
        &self,
        side: usize,
        start: [Value<'b>; 2],
        is_across: bool,
        (buffer, at): (&Buffer<'b>, Value<'b>),
        len: Value<'b>,
    ) {
        let sum_type = self.sides.product.sum_type;
        self.sides.read(side, start, is_across, |it| it.copy_to((buffer, sum_type), at, len));
    }
}

fn add<'b>(a: &[Value<'b>], b: &[Value<'b>]) -> Vec<Value<'b>> {
    a.iter().zip(b).map(|(&a, &b)| a + b).collect()
}
