//! Places a layout that no strides can express in a frame, as when a scale serves each 128 weights of a row.
//!
//! Only the axes that need it cost a division at run time.

use std::ops::Range;

use kernweave_core::provider::{DType, Layout};

use super::Lowering;
use super::placement::{Placement, counting_along};
use crate::loops::is_walkable;
use crate::operand::{Digit, Kind, Offset, Operand};

/// Sizes and strides, from the innermost.
type Parts = Vec<(usize, usize)>;

impl<'g> Lowering<'_, 'g> {
    /// A task's `layout` over the frame. An axis with several strides is left to the offset's digits.
    pub(super) fn place(
        &mut self,
        layout: &Layout,
        at: &Placement<'g>,
    ) -> Option<(Layout, Offset)> {
        let (layout, mut offset) = at.in_frames_order(layout)?;
        if let Some(placed) = at.frame.place(&layout) {
            return Some((placed, offset));
        }
        let is_as_long = |shape: &&[usize]| shape.iter().product::<usize>() == layout.len();
        let shape = at.frame.shapes().into_iter().flatten().find(is_as_long)?;
        let needs_simd = self.group.needs_simd;
        (!needs_simd || self.walks_digits).then_some(())?;

        let mut strides = vec![0; shape.len()];
        for (axes, parts) in split(&layout, shape) {
            if let [(_, stride)] = parts[..] {
                strides[axes.start] = stride;
                continue;
            }
            (!needs_simd || axes.len() == 1).then_some(())?;
            let (coordinate, mut unit) = (at.frame.place(&counting_along(shape, axes))?, 1);
            for (size, stride) in parts {
                if stride > 0 {
                    offset.digits.push(Digit {
                        operand: self.coordinate(&coordinate),
                        unit,
                        size,
                        stride,
                    });
                }
                unit *= size;
                (!needs_simd || is_walkable(unit)).then_some(())?;
            }
        }
        Some((at.frame.place(&Layout::from_axes(shape.iter().copied().zip(strides), 0))?, offset))
    }

    /// The operand that gives positions in a `layout` over the frame.
    fn coordinate(&mut self, layout: &Layout) -> usize {
        let unmoved = Offset::default();
        let is_it = |it: &Operand| {
            it.layout == *layout && matches!(&it.kind, Kind::Position(by) if *by == unmoved)
        };
        // A walk holds its coordinates still, so they cannot serve as values too.
        let known = self.region.operands.iter().position(is_it).filter(|_| !self.walks_digits);
        known.unwrap_or_else(|| self.computed(DType::I64, layout.clone(), Kind::Position(unmoved)))
    }
}

/// Cuts a `shape` into the most runs of axes that are each made of whole parts of a `layout` as long,
/// from the innermost.
///
/// Say the layout's sizes are 6, 2 and 4. In a 6×8 shape, the last axis has the parts 4 and 2, and the
/// first has the 6. In a 4×12 shape, the 12 ends within the 6, so the two axes are one run.
pub(super) fn split(layout: &Layout, shape: &[usize]) -> Vec<(Range<usize>, Parts)> {
    let (mut axes, mut runs) = (Vec::from_iter(layout.merged().axes()), Vec::new());
    let (mut parts, mut left, mut end) = (Parts::new(), 1, shape.len());
    for axis in (0..shape.len()).rev() {
        left *= shape[axis];
        let nests =
            |size: usize, left: usize| size.is_multiple_of(left) || left.is_multiple_of(size);
        while let Some((size, stride)) = axes.pop_if(|it| left > 1 && nests(it.0, left)) {
            let part = size.min(left);
            axes.extend((size > part).then_some((size / part, stride * part)));
            parts.push((part, stride));
            left /= part;
        }
        if left == 1 {
            runs.push((axis..std::mem::replace(&mut end, axis), std::mem::take(&mut parts)));
        }
    }
    runs
}
