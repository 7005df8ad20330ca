//! Memory for one step's operands and workspace, each between guard bands.

use std::ffi::c_void;
use std::rc::Rc;

use kernweave::provider::abi::guarded;
use kernweave::provider::{Call, Prepared};
use kernweave::{Error, ErrorKind, Result};
use kernweave_core::backend::{ALIGNMENT, Memory};

use super::fault::{Check, Checked};
use super::operand::{Elements, StepOperand};
use super::raw_memory::RawMemory;
use super::subject::Subject;
use crate::bench::reference::POISON;

/// A band is as long as what it guards, within these limits.
const BAND_BYTES: [usize; 2] = [4 << 10, 256 << 10];

/// The bytes that stand for all that a step may not rely on.
#[derive(Clone, Copy)]
pub struct Filling {
    /// Around the inputs' elements.
    pub inputs: u8,
    /// In and around the outputs, and around the workspace.
    pub outputs: u8,
    pub workspace: u8,
}

impl Filling {
    pub const POISONED: Self = Self { inputs: POISON, outputs: POISON, workspace: 0 };
    /// Ordinary numbers, so that a stray write shows even if it passes a NaN on, or copies.
    pub const PLAIN: Self = Self { inputs: 0x3C, outputs: 0x45, workspace: 0 };
}

struct Block {
    memory: Box<dyn Memory>,
    raw: RawMemory,
    /// The bytes of each band.
    band: usize,
    len: usize,
}

impl Block {
    /// Its contents have `alignment`, and no more.
    fn new(subject: &Subject, len: usize, alignment: usize) -> Result<Self> {
        let band = len.clamp(BAND_BYTES[0], BAND_BYTES[1]).next_multiple_of(2 * ALIGNMENT);
        let band = band + alignment;
        let absurd = || Error::new(ErrorKind::OutOfMemory, "no device has that much");
        let total = len.checked_add(2 * band).filter(|&total| total < isize::MAX as usize);
        let memory = subject.leak_counter.backend().allocate(total.ok_or_else(absurd)?)?;
        Ok(Self { memory, raw: subject.raw, band, len })
    }

    fn total(&self) -> usize {
        self.len + 2 * self.band
    }

    fn at(&self, offset: usize) -> *mut c_void {
        self.memory.address().plus(offset).pointer()
    }

    fn read(&self, offset: usize, len: usize) -> Result<Vec<u8>> {
        assert!(offset + len <= self.total());
        // SAFETY: the range lies in the block.
        unsafe { self.raw.read(self.at(offset), len) }
    }

    fn write(&self, image: &[u8]) -> Result<()> {
        assert_eq!(image.len(), self.total());
        // SAFETY: the image has the block's size.
        unsafe { self.raw.write(self.at(0), image) }
    }

    fn fill(&self, bands: u8, contents: u8) -> Result<()> {
        // SAFETY: both ranges lie in the block.
        unsafe {
            self.raw.fill(self.at(0), self.total(), bands)?;
            self.raw.fill(self.at(self.band), self.len, contents)
        }
    }

    /// Where `offset` is, for a person.
    fn describe(&self, offset: usize) -> String {
        match offset.checked_sub(self.band) {
            None => format!("{} bytes before the start of", self.band - offset),
            Some(at) if at >= self.len => format!("{} bytes past the end of", at - self.len),
            Some(at) => format!("at byte {at} of"),
        }
    }
}

pub struct GuardedMemory<'a> {
    operands: &'a [StepOperand],
    /// For each operand. Those with one home share a block.
    blocks: Vec<Rc<Block>>,
    workspace: Block,
    counters: Block,
    /// What was last put in each home's block.
    images: Vec<Vec<u8>>,
    filling: Filling,
}

impl<'a> GuardedMemory<'a> {
    /// Constants stay where they are in `other`, since a step may keep their addresses.
    pub fn new(
        subject: &Subject,
        operands: &'a [StepOperand],
        other: Option<&Self>,
    ) -> Result<Self> {
        let mut blocks = Vec::<Rc<Block>>::new();
        for (at, operand) in operands.iter().enumerate() {
            let constant = other.filter(|_| operand.is_constant).map(|other| &other.blocks[at]);
            blocks.push(match constant.or(blocks.get(operand.home)) {
                Some(block) => block.clone(),
                None => Rc::new(Block::new(subject, operand.span_bytes(), operand.alignment)?),
            });
        }
        let empty = || Block::new(subject, 0, ALIGNMENT);
        let (workspace, counters, images) = (empty()?, empty()?, Vec::new());
        Ok(Self { operands, blocks, workspace, counters, images, filling: Filling::POISONED })
    }

    /// Sizes the workspace and the counters.
    pub fn make_room_for(&mut self, subject: &Subject, step: &dyn Prepared) -> Checked {
        let (bytes, counter_bytes) = (step.workspace_bytes(), step.counters() * size_of::<u32>());
        if counter_bytes != self.counters.len {
            self.counters = Block::new(subject, counter_bytes, ALIGNMENT)?;
        }
        if bytes != self.workspace.len {
            self.workspace = Block::new(subject, bytes, ALIGNMENT).map_err(|error| {
                let problem =
                    format!("it asks for {bytes} bytes of workspace: {}", error.problem());
                Check::Workspace.fault(problem, "check how `prepare` works that size out")
            })?;
        }
        Ok(())
    }

