//! One thread: its registers, and what each statement does to them and to memory.

use std::io::Write;

use foldhash::HashMap;

use super::blanks::Blank;
use super::defect::{Culprit, Defect, InPart, Touch};
use super::flatten::Instruction;
use super::memory::{OwnedArrays, read, write};
use super::watch::Watch;
use crate::ir::fragment::ROW_BYTES;
use crate::ir::{
    ArrayId, Bound, Expression, Fault, Kernel, Operand, Piece, RegisterId, Scalar, Site, Space,
    Statement, Type,
};

type Result<T> = std::result::Result<T, Box<Defect>>;

pub(super) struct Thread<'k> {
    pub registers: Vec<Scalar>,
    /// The barrier or warp operation that it has paused at, or `None` at the end.
    pub waiting: Option<&'k Statement>,
    /// The registers whose values come from unwritten elements.
    pub blanks: HashMap<RegisterId, Blank>,
    pub kernel: &'k Kernel,
    index: u32,
    group: u32,
    site: Option<Site>,
    part: Option<InPart>,
    /// The fault that it is yet to report, its code, and the indices behind it.
    fault: Option<(&'k Fault, u32, Vec<String>)>,
    next: usize,
    private: OwnedArrays,
    /// The start of each array.
    pub pointers: Vec<*mut u8>,
    fault_word: Option<*mut u8>,
}

impl<'k> Thread<'k> {
    pub fn new(kernel: &'k Kernel, index: u32, arguments: &[*mut u8]) -> Self {
        let mut pointers = arguments.to_vec();
        let fault_word = if kernel.faults.is_empty() { None } else { pointers.pop() };
        pointers.resize(kernel.arrays.len(), std::ptr::null_mut());
        let registers = kernel.registers.iter().map(|r| Scalar::from_bits(r.ty, 0)).collect();
        let private = OwnedArrays::new(kernel, Space::Private);
        Self {
            registers,
            waiting: None,
            blanks: HashMap::default(),
            kernel,
            index,
            group: 0,
            site: None,
            part: None,
            fault: None,
            next: 0,
            private,
            pointers,
            fault_word,
        }
    }

    pub fn start(&mut self, group: u32, shared: &mut OwnedArrays) {
        (self.group, self.next, self.site) = (group, 0, None);
        self.fault = None;
        self.blanks.clear();
        self.private.poison();
        self.private.lend(&mut self.pointers);
        shared.lend(&mut self.pointers);
    }

    pub fn culprit(&self) -> Culprit {
        Culprit { group: self.group, thread: self.index, site: self.site, part: self.part }
    }

    pub fn get(&self, operand: Operand) -> Scalar {
        match operand {
            Operand::Constant(scalar) => scalar,
            Operand::Register(id) => self.registers[id],
        }
    }

    /// The panic in a kernel written in Rust that the thread has run past, and is yet to report.
    pub fn panic(&self) -> Option<Defect> {
        let (fault, code, indices) = self.fault.as_ref()?;
        let by = Culprit { site: Some(fault.site?), ..self.culprit() };
        Some(Defect::Panic { by, message: fault.describe(*code, indices)?, origin: fault.origin })
    }

    /// Notes the part of a merged kernel that starts with this register, if one does.
    fn enter(&mut self, id: RegisterId) {
        let Some(nth) = self.kernel.parts.iter().position(|part| part.entry == id) else { return };
        let part = &self.kernel.parts[nth];
        let [group, thread] = [part.group, part.thread].map(|it| self.get(it).bits() as u16);
        self.part = Some(InPart { nth: nth as u16, group, thread });
        (self.site, self.fault) = (None, None);
    }

    /// Notes the fault that setting a register stands for, while its indices are still at hand.
    fn note_fault(&mut self, id: RegisterId, value: Scalar) {
        let kernel = self.kernel;
        let part = self.part.map(|part| &kernel.parts[usize::from(part.nth)]);
        let (register, first) =
            part.map_or((kernel.fault_register, 0), |it| (it.fault_register, it.first_fault));
        if register != Some(id) || value.bits() >= self.registers[id].bits() {
            return;
        }
        let code = first + value.bits() as u32;
        let fault = kernel.faults.iter().find(|fault| fault.codes.contains(&code));
        let indices = |fault: &Fault| fault.bounds.iter().map(|it| self.show_index(it)).collect();
        self.fault = fault.map(|fault| (fault, code, indices(fault)));
    }

    fn show_index(&self, bound: &Bound) -> String {
        let number = |&operand| match self.get(operand) {
            value if bound.is_unsigned => value.bits().into(),
            value => value.integer(),
        };
        match Vec::<i128>::from_iter(bound.index.iter().map(number))[..] {
            [index] => index.to_string(),
            ref index => format!("{index:?}"),
        }
    }

