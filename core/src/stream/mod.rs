//! Runs a graph over more data than the device holds, a chunk of rows at a time.

mod chunked;
mod data;
mod pump;
mod rows;

use std::fmt;
use std::sync::Arc;

use chunked::{Chunked, ROWS};
pub use data::StreamData;
use kernweave_provider::{Error, ErrorKind, Result};
use pump::{Length, Pump};
use rows::{PROBES, Split};

use crate::{Buffer, Element, Explanation, Graph, Options, Planner, called};

/// One to fill, one to upload, one to compute and download, and one to empty. A plan keeps as many
/// recordings.
const SLOTS: usize = 4;

/// For a chunk's inputs and outputs together. Smaller chunks pay for their launches, and larger ones
/// for the first and the last, which overlap with nothing.
const CHUNK_BYTES: usize = 64 << 20;

/// Settings for compiling a [`Stream`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Streaming {
    options: Options,
    chunk_rows: Option<usize>,
    trusted: Vec<String>,
}

impl Streaming {
    /// The default [`Options`], and chunks of up to 64 MiB that fit the memory at hand.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how a chunk's plan is compiled. Its memory limit then covers the chunks in flight too.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Sets the rows that each chunk's graph is built for.
    pub fn chunk_rows(self, rows: usize) -> Self {
        Self { chunk_rows: Some(rows), ..self }
    }

    /// Says that the kernel or the operation of this name gives each row from that row alone,
    /// wherever it lies. If that is untrue, results depend on the chunks.
    pub fn trust(mut self, name: &str) -> Self {
        self.trusted.push(name.to_owned());
        self
    }
}

/// A graph compiled to run over any number of rows, in chunks whose upload, compute and download
/// overlap. A run gives what the graph would if it were built for all the rows at once.
///
/// ```
/// # use kernweave::prelude::*;
/// use kernweave::{StreamData, Streaming};
///
/// # let device = Device::best()?;
/// let mut stream = device.compile_stream(&Streaming::new().chunk_rows(256), |graph, rows| {
///     graph.output("sums", graph.input("x", DType::I32, [rows, 4]).sum([1]));
/// })?;
///
/// let (x, mut sums) = (vec![1; 1000 * 4], vec![0; 1000]);
/// stream.run(1000, StreamData::new().input("x", &x).output("sums", &mut sums))?;
/// assert_eq!(sums, [4; 1000]);
/// # kernweave::Result::<()>::Ok(())
/// ```
pub struct Stream {
    planner: Arc<Planner>,
    split: Split,
    chunks: Chunked,
}

type Build<'a> = &'a mut dyn FnMut(&Graph, usize);

impl Planner {
    /// As `Device::compile_stream`.
    #[track_caller]
    pub fn compile_stream(
        self: &Arc<Self>,
        streaming: &Streaming,
        build: &mut dyn FnMut(&Graph, usize),
    ) -> Result<Stream> {
        called("compile_stream", || Stream::compile(self, streaming, build))
    }
}

