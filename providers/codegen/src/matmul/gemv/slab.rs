//! The narrow side on its way through shared memory.

use kernweave_core::ops::Lane;
use kernweave_core::provider::Layout;
use kernweave_jit::build::{IntoValue, Value};

use super::Gemv;
use super::axes::Axes;
use super::share::Share;
use super::slab_shape::SlabShape;
use super::tiling::Tiling;
use crate::addressing::{Argument, common_multiple};
use crate::emit::Emitter;
use crate::operand::{Operand, WIDEST_ACCESS};
use crate::region::Region;
use crate::{elementwise, rows};

/// Groups repeat a prologue's work. That is cheaper than a launch up to this many elements on each
/// multiprocessor, and hides behind the loads up to one for this many elements of the matrix.
const REPEATED_ELEMENTS: usize = 16 << 10;
const HIDDEN_BEHIND: usize = 8;

/// The passes of a plain copy that are unrolled, so that their loads are in flight together.
const UNROLLED_PASSES: usize = 8;
/// The passes of asynchronous copies that are written out, so that their addresses differ by constants.
const COPIED_PASSES: usize = 32;

/// A prologue that stores the narrow side in a further operand, which is the slab.
pub(super) struct Staging(Region);

impl Staging {
    /// `None` if there is no prologue, or if it is better run as a kernel of its own.
    pub fn new(region: &Region, axes: &Axes, tiling: &Tiling, units: usize) -> Option<Self> {
        let prologue = region.prologue.as_ref()?;
        let mut staged = prologue.region.clone();
        let (result, node) = staged.stores[prologue.store];
        if !prologue.is_used_outside {
            staged.stores.remove(prologue.store);
        }
        let (whole, narrow) = (staged.kept.is_some(), &region.operands[axes.narrow].layout);
        // Several threads would store one element.
        let clashes = !whole && !staged.stores.is_empty() && narrow.repeats();
        let repeated = match whole {
            true => tiling.groups(axes).saturating_mul(staged.len()),
            false => narrow.len().saturating_mul(axes.columns.div_ceil(tiling.columns())),
        };
        // Decoding leaves no idle cycles to hide it in.
        let is_idle = tiling.quads.is_none();
        let hidden = if is_idle { axes.batch * axes.k * axes.columns / HIDDEN_BEHIND } else { 0 };
        if clashes || repeated > hidden.max(units * REPEATED_ELEMENTS) {
            return None;
        }
        let slab = Operand { alignment: WIDEST_ACCESS, ..staged.operands[result].clone() };
        staged.stores.push((staged.operands.len(), node));
        staged.operands.push(slab);
        Some(Self(staged))
    }

    /// A prologue that reduces leaves all of its result in the slab, laid out as it is in memory.
    pub fn is_whole(&self) -> bool {
        self.0.kept.is_some()
    }
}

pub(super) struct Slab<'b> {
    emitter: &'b Emitter<'b>,
    gemv: &'b Gemv<'b>,
    memory: Argument<'b>,
    shape: SlabShape,
    batch: Value<'b>,
    /// Whether this group stores what else the prologue gives.
    leads: Value<'b>,
    whole: bool,
}

impl<'b> Slab<'b> {
    /// What the slab of a product holds.
    pub fn operand(region: &Region, axes: &Axes, tiling: &Tiling, whole: bool) -> Operand {
        let Operand { dtype, layout, .. } = &region.operands[axes.narrow];
        let shape = SlabShape::new(axes, tiling, *dtype);
        let part = Layout::dense(&[shape.elements()]);
        let layout = if whole { layout.clone() } else { part };
        Operand::scratch(*dtype, layout)
    }

    pub fn new(emitter: &'b Emitter<'b>, gemv: &'b Gemv<'b>, share: Share<'b>) -> Self {
        let Share { batch, column, .. } = share;
        let whole = gemv.staging.as_ref().is_some_and(Staging::is_whole);
        let leads = if whole { emitter.builder.group_index() } else { column }.eq(0);
        let memory = Argument::shared(emitter.builder, &gemv.slab);
        let shape = SlabShape::new(&gemv.axes, &gemv.tiling, gemv.slab.dtype);
        Self { emitter, gemv, memory, shape, batch, leads, whole }
    }

