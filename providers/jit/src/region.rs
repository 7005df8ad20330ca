//! A fused group as pure data flow, with nothing left of where in the graph it came from.

use std::sync::Arc;

use kernweave_core::graph::{Input, TaskId, View};
use kernweave_core::ops::{Definition, Primitive, symbol};
use kernweave_core::planner::{Access, Ordered};
use kernweave_core::provider::{DType, Layout, Number};

use crate::frame::Frame;

/// The bytes in the widest access that any device makes.
pub(crate) const WIDEST_ACCESS: usize = 16;

#[derive(Hash)]
pub(crate) struct Region {
    /// The shape of a product's result or of a reduction's input, or else one axis for every element.
    pub shape: Vec<usize>,
    /// The shape of a reduction's result, where reduced axes have size one.
    pub kept: Option<Vec<usize>>,
    pub operands: Vec<Operand>,
    /// One for each task.
    pub nodes: Vec<Node>,
    /// An operand, and the node whose value it gets.
    pub stores: Vec<(usize, usize)>,
}

#[derive(Hash)]
pub(crate) struct Operand {
    pub dtype: DType,
    /// From the operand's first element. Beside a product or a reduction it has the region's shape, and otherwise
    /// as few axes as possible.
    pub layout: Layout,
    pub alignment: usize,
    pub written: bool,
}

#[derive(Hash)]
pub(crate) struct Node {
    pub operation: Arc<Definition>,
    pub inputs: Vec<Source>,
    pub operand_type: DType,
    pub result_type: DType,
    /// Beside a reduction: it has one value for each of the results.
    pub per_row: bool,
}

#[derive(Clone, Copy, Hash)]
pub(crate) enum Source {
    Operand(usize),
    Node(usize),
    Literal(Number),
}

/// The matrix product of a region.
pub(crate) struct Product {
    /// The operands on the left and on the right.
    pub sides: [usize; 2],
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// The type that it sums in.
    pub sum_type: DType,
}

impl Region {
    /// The region of a `group` of tasks, and the view behind each of its operands.
    pub fn cut(graph: &Ordered, group: &[TaskId]) -> (Vec<Access>, Self) {
        let tasks = || group.iter().map(|&id| graph.task(id));
        let is_product =
            |operation: &Definition| matches!(operation.primitive(), Some(Primitive::Matmul));
        let frame =
            tasks().map(Frame::of).find(|frame| *frame != Frame::Flat).unwrap_or(Frame::Flat);
        let element_wise = |view: &View| frame.place(view).expect("fusion checked that it fits");
        let (shape, kept) = match frame {
            Frame::Product(shape) => (shape.to_vec(), None),
            Frame::Rows { shape, kept } => (shape.to_vec(), Some(kept.to_vec())),
            Frame::Flat | Frame::Alone => {
                (vec![graph.task(group[0]).results[0].layout.len()], None)
            }
        };

        let mut accesses = Vec::<Access>::new();
        let mut access = |view: View, writes: bool| {
            let known = accesses.iter().position(|access| access.view == view);
            let index = known.unwrap_or_else(|| {
                accesses.push(Access { view, reads: !writes, writes });
                accesses.len() - 1
            });
            accesses[index].writes |= writes;
            index
        };
        // The last node to write each view. Fusion allows no partial overlap with these.
        let mut latest = Vec::<(View, usize)>::new();
        let mut nodes = Vec::new();
        for task in tasks() {
            let source = |input: &Input| match input {
                Input::Literal(number) => Source::Literal(*number),
                Input::View(view) if is_product(&task.operation) => {
                    Source::Operand(access(view.clone(), false))
                }
                Input::View(view) => {
                    let view = element_wise(view);
                    match latest.iter().find(|(written, _)| written.coincides(&view)) {
                        Some(&(_, node)) => Source::Node(node),
                        None => Source::Operand(access(view, false)),
                    }
                }
            };
            let inputs = task.inputs.iter().map(source).collect();
            let result = element_wise(&task.results[0]);
            let (operation, operand_type, result_type) =
                (task.operation.clone(), task.operand_type, result.dtype);
            latest.retain(|(written, _)| !written.coincides(&result));
            latest.push((result, nodes.len()));
            let per_row = task.results[0].layout.len() < shape.iter().product();
            nodes.push(Node { operation, inputs, operand_type, result_type, per_row });
        }
        latest.retain(|&(_, node)| graph.used_outside(group[node], 0, group));
        let stores = latest.into_iter().map(|(view, node)| (access(view, true), node)).collect();

        let operand = |Access { view, writes, .. }: &Access| Operand {
            dtype: view.dtype,
            layout: Layout::from_axes(view.layout.axes(), 0),
            alignment: view.alignment().min(WIDEST_ACCESS),
            written: *writes,
        };
        let region =
            Self { shape, kept, operands: accesses.iter().map(operand).collect(), nodes, stores };
        (accesses, region)
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn product(&self) -> Option<Product> {
        self.nodes.iter().find_map(|node| {
            match (node.operation.primitive(), &node.inputs[..], &self.shape[..]) {
                (
                    Some(Primitive::Matmul),
                    &[Source::Operand(a), Source::Operand(b)],
                    &[.., m, n],
                ) => Some(Product {
                    sides: [a, b],
                    batch: self.len() / (m * n),
                    m,
                    n,
                    k: self.operands[a].layout.shape()[self.shape.len() - 1],
                    sum_type: node.result_type.computed_in(),
                }),
                _ => None,
            }
        })
    }

    pub fn name(&self) -> String {
        symbol(self.nodes.iter().take(4).map(|node| &*node.operation.name), self)
    }
}