impl Stream {
    fn compile(planner: &Arc<Planner>, streaming: &Streaming, build: Build<'_>) -> Result<Self> {
        let [short, long] = PROBES.map(|rows| {
            let graph = planner.graph();
            build(&graph, rows);
            graph
        });
        let split = rows::split([&*short.finished()?, &*long.finished()?], &streaming.trusted)?;
        let ports = || split.inputs.iter().chain(&split.outputs);
        let least = split.least_rows();
        let mut chunk_rows = match streaming.chunk_rows {
            Some(rows) if rows < least => {
                let problem = format!("a chunk of {rows} rows would give no result");
                return Err(Error::new(ErrorKind::Argument, problem)
                    .with_help(format!("set `chunk_rows` to {least} or more")));
            }
            Some(rows) => rows,
            None => {
                let limits =
                    [streaming.options.memory_limit, planner.runtime.heap.usage()?.available()];
                // Half is left for the plan's temporaries.
                let shares = limits.into_iter().flatten().map(|limit| limit / (2 * SLOTS));
                let row_bytes: usize = ports().map(|port| port.outer * port.row_bytes).sum();
                (1 << (shares.fold(CHUNK_BYTES, usize::min) / row_bytes.max(1)).max(1).ilog2())
                    .max(least)
            }
        };
        let chunks = loop {
            let can_shrink = streaming.chunk_rows.is_none() && chunk_rows > least;
            match Chunked::compile(planner, &streaming.options, &split, chunk_rows, build) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory && can_shrink => {
                    chunk_rows = (chunk_rows / 2).max(least);
                }
                compiled => break compiled?,
            }
        };
        Ok(Self { planner: planner.clone(), split, chunks })
    }

    /// What runs where for each chunk, and why.
    pub fn explain(&self) -> &Explanation {
        &self.chunks.explanation
    }

    /// The rows of a chunk, unless a whole run has fewer.
    pub fn chunk_rows(&self) -> usize {
        self.chunks.lengths[0].rows
    }

    /// As [`Plan::write`](crate::Plan::write), for an input that does not grow with the rows.
    #[track_caller]
    pub fn write<T: Element>(&mut self, name: &str, data: &[T]) -> Result<()> {
        called("write", || self.check_fixed(name))?;
        self.chunks.plan.write(name, data)
    }

    /// As [`Plan::bind`](crate::Plan::bind), for an input that does not grow with the rows.
    #[track_caller]
    pub fn bind(&mut self, name: &str, buffer: &Buffer) -> Result<()> {
        called("bind", || self.check_fixed(name))?;
        self.chunks.plan.bind(name, buffer)
    }

    /// Changes a scalar for the runs that follow.
    #[track_caller]
    pub fn set<T: Element>(&mut self, name: &str, value: T) -> Result<()> {
        called("set", || self.check_fixed(name))?;
        self.chunks.plan.set(name, value)
    }

    /// Runs over so many `rows`, and waits. After a failure the outputs are unspecified, and the
    /// stream can run again.
    #[track_caller]
    pub fn run(&mut self, rows: usize, data: StreamData<'_>) -> Result<()> {
        called("run", || {
            let Split { inputs, outputs, .. } = &self.split;
            let mut ports = inputs.iter().chain(outputs);
            if let Some(port) = ports.find(|port| rows.checked_add_signed(port.extra).is_none()) {
                let problem = format!("`{}` cannot have {rows}{:+} rows", port.name, port.extra);
                return Err(Error::new(ErrorKind::Shape, problem)
                    .with_help("give at least the rows that one window spans"));
            }
            let [sources, sinks] = &data.matched([inputs, outputs], rows)?;
            let (split, Chunked { plan, lengths, slots, .. }) = (&self.split, &mut self.chunks);
            if !split.has_results(rows) {
                return Ok(());
            }
            let length = longest_within(lengths, split, rows)?;
            plan.set_size(ROWS, length.rows)?;
            let backend = &self.planner.runtime.backend;
            // SAFETY: the homes were just checked, and the slots were made for the longest chunks.
            let ran =
                unsafe { Pump { backend, split, sources, sinks, rows, length }.run(plan, slots) };
            // The chunks that were still in flight may have faulted too.
            ran.inspect_err(|_| plan.discard_faults())
        })
    }

    fn check_fixed(&self, name: &str) -> Result<()> {
        if !self.split.streams(name) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Name, format!("`{name}` is streamed"))
            .with_help("give it to `run` in the `StreamData`"))
    }
}

/// The longest of the `lengths` whose chunks a run of so many `rows` fills.
fn longest_within<'l>(lengths: &'l [Length], split: &Split, rows: usize) -> Result<&'l Length> {
    let covers = |it: &&Length| it.rows == rows || (split.least_rows()..rows).contains(&it.rows);
    lengths.iter().find(covers).ok_or_else(|| {
        Error::new(ErrorKind::Shape, format!("the closure builds no valid graph for {rows} rows"))
            .with_help("compile its graph for that many to see why, or give more rows")
    })
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a stream of chunks of {} rows through {:?}", self.chunk_rows(), self.chunks.plan)
    }
}
