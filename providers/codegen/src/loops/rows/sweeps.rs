//! Which sweep over the rows computes what.

use kernweave_core::ops::{Primitive, Reduction};

use crate::region::{Node, Region, Source};

pub(super) struct Sweeps {
    /// By node: the reductions that must finish one after another before it has its value.
    pub stages: Vec<usize>,
    /// One for each stage. The last may have nothing to do.
    pub all: Vec<Sweep>,
    /// By node: a later sweep than the first that needs its elements does so too.
    pub is_needed_again: Vec<bool>,
}

#[derive(Default)]
pub(super) struct Sweep {
    pub reductions: Vec<(usize, Reduction)>,
    /// Those of the region that have a value for each element.
    pub stores: Vec<(usize, usize)>,
}

impl Sweeps {
    pub fn new(region: &Region) -> Self {
        let nodes = &region.nodes;
        let (mut stages, mut all) = (Vec::<usize>::new(), vec![Sweep::default()]);
        for (id, node) in nodes.iter().enumerate() {
            let stage = earlier_nodes(node).map(|it| stages[it]).max().unwrap_or(0);
            if let Some(Primitive::Reduce(reduction)) = node.operation.primitive() {
                all[stage].reductions.push((id, reduction));
                all.resize_with(all.len().max(stage + 2), Sweep::default);
                stages.push(stage + 1);
            } else {
                stages.push(stage);
            }
        }
        let sweep_of = |id: usize| match nodes[id].map() {
            Some(_) => (!nodes[id].per_row).then_some(stages[id]),
            None => Some(stages[id] - 1),
        };
        let last = (0..nodes.len()).filter_map(sweep_of).max().unwrap_or(0);
        for &(operand, node) in region.stores.iter().filter(|it| !nodes[it.1].per_row) {
            // What is updated in place waits for the last sweep, since each may read it again.
            let is_updated = nodes.iter().flat_map(Node::operands).any(|it| it == operand);
            all[if is_updated { last } else { stages[node] }].stores.push((operand, node));
        }

        let (mut first_in, mut is_needed_again) =
            (vec![None; nodes.len()], vec![false; nodes.len()]);
        for (stage, sweep) in all.iter().enumerate() {
            let reduced = sweep.reductions.iter().flat_map(|it| earlier_nodes(&nodes[it.0]));
            let mut pending = Vec::from_iter(reduced.chain(sweep.stores.iter().map(|it| it.1)));
            while let Some(id) = pending.pop() {
                match first_in[id] {
                    _ if nodes[id].per_row => {}
                    Some(first) => is_needed_again[id] |= first < stage,
                    None => {
                        first_in[id] = Some(stage);
                        pending.extend(earlier_nodes(&nodes[id]));
                    }
                }
            }
        }
        Self { stages, all, is_needed_again }
    }

    pub fn reductions_before(&self, stage: usize) -> usize {
        self.all[..stage].iter().map(|sweep| sweep.reductions.len()).sum()
    }

    pub fn is_single(&self) -> bool {
        self.all[1..].iter().all(Sweep::is_empty)
    }

    /// What keeping the elements that are needed again takes for each column of a row, at most.
    pub fn kept_bytes(&self, region: &Region) -> usize {
        let kept = region.nodes.iter().zip(&self.is_needed_again).filter(|(_, is_kept)| **is_kept);
        kept.map(|(it, _)| it.result_type.computed_in().size().max(it.operand_type.size())).sum()
    }
}

impl Sweep {
    pub fn is_empty(&self) -> bool {
        self.reductions.is_empty() && self.stores.is_empty()
    }
}

fn earlier_nodes(node: &Node) -> impl Iterator<Item = usize> {
    node.inputs.iter().filter_map(|it| if let Source::Node(id) = *it { Some(id) } else { None })
}
