//! Grows a core, such as a product, backwards into its loads and forwards into its stores.
//!
//! The grower knows when tasks may share a kernel: aliasing, cycles, and results that are used
//! elsewhere. A provider says only what its kernels can take.
//!
//! ```
//! use kernweave_provider::fusion::{Fusion, Policy, Role};
//! use kernweave_provider::{GraphView, Offer};
//!
//! /// An offer for each product, with up to 16 element-wise tasks after it.
//! fn offers(graph: GraphView<'_>) -> Vec<Offer> {
//!     let grown = |product| {
//!         let takes = |_: &Fusion<'_>, task, role| role == Role::Store && graph.is_pure_map(task);
//!         Fusion::new([product]).grow(Policy::new(16), takes)
//!     };
//!     graph.tasks_of("matmul").map(|product| grown(product).offer()).collect()
//! }
//! ```

mod grow;
mod load_function;
mod member;
mod policy;
mod rules;

use std::rc::Rc;

#[doc(hidden)]
pub use load_function::{LoadFunction, LoadPrinter, LoadRequest};
use member::Member;
pub use policy::{InPlace, Policy, Waits};

use crate::host::ValueId;
use crate::{Offer, Task, Value};

/// A task's part in a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It is evaluated where its result is read, perhaps more than once, and never stored.
    Load,
    /// What only one family of kernels knows how to run.
    Core,
    /// It runs once for each of the core's elements, while that is in a register.
    Store,
}

/// Tasks that one kernel can run.
#[derive(Clone)]
pub struct Fusion<'g> {
    /// In the graph's order.
    members: Vec<(Rc<Member<'g>>, Role)>,
    /// The inputs that loads compute.
    loaded: Vec<ValueId>,
    frontier: Vec<Task<'g>>,
    in_place: InPlace,
}

impl<'g> Fusion<'g> {
    /// A `core` alone. Several tasks must not depend on one another.
    pub fn new(core: impl IntoIterator<Item = Task<'g>>) -> Self {
        let mut members = Vec::from_iter(core.into_iter().map(|it| (Member::new(it), Role::Core)));
        members.sort_by_key(|(member, _)| member.parts.start);
        Self { members, loaded: Vec::new(), frontier: Vec::new(), in_place: InPlace::Never }
    }

    /// Every task, in the graph's order.
    pub fn tasks(&self) -> impl ExactSizeIterator<Item = Task<'g>> + use<'_, 'g> {
        self.members.iter().map(|(member, _)| member.task)
    }

    /// The tasks with this `role`, in the graph's order.
    pub fn tasks_in(&self, role: Role) -> impl Iterator<Item = Task<'g>> + use<'_, 'g> {
        self.members.iter().filter(move |it| it.1 == role).map(|(member, _)| member.task)
    }

    /// `None` unless the fusion holds `task`, or a call that it is a part of.
    pub fn role(&self, task: Task<'g>) -> Option<Role> {
        self.role_of(Member::parts_of(task).start)
    }

    /// Whether `input` comes from one of the tasks, and not from memory.
    pub fn computes(&self, input: Value<'g>) -> bool {
        self.loaded.contains(&input.id)
            || input.producer().is_some_and(|result| self.role(result.task()).is_some())
    }

    /// What the tasks with these `roles` read from memory, each once.
    pub fn inputs(&self, roles: &[Role]) -> Vec<Value<'g>> {
        let mut found = Vec::<Value<'g>>::new();
        for (member, _) in self.members.iter().filter(|(_, role)| roles.contains(role)) {
            for input in member.reads().filter(|&input| !self.computes(input)) {
                if !found.iter().any(|known| known.coincides(input)) {
                    found.push(input);
                }
            }
        }
        found
    }

    /// The results that something outside needs, in the graph's order.
    pub fn outputs(&self) -> Vec<Value<'g>> {
        let mut found = Vec::<Value<'g>>::new();
        for (member, _) in &self.members {
            for result in member.task.results() {
                found.retain(|overwritten| !overwritten.coincides(result));
                found.extend(self.is_used_outside(result).then_some(result));
            }
        }
        found
    }

    /// The tasks that read a result, and that [`grow`](Self::grow) could not take.
    pub fn frontier(&self) -> &[Task<'g>] {
        &self.frontier
    }

    /// An offer for the tasks, with no candidate. Its operands are the core's and the loads'
    /// [inputs](Self::inputs), then the stores', and then the [outputs](Self::outputs).
    pub fn offer(&self) -> Offer {
        let (before, after) = (self.inputs(&[Role::Load, Role::Core]), self.inputs(&[Role::Store]));
        let tasks = [Role::Core, Role::Load, Role::Store].map(|role| self.tasks_in(role));
        let offer = Offer::new(tasks.into_iter().flatten());
        let updatable = after.iter().copied().filter(|_| self.in_place > InPlace::Never);
        updatable.fold(offer, Offer::in_place).operands([before, after, self.outputs()].concat())
    }

    fn role_of(&self, task: usize) -> Option<Role> {
        let next = self.members.partition_point(|(member, _)| member.parts.end <= task);
        let (member, role) = self.members.get(next)?;
        member.parts.contains(&task).then_some(*role)
    }

    fn is_used_outside(&self, result: Value<'g>) -> bool {
        result.is_observed() || result.uses().iter().any(|it| self.role_of(it.id.task).is_none())
    }
}
