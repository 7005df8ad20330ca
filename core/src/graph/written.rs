//! Calls of the standard operations that are written with tensors and kernels.

use std::cell::RefCell;
use std::sync::Arc;

use kernweave_provider::{Attributes, Error, Result};

use super::{Argument, Composite, Draft, Graph, Input};
use crate::Operand;
use crate::ops::{Definition, Written};

impl Draft {
    /// Adds the call's tasks, and notes the call too, so that a provider can take it whole.
    pub(super) fn written(
        &mut self,
        operation: &Arc<Definition>,
        body: Written,
        arguments: Vec<Argument>,
        attributes: Attributes,
    ) -> Result<Vec<Argument>> {
        let input = |argument: &Argument| match argument {
            Argument::Tensor { view, .. } => Input::View(view.clone()),
            Argument::Literal(number) => Input::Literal(*number),
        };
        let (inputs, first_part) = (arguments.iter().map(input).collect(), self.tasks.len());
        let results = self.run_written(body, arguments, &attributes)?;
        let views: Vec<_> = results.iter().filter_map(Argument::view).cloned().collect();
        if let Some(first) = views.first().filter(|_| self.tasks.len() > first_part) {
            let dtype = first.dtype;
            let call = self.task(operation.clone(), attributes, inputs, views, dtype);
            self.composites.push(Composite { call, parts: first_part..self.tasks.len() });
        }
        Ok(results)
    }

    /// Tensors need a graph, so the draft is lent to one for the length of the call.
    pub(super) fn run_written(
        &mut self,
        body: Written,
        arguments: Vec<Argument>,
        attributes: &Attributes,
    ) -> Result<Vec<Argument>> {
        let (origin, handles) = (self.origin.clone(), self.handles.len());
        let earlier_mistake = self.mistake.take();
        let fixed_location = self.fixed_location.replace(origin.location.clone());
        let outer_call = self.standard_call.replace(origin.operation.clone());

        let graph = Graph { draft: RefCell::new(std::mem::take(self)) };
        let operands: Vec<_> = arguments.into_iter().map(|operand| graph.handle(operand)).collect();
        let results = body(&graph, &operands, attributes).and_then(|results| {
            let resolve = |result| Operand::from(result).resolve(&graph, &graph.draft());
            results.into_iter().map(resolve).collect()
        });
        *self = graph.draft.into_inner();

        self.handles.truncate(handles);
        (self.origin, self.fixed_location) = (origin, fixed_location);
        self.standard_call = outer_call;
        match std::mem::replace(&mut self.mistake, earlier_mistake) {
            Some(mistake) => Err(without_origin(&mistake)),
            None => results,
        }
    }
}

/// The user called the operation, and knows nothing of the inner call that made the mistake.
fn without_origin(mistake: &Error) -> Error {
    let error = Error::new(mistake.kind(), mistake.problem());
    mistake.help().into_iter().fold(error, Error::with_help)
}
