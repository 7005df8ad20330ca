//! Proves that a graph can run in chunks of rows, and finds how its inputs and outputs split.
//!
//! The graph is built for two numbers of rows, and the two are read side by side. The axis of a view
//! that has grown holds its rows. If every task keeps rows apart, or looks only a fixed distance
//! along them, then moving the inputs on by some rows moves the outputs on by as many.

use std::collections::HashMap;

use kernweave_provider::{DType, Error, ErrorKind, Number, Result};

use crate::cache::Digest;
use crate::graph::{Draft, Input, Role, StorageId, Task, TaskId, View};

/// Longer than any window. Their difference is prime, so no fraction of the rows grows evenly.
pub(super) const PROBES: [usize; 2] = [1 << 16, (1 << 17) + 1];
const GAIN: usize = PROBES[1] - PROBES[0];

/// A streamed input or output, as `[outer, rows + extra, row_bytes]`.
#[derive(Clone)]
pub(super) struct Port {
    pub name: String,
    pub dtype: DType,
    pub outer: usize,
    pub row_bytes: usize,
    pub extra: isize,
}

impl Port {
    /// Its own rows in a graph for so many `rows`.
    pub fn rows(&self, rows: usize) -> usize {
        rows.saturating_add_signed(self.extra)
    }

    pub fn bytes(&self, rows: usize) -> usize {
        self.rows(rows).saturating_mul(self.outer * self.row_bytes)
    }
}

pub(super) struct Split {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// For each call of `arange`: the elements that it gains with each row.
    pub range_gains: Vec<usize>,
    constants: Digest,
}

impl Split {
    pub fn streams(&self, name: &str) -> bool {
        self.inputs.iter().chain(&self.outputs).any(|port| port.name == name)
    }

    /// The fewest rows that give each port one.
    pub fn least_rows(&self) -> usize {
        let ports = self.inputs.iter().chain(&self.outputs);
        ports.map(|port| (1 - port.extra).max(1) as usize).max().unwrap_or(1)
    }

    pub fn has_results(&self, rows: usize) -> bool {
        self.outputs.iter().any(|port| port.rows(rows) > 0)
    }

    /// Fails unless a `draft` for any number of rows has the probes' buffers and literals.
    pub fn check_constants(&self, draft: &Draft) -> Result<()> {
        if constants(draft) == self.constants {
            return Ok(());
        }
        Err(refuse("a buffer or a number in it changes with the number of rows").with_help(
            "make buffers outside the closure, and give what depends on the rows as a scalar",
        ))
    }
}

/// Element `e` of a storage lies in row `e / pitch % count`. There is a count for each probe.
#[derive(Clone, Copy)]
struct Rows {
    pitch: usize,
    counts: [usize; 2],
}

/// The axis of a view that has grown, and by how much for each row.
#[derive(Clone, Copy)]
struct Growth {
    axis: usize,
    gain: usize,
}

/// How a view's axis goes through the rows of its storage.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Sweep {
    /// How often: a reshape can merge outer axes into it.
    passes: usize,
    first: usize,
    count: usize,
}

/// Why a task cannot be split.
type Refusal = &'static str;

const CHANGES: Refusal = "it changes with the number of rows";
const COMBINES: Refusal = "it combines different rows";
const PICKS: Refusal = "it takes particular rows";
const OPAQUE: Refusal = "nothing tells which rows it reads";
const SCRAMBLES: Refusal = "a view does not keep its rows whole and in order";

struct Tracer<'a> {
    drafts: [&'a Draft; 2],
    trusted: &'a [String],
    marks: HashMap<StorageId, Rows>,
}

/// `drafts` are for the two [`PROBES`]. The `trusted` operations are taken to keep rows apart.
pub(super) fn split(drafts: [&Draft; 2], trusted: &[String]) -> Result<Split> {
    let mut tracer = Tracer { drafts, trusted, marks: HashMap::new() };
    let inputs = tracer.inputs()?;
    tracer.tasks()?;
    let [short, long] = drafts;
    let len = |draft: &Draft, id: StorageId| draft.storages[id].ty.shape()[0];
    let gain = |(&a, &b)| len(long, b).saturating_sub(len(short, a)) / GAIN;
    let range_gains = short.ranges.iter().zip(&long.ranges).map(gain).collect();
    let split =
        Split { inputs, outputs: tracer.outputs()?, range_gains, constants: constants(short) };
    split.check_constants(long).map(|()| split)
}

