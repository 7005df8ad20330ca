//! Which elements of a task belong to which columns of a product.

use std::ops::Range;

use kernweave_provider::Layout;

use crate::axes::Axes;

/// The elements of a task that come from all of a product's rows and a range of its columns.
#[derive(Clone, PartialEq)]
pub(super) struct Part {
    /// Where columns are paired, those of one half.
    pub columns: Range<usize>,
    /// Their numbers in the task, in the product's order.
    elements: Layout,
    /// The number of all the task's elements.
    whole: usize,
}

impl Part {
    /// Those of a task that has the product's own order. If its columns are `paired` in runs of so many,
    /// there is one for each half.
    pub fn of_product([rows, columns]: [usize; 2], paired: Option<usize>) -> Vec<Self> {
        let whole = rows * columns;
        let Some(run) = paired else {
            return vec![Self { columns: 0..columns, elements: Layout::dense(&[whole]), whole }];
        };
        let half = |start| Layout::from_axes([(whole / (2 * run), 2 * run), (run, 1)], start);
        [0, run].map(|start| Self { columns: 0..columns / 2, elements: half(start), whole }).into()
    }

    pub fn len(&self) -> usize {
        self.elements.len()
    }

    /// Where a tensor of the task has these elements, if strides can express that.
    pub fn place(&self, layout: &Layout) -> Option<Layout> {
        self.elements.through(&Layout::dense(&[self.whole]), layout)
    }

    /// The same along the product's rows and columns, with the elements to add to the tensor's pointer.
    pub fn axes(&self, layout: &Layout) -> Option<([Axes; 2], usize)> {
        let placed = self.place(layout)?;
        Some((Axes::split(&placed, self.size())?, placed.offset() - layout.offset()))
    }

    /// What a later task that `read`s the task's `result` has of this part. If that is not all, it has the
    /// same `share` of its elements from each part.
    pub fn as_read(&self, result: &Layout, read: &Layout, share: usize) -> Option<Self> {
        let (written, size @ [rows, all]) = (self.place(result)?, self.size());
        let of_columns = |first: usize, count: usize| {
            (count > 0 && first + count <= all).then_some(())?;
            let taken = Layout::from_axes([(rows, all), (count, 1)], first);
            let in_memory = taken.through(&Layout::dense(&size), &written)?;
            let elements = in_memory.through(read, &Layout::dense(&[read.len()]))?.merged();
            let start = self.columns.start + first;
            Some(Self { columns: start..start + count, elements, whole: read.len() })
        };
        of_columns(0, all).or_else(|| {
            let first = (0..all).find(|&column| written.position(column) >= read.offset())?;
            of_columns(first, share / rows)
        })
    }

    fn size(&self) -> [usize; 2] {
        [self.len() / self.columns.len(), self.columns.len()]
    }
}
