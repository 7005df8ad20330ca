//! From a graph to a schedule, in four stages. Each returns a value that can be printed, never
//! matches an operation's name, and takes near-linear time.

mod body;
mod checked;
mod choose;
mod executable;
mod generator;
mod options;
mod order;
mod place;
mod providers;
mod schedule;
mod sized;
mod step;

use body::Body;
pub(crate) use choose::Chosen;
pub use choose::Rival;
pub(crate) use executable::{Executable, task_name};
pub use generator::{Access, Generator, JIT, Lowered, Problem, Program};
use kernweave_provider::Result;
pub use options::{Options, Profile, Tune};
pub use order::{Ordered, is_cheap};
pub(crate) use place::Placed;
pub use providers::Planner;
pub(crate) use schedule::{Schedule, Slot};
pub(crate) use sized::{Choices, SavedChoices, SharedCode, Survey};
pub(crate) use step::{Library, Loaded, Step, Work};

use self::{
    choose::choose,
    order::order,
    place::{Budget, place},
    schedule::schedule,
};
use crate::{Graph, called};

impl Planner {
    pub(crate) fn plan(&self, graph: &Graph, options: &Options) -> Result<(Ordered, Schedule)> {
        let ordered = order(&*graph.finished()?, self.runtime.backend.info().dialect);
        let chosen = choose(&ordered, self, options)?;
        let placed = self.place_within_limit(&ordered, chosen, options)?;
        Ok((ordered, schedule(placed)))
    }

    /// Plans `graph`, and prints what each stage returns.
    #[track_caller]
    pub fn stages(&self, graph: &Graph, options: &Options) -> Result<String> {
        called("compile", || {
            let ordered = order(&*graph.finished()?, self.runtime.backend.info().dialect);
            let chosen = choose(&ordered, self, options)?;
            let front = format!("order\n{ordered}\nchoose\n{chosen}");
            let placed = self.place_within_limit(&ordered, chosen, options)?;
            let middle = format!("place\n{placed}");
            Ok(format!("{front}\n{middle}\nschedule\n{}", schedule(placed)))
        })
    }

    /// Choosing goes by speed. Where that breaks the memory limit, the JIT may still fit, since it
    /// needs no workspaces and keeps epilogues in registers.
    fn place_within_limit(
        &self,
        graph: &Ordered,
        chosen: Chosen,
        options: &Options,
    ) -> Result<Placed> {
        let runtime = &self.runtime;
        place(graph, chosen, runtime, Budget::now(runtime, options)?).or_else(|error| {
            if options.provider.is_some() {
                return Err(error);
            }
            let mut chosen = choose(graph, self, &options.clone().provider(JIT))?;
            let note = "the JIT runs all that it can, to stay within the memory limit";
            chosen.log.notes.push(note.into());
            place(graph, chosen, runtime, Budget::now(runtime, options)?)
        })
    }
}

/// Nodes are numbered like the tasks or steps that they stand for, and edges lead to later ones.
type Dag = petgraph::graph::DiGraph<(), ()>;

/// The DAG in which node `i` comes after the `i`-th list of nodes. Lists may repeat a node.
fn dag_of(predecessors: impl IntoIterator<Item = Vec<usize>>) -> Dag {
    let mut dag = Dag::new();
    for mut earlier in predecessors {
        let node = dag.add_node(());
        earlier.sort_unstable();
        earlier.dedup();
        for other in earlier.into_iter().rev().filter(|&other| other != node.index()) {
            dag.add_edge(petgraph::graph::NodeIndex::new(other), node, ());
        }
    }
    dag
}

fn neighbours(
    dag: &Dag,
    node: usize,
    direction: petgraph::Direction,
) -> impl Iterator<Item = usize> {
    dag.neighbors_directed(petgraph::graph::NodeIndex::new(node), direction)
        .map(|node| node.index())
}

fn predecessors(dag: &Dag, node: usize) -> impl Iterator<Item = usize> {
    neighbours(dag, node, petgraph::Incoming)
}

/// `" after 1, 2"`, or nothing.
pub(crate) fn print_after(earlier: impl IntoIterator<Item = usize>) -> String {
    let earlier: Vec<_> = earlier.into_iter().map(|node| node.to_string()).collect();
    if earlier.is_empty() { String::new() } else { format!(" after {}", earlier.join(", ")) }
}
