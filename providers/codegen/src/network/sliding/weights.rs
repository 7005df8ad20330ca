//! A thread's filters. Their elements for one tap lie a whole filter apart, which would take a sector
//! each, so a group transposes them in shared memory first.

use kernweave_core::backend::Capabilities;
use kernweave_core::ops::ir_type;
use kernweave_jit::build::{Memory, Value};
use kernweave_jit::ir::Space;

use super::tiling::{divisor, evenly};
use crate::addressing::Argument;
use crate::emit::Emitter;
use crate::network::{coordinates, run};

pub(super) struct Weights<'b> {
    argument: Argument<'b>,
    /// The filters of a thread.
    count: usize,
    /// The first filter of the group.
    first: Value<'b>,
    /// A line for each channel and tap, and the step between lines.
    staged: Option<(Memory<'b>, usize)>,
}

impl<'b> Weights<'b> {
    /// A group of so many `threads` has so many `blocks` of `count` filters, from the `first` on.
    pub fn new(
        emitter: &Emitter<'b>,
        argument: Argument<'b>,
        (first, [blocks, count]): (Value<'b>, [usize; 2]),
        threads: usize,
        capabilities: Capabilities,
    ) -> Self {
        let (&Emitter { builder, index, .. }, operand) = (emitter, argument.operand);
        let &[all, channels, rows, columns] = operand.layout.shape() else { unreachable!() };
        let (ty, filters) = (ir_type(operand.dtype.computed_in()), blocks * count);
        // One more block spreads the stores over the banks.
        let (depth, pitch) = (channels * rows * columns, filters + count);
        let weights = Self { argument, count, first, staged: None };
        if filters == 1 || depth * pitch * ty.bytes() > capabilities.shared_bytes / 2 {
            return weights;
        }
        let shared = builder.array(Space::Shared, ty, depth * pitch);
        // A thread keeps to one tap, so its accesses are a constant apart.
        let (thread, taps) = (builder.thread_index().cast(index), evenly(depth, threads));
        let stripes = divisor(filters, threads / taps);
        builder.repeat(builder.integer(index, depth.div_ceil(taps)), |round| {
            let (stripe, tap) = (thread / taps, round * taps + thread % taps);
            builder.when(stripe.lt(stripes) & tap.lt(depth), || {
                let [channel, y, x] = coordinates(tap, [channels, rows, columns]);
                builder.repeat_unrolled(builder.integer(index, filters / stripes), |nth| {
                    let filter = nth * stripes + stripe;
                    let at = [(first + filter).at_most(all - 1), channel, y, x];
                    shared
                        .store(tap * pitch + filter, &argument.load_reals(run(operand, at, 0, 1)));
                });
            });
        });
        builder.barrier();
        Self { staged: Some((shared, pitch)), ..weights }
    }

    /// One tap of each of a thread's filters. `at` is indexed OIHW.
    pub fn load(&self, at @ [filter, channel, y, x]: [Value<'b>; 4]) -> Vec<Value<'b>> {
        let operand = self.argument.operand;
        let Some((shared, pitch)) = self.staged else {
            return self.argument.load_reals(run(operand, at, 0, self.count));
        };
        let shape = operand.layout.shape();
        let start = filter - self.first + ((channel * shape[2] + y) * shape[3] + x) * pitch;
        let width = shared.widest_access(usize::MAX, &[self.count]);
        (0..self.count).step_by(width).flat_map(|it| shared.load_lanes(start + it, width)).collect()
    }
}
