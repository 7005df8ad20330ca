//! How two layouts over one storage relate. Every answer errs on the safe side.

use crate::Layout;

impl Layout {
    /// Whether both visit the same positions in the same order, whatever their shapes.
    pub fn same_order(&self, other: &Self) -> bool {
        self == other || self.merged() == other.merged()
    }

    /// Whether the two may share a position. `false` is certain.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.span(), other.span());
        if ours.start.max(theirs.start) >= ours.end.min(theirs.end) {
            return false;
        }
        // Blocks of columns and interleaved views have spans that overlap, and are told apart
        // by their positions modulo one of the strides.
        let mut periods = self.strides().iter().chain(other.strides());
        !periods.any(|&period| period > 1 && self.apart_modulo(other, period))
    }

    fn apart_modulo(&self, other: &Self, period: usize) -> bool {
        let reach = |layout: &Self| -> usize {
            layout.axes().map(|(size, stride)| (size - 1) * (stride % period)).sum()
        };
        let gap = (other.offset() % period + period - self.offset() % period) % period;
        reach(self) < gap && gap + reach(other) < period
    }

    /// Whether every position of `other` is one of ours. `true` is certain.
    pub fn covers(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.span(), other.span());
        let gapless = ours.len() == self.len() && !self.repeats();
        (gapless && ours.start <= theirs.start && theirs.end <= ours.end) || self.same_order(other)
    }

    /// Whether an axis is broadcast. That is the only way for a graph's view to overlap itself.
    pub fn repeats(&self) -> bool {
        !self.is_empty() && self.axes().any(|(size, stride)| size > 1 && stride == 0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use crate::Layout;

    fn positions(layout: &Layout) -> Vec<usize> {
        (0..layout.len()).map(|index| layout.position(index)).collect()
    }

    /// Slices of a 4 × 6 matrix with steps of 1 and 2, and their transposes.
    fn views() -> Vec<Layout> {
        let cuts = |size: usize| {
            let starts = (0..size).flat_map(|start| [(start, 1), (start, 2)]);
            starts.flat_map(move |(start, step)| {
                (1..=(size - start).div_ceil(step)).map(move |len| (start, len, step))
            })
        };
        let mut views = Vec::new();
        for (row, rows, row_step) in cuts(4) {
            for (column, columns, step) in cuts(6) {
                let axes = [(rows, 6 * row_step), (columns, step)];
                views.push(Layout::from_axes(axes, 6 * row + column));
                views.push(Layout::from_axes([axes[1], axes[0]], 6 * row + column));
            }
        }
        views
    }

    #[test]
    fn certain_answers_match_the_listed_positions() {
        let views = views();
        let lists: Vec<_> = views.iter().map(positions).collect();
        let sets: Vec<BTreeSet<_>> = lists.iter().map(|list| list.iter().collect()).collect();
        for (i, a) in views.iter().enumerate() {
            for (j, b) in views.iter().enumerate() {
                assert!(a.may_overlap(b) || sets[i].is_disjoint(&sets[j]), "{a} and {b}");
                assert!(!a.covers(b) || sets[i].is_superset(&sets[j]), "{a} and {b}");
                assert_eq!(a.same_order(b), lists[i] == lists[j], "{a} and {b}");
            }
        }
    }

    #[test]
    fn column_blocks_and_interleaved_views_are_told_apart() {
        let columns = |first| Layout::from_axes([(4, 6), (3, 1)], first);
        assert!(!columns(0).may_overlap(&columns(3)));
        let every_other = |first| Layout::from_axes([(12, 2)], first);
        assert!(!every_other(0).may_overlap(&every_other(1)));
    }

    #[test]
    fn a_reshape_keeps_the_order_or_is_refused() {
        for view in views() {
            let len = view.len();
            for rows in (1..=len).filter(|rows| len % rows == 0) {
                match view.reshaped(&[rows, 1, len / rows]) {
                    Some(reshaped) => assert_eq!(positions(&reshaped), positions(&view)),
                    None => assert!(!view.is_dense() && rows != view.shape()[0], "{view}"),
                }
            }
        }
    }
}
