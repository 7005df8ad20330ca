//! Walks tensors by lanes. A lane is the elements along one axis, at one place on all the others.

use std::cmp::Reverse;
use std::slice;

use kernweave_provider::{Call, Result, Task, Value};
use pulp::Arch;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// The elements that are worth waking a core for.
pub(super) const GRAIN: usize = 16_384;

/// An axis of a task's input and of its results, of which there are at most two.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Axis {
    /// In the input.
    pub size: usize,
    pub strides: [usize; 3],
}

impl Axis {
    pub const SINGLE: Self = Self { size: 1, strides: [0; 3] };
}

/// The lanes of a task with one input and the attribute `axis`.
#[derive(Serialize, Deserialize)]
pub(super) struct Lanes {
    pub along: Axis,
    /// The other axes, merged where they can be. The last has the least stride in the input.
    pub batch: Vec<Axis>,
}

/// The input, and then the results.
pub(super) fn operands(task: Task<'_>) -> Vec<Value<'_>> {
    [task.inputs(), task.results()].concat()
}

impl Lanes {
    pub fn of(task: Task<'_>) -> Result<Self> {
        let operands = operands(task);
        let axis = |(axis, &size): (usize, &usize)| {
            let stride =
                |nth| operands.get(nth).map_or(0, |it: &Value| it.layout().strides()[axis]);
            Axis { size, strides: [0, 1, 2].map(stride) }
        };
        let mut axes = Vec::from_iter(operands[0].layout().shape().iter().enumerate().map(axis));
        let along = task.attributes().integer("axis")?.rem_euclid(axes.len() as i64);
        let along = axes.remove(along as usize);
        axes.retain(|axis| axis.size != 1);
        axes.sort_by_key(|axis| Reverse(axis.strides));
        axes.dedup_by(|inner, outer| {
            let merges = outer.strides == inner.strides.map(|stride| stride * inner.size);
            if merges {
                *outer = Axis { size: outer.size * inner.size, ..*inner };
            }
            merges
        });
        Ok(Self { along, batch: axes })
    }

    pub fn count(&self) -> usize {
        self.batch.iter().map(|axis| axis.size).product()
    }

    /// The `nth` lane of each operand, given the [first](Self::first).
    pub fn nth(&self, mut lanes: [Lane; 3], mut nth: usize) -> [Lane; 3] {
        for axis in self.batch.iter().rev() {
            for (lane, stride) in lanes.iter_mut().zip(axis.strides) {
                *lane = lane.moved(nth % axis.size * stride);
            }
            nth /= axis.size;
        }
        lanes
    }

    /// The first lane of each operand. The last operand stands in for one that is absent.
    pub fn first(&self, call: &Call<'_>) -> [Lane; 3] {
        let last = call.pointers().len() - 1;
        [0, 1, 2].map(|nth| Lane::of(call, nth.min(last), self.along.strides[nth]))
    }
}

/// Elements at one stride. The address is a number, so that threads can share it.
#[derive(Clone, Copy)]
pub(super) struct Lane {
    address: usize,
    start: usize,
    stride: usize,
}

impl Lane {
    pub fn of(call: &Call<'_>, operand: usize, stride: usize) -> Self {
        Self { address: call.pointer::<u8>(operand).expose_provenance(), start: 0, stride }
    }

    /// The lane that lies `elements` further on in memory.
    pub fn moved(self, elements: usize) -> Self {
        Self { start: self.start + elements, ..self }
    }

    pub fn stride(self) -> usize {
        self.stride
    }

    /// Without its first `count` elements.
    pub fn skip(self, count: usize) -> Self {
        self.moved(count * self.stride)
    }

    /// The lane that starts at the same element, and goes on by another `stride`.
    pub fn turned(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    #[inline]
    pub fn at<E>(self, index: usize) -> *mut E {
        let first = std::ptr::with_exposed_provenance_mut::<E>(self.address);
        first.wrapping_add(self.start + index * self.stride)
    }

    /// Fills `items` with what `convert` makes of each index and element.
    ///
    /// # Safety
    /// The lane has as many elements of the type `E`, and nothing writes them.
    #[inline(always)]
    pub unsafe fn read<E: Copy, T>(self, items: &mut [T], convert: impl Fn(usize, E) -> T) {
        // A loop of its own for neighbouring elements, so that it is vectorised.
        if self.stride == 1 {
            // SAFETY: the caller's promise.
            let elements = unsafe { slice::from_raw_parts(self.at::<E>(0), items.len()) };
            for (index, (item, &element)) in items.iter_mut().zip(elements).enumerate() {
                *item = convert(index, element);
            }
        } else {
            for (index, item) in items.iter_mut().enumerate() {
                // SAFETY: the caller's promise.
                *item = convert(index, unsafe { self.at::<E>(index).read() });
            }
        }
    }

    /// The reverse of [`read`](Self::read).
    ///
    /// # Safety
    /// The lane has as many elements of the type `E`, and nothing else touches them.
    #[inline(always)]
    pub unsafe fn write<E, T: Copy>(self, items: &[T], convert: impl Fn(T) -> E) {
        if self.stride == 1 {
            let first = self.at::<E>(0);
            for (index, &item) in items.iter().enumerate() {
                // SAFETY: the caller's promise.
                unsafe { first.add(index).write(convert(item)) };
            }
        } else {
            for (index, &item) in items.iter().enumerate() {
                // SAFETY: the caller's promise.
                unsafe { self.at::<E>(index).write(convert(item)) };
            }
        }
    }
}

/// Runs `work` on each chunk of `size` items with its number, in parallel if there are several.
pub(super) fn each_chunk<T: Send>(
    items: &mut [T],
    size: usize,
    work: &(dyn Fn(usize, &mut [T]) + Sync),
) {
    if items.len() <= size {
        work(0, items);
    } else {
        items.par_chunks_mut(size).enumerate().for_each(|(nth, chunk)| work(nth, chunk));
    }
}

/// Runs `work` on each number below `count`, in parallel if there are several.
pub(super) fn each(count: usize, work: &(dyn Fn(usize) + Sync)) {
    match count {
        1 => work(0),
        _ => (0..count).into_par_iter().for_each(work),
    }
}

/// Compiles all that is inlined into `work` for each set of vector instructions. The bound keeps a closure
/// from being called through a shim, which would not be inlined.
pub(super) fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    Arch::new().dispatch(work)
}
