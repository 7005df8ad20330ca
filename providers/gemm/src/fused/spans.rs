//! Epilogues that reduce spans of a row and go on with the result, as a norm, a softmax or a quantiser does.
//! A warp must hold a whole span.

use std::cell::Cell;

use kernweave_provider::fusion::{Fusion, Role};
use kernweave_provider::{DType, GraphView, Layout, Task, Value};

use super::growth::{Epilogue, combine_of, policy};
use crate::epilogue::{Combine, STEP};

/// The most columns that a warp holds.
const LONGEST_SPAN: usize = 256;

impl<'g> Epilogue<'g> {
    /// The `products` with every task that can follow them, if one of those reduces spans.
    pub fn spanning(graph: GraphView<'g>, products: &[Task<'g>]) -> Option<Self> {
        let (bare, span) = (Self::bare(products), Cell::new(None));
        let of_each_span = |input: Value<'g>| {
            let [result] = (!input.is_result()).then(|| input.writers())?[..] else { return None };
            input.layout().same_order(&spread(result.layout(), span.get()?)).then_some(result)
        };
        let takes = |so_far: &Fusion<'g>, task: Task<'g>, role| match (role, bare.span_of(task)) {
            (Role::Store, Some(own)) if span.get().is_none_or(|it| it == own) => {
                let is_at_hand = so_far.computes(task.inputs()[0]);
                span.update(|known| known.or(is_at_hand.then_some(own)));
                is_at_hand
            }
            (Role::Store, _) => {
                Self { span: span.get(), ..Self::bare(products) }.takes_map(graph, task)
            }
            _ => bare.takes_load(graph, so_far, task),
        };
        let place = |value: Value<'g>| of_each_span(value).unwrap_or(value).layout();
        let fusion = bare.fusion.clone().grow_placed(policy(), takes, place);
        let is_reduced = fusion.tasks().any(|task| bare.span_of(task).is_some());
        is_reduced.then(|| Self { fusion, span: span.get(), ..bare })
    }

    /// The columns that a `task` makes each result of, if a warp can reduce those.
    pub fn span_of(&self, task: Task<'g>) -> Option<usize> {
        combine_of(task).filter(|it| !matches!(it, Combine::Argmax | Combine::TopK(_)))?;
        let ([rows, columns], input, result) = (self.size(), task.inputs()[0], task.results()[0]);
        let span = input.layout().len() / result.layout().len();
        let takes_neighbours = result.layout().is_dense()
            && result
                .layout()
                .broadcast(input.layout().shape())?
                .same_order(&spread(result.layout(), span));
        let fits =
            span == columns || (span.is_multiple_of(STEP[1]) && columns.is_multiple_of(span));
        let suits =
            input.layout().len() == rows * columns && input.dtype().computed_in() == DType::F32;
        (takes_neighbours && fits && suits && (2..=LONGEST_SPAN).contains(&span)).then_some(span)
    }
}

/// Each element of a `layout` once for each column of its `span`.
pub(super) fn spread(layout: &Layout, span: usize) -> Layout {
    Layout::from_axes(layout.axes().chain([(span, 0)]), layout.offset())
}
