//! Follows the values that come from elements which nothing has written, the blanks.
//!
//! To load a blank is no defect, since kernels load more than they use, and a copy of one is just
//! another blank. It is a defect to store a result of one, or to decide or address anything by one.

use std::ops::Range;

use foldhash::HashMap;

use super::defect::{Culprit, Defect};
use super::thread::Thread;
use crate::ir::{ArrayId, AtomicOp, Expression, Operand, RegisterId, Space, Statement};

/// The blanks of a run's tensors, which the caller numbers. It lasts from one launch to the next.
#[derive(Default)]
pub struct Blanks {
    /// For the next launch's first arguments: the tensor that each lies in, and its bytes there.
    pub arguments: Vec<(usize, Range<usize>)>,
    /// By tensor and byte. Whatever is not here has been written.
    tensors: HashMap<usize, Vec<bool>>,
    /// Those in the shared and private arrays of the running cluster, by the address of each byte.
    pub(super) staged: HashMap<usize, Blank>,
}

/// A value that comes from a blank, and the load that brought it in.
#[derive(Clone, Copy)]
pub(super) struct Blank {
    by: Culprit,
    tensor: usize,
    byte: usize,
    is_computed: bool,
}

impl From<Blank> for Box<Defect> {
    fn from(Blank { by, tensor, byte, .. }: Blank) -> Self {
        Box::new(Defect::Blank { by, tensor, byte })
    }
}

impl Blanks {
    pub fn mark(&mut self, tensor: usize, bytes: Range<usize>, is_blank: bool) {
        if is_blank {
            let known = self.tensors.entry(tensor).or_default();
            known.resize(known.len().max(bytes.end), false);
        }
        if let Some(known) = self.tensors.get_mut(&tensor) {
            known.iter_mut().take(bytes.end).skip(bytes.start).for_each(|it| *it = is_blank);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tensors.is_empty()
    }
}

/// Some bytes of an array.
type Place = (ArrayId, Range<usize>);

impl Thread<'_> {
    /// Fails if any of the `operands` comes from a blank.
    pub fn demand(&self, operands: impl IntoIterator<Item = Operand>) -> Result<(), Blank> {
        operands.into_iter().find_map(|operand| self.blank_in(operand)).map_or(Ok(()), Err)
    }

    /// Notes where a `statement` that is about to run takes blanks.
    pub fn follow(&mut self, statement: &Statement, blanks: &mut Blanks) -> Result<(), Blank> {
        match *statement {
            Statement::Let(id, ref expression) => {
                let blank = self.blank_of(expression, blanks)?;
                self.hold(id, blank);
            }
            Statement::Set(id, value) => self.hold(id, self.blank_in(value)),
            Statement::LoadLanes { ref lanes, array, index } => {
                for (lane, &id) in lanes.iter().enumerate() {
                    let place = self.place(array, index, lane, self.registers[id].ty().bytes())?;
                    self.hold(id, self.blank_at(place, blanks));
                }
            }
            Statement::Store { ref lanes, array, index } => {
                for (lane, &value) in lanes.iter().enumerate() {
                    let place = self.element(array, index, lane)?;
                    self.leave_at(place, self.blank_in(value), blanks)?;
                }
            }
            Statement::CopyAsync { to, from, count, present } => {
                self.demand([present])?;
                for nth in 0..count {
                    let blank = self.blank_at(self.element(from.0, from.1, nth)?, blanks);
                    let blank = blank.filter(|_| self.get(present).bits() != 0);
                    self.leave_at(self.element(to.0, to.1, nth)?, blank, blanks)?;
                }
            }
            _ => self.demand(statement.operands())?,
        }
        Ok(())
    }

    fn blank_of(
        &self,
        expression: &Expression,
        blanks: &mut Blanks,
    ) -> Result<Option<Blank>, Blank> {
        use Expression::{Atomic, Bitcast, Cast, CompareExchange, Copy, Load, Select};
        Ok(match *expression {
            Load(array, index) => self.blank_at(self.element(array, index, 0)?, blanks),
            Atomic { op: AtomicOp::Exchange, array, index, value } => {
                let place = self.element(array, index, 0)?;
                let old = self.blank_at(place.clone(), blanks);
                self.leave_at(place, self.blank_in(value), blanks).map(|()| old)?
            }
            Atomic { array, index, .. } | CompareExchange { array, index, .. } => {
                self.demand(expression.operands())?;
                self.blank_at(self.element(array, index, 0)?, blanks).map_or(Ok(None), Err)?
            }
            _ if self.blanks.is_empty() => None,
            Copy(value) | Cast(value) | Bitcast(value) => self.blank_in(value),
            Select(condition, then, otherwise) if self.blank_in(condition).is_none() => {
                self.blank_in(if self.get(condition).bits() != 0 { then } else { otherwise })
            }
            _ => {
                let blank = self.demand(expression.operands()).err();
                blank.map(|blank| Blank { is_computed: true, ..blank })
            }
        })
    }

    fn blank_in(&self, operand: Operand) -> Option<Blank> {
        let Operand::Register(id) = operand else { return None };
        self.blanks.get(&id).copied()
    }

    fn hold(&mut self, id: RegisterId, blank: Option<Blank>) {
        match blank {
            Some(blank) => _ = self.blanks.insert(id, blank),
            None if self.blanks.is_empty() => {}
            None => _ = self.blanks.remove(&id),
        }
    }

    fn element(&self, array: ArrayId, index: Operand, nth: usize) -> Result<Place, Blank> {
        self.place(array, index, nth, self.kernel.arrays[array].ty.bytes())
    }

    /// The `nth` run of so many `bytes` from an element on. It ends where the array does.
    fn place(&self, id: ArrayId, index: Operand, nth: usize, bytes: usize) -> Result<Place, Blank> {
        self.demand([index])?;
        let (len, size) = (self.kernel.arrays[id].len, self.kernel.arrays[id].ty.bytes());
        let start = (self.get(index).bits() as usize).min(len) * size + nth * bytes;
        Ok((id, start..(start + bytes).min(len * size)))
    }

    pub fn blank_at(&self, (array, mut bytes): Place, blanks: &Blanks) -> Option<Blank> {
        if !matches!(self.kernel.arrays[array].space, Space::Argument { .. }) {
            let start = self.pointers[array].addr();
            return bytes.find_map(|byte| blanks.staged.get(&(start + byte)).copied());
        }
        let (tensor, within) = blanks.arguments.get(array)?;
        let known = blanks.tensors.get(tensor)?;
        let byte = bytes.map(|at| within.start + at).find(|&at| known.get(at) == Some(&true))?;
        Some(Blank { by: self.culprit(), tensor: *tensor, byte, is_computed: false })
    }

    fn leave_at(
        &self,
        (array, bytes): Place,
        blank: Option<Blank>,
        blanks: &mut Blanks,
    ) -> Result<(), Blank> {
        if !matches!(self.kernel.arrays[array].space, Space::Argument { .. }) {
            for address in bytes.map(|byte| self.pointers[array].addr() + byte) {
                match blank {
                    Some(blank) => blanks.staged.insert(address, blank),
                    None => blanks.staged.remove(&address),
                };
            }
            return Ok(());
        }
        // A workspace is no tensor, so a blank could not be followed through it.
        let argument = blanks.arguments.get(array).cloned();
        if let Some(blank) = blank.filter(|blank| blank.is_computed || argument.is_none()) {
            return Err(blank);
        }
        if let Some((tensor, Range { start, .. })) = argument {
            blanks.mark(tensor, start + bytes.start..start + bytes.end, blank.is_some());
        }
        Ok(())
    }
}
