//! Grows one core, a task at a time.

use std::collections::BTreeSet;

use super::{Fusion, InPlace, Policy, Role, Waits};
use crate::{Layout, Task, Value};

/// More than any library has built in.
const LONGEST_CHAIN: usize = 16;

impl<'g> Fusion<'g> {
    /// A `core` with the tasks after it whose element-wise operations are on a library's `menu`, each of
    /// which is all that reads the one before. Its loads compute their other inputs.
    pub fn chain(core: Task<'g>, menu: &[&str]) -> Self {
        let policy = Policy::new(LONGEST_CHAIN).waits(Waits::Always).in_place(InPlace::Results);
        Self::new([core]).grow(policy, |so_far, task, role| {
            let sole_reader = |task: Task<'g>| Some(task.results().first()?.sole_use()?.task());
            menu.contains(&task.operation())
                && match role {
                    Role::Store => {
                        so_far.tasks_in(role).last().or(Some(core)).and_then(sole_reader)
                            == Some(task)
                    }
                    _ => sole_reader(task).and_then(|it| so_far.role(it)) == Some(Role::Store),
                }
        })
    }

    /// Adds every task that can join under the `policy`, and that the kernel `takes` in its role.
    ///
    /// `takes` is given the fusion so far. It is asked first, so a task that it takes may still be
    /// left out. A store must use each element of its inputs where that is computed, as
    /// element-wise work and reductions do. Loads come last, and feed the stores as well as the core.
    #[must_use]
    pub fn grow(self, policy: Policy, takes: impl Fn(&Self, Task<'g>, Role) -> bool) -> Self {
        self.grow_placed(policy, takes, |value| value.layout())
    }

    /// As [`grow`](Self::grow), for stores that have an input at hand if `place` gives it its writer's layout.
    #[doc(hidden)]
    #[must_use]
    pub fn grow_placed(
        mut self,
        policy: Policy,
        takes: impl Fn(&Self, Task<'g>, Role) -> bool,
        place: impl Fn(Value<'g>) -> &'g Layout,
    ) -> Self {
        let uses = |task: Task<'g>| task.results().into_iter().flat_map(Value::uses);
        let readers = |task| uses(task).map(Value::task);
        let place = |value: Value<'g>, role| {
            (role == Role::Store || value.is_result()).then(|| place(value).clone())
        };
        // In either direction, a task comes up only after all that lie between it and the core.
        let (mut pending, mut frontier) =
            (BTreeSet::from_iter(self.tasks().flat_map(readers)), vec![]);
        while let Some(task) = pending.pop_first() {
            let joint = takes(&self, task, Role::Store)
                .then(|| self.with_stores(&Self::new([task]), policy, place));
            match joint.flatten() {
                Some(joint) => {
                    self = joint;
                    pending.extend(readers(task));
                }
                None => frontier.push(task),
            }
        }

        pending.extend(self.tasks().flat_map(Task::predecessors));
        while let Some(task) = pending.pop_last() {
            if self.role(task).is_some() || !takes(&self, task, Role::Load) {
                continue;
            }
            // The parts of a `concat` join together.
            let others = uses(task).filter(|_| policy.views).flat_map(Value::writers);
            let parts = BTreeSet::from_iter(others.map(Value::task).chain([task]));
            let is_taken = |&it: &Task<'g>| {
                it == task || (self.role(it).is_none() && takes(&self, it, Role::Load))
            };
            if parts.iter().all(is_taken)
                && let Some(joint) = self.with_loads(&[&Self::new(parts.clone())], policy)
            {
                self = joint;
                pending.extend(parts.into_iter().flat_map(Task::predecessors));
            }
        }
        Self { frontier, in_place: policy.in_place, ..self }
    }
}