    pub fn load_row(
        &self,
        array: ArrayId,
        index: Operand,
        watch: &mut Option<Watch>,
    ) -> Result<[u16; ROW_BYTES / 2]> {
        let count = ROW_BYTES / self.kernel.arrays[array].ty.bytes();
        let (start, _) = self.locate(array, index, count, Touch::Read, watch)?;
        if let Some(Watch { blanks, .. }) = watch {
            let first = start.addr() - self.pointers[array].addr();
            self.blank_at((array, first..first + ROW_BYTES), blanks).map_or(Ok(()), Err)?;
        }
        // SAFETY: `locate` checked that these bytes are aligned and inside the array.
        Ok(unsafe { start.cast::<[u16; ROW_BYTES / 2]>().read() })
    }

    /// Runs until the thread must wait for others, or ends.
    pub fn resume(&mut self, code: &[Instruction<'k>], watch: &mut Option<Watch>) -> Result<()> {
        self.waiting = None;
        while let Some(instruction) = code.get(self.next) {
            self.next += 1;
            if let Some(Watch { blanks, .. }) = watch.as_mut().filter(|it| !it.blanks.is_empty()) {
                match *instruction {
                    Instruction::Plain(statement) => self.follow(statement, blanks)?,
                    Instruction::Wait(statement) => self.demand(statement.operands())?,
                    Instruction::JumpUnless(operand, _) | Instruction::ExitAt(_, operand, _) => {
                        self.demand([operand])?
                    }
                    _ => {}
                }
            }
            match *instruction {
                Instruction::Wait(statement) => {
                    self.waiting = Some(statement);
                    break;
                }
                Instruction::Plain(statement) => self.execute(statement, watch)?,
                Instruction::Jump(target) => self.next = target,
                Instruction::JumpUnless(condition, target) => {
                    if self.get(condition).bits() == 0 {
                        self.next = target;
                    }
                }
                Instruction::Reset(counter) => self.set_bits(counter, 0),
                Instruction::ExitAt(counter, end, target) => {
                    if self.registers[counter].integer() >= self.get(end).integer() {
                        self.next = target;
                    }
                }
                Instruction::Continue(counter, target) => {
                    self.set_bits(counter, self.registers[counter].bits() + 1);
                    self.next = target;
                }
                Instruction::Leave(label) => unreachable!("no block {label} encloses its break"),
            }
        }
        Ok(())
    }

    fn execute(&mut self, statement: &Statement, watch: &mut Option<Watch>) -> Result<()> {
        match *statement {
            Statement::Let(id, ref expression) => {
                self.registers[id] = self.evaluate(expression, self.registers[id].ty(), watch)?;
                self.enter(id);
            }
            Statement::Set(id, value) => {
                self.note_fault(id, self.get(value));
                self.registers[id] = self.get(value);
            }
            Statement::LoadLanes { ref lanes, array, index } => {
                let ty = self.registers[lanes[0]].ty();
                let count = lanes.len() * ty.bytes() / self.kernel.arrays[array].ty.bytes();
                let (start, _) = self.locate(array, index, count, Touch::Read, watch)?;
                for (lane, &id) in lanes.iter().enumerate() {
                    // SAFETY: `locate` checked that every lane is inside the array.
                    self.registers[id] = unsafe { read(start.add(lane * ty.bytes()), ty) };
                }
            }
            Statement::Store { ref lanes, array, index } => {
                let (start, ty) = self.locate(array, index, lanes.len(), Touch::Write, watch)?;
                for (lane, &value) in lanes.iter().enumerate() {
                    // SAFETY: `locate` checked that every lane is inside the array.
                    unsafe { write(start.add(lane * ty.bytes()), self.get(value)) };
                }
            }
            // The copy is made at once. The watch sees to it that nothing can tell.
            Statement::CopyAsync { to, from, count, present } => {
                let (target, ty) = self.locate(to.0, to.1, count, Touch::Write, watch)?;
                if self.get(present).bits() != 0 {
                    let (source, _) = self.locate(from.0, from.1, count, Touch::Read, watch)?;
                    // SAFETY: `locate` checked both ends, and the arrays have one type.
                    unsafe { target.copy_from(source, count * ty.bytes()) };
                } else {
                    // SAFETY: `locate` checked that every element is inside the array.
                    unsafe { target.write_bytes(0, count * ty.bytes()) };
                }
                if let Some(watch) = watch {
                    let indices = (self.get(to.1).bits() as usize..).take(count);
                    indices.for_each(|index| watch.flights.start((to.0, index), self.culprit()));
                }
            }
            Statement::CommitCopies => {
                watch.iter_mut().for_each(|watch| watch.flights.commit(self.index));
            }
            Statement::AwaitCopies(pending) => {
                if let Some(watch) = watch {
                    watch.await_copies(self.kernel, self.index, pending)?;
                }
            }
            Statement::Fault(index) => {
                let index = self.get(index).bits();
                if let Some(watch) = watch {
                    self.panic().map_or(Ok(()), Err)?;
                    watch.indices = self.fault.take().map(|fault| fault.2).unwrap_or_default();
                }
                let word = self.fault_word.expect("a kernel with faults is given a word for them");
                // SAFETY: the caller of `run` gave a valid word.
                unsafe { write(word, Scalar::from_bits(Type::U32, index + 1)) };
            }
            Statement::Print(ref pieces) => {
                let text: String = pieces.iter().map(|piece| self.show(piece)).collect();
                // As on a GPU, output that nobody takes is no error.
                let _ = std::io::stdout().write_all(text.as_bytes());
            }
            Statement::Line(site) => self.site = Some(site),
            _ => unreachable!("control flow became jumps"),
        }
        Ok(())
    }

    fn evaluate(
        &self,
        expression: &Expression,
        ty: Type,
        watch: &mut Option<Watch>,
    ) -> Result<Scalar> {
        let mut update = |array, index, new: &dyn Fn(Scalar) -> Scalar| {
            let (address, _) = self.locate(array, index, 1, Touch::Atomic, watch)?;
            // SAFETY: `locate` checked that the element is inside the array.
            Ok::<_, Box<Defect>>(unsafe {
                let old = read(address, ty);
                write(address, new(old));
                old
            })
        };
        Ok(match *expression {
            Expression::Copy(value) => self.get(value),
            Expression::Unary(op, value) => self.get(value).unary(op),
            Expression::Binary(op, a, b) => self
                .get(a)
                .binary(op, self.get(b))
                .ok_or_else(|| Defect::Division { by: self.culprit() })?,
            Expression::Compare(comparison, a, b) => self.get(a).compare(comparison, self.get(b)),
            Expression::Call(function, ref arguments) => {
                let mut values = [0.0; 3];
                for (value, &argument) in values.iter_mut().zip(arguments) {
                    *value = self.get(argument).float();
                }
                Scalar::call(function, ty, &values[..arguments.len()])
            }
            Expression::Packed(op, ref operands) => {
                op.evaluate(&Vec::from_iter(operands.iter().map(|&operand| self.get(operand))))
            }
            Expression::Select(condition, then, otherwise) => {
                self.get(if self.get(condition).bits() != 0 { then } else { otherwise })
            }
            Expression::Cast(value) => self.get(value).cast(ty),
            Expression::Bitcast(value) => Scalar::from_bits(ty, self.get(value).bits()),
            // SAFETY: `locate` checks that the element is inside the array.
            Expression::Load(array, index) => unsafe {
                read(self.locate(array, index, 1, Touch::Read, watch)?.0, ty)
            },
            Expression::Atomic { op, array, index, value } => {
                update(array, index, &|old| old.updated(op, self.get(value)))?
            }
            Expression::CompareExchange { array, index, expected, value } => {
                update(array, index, &|old| {
                    if old == self.get(expected) { self.get(value) } else { old }
                })?
            }
            Expression::GroupIndex => Scalar::from_bits(ty, self.group.into()),
            Expression::ThreadIndex => Scalar::from_bits(ty, self.index.into()),
            Expression::Shuffle { .. } | Expression::Ballot(_) | Expression::BarrierAny(_) => {
                unreachable!("the group completes these")
            }
        })
    }

    /// The address and type of `count` elements that one access may touch.
    fn locate(
        &self,
        id: ArrayId,
        index: Operand,
        count: usize,
        touch: Touch,
        watch: &mut Option<Watch>,
    ) -> Result<(*mut u8, Type)> {
        let (array, by, index) =
            (&self.kernel.arrays[id], self.culprit(), self.get(index).integer());
        if index < 0 || index + count as i128 > array.len as i128 {
            return Err(Box::new(Defect::OutOfBounds { by, array: id, index, len: array.len }));
        }
        if touch != Touch::Read && array.space == (Space::Argument { writable: false }) {
            return Err(Box::new(Defect::ReadOnly { by, array: id }));
        }
        let (index, bytes) = (index as usize, count * array.ty.bytes());
        let start = self.pointers[id].wrapping_add(index * array.ty.bytes());
        if !start.addr().is_multiple_of(bytes) {
            return Err(Box::new(Defect::Misaligned { by, array: id, bytes }));
        }
        if let Some(watch) = watch {
            (index..index + count)
                .try_for_each(|index| watch.note(self.kernel, id, index, by, touch))?;
        }
        Ok((start, array.ty))
    }

    fn show(&self, piece: &Piece) -> String {
        match *piece {
            Piece::Text(ref text) => text.clone(),
            Piece::Value(value, decimals) => self.get(value).show(decimals),
        }
    }

    fn set_bits(&mut self, id: RegisterId, bits: u64) {
        self.registers[id] = Scalar::from_bits(self.registers[id].ty(), bits);
    }
}