    pub fn constants(&self) -> Vec<Option<*const c_void>> {
        let pairs = self.operands.iter().zip(&self.blocks);
        pairs.map(|(it, block)| it.is_constant.then(|| block.at(block.band).cast_const())).collect()
    }

    /// `step` was prepared for these operands, and for a workspace of the present size.
    pub fn enqueue(&self, step: &mut dyn Prepared, stream: *mut c_void) -> Result<()> {
        assert!(step.workspace_bytes() <= self.workspace.len);
        assert!(step.counters() * size_of::<u32>() <= self.counters.len);
        let pointers: Vec<_> = self.blocks.iter().map(|block| block.at(block.band)).collect();
        let workspace = self.workspace.at(self.workspace.band);
        let counters = self.counters.at(self.counters.band).cast();
        // SAFETY: each block holds its operand's span, and the workspace and the counters are enough.
        guarded("enqueue", || unsafe {
            step.enqueue(&Call::new(&pointers, workspace, stream).counting_in(counters))
        })
    }

    pub fn load(&mut self, inputs: &Elements, filling: Filling) -> Result<()> {
        self.images = vec![Vec::new(); self.operands.len()];
        for home in self.homes() {
            let block = &self.blocks[home];
            let byte = if self.is_written(home) { filling.outputs } else { filling.inputs };
            let mut image = vec![byte; block.total()];
            for (operand, elements) in self.operands.iter().zip(inputs) {
                if let Some(elements) = elements.as_ref().filter(|_| operand.home == home) {
                    operand.scatter(elements, &mut image[block.band..]);
                }
            }
            block.write(&image)?;
            self.images[home] = image;
        }
        self.filling = filling;
        self.workspace.fill(filling.outputs, filling.workspace)
    }

    /// The outputs, if nothing else but the workspace has changed since `load`.
    pub fn outputs(&self) -> Checked<Elements> {
        let mut outputs = vec![None; self.operands.len()];
        for home in self.homes() {
            let block = &self.blocks[home];
            let (now, mut allowed) = (block.read(0, block.total())?, self.images[home].clone());
            let mut blamed = home;
            for (at, operand) in self.operands.iter().enumerate() {
                if operand.is_output && operand.home == home {
                    let elements = operand.gather(&now[block.band..]);
                    operand.scatter(&elements, &mut allowed[block.band..]);
                    (outputs[at], blamed) = (Some(elements), at);
                }
            }
            let Some(offset) = first_difference(&now, &allowed) else { continue };
            let place = format!("it wrote {} operand {blamed}", block.describe(offset));
            let is_inside = (block.band..block.band + block.len).contains(&offset);
            let help = "write only the output's elements: follow its shape and its strides";
            return Err(match (self.is_written(home), is_inside) {
                (true, true) => Check::Outputs.fault(place + ", in a gap between elements", help),
                (true, false) => Check::Outputs.fault(place + ", an output", help),
                (false, _) => Check::Inputs.fault(
                    place + ", an input",
                    "inputs are read-only: copy what must change to the workspace",
                ),
            });
        }
        self.check_workspace_bands().map(|()| outputs)
    }

    /// Whether nothing has changed since `load`, as far as the workspace's first bytes show.
    pub fn is_untouched(&self) -> Result<bool> {
        for home in self.homes() {
            if self.blocks[home].read(0, self.blocks[home].total())? != self.images[home] {
                return Ok(false);
            }
        }
        let Block { band, len, .. } = self.workspace;
        let head = self.workspace.read(band, len.min(band))?;
        Ok(head == vec![self.filling.workspace; head.len()])
    }

    fn check_workspace_bands(&self) -> Checked {
        let Block { band, len, .. } = self.workspace;
        let intact = vec![self.filling.outputs; band];
        for start in [0, band + len] {
            if let Some(offset) = first_difference(&self.workspace.read(start, band)?, &intact) {
                let place = self.workspace.describe(start + offset);
                return Err(Check::Workspace.fault(
                    format!("it wrote {place} its workspace of {len} bytes"),
                    "in `prepare`, set `workspace_bytes` to all that `enqueue` uses",
                ));
            }
        }
        Ok(())
    }

    fn homes(&self) -> impl Iterator<Item = usize> + use<'a> {
        let operands = self.operands;
        (0..operands.len()).filter(move |&at| operands[at].home == at)
    }

    fn is_written(&self, home: usize) -> bool {
        self.operands.iter().any(|operand| operand.is_output && operand.home == home)
    }
}

fn first_difference(a: &[u8], b: &[u8]) -> Option<usize> {
    // Comparing whole slices is far quicker.
    if a == b { None } else { a.iter().zip(b).position(|(a, b)| a != b) }
}
