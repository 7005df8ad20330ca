//! Moves the chunks of one run through the device.
//!
//! The caller's thread fills a free slot and queues its upload, its run and its download. A second
//! thread waits for each slot, empties it and hands it back, so all five stages overlap.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use kernweave_provider::{Error, ErrorKind, Result, TensorType};

use super::data::{Home, Window};
use super::rows::{Port, Split};
use crate::backend::{Backend, Fence};
use crate::graph::FIRST_ROW;
use crate::runtime::buffer::HostBlock;
use crate::runtime::element::make_valid;
use crate::{Buffer, Plan, Submission};

/// The rows of a chunk, and the types of its streamed inputs and outputs.
pub(super) struct Length {
    pub rows: usize,
    pub inputs: Vec<TensorType>,
    pub outputs: Vec<TensorType>,
}

/// The longest chunk's memory for one port. A shorter one takes its start.
pub(super) struct Bay {
    buffer: Buffer,
    /// Its twin on the host, made by the first run that needs one.
    staging: Option<HostBlock>,
}

impl Bay {
    pub fn new(buffer: Buffer) -> Self {
        Self { buffer, staging: None }
    }

    fn staging(&mut self, backend: &dyn Backend) -> Result<&HostBlock> {
        let new = || HostBlock::for_copies(backend, self.buffer.len() * self.buffer.dtype().size());
        let block = self.staging.take().map_or_else(new, Ok)?;
        Ok(self.staging.insert(block))
    }
}

/// A bay for each input, and one for each output.
pub(super) struct Slot {
    pub inputs: Vec<Bay>,
    pub outputs: Vec<Bay>,
}

pub(super) struct Pump<'a> {
    pub backend: &'a Arc<dyn Backend>,
    pub split: &'a Split,
    pub sources: &'a [Home<'a>],
    pub sinks: &'a [Home<'a>],
    pub rows: usize,
    /// It has at most that many.
    pub length: &'a Length,
}

#[derive(Clone, Copy)]
struct Chunk {
    start: usize,
    /// Where the chunk before it started.
    previous: Option<usize>,
}

/// A chunk that has been queued.
struct Flight<'s> {
    slot: &'s mut Slot,
    chunk: Chunk,
    run: Submission,
    copies: Vec<Box<dyn Fence>>,
}

/// Keeps the caller's memory borrowed until no copy can touch it, however the run ends.
struct Landing<'a>(&'a dyn Backend);

impl Drop for Landing<'_> {
    fn drop(&mut self) {
        // A lost device copies nothing more.
        let _ = self.0.quiesced(&mut || ());
    }
}