pub(super) fn refuse(why: &str) -> Error {
    Error::new(ErrorKind::Argument, format!("the graph cannot run in chunks: {why}"))
        .with_help("stream along another axis, or do this step after the stream")
}

fn explained(task: &Task, why: Refusal) -> Error {
    let is_users = task.standard_call.is_none() && task.operation.body_graph().is_none();
    if why != OPAQUE || !is_users {
        return refuse(why);
    }
    let name = task.operation.name.rsplit("::").next().unwrap_or_default();
    refuse(why).with_help(format!(
        "if it treats each row apart, and takes positions from `graph.arange` and not from its own \
         index, say so with `Streaming::trust(\"{name}\")`"
    ))
}

impl Tracer<'_> {
    fn inputs(&mut self) -> Result<Vec<Port>> {
        let mut ports = Vec::new();
        let named = |draft| Vec::from_iter(named_inputs(draft));
        let [short, long] = self.drafts.map(named);
        for (nth, &id) in short.iter().enumerate() {
            let storage = &self.drafts[0].storages[id];
            let blame = |why| storage.origin.blame(refuse(why));
            let other = *long.get(nth).ok_or_else(|| blame(CHANGES))?;
            let views = [&self.drafts[0].whole(id), &self.drafts[1].whole(other)];
            match (&storage.role, &self.drafts[1].storages[other].role) {
                (Role::Input(name), Role::Input(same)) if name == same => {
                    if growth(views).map_err(blame)?.is_some() {
                        self.write(views, None).map_err(blame)?;
                        ports.push(self.port(name, id));
                    }
                }
                (Role::Scalar(_, a), Role::Scalar(_, b)) if a == b => {}
                _ => return Err(blame(CHANGES)),
            }
        }
        Ok(ports)
    }

    fn outputs(&self) -> Result<Vec<Port>> {
        let mut ports = Vec::new();
        for (id, storage) in self.drafts[0].storages.iter().enumerate() {
            let Role::Output(name) = &storage.role else { continue };
            if !self.marks.contains_key(&id) {
                let why = format!("`{name}` does not grow with the rows");
                return Err(storage.origin.blame(refuse(&why)));
            }
            ports.push(self.port(name, id));
        }
        if ports.is_empty() {
            return Err(refuse("it has no output").with_help("add one with `graph.output`"));
        }
        Ok(ports)
    }

    fn port(&self, name: &str, id: StorageId) -> Port {
        let (storage, Rows { pitch, counts }) = (&self.drafts[0].storages[id], self.marks[&id]);
        let (dtype, extra) = (storage.ty.dtype(), counts[0] as isize - PROBES[0] as isize);
        let row_bytes = pitch * dtype.size();
        let outer = storage.bytes / (row_bytes * counts[0]);
        Port { name: name.to_owned(), dtype, outer, row_bytes, extra }
    }

    fn tasks(&mut self) -> Result<()> {
        let [short, long] = self.drafts.map(calls);
        for (nth, &task) in short.iter().enumerate() {
            let traced = long.get(nth).ok_or(CHANGES).and_then(|other| self.task([task, other]));
            traced.map_err(|why| task.origin().blame(explained(task, why)))?;
        }
        long.get(short.len()).map_or(Ok(()), |task| Err(task.origin().blame(refuse(CHANGES))))
    }

    fn task(&mut self, tasks @ [task, other]: [&Task; 2]) -> Result<(), Refusal> {
        if task.operation.is_ordered() {
            return Err("it has an effect, which each chunk would repeat");
        }
        let storages = &self.drafts[0].storages;
        if task.results.iter().any(|it| matches!(storages[it.storage].role, Role::Buffer { .. })) {
            return Err("it writes a buffer, which each chunk would do again");
        }
        let (reads, results) =
            (pairs(task.reads(), other.reads()), pairs(&task.results, &other.results));
        let mut grows = false;
        for &views in reads.iter().chain(&results) {
            grows |= growth(views)?.is_some() || self.marks.contains_key(&views[0].storage);
        }
        if !grows {
            return if fingerprint(task) == fingerprint(other) { Ok(()) } else { Err(CHANGES) };
        }
        let mixes = match task.operation.mixes {
            Some(mixes) if same_call(tasks) => mixes,
            Some(_) => return Err(CHANGES),
            None if self.is_trusted(task) => |_: &Task, _, _| false,
            None => return Err(OPAQUE),
        };

        let mut sweeps = Vec::new();
        for (input, &views) in reads.iter().enumerate() {
            if growth(views)?.is_some_and(|growth| mixes(task, input, growth.axis)) {
                return Err(COMBINES);
            }
            sweeps.extend(self.read(views)?);
        }
        let passes = sweeps.first().map(|sweep| sweep.passes);
        for views in results {
            sweeps.push(self.write(views, passes)?);
        }
        // A window that slides along an axis of several passes would reach from one into the next.
        let agree = |pair: &[Sweep]| {
            pair[0].passes == pair[1].passes
                && (pair[0].passes == 1 || pair[0].count == pair[1].count)
        };
        if sweeps.windows(2).all(agree) { Ok(()) } else { Err(SCRAMBLES) }
    }

    fn is_trusted(&self, task: &Task) -> bool {
        let name = &*task.operation.name;
        let is_named = |trusted: &String| {
            name.strip_suffix(trusted).is_some_and(|path| path.is_empty() || path.ends_with("::"))
        };
        // A chunk's graph moves each range on by itself.
        task.standard_call.as_deref() == Some("arange") || self.trusted.iter().any(is_named)
    }

    /// `None` for a view that is the same in every row.
    fn read(&self, views @ [view, other]: [&View; 2]) -> Result<Option<Sweep>, Refusal> {
        match (self.marks.get(&view.storage), growth(views)?) {
            (None, None) if view == other => Ok(None),
            (None, None) => Err(CHANGES),
            (None, Some(Growth { axis, .. })) if view.layout.strides()[axis] == 0 => {
                let [short, long] = views.map(|it| (it.layout.offset(), it.layout.strides()));
                if short == long { Ok(None) } else { Err(CHANGES) }
            }
            (None, Some(_)) => Err("it reads along the rows of a tensor that is not streamed"),
            (Some(_), None) => Err(PICKS),
            (Some(_), Some(Growth { axis, .. })) if view.layout.strides()[axis] == 0 => Err(PICKS),
            (Some(rows), Some(growth)) => {
                let [short, long] = [0, 1].map(|nth| rows.sweep(views[nth], growth, nth));
                let moved_on = short.map(|it| Sweep { count: it.count + GAIN, ..it });
                short.filter(|_| moved_on == long).map(Some).ok_or(SCRAMBLES)
            }
        }
    }

    /// Marks the storage's rows, if this is the first write to it.
    fn write(&mut self, views: [&View; 2], passes: Option<usize>) -> Result<Sweep, Refusal> {
        let Growth { axis, gain } = growth(views)?.ok_or(COMBINES)?;
        let counts = views.map(|view| view.layout.shape()[axis] / gain);
        let pitch = views[0].layout.strides()[axis] * gain / passes.unwrap_or(1);
        let bytes = [0, 1].map(|nth| self.drafts[nth].storages[views[nth].storage].bytes as u128);
        let rows = *self.marks.entry(views[0].storage).or_insert(Rows { pitch, counts });
        let is_whole =
            rows.counts == counts && bytes[0] * counts[1] as u128 == bytes[1] * counts[0] as u128;
        self.read(views)?.filter(|_| is_whole).ok_or("it writes only some of the rows")
    }
}

