//! The graphs for chunks of a few lengths, and one plan with free sizes for them all.

use std::ops::Range;
use std::sync::Arc;

use kernweave_provider::{Error, ErrorKind, Result, TensorType};

use super::pump::{Bay, Length, Slot};
use super::rows::{PROBES, Port, Split, refuse};
use super::{Build, SLOTS};
use crate::graph::{Draft, Role};
use crate::{Buffer, Explanation, Graph, Options, Plan, Planner, Sizes};

/// The name of the plan's free size.
pub(super) const ROWS: &str = "rows";

/// Each length gives so many times the results of the one before. Fewer lengths need fewer kernels,
/// and a short run takes up to this many chunks.
const GROWTH: usize = 16;

pub(super) struct Chunked {
    pub plan: Plan,
    /// That of the longest chunks, with the notes of all.
    pub explanation: Explanation,
    /// The longest first. The others serve the runs that are shorter than that.
    pub lengths: Vec<Length>,
    pub slots: Vec<Slot>,
}

impl Chunked {
    /// For chunks of up to so many `rows`. The memory limit of the `options` covers the slots too.
    pub fn compile(
        planner: &Arc<Planner>,
        options: &Options,
        split: &Split,
        rows: usize,
        build: Build<'_>,
    ) -> Result<Self> {
        let options = less_the_slots(options, split, rows)?;
        // The closure is only borrowed, so every graph is built now.
        let mut build = |rows| chunk_graph(planner, split, rows, build);
        let mut graphs = vec![build(rows)?];
        let starts = length_starts(split, rows);
        let shorter = |pair: &[usize]| first_built(pair[0]..pair[1], &mut build);
        graphs.extend(starts.windows(2).rev().filter_map(shorter));
        let (lengths, drafts): (Vec<_>, Vec<_>) = graphs.into_iter().unzip();

        let Length { inputs, outputs, .. } = &lengths[0];
        let slot = || Ok(Slot { inputs: bays(planner, inputs)?, outputs: bays(planner, outputs)? });
        let mut slots = (1..SLOTS).map(|_| slot()).collect::<Result<Vec<_>>>()?;
        let inputs = bays(planner, inputs)?;

        let listed = Vec::from_iter(lengths.iter().map(|length| length.rows));
        let by_rows = Vec::from_iter(listed.iter().copied().zip(drafts));
        let copy = move |graph: &Graph, sizes: &Sizes| {
            let draft = by_rows.iter().find(|(rows, _)| *rows == sizes[ROWS]);
            graph.become_copy_of(&draft.expect("only the listed sizes are planned").1);
            Ok(())
        };
        let (plan, explanation) =
            planner.compile_listed(ROWS, &listed, &options, Box::new(copy))?;
        let own = split.outputs.iter().map(|port| plan.output(&port.name).cloned().map(Bay::new));
        slots.insert(0, Slot { inputs, outputs: own.collect::<Result<_>>()? });
        Ok(Self { plan, explanation, lengths, slots })
    }
}

/// The rising lengths to build, up to the longest chunk's `rows`.
fn length_starts(split: &Split, rows: usize) -> Vec<usize> {
    // A graph for a single row may squeeze or broadcast it, so runs of two rows or more get another.
    let results = std::iter::successors(Some(2), |it: &usize| it.checked_mul(GROWTH));
    let longer = [0, 1].into_iter().chain(results).map(|it| split.least_rows() - 1 + it);
    let shorter = longer.take_while(|&it| it < rows).filter(|&it| split.has_results(it));
    shorter.chain([rows]).collect()
}

/// A graph may be refused for a few of the `lengths`, or for all below some least one.
fn first_built<T>(lengths: Range<usize>, build: &mut impl FnMut(usize) -> Result<T>) -> Option<T> {
    lengths.clone().take(GROWTH).find_map(|rows| build(rows).ok()).or_else(|| {
        let unknown = Vec::from_iter(lengths.take_while(|&rows| rows <= PROBES[0]).skip(GROWTH));
        let least = unknown.partition_point(|&rows| build(rows).is_err());
        build(*unknown.get(least)?).ok()
    })
}

fn less_the_slots(options: &Options, split: &Split, rows: usize) -> Result<Options> {
    // The plan's own outputs are those of one slot.
    let bytes = |ports: &[Port]| ports.iter().map(|port| port.bytes(rows)).sum::<usize>();
    let in_flight = SLOTS * bytes(&split.inputs) + (SLOTS - 1) * bytes(&split.outputs);
    let mut options = options.clone();
    if let Some(limit) = &mut options.memory_limit {
        *limit = limit.checked_sub(in_flight).ok_or_else(|| {
            let problem = format!(
                "chunks of {rows} rows need over {in_flight} bytes, and {limit} are allowed"
            );
            Error::new(ErrorKind::OutOfMemory, problem)
                .with_help("use shorter chunks, or allow more memory")
        })?;
    }
    Ok(options)
}

fn chunk_graph(
    planner: &Planner,
    split: &Split,
    rows: usize,
    build: Build<'_>,
) -> Result<(Length, Draft)> {
    let (plain, graph) = (planner.graph(), planner.graph());
    build(&plain, rows);
    split.check_constants(&*plain.finished()?)?;
    graph.offset_ranges(&split.range_gains);
    build(&graph, rows);
    let types = |ports: &[Port]| -> Result<_> {
        ports.iter().map(|port| type_of(&graph, port, rows)).collect()
    };
    let length = Length { rows, inputs: types(&split.inputs)?, outputs: types(&split.outputs)? };
    Ok((length, graph.into_draft()))
}

fn bays(planner: &Planner, types: &[TensorType]) -> Result<Vec<Bay>> {
    let zeroed = |ty: &TensorType| Buffer::zeroed(&planner.runtime.heap, ty.clone());
    types.iter().map(|ty| zeroed(ty).map(Bay::new)).collect()
}

/// The port's type in a `graph` for so many `rows`, if that is what the probes foretold.
fn type_of(graph: &Graph, port: &Port, rows: usize) -> Result<TensorType> {
    let draft = graph.finished()?;
    let found = draft.storages.iter().find(|storage| {
        matches!(&storage.role, Role::Input(name) | Role::Output(name) if *name == port.name)
            && (storage.ty.dtype(), storage.bytes) == (port.dtype, port.bytes(rows))
    });
    found.map(|storage| storage.ty.clone()).ok_or_else(|| {
        refuse(&format!("`{}` does not grow evenly from {rows} rows on", port.name))
            .with_help("build the same graph for every number of rows")
    })
}