impl Pump<'_> {
    /// # Safety
    /// The homes have been checked against their ports and the rows, and the slots can hold
    /// a chunk. There are two or more.
    pub unsafe fn run(&self, plan: &mut Plan, slots: &mut [Slot]) -> Result<()> {
        let _landing = Landing(&**self.backend);
        let ((hand_back, free), (hand_over, flights)) = (channel(), channel());
        slots.iter_mut().for_each(|slot| _ = hand_back.send(slot));
        std::thread::scope(|scope| {
            let emptier = std::thread::Builder::new().name("kernweave-stream".into());
            // SAFETY: the caller's promise.
            let emptier = emptier.spawn_scoped(scope, || unsafe { self.empty(flights, hand_back) });
            let emptier = emptier.map_err(|error| {
                Error::new(ErrorKind::Unavailable, format!("no thread could be started: {error}"))
            })?;
            let mut held = Vec::new();
            // Slots stop coming back only if emptying has failed.
            let queued = self.chunks().zip(free).try_for_each(|(chunk, slot)| {
                // SAFETY: the caller's promise.
                held.push(unsafe { self.queue(plan, chunk, slot) }?);
                // The last chunk reads some rows of the one before, whose results may replace them in a file.
                if !(chunk.start + 1..chunk.start + self.step()).contains(&self.last_start()) {
                    held.drain(..).for_each(|flight| _ = hand_over.send(flight));
                }
                Ok(())
            });
            drop(hand_over);
            emptier.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(queued)
        })
    }

    /// Every chunk has the same length. The last ends with the data, and overlaps the one before.
    fn chunks(&self) -> impl Iterator<Item = Chunk> {
        let (step, last) = (self.step(), self.last_start());
        std::iter::successors(
            Some(Chunk { start: 0, previous: None }),
            move |&Chunk { start, .. }| {
                (start < last)
                    .then(|| Chunk { start: (start + step).min(last), previous: Some(start) })
            },
        )
    }

    /// The rows from one chunk's start to the next one's.
    fn step(&self) -> usize {
        let yields = self.split.outputs.iter().map(|port| port.rows(self.length.rows));
        yields.min().unwrap_or(1)
    }

    fn last_start(&self) -> usize {
        self.rows - self.length.rows
    }

    /// The rows of an output's chunk that no earlier one has given.
    fn fresh(&self, port: &Port, chunk: Chunk) -> Range<usize> {
        let end = port.rows(self.length.rows);
        chunk.previous.map_or(0, |previous| end - (chunk.start - previous))..end
    }

    fn window<'p>(
        &self,
        port: &'p Port,
        staging: &HostBlock,
        chunk: Chunk,
        rows: Range<usize>,
    ) -> Window<'p> {
        let (whole_rows, chunk_rows) = (port.rows(self.rows), port.rows(self.length.rows));
        let (start, chunk) = (chunk.start, staging.pointer().expose_provenance());
        Window { port, whole_rows, chunk_rows, chunk, start, rows }
    }

    /// # Safety
    /// As for [`run`](Self::run), and no copy to or from the slot is under way.
    unsafe fn queue<'s>(
        &self,
        plan: &mut Plan,
        chunk: Chunk,
        slot: &'s mut Slot,
    ) -> Result<Flight<'s>> {
        let (Split { inputs, outputs, .. }, mut copies) = (self.split, Vec::new());
        for (nth, (port, bay)) in inputs.iter().zip(&mut slot.inputs).enumerate() {
            let (source, buffer) =
                (&self.sources[nth], bay.buffer.prefix(&self.length.inputs[nth])?);
            // SAFETY: the caller's promise. The source is borrowed until the copies have landed.
            unsafe {
                let from = match source.direct(port, self.backend, chunk.start) {
                    Some(from) => from,
                    None => {
                        let (staging, all) =
                            (bay.staging(&**self.backend)?, 0..port.rows(self.length.rows));
                        source.load(&self.window(port, staging, chunk, all))?;
                        staging.pointer()
                    }
                };
                copies.extend(buffer.region(..).begin_write(from, true)?);
            }
            plan.bind(&port.name, &buffer)?;
        }
        for ((port, bay), ty) in outputs.iter().zip(&slot.outputs).zip(&self.length.outputs) {
            plan.bind(&port.name, &bay.buffer.prefix(ty)?)?;
        }
        if self.split.range_gains.iter().any(|&gain| gain > 0) {
            plan.set(FIRST_ROW, chunk.start as i64)?;
        }
        let run = plan.submit()?;
        for ((port, sink), bay) in outputs.iter().zip(self.sinks).zip(&mut slot.outputs) {
            let (fresh, row) = (self.fresh(port, chunk), port.row_bytes / port.dtype.size());
            let (elements, to) = match sink.direct(port, self.backend, chunk.start + fresh.start) {
                Some(to) => (fresh.start * row..fresh.end * row, to),
                None => (0..port.outer * fresh.end * row, bay.staging(&**self.backend)?.pointer()),
            };
            // SAFETY: as above, and no two chunks have the same fresh rows.
            copies.extend(unsafe { bay.buffer.region(elements).begin_read(to, true) }?);
        }
        Ok(Flight { slot, chunk, run, copies })
    }

    /// # Safety
    /// As for [`run`](Self::run).
    unsafe fn empty<'s>(
        &self,
        flights: Receiver<Flight<'s>>,
        hand_back: Sender<&'s mut Slot>,
    ) -> Result<()> {
        for Flight { slot, chunk, run, copies } in flights {
            run.wait()?;
            copies.iter().try_for_each(|copy| copy.wait())?;
            for ((port, sink), bay) in self.split.outputs.iter().zip(self.sinks).zip(&slot.outputs)
            {
                let is_staged = sink.direct(port, self.backend, 0).is_none();
                if let Some(staging) = bay.staging.as_ref().filter(|_| is_staged) {
                    // SAFETY: the caller's promise, and the download has ended.
                    unsafe {
                        make_valid(port.dtype, staging.pointer(), port.bytes(self.length.rows));
                        sink.store(&self.window(port, staging, chunk, self.fresh(port, chunk)))?;
                    }
                }
            }
            _ = hand_back.send(slot);
        }
        Ok(())
    }
}
