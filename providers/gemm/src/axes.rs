//! The strides behind one axis of a product, such as its rows, where it takes several.

use kernweave_provider::Layout;
use serde::{Deserialize, Serialize};

/// A number in the expression for an offset.
pub(crate) enum Coefficient {
    /// Of 32 bits.
    Divisor(usize),
    /// Of 64 bits.
    Stride(usize),
}

/// Sizes and strides, from the outermost. None has a single element.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Axes(Vec<(usize, usize)>);

impl Axes {
    /// The `layout` as axes of these `sizes`, unless one of its own straddles two of those unevenly.
    pub fn split<const COUNT: usize>(
        layout: &Layout,
        sizes: [usize; COUNT],
    ) -> Option<[Self; COUNT]> {
        let mut rest = Vec::from_iter(layout.merged().axes());
        let mut all = [(); COUNT].map(|()| Self::default());
        for (Self(axes), mut left) in all.iter_mut().zip(sizes).rev() {
            while left > 1 {
                let (size, stride) = rest.pop()?;
                let part = size.min(left);
                (size.is_multiple_of(part) && left.is_multiple_of(part)).then_some(())?;
                rest.extend((size > part).then_some((size / part, stride * part)));
                axes.insert(0, (part, stride));
                left /= part;
            }
        }
        rest.is_empty().then_some(all)
    }

    pub fn layout(&self) -> Layout {
        Layout::from_axes(self.0.iter().copied(), 0)
    }

    /// Those that are not zero.
    pub fn strides(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|&(_, stride)| stride).filter(|&stride| stride > 0)
    }

    pub fn varies(&self) -> bool {
        self.strides().next().is_some()
    }

    /// Whether it stays on one element for each `count` steps.
    pub fn is_level_for(&self, count: usize) -> bool {
        !self.varies() || self.level().is_multiple_of(count)
    }

    /// The steps for which it stays on each element.
    pub fn level(&self) -> usize {
        if let [.., (size, 0)] = self.0[..] { size } else { 1 }
    }

    /// Along its innermost axis.
    pub fn is_contiguous(&self) -> bool {
        matches!(self.0[..], [.., (_, 1)])
    }

    /// Whether it is made of contiguous runs of `count` elements, which start at multiples of that.
    pub fn has_runs(&self, count: usize) -> bool {
        let [outer @ .., (size, 1)] = &self.0[..] else { return false };
        outer.iter().map(|axis| &axis.1).chain([size]).all(|step| step.is_multiple_of(count))
    }

    /// A 64-bit expression for the offset at the `u32` called `index`.
    pub fn offset(&self, index: &str, mut spell: impl FnMut(Coefficient) -> String) -> String {
        let (mut terms, mut inner) = (Vec::new(), 1);
        for (axis, &(size, stride)) in self.0.iter().enumerate().rev() {
            if stride > 0 {
                let mut term = index.to_owned();
                if inner > 1 {
                    term += &format!(" / {}", spell(Coefficient::Divisor(inner)));
                }
                if axis > 0 {
                    term += &format!(" % {}", spell(Coefficient::Divisor(size)));
                }
                terms.push(format!("{term} * {}", spell(Coefficient::Stride(stride))));
            }
            inner *= size;
        }
        if terms.is_empty() { "0".to_owned() } else { terms.join(" + ") }
    }
}
