//! Runs kernels one thread at a time. What happens here is what the IR means.

mod flatten;

use std::ops::Range;

use flatten::{Instruction, flatten};

use crate::ir::{ArrayId, Expression, Kernel, Operand, RegisterId, Scalar, Space, Statement, Type};

/// Something that a compiled kernel would get away with, and must not do.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Defect {
    #[error("array {array} has {len} elements, and index {index} is out of bounds")]
    OutOfBounds { array: ArrayId, index: i128, len: usize },
    #[error("a {bytes}-byte access to array {array} is misaligned")]
    Misaligned { array: ArrayId, bytes: usize },
    #[error("array {0} is read-only")]
    ReadOnly(ArrayId),
    #[error("an unchecked integer division is undefined")]
    Division,
    #[error("the threads of a group stop at different barriers")]
    DivergentBarrier,
}

/// Runs the `groups` of a launch.
///
/// # Safety
/// There is one pointer for each of the kernel's arguments, valid for its length, and one more to a
/// `u32` if the kernel has faults. No other thread writes what these groups touch.
pub unsafe fn run(
    kernel: &Kernel,
    arguments: &[*mut u8],
    groups: Range<u32>,
) -> Result<(), Defect> {
    let mut code = Vec::new();
    flatten(&kernel.body, &mut code);
    let mut shared = OwnedArrays::new(kernel, Space::Shared);
    let mut threads: Vec<_> =
        (0..kernel.group_size).map(|index| Thread::new(kernel, index, arguments)).collect();
    for group in groups {
        shared.poison();
        for thread in &mut threads {
            thread.start(group, &mut shared);
        }
        // Each pass takes every thread to its next barrier, or to the end.
        while threads[0].next < code.len() {
            threads.iter_mut().try_for_each(|thread| thread.resume(&code))?;
            if threads.iter().any(|thread| thread.next != threads[0].next) {
                return Err(Defect::DivergentBarrier);
            }
        }
    }
    Ok(())
}

/// The memory behind the arrays of one space, in 16-byte words for their alignment.
struct OwnedArrays(Vec<(ArrayId, Vec<u128>)>);

impl OwnedArrays {
    fn new(kernel: &Kernel, space: Space) -> Self {
        let arrays = kernel.arrays.iter().enumerate().filter(|(_, array)| array.space == space);
        let words = |bytes: usize| vec![0; bytes.div_ceil(16)];
        Self(arrays.map(|(id, array)| (id, words(array.len * array.ty.bytes()))).collect())
    }

    /// All ones is a NaN in every float type, so a read of unwritten memory shows.
    fn poison(&mut self) {
        self.0.iter_mut().for_each(|(_, words)| words.fill(u128::MAX));
    }

    fn lend(&mut self, pointers: &mut [*mut u8]) {
        self.0.iter_mut().for_each(|(id, words)| pointers[*id] = words.as_mut_ptr().cast());
    }
}

struct Thread<'k> {
    kernel: &'k Kernel,
    index: u32,
    group: u32,
    next: usize,
    registers: Vec<Scalar>,
    private: OwnedArrays,
    /// The start of each array.
    pointers: Vec<*mut u8>,
    fault_word: Option<*mut u8>,
}

impl<'k> Thread<'k> {
    fn new(kernel: &'k Kernel, index: u32, arguments: &[*mut u8]) -> Self {
        let mut pointers = arguments.to_vec();
        let fault_word = if kernel.faults.is_empty() { None } else { pointers.pop() };
        pointers.resize(kernel.arrays.len(), std::ptr::null_mut());
        let registers = kernel.registers.iter().map(|r| Scalar::from_bits(r.ty, 0)).collect();
        let private = OwnedArrays::new(kernel, Space::Private);
        Self { kernel, index, group: 0, next: 0, registers, private, pointers, fault_word }
    }