impl Rows {
    /// `None` unless the growing axis alone decides the row, in the view of the `nth` probe.
    fn sweep(&self, view: &View, Growth { axis, gain }: Growth, nth: usize) -> Option<Sweep> {
        let (layout, rows) = (&view.layout, self.counts[nth]);
        let (size, stride) = (layout.shape()[axis], layout.strides()[axis]);
        let group = exactly(self.pitch, stride)?;
        let (passes, count) = (exactly(gain, group)?, exactly(size, gain)?);
        let first = (layout.offset() / self.pitch).checked_rem(rows)?;
        let others = layout.axes().enumerate().filter(|&(other, _)| other != axis);
        let inner = others.filter(|(_, (_, stride))| !stride.is_multiple_of(self.pitch * rows));
        let reach: usize = inner.map(|(_, (size, stride))| size.saturating_sub(1) * stride).sum();
        let stays_in_row = layout.offset() % self.pitch + reach < stride;
        let fits = first + count <= rows && (passes == 1 || count == rows);
        (stays_in_row && fits).then_some(Sweep { passes, first, count })
    }
}

fn exactly(dividend: usize, divisor: usize) -> Option<usize> {
    (dividend > 0 && dividend.checked_rem(divisor)? == 0).then(|| dividend / divisor)
}