    /// Has the group's threads put in the rows from `start` on. For fragments, it may only start copies.
    pub fn fill(&self, start: Value<'b>) {
        let Gemv { tiling, staging, capabilities, .. } = self.gemv;
        match staging {
            Some(Staging(staged)) if self.whole => {
                let prologue = self.prologue(staged, self.leads);
                rows::within_group(&prologue, tiling.threads(), *capabilities);
            }
            _ => self.fill_part(start, staging.as_ref().map(|Staging(staged)| staged)),
        }
    }

    fn fill_part(&self, start: Value<'b>, prologue: Option<&'b Region>) {
        let (Gemv { axes, tiling, .. }, Emitter { builder, index, .. }) = (self.gemv, self.emitter);
        let (narrow, len) = (self.emitter.arguments[axes.narrow], self.shape.len);
        let row = prologue.map_or(len, elementwise::row_len);
        let most = common_multiple([len, row, WIDEST_ACCESS / narrow.operand.dtype.size()]);
        let (count, threads) = (axes.access_width(narrow.operand, 1, most), tiling.threads());
        let pass = |pass: Value<'b>| {
            // Past an edge, a thread takes the edge again. With no branch, loads can overlap.
            let piece = pass * threads + builder.thread_index().cast(*index);
            let (nth, along) = (piece / (len / count), piece % (len / count) * count);
            let k = start + along;
            let at = [self.batch, nth.at_most(axes.rows - 1), k.at_most(axes.k - count)];
            let locate = |_, operand: &Operand| axes.along_row(operand, at, count);
            let to = self.shape.run(start, nth, along, count);
            let from = locate(axes.narrow, narrow.operand);
            let Some(prologue) = prologue else {
                if tiling.quads.is_none() || self.memory.copy_async(to, narrow, from).is_none() {
                    self.memory.store(to, &self.emitter.load(axes.narrow, count, &locate));
                }
                return;
            };
            let stores = self.leads & nth.lt(axes.rows) & k.lt(axes.k);
            self.prologue(prologue, stores).evaluate(count, &[], |id, operand| {
                let is_slab = id + 1 == prologue.operands.len();
                if is_slab { to } else { elementwise::piece(operand, row, from.start, count) }
            });
        };
        let passes = (axes.rows * len / count).div_ceil(threads);
        if tiling.quads.is_some() && passes <= COPIED_PASSES && prologue.is_none() {
            (0..passes).for_each(|nth| pass(nth.like(start)));
        } else if passes <= UNROLLED_PASSES && prologue.is_none() {
            builder.repeat_unrolled(passes.like(start), pass);
        } else {
            builder.repeat(passes.like(start), pass);
        }
    }

    /// `count` elements of a `row` from `k` on, where the slab was filled from `start` on.
    pub fn read(
        &self,
        start: Value<'b>,
        row: Value<'b>,
        k: Value<'b>,
        count: usize,
    ) -> Vec<Lane<'b>> {
        let Gemv { axes, slab, .. } = self.gemv;
        if self.whole {
            return self.memory.load(axes.along_row(slab, [self.batch, row, k], count));
        }
        let piece =
            |first| self.shape.run(start, row, k - start + first, count.min(self.shape.piece));
        (0..count)
            .step_by(self.shape.piece)
            .flat_map(|first| self.memory.load(piece(first)))
            .collect()
    }

    /// Emits into the slab, and into device memory where it `stores`.
    fn prologue(&self, staged: &'b Region, stores: Value<'b>) -> Emitter<'b> {
        let outside = self.emitter.prologue_arguments.iter();
        let slab = self.memory.seen_as(&staged.operands[staged.operands.len() - 1]);
        let arguments = outside.map(|argument| argument.stored_only_if(stores)).chain([slab]);
        self.emitter.for_region(staged, arguments.collect())
    }
}
