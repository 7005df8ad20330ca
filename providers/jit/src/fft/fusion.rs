//! Joins each transform to the element-wise groups around it, and to the transform before it.

use std::collections::HashMap;

use kernweave_core::graph::TaskId;
use kernweave_core::planner::Ordered;

use super::chain::{Chain, kind_of};
use crate::frame::Frame;
use crate::fusion::MAX_TASKS;

/// Merges `groups` wherever the result is a [`Chain`].
pub(crate) fn attach(graph: &Ordered, mut groups: Vec<Vec<TaskId>>) -> Vec<Vec<TaskId>> {
    let transforms = |group: &[TaskId]| group.iter().any(|&id| kind_of(graph.task(id)).is_some());
    if !groups.iter().any(|group| transforms(group)) {
        return groups;
    }
    groups.sort_by_key(|group| group.last().copied());
    let mut owners = HashMap::<TaskId, usize>::new();
    for id in 0..groups.len() {
        let is_transform = transforms(&groups[id]);
        if !is_transform && Frame::of_group(graph, &groups[id]) != Frame::Flat {
            continue;
        }
        let earlier = groups[id].iter().flat_map(|&task| graph.predecessors(task));
        let mut feeders: Vec<_> = earlier.filter_map(|task| owners.get(&task).copied()).collect();
        feeders.sort_unstable();
        feeders.dedup();
        feeders.retain(|&feeder| is_transform || transforms(&groups[feeder]));
        let join = |feeder: usize| Some((feeder, joined(graph, &groups[feeder], &groups[id])?));
        if let Some((feeder, joint)) = feeders.into_iter().find_map(join) {
            (groups[id], groups[feeder]) = (joint, Vec::new());
        }
        owners.extend(groups[id].iter().map(|&task| (task, id)));
    }
    groups.retain(|group| !group.is_empty());
    groups
}

fn joined(graph: &Ordered, first: &[TaskId], second: &[TaskId]) -> Option<Vec<TaskId>> {
    let mut joint = [first, second].concat();
    joint.sort_unstable();
    let is_held_up = |task| task < joint[joint.len() - 1] && joint.binary_search(&task).is_err();
    let sound = joint.len() <= MAX_TASKS
        && !first.iter().flat_map(|&task| graph.successors(task)).any(is_held_up)
        && Chain::cut(graph, &joint).is_some();
    sound.then_some(joint)
}
