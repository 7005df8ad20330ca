//! What a kernel reads and writes: tensors in memory, and the loads that are computed from them.

use std::ops::Range;

use kernweave_core::provider::{DType, Layout};

use crate::region::Node;

/// The bytes in the widest access that any device makes.
pub(crate) const WIDEST_ACCESS: usize = 16;

/// The bytes that a GPU moves at a time from its memory, and from its L1 cache.
pub(crate) const SECTOR_BYTES: usize = 32;
pub(crate) const LINE_BYTES: usize = 128;

#[derive(Clone, Hash)]
pub(crate) struct Operand {
    pub dtype: DType,
    /// Over the region's shape, or a core's input. In a flat region it has as few axes as possible.
    pub layout: Layout,
    pub alignment: usize,
    pub written: bool,
    pub kind: Kind,
}

/// The numbers are those of other operands of the region, which have the same index space.
#[derive(Clone, Hash)]
pub(crate) enum Kind {
    /// An argument, from whose first element the layout counts.
    Memory,
    /// An argument of `len` elements, in which the layout is moved. Stores outside the `bounds` are skipped.
    Shifted { len: usize, offset: Offset, bounds: Vec<Bound> },
    /// The argument of an earlier operand, in another place. Equal accesses to one argument become one.
    Again { first: usize, offset: Offset },
    /// The position that the layout gives, as a number.
    Position(Offset),
    /// An element-wise function of operands.
    Map(Node),
    /// An `element` of a table. Its `positions` may fault, so they are evaluated even where it is the same at each.
    Take { positions: usize, element: usize },
    /// `inside` within the `bounds`, which is evaluated only there, and `outside` or zero elsewhere.
    Select { bounds: Vec<Bound>, inside: usize, outside: Option<usize> },
    /// The whole of a load. Its layout only tells a kernel in which order to take the elements.
    Load(usize),
}

/// What is added to the positions that a layout gives.
#[derive(Clone, Default, Hash, PartialEq, Eq)]
pub(crate) struct Offset {
    pub fixed: isize,
    pub indexed: Vec<Indexed>,
    pub digits: Vec<Digit>,
}

/// A part of an axis that no one stride serves, such as the group of a quantised weight. The steps
/// along it are an operand's value, divided by `unit`, modulo `size`.
#[derive(Clone, Copy, Hash, PartialEq, Eq)]
pub(crate) struct Digit {
    pub operand: usize,
    pub unit: usize,
    pub size: usize,
    pub stride: usize,
}

/// Steps along an axis of `size` elements, whose number an operand gives at run time.
#[derive(Clone, Copy, Hash, PartialEq, Eq)]
pub(crate) struct Indexed {
    pub operand: usize,
    pub size: usize,
    pub stride: usize,
}

/// Holds where an operand's value is in a range.
#[derive(Clone, Hash, PartialEq, Eq)]
pub(crate) struct Bound {
    pub operand: usize,
    pub range: Range<usize>,
}

impl Operand {
    /// Dense and aligned.
    pub fn scratch(dtype: DType, layout: Layout) -> Self {
        Self { dtype, layout, alignment: WIDEST_ACCESS, written: true, kind: Kind::Memory }
    }

    pub fn is_plain(&self) -> bool {
        matches!(self.kind, Kind::Memory)
    }

    /// The elements of its argument, if it has one.
    pub fn memory_len(&self) -> Option<usize> {
        match self.kind {
            Kind::Memory => Some(self.layout.span().end),
            Kind::Shifted { len, .. } => Some(len),
            _ => None,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_len().unwrap_or(0) * self.dtype.size()
    }

    /// What a kernel moves for it, if that takes each element once.
    pub fn streamed_bytes(&self) -> usize {
        let is_computed = matches!(self.kind, Kind::Position(_));
        if is_computed { 0 } else { self.layout.distinct_len() * self.dtype.size() }
    }

    pub fn offset(&self) -> Option<&Offset> {
        match &self.kind {
            Kind::Shifted { offset, .. } | Kind::Again { offset, .. } | Kind::Position(offset) => {
                Some(offset)
            }
            _ => None,
        }
    }

    /// What the type of positions must hold.
    pub fn reach(&self) -> usize {
        let elements = self.layout.span().end.max(self.layout.len());
        elements.max(self.memory_len().unwrap_or(0)) * self.dtype.parts()
    }
}
