//! The changes that built a graph, kept so that it can be built again without Python.

use std::cell::RefCell;
use std::sync::Arc;

use kernweave::{DType, Graph, Tensor};

use crate::convert::Operand;
use crate::operation::Bodies;

/// A handle, a type's name and a shape.
pub type Described = (usize, String, Vec<usize>);

pub type Edit = Arc<dyn Fn(&Editor<'_>) + Send + Sync>;

/// A graph, with its tensors by handle.
pub struct Editor<'g> {
    pub graph: &'g Graph,
    pub bodies: Bodies,
    tensors: RefCell<Vec<Tensor<'g>>>,
}

impl<'g> Editor<'g> {
    pub fn new(graph: &'g Graph) -> Self {
        Self { graph, bodies: Bodies::default(), tensors: RefCell::default() }
    }

    pub fn tensor(&self, handle: usize) -> Tensor<'g> {
        self.tensors.borrow()[handle]
    }

    pub fn operand(&self, operand: Operand) -> kernweave::Operand<'g> {
        match operand {
            Operand::Handle((handle,)) => self.tensor(handle).into(),
            Operand::Literal(number) => number.into(),
        }
    }

    /// Returns its handle.
    pub fn keep(&self, tensor: Tensor<'g>) -> usize {
        let mut tensors = self.tensors.borrow_mut();
        tensors.push(tensor);
        tensors.len() - 1
    }

    pub fn describe(&self, handle: usize) -> Described {
        let tensor = self.tensor(handle);
        (handle, tensor.dtype().to_string(), tensor.shape())
    }

    pub fn replay(&self, edits: &[Edit]) {
        edits.iter().for_each(|edit| edit(self));
    }

    /// Adds a loop or a branch. `build` makes a part of it, and gives a condition's handle.
    pub fn nest(&self, nested: Nested, build: impl Fn(Part) -> Option<usize>) -> Option<usize> {
        let body = || _ = build(Part::Body);
        match nested {
            Nested::Loop { max_trips } => {
                let stand_in = || self.graph.full(DType::Bool, [], false);
                let test = || build(Part::Condition).map_or_else(stand_in, |it| self.tensor(it));
                Some(self.keep(self.graph.repeat_while(max_trips, test, body)))
            }
            Nested::Branch { condition } => {
                self.graph.when(self.tensor(condition), body);
                None
            }
        }
    }
}

#[derive(Clone, Copy)]
pub enum Nested {
    Loop { max_trips: u32 },
    Branch { condition: usize },
}

pub enum Part {
    Condition,
    Body,
}

impl Nested {
    /// `parts` has what each call of [`Editor::nest`]'s `build` did and gave, in order.
    pub fn edit(self, parts: Vec<(Vec<Edit>, Option<usize>)>) -> Edit {
        Arc::new(move |editor| {
            let parts = RefCell::new(parts.iter());
            editor.nest(self, |_| {
                let (edits, handle) = parts.borrow_mut().next()?;
                editor.replay(edits);
                *handle
            });
        })
    }
}