    fn start(&mut self, group: u32, shared: &mut OwnedArrays) {
        (self.group, self.next) = (group, 0);
        self.private.poison();
        self.private.lend(&mut self.pointers);
        shared.lend(&mut self.pointers);
    }

    fn resume(&mut self, code: &[Instruction<'_>]) -> Result<(), Defect> {
        while let Some(instruction) = code.get(self.next) {
            self.next += 1;
            match *instruction {
                Instruction::Plain(Statement::Barrier) => break,
                Instruction::Plain(statement) => self.execute(statement)?,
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
            }
        }
        Ok(())
    }

    fn execute(&mut self, statement: &Statement) -> Result<(), Defect> {
        match *statement {
            Statement::Let(id, ref expression) => {
                self.registers[id] = self.evaluate(expression, self.registers[id].ty())?;
            }
            Statement::Set(id, value) => self.registers[id] = self.get(value),
            Statement::LoadLanes { ref lanes, array, index } => {
                let (start, ty) = self.locate(array, index, lanes.len())?;
                for (lane, &id) in lanes.iter().enumerate() {
                    // SAFETY: `locate` checked that every lane is inside the array.
                    self.registers[id] = unsafe { read(start.add(lane * ty.bytes()), ty) };
                }
            }
            Statement::Store { ref lanes, array, index } => {
                if self.kernel.arrays[array].space == (Space::Argument { writable: false }) {
                    return Err(Defect::ReadOnly(array));
                }
                let (start, ty) = self.locate(array, index, lanes.len())?;
                for (lane, &value) in lanes.iter().enumerate() {
                    // SAFETY: `locate` checked that every lane is inside the array.
                    unsafe { write(start.add(lane * ty.bytes()), self.get(value)) };
                }
            }
            Statement::Fault(index) => {
                let word = self.fault_word.expect("a kernel with faults is given a word for them");
                // SAFETY: the caller of `run` gave a valid word. Other groups may report too.
                let word = unsafe { std::sync::atomic::AtomicU32::from_ptr(word.cast()) };
                word.store(index as u32 + 1, std::sync::atomic::Ordering::Relaxed);
            }
            Statement::If { .. } | Statement::For { .. } | Statement::Barrier => {
                unreachable!("control flow became jumps")
            }
        }
        Ok(())
    }

    fn evaluate(&self, expression: &Expression, ty: Type) -> Result<Scalar, Defect> {
        Ok(match *expression {
            Expression::Copy(value) => self.get(value),
            Expression::Unary(op, value) => self.get(value).unary(op),
            Expression::Binary(op, a, b) => {
                self.get(a).binary(op, self.get(b)).ok_or(Defect::Division)?
            }
            Expression::Compare(comparison, a, b) => self.get(a).compare(comparison, self.get(b)),
            Expression::Call(function, ref arguments) => {
                let mut values = [0.0; 3];
                for (value, &argument) in values.iter_mut().zip(arguments) {
                    *value = self.get(argument).float();
                }
                Scalar::call(function, ty, &values[..arguments.len()])
            }
            Expression::Select(condition, then, otherwise) => {
                self.get(if self.get(condition).bits() != 0 { then } else { otherwise })
            }
            Expression::Cast(value) => self.get(value).cast(ty),
            // SAFETY: `locate` checks that the element is inside the array.
            Expression::Load(array, index) => unsafe { read(self.locate(array, index, 1)?.0, ty) },
            Expression::GroupIndex => Scalar::from_bits(ty, self.group.into()),
            Expression::ThreadIndex => Scalar::from_bits(ty, self.index.into()),
        })
    }

    /// The address and type of `count` elements that one access may touch.
    fn locate(&self, id: ArrayId, index: Operand, count: usize) -> Result<(*mut u8, Type), Defect> {
        let array = &self.kernel.arrays[id];
        let index = self.get(index).integer();
        if index < 0 || index + count as i128 > array.len as i128 {
            return Err(Defect::OutOfBounds { array: id, index, len: array.len });
        }
        let start = self.pointers[id].wrapping_add(index as usize * array.ty.bytes());
        let bytes = count * array.ty.bytes();
        if !start.addr().is_multiple_of(bytes) {
            return Err(Defect::Misaligned { array: id, bytes });
        }
        Ok((start, array.ty))
    }

    fn get(&self, operand: Operand) -> Scalar {
        match operand {
            Operand::Constant(scalar) => scalar,
            Operand::Register(id) => self.registers[id],
        }
    }

    fn set_bits(&mut self, id: RegisterId, bits: u64) {
        self.registers[id] = Scalar::from_bits(self.registers[id].ty(), bits);
    }
}

/// # Safety
/// `address` is aligned and valid for one `ty`.
unsafe fn read(address: *const u8, ty: Type) -> Scalar {
    // SAFETY: the caller's promise.
    let bits = unsafe {
        match ty.bytes() {
            1 => address.read().into(),
            2 => address.cast::<u16>().read().into(),
            4 => address.cast::<u32>().read().into(),
            _ => address.cast::<u64>().read(),
        }
    };
    Scalar::from_bits(ty, bits)
}

/// # Safety
/// `address` is aligned and valid for `value`.
unsafe fn write(address: *mut u8, value: Scalar) {
    // SAFETY: the caller's promise.
    unsafe {
        match value.ty().bytes() {
            1 => address.write(value.bits() as u8),
            2 => address.cast::<u16>().write(value.bits() as u16),
            4 => address.cast::<u32>().write(value.bits() as u32),
            _ => address.cast::<u64>().write(value.bits()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::build::{Builder, Memory};

    /// Runs one group of four threads over an array that holds 1 to 8.
    fn run_on_eight(
        body: impl for<'b> FnOnce(&'b Builder, Memory<'b>),
    ) -> Result<[u32; 8], Defect> {
        #[repr(align(16))]
        struct Aligned([u32; 8]);
        let builder = Builder::new("test", 4);
        body(&builder, builder.array(Space::Argument { writable: true }, Type::U32, 8));
        let mut data = Aligned([1, 2, 3, 4, 5, 6, 7, 8]);
        // SAFETY: the one argument has the declared length.
        unsafe { run(&builder.finish(), &[data.0.as_mut_ptr().cast()], 0..1) }.map(|()| data.0)
    }

    #[test]
    fn a_barrier_shows_each_thread_the_writes_of_the_others() {
        let reversed = run_on_eight(|b, data| {
            let (shared, thread) = (b.array(Space::Shared, Type::U32, 4), b.thread_index());
            shared.store(thread, &[data.load(thread)]);
            b.barrier();
            data.store(thread, &[shared.load(b.integer(Type::U32, 3) - thread)]);
        });
        assert_eq!(reversed, Ok([4, 3, 2, 1, 5, 6, 7, 8]));
    }

    #[test]
    fn a_loop_makes_every_pass() {
        let sums = run_on_eight(|b, data| {
            let (thread, sum) = (b.thread_index(), b.variable(b.integer(Type::U32, 0)));
            b.repeat(thread, |pass| sum.set(sum.get() + pass + 1));
            data.store(thread, &[sum.get()]);
        });
        assert_eq!(sums, Ok([0, 1, 3, 6, 5, 6, 7, 8]));
    }

    #[test]
    fn what_hardware_would_let_through_is_a_defect() {
        let past_the_end = run_on_eight(|b, data| _ = data.load(b.thread_index() + 5));
        assert_eq!(past_the_end, Err(Defect::OutOfBounds { array: 0, index: 8, len: 8 }));
        let misaligned = run_on_eight(|b, data| _ = data.load_lanes(b.thread_index(), 4));
        assert_eq!(misaligned, Err(Defect::Misaligned { array: 0, bytes: 16 }));
        let divergent = run_on_eight(|b, _| b.when(b.thread_index().lt(2), || b.barrier()));
        assert_eq!(divergent, Err(Defect::DivergentBarrier));
    }
}