fn growth([view, other]: [&View; 2]) -> Result<Option<Growth>, Refusal> {
    let (short, long) = (view.layout.shape(), other.layout.shape());
    if short.len() != long.len() || view.dtype != other.dtype {
        return Err(CHANGES);
    }
    let mut grown = (0..short.len()).filter(|&axis| short[axis] != long[axis]);
    let Some(axis) = grown.next() else { return Ok(None) };
    if grown.next().is_some() {
        return Err(COMBINES);
    }
    let gain = exactly(long[axis].saturating_sub(short[axis]), GAIN);
    gain.map(|gain| Some(Growth { axis, gain })).ok_or("a size does not grow evenly with the rows")
}

fn named_inputs(draft: &Draft) -> impl Iterator<Item = StorageId> {
    let is_input =
        |&id: &StorageId| matches!(draft.storages[id].role, Role::Input(_) | Role::Scalar(..));
    (0..draft.storages.len()).filter(is_input)
}

/// The tasks, with a call in place of its parts where the call knows which axes it mixes.
fn calls(draft: &Draft) -> Vec<&Task> {
    let known = draft.composites.iter().filter(|whole| whole.call.operation.mixes.is_some());
    let wholes: HashMap<TaskId, _> = known.map(|whole| (whole.parts.start, whole)).collect();
    let (mut calls, mut next) = (Vec::new(), 0);
    while let Some(task) = draft.tasks.get(next) {
        let whole = wholes.get(&next);
        calls.push(whole.map_or(task, |whole| &whole.call));
        next = whole.map_or(next + 1, |whole| whole.parts.end);
    }
    calls
}

fn pairs<'v>(
    short: impl IntoIterator<Item = &'v View>,
    long: impl IntoIterator<Item = &'v View>,
) -> Vec<[&'v View; 2]> {
    short.into_iter().zip(long).map(Into::into).collect()
}

fn literal(input: &Input) -> Option<Number> {
    if let Input::Literal(number) = input { Some(*number) } else { None }
}

/// Covers the buffers that a graph names, and the literals of its standard operations.
fn constants(draft: &Draft) -> Digest {
    let buffers = draft.storages.iter().filter_map(|storage| match &storage.role {
        Role::Buffer { buffer, .. } => Some(buffer.identity()),
        _ => None,
    });
    let standard = calls(draft).into_iter().filter(|task| task.operation.mixes.is_some());
    let literals = standard.flat_map(|task| task.inputs.iter().filter_map(literal));
    Digest::of(&(Vec::from_iter(buffers), Vec::from_iter(literals)))
}

/// Whether all but the views is the same.
fn same_call(tasks: [&Task; 2]) -> bool {
    let [short, long] = tasks.map(|task| {
        let literals = Vec::from_iter(task.inputs.iter().map(literal));
        Digest::of(&(&task.operation, &task.attributes, literals))
    });
    short == long
}

/// Covers all that decides what a task computes.
fn fingerprint(task: &Task) -> Digest {
    let input = |input: &Input| match input {
        Input::View(view) => Ok(view.clone()),
        Input::Literal(number) => Err(*number),
    };
    let body = task.operation.body_graph().map(|nested| {
        (nested.max_trips, Vec::from_iter(nested.body.tasks.iter().map(fingerprint)))
    });
    let inputs = Vec::from_iter(task.inputs.iter().map(input));
    Digest::of(&(&task.operation, &task.attributes, inputs, &task.results, body))
}
