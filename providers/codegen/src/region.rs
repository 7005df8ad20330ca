//! A fused group as pure data flow, with nothing left of where in the graph it came from.

use std::sync::Arc;

use kernweave_core::ops::{Definition, Lane, Map, Primitive, symbol};
use kernweave_core::provider::{DType, Number};
use kernweave_jit::build::Builder;

use crate::network::Layer;
use crate::operand::{Kind, Operand};

#[derive(Clone, Default, Hash)]
pub(crate) struct Region {
    /// The shape of a core's result or of a reduction's input, or else one axis for every element.
    pub shape: Vec<usize>,
    /// The shape of a reduction's result, where reduced axes have size one.
    pub kept: Option<Vec<usize>>,
    pub operands: Vec<Operand>,
    /// One for the core and for each store.
    pub nodes: Vec<Node>,
    /// An operand, and the node whose value it gets.
    pub stores: Vec<(usize, usize)>,
    /// What stands in the place of a product, if a layer does.
    pub layer: Option<Layer>,
    /// The axis of a scan or a sort.
    pub axis: Option<usize>,
    /// What a sort's keys lie below, if they are positions. It is a power of two.
    pub keys_end: Option<usize>,
    /// What computes the narrow side of the product. Its operands follow these as arguments.
    pub prologue: Option<Box<Prologue>>,
    /// In a prologue that has its own kernel: the product's arguments, before and after these.
    pub unused_arguments: [usize; 2],
}

#[derive(Clone, Hash)]
pub(crate) struct Prologue {
    pub region: Region,
    /// Which of its stores is the narrow side.
    pub store: usize,
    /// Whether more than the product reads that.
    pub is_used_outside: bool,
}

#[derive(Clone, Hash)]
pub(crate) struct Node {
    pub operation: Arc<Definition>,
    pub inputs: Vec<Source>,
    pub operand_type: DType,
    pub result_type: DType,
    /// Which of its task's results it is.
    pub result: usize,
    /// Its narrow result is rounded even where it stays in a register.
    pub must_round: bool,
    /// Beside a reduction: it has one value for each of the results.
    pub per_row: bool,
    /// Its task's place in the group.
    pub origin: usize,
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
    /// In a grouped product, the batch shares one left side and one result. This operand says how many
    /// of their rows belong to each right side.
    pub group_sizes: Option<usize>,
}

impl Node {
    /// Its element-wise function, unless it is a core. Where positions matter, its operand has done the work.
    pub fn map(&self) -> Option<&Map> {
        static COPY: Map = Map::COPY;
        match self.operation.primitive() {
            Some(Primitive::Map(map)) => Some(map),
            Some(Primitive::Positional(_)) => Some(&COPY),
            _ => None,
        }
    }

    /// A literal as one `input` of an element-wise node.
    pub fn literal<'b>(&self, builder: &'b Builder, input: usize, number: Number) -> Lane<'b> {
        let map = self.map().expect("the node is element-wise");
        map.literal(builder, input, number, self.operand_type)
    }

    /// Applies an element-wise node to each lane of its `inputs`.
    pub fn apply<'b>(&self, builder: &'b Builder, inputs: &[Vec<Lane<'b>>]) -> Vec<Lane<'b>> {
        let map = self.map().expect("the node is element-wise");
        builder.set_origin(self.origin);
        let apply = |lane: usize| {
            let operands: Vec<_> = inputs.iter().map(|input| input[lane]).collect();
            self.settled(map.apply(&operands, self.operand_type, self.result_type))
        };
        (0..inputs[0].len()).map(apply).collect()
    }

    /// Its `value` as its readers are to see it.
    pub fn settled<'b>(&self, value: Lane<'b>) -> Lane<'b> {
        value.settled(self.result_type, self.must_round)
    }

    /// The operands that it reads.
    pub fn operands(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().filter_map(|input| {
            if let Source::Operand(index) = *input { Some(index) } else { None }
        })
    }
}

impl Region {
    /// The operands that are in memory.
    pub fn argument_count(&self) -> usize {
        self.operands.iter().filter_map(Operand::memory_len).count()
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// An operand, and all that its values are computed from.
    pub fn parts_of(&self, operand: usize) -> impl Iterator<Item = usize> {
        let mut is_part = vec![false; operand + 1];
        is_part[operand] = true;
        // Each operand comes after its own parts.
        (0..=operand).rev().filter(move |&id| {
            let inputs = match self.operands[id].kind {
                _ if !is_part[id] => return false,
                Kind::Map(ref node) => node.operands().collect(),
                Kind::Take { positions, element } => vec![positions, element],
                Kind::Select { inside, outside, .. } => {
                    outside.into_iter().chain([inside]).collect()
                }
                Kind::Load(whole) | Kind::Again { first: whole, .. } => vec![whole],
                Kind::Memory | Kind::Shifted { .. } | Kind::Position(_) => Vec::new(),
            };
            inputs.into_iter().for_each(|input| is_part[input] = true);
            true
        })
    }

    /// The one of those with the most bytes in memory.
    pub fn largest_part(&self, operand: usize) -> usize {
        let largest = self.parts_of(operand).max_by_key(|&id| self.operands[id].memory_bytes());
        largest.expect("an operand is a part of itself")
    }

    pub fn is_gathered(&self, operand: usize) -> bool {
        self.parts_of(operand).any(|id| matches!(self.operands[id].kind, Kind::Take { .. }))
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
                    sum_type: match node.operand_type {
                        integer if integer.is_integer() => node.result_type,
                        other => other.computed_in(),
                    },
                    group_sizes: None,
                }),
                _ => None,
            }
        })
    }

    pub fn name(&self) -> String {
        symbol(
            self.nodes
                .iter()
                .filter(|node| node.result == 0)
                .take(4)
                .map(|node| &*node.operation.name),
            self,
        )
    }
}
