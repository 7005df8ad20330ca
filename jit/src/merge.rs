//! Runs several small kernels in one group of threads, with barriers in place of launches.

use crate::ir::{
    Array, ArrayId, BinaryOp, Comparison, Expression, Fault, Kernel, Label, MergedPart, Operand,
    Register, RegisterId, Scalar, Space, Statement, Type, WARP, walk,
};

/// The threads to merge into, where a group can have so many.
pub const THREADS: usize = 512;

/// Enough for the loop over the ragged end of a wide access.
const MOST_TRIPS: u64 = 16;

/// One of the kernels to merge.
pub struct Part<'a> {
    pub kernel: &'a Kernel,
    /// It runs after all those of earlier phases, and beside those of its own.
    pub phase: usize,
    /// For each of its arguments: the merged kernel's that holds it, and the element where it starts.
    pub arguments: Vec<(ArrayId, usize)>,
    /// What the origin of each of its faults becomes.
    pub origins: Vec<usize>,
}

/// Whether a group of `threads` can run all of `kernel` at once, in a time that a launch would dwarf.
pub fn is_small(kernel: &Kernel, threads: usize) -> bool {
    let is_long_or_collective = |statement: &Statement| match statement {
        Statement::Block { repeats: true, .. } | Statement::Print(_) => true,
        other => other.waits(),
    };
    u64::from(kernel.groups) * u64::from(kernel.group_size) <= threads as u64
        && kernel.arrays.iter().all(|array| array.space != Space::Shared)
        && kernel.most_trips <= MOST_TRIPS
        && !kernel.contains(is_long_or_collective)
}

/// The `parts`, each of which [is small](is_small), as one kernel with these `arguments`. No argument
/// has 2³² elements.
pub fn merge(name: &str, threads: usize, arguments: Vec<Array>, parts: &[Part<'_>]) -> Kernel {
    let mut merger = Merger::new(name, threads, arguments);
    let phases = parts.iter().map(|part| part.phase + 1).max().unwrap_or(0);
    let mut rest = Vec::new();
    for phase in (0..phases).rev() {
        let members: Vec<_> = parts.iter().filter(|part| part.phase == phase).collect();
        let mut block = Vec::new();
        for (nth, part) in members.iter().enumerate() {
            // Often only a part's first warps have work, so each part starts at a warp of its own.
            let first = (nth * threads / members.len()) / WARP * WARP;
            merger.add(part, first, &mut block);
        }
        match members.iter().any(|part| !part.kernel.faults.is_empty()) {
            _ if rest.is_empty() => {}
            // What follows a fault could report another in its place.
            true => {
                let vote = Expression::BarrierAny(Operand::Register(FAULTED));
                let condition = merger.compute(&mut block, Type::Bool, vote);
                block.push(Statement::If { condition, then: Vec::new(), otherwise: rest });
            }
            false => block.extend([Statement::Barrier].into_iter().chain(rest)),
        }
        rest = block;
    }
    merger.kernel.body.extend(rest);
    merger.kernel
}

const THREAD: RegisterId = 0;
/// Whether the thread has reported a fault.
const FAULTED: RegisterId = 1;

struct Merger {
    kernel: Kernel,
    labels: Label,
}

/// What one part's numbers become.
struct Renaming {
    arrays: Vec<(ArrayId, usize)>,
    first_register: RegisterId,
    first_label: Label,
    first_fault: usize,
    group: Operand,
    thread: Operand,
}

fn constant(ty: Type, value: usize) -> Operand {
    Operand::Constant(Scalar::from_integer(ty, value as i128))
}

impl Merger {
    fn new(name: &str, threads: usize, arguments: Vec<Array>) -> Self {
        let mut kernel = Kernel::new(name, 1, threads as u32);
        kernel.arrays = arguments;
        kernel.registers = vec![
            Register { ty: Type::U32, mutable: false },
            Register { ty: Type::Bool, mutable: true },
        ];
        kernel.body = vec![
            Statement::Let(THREAD, Expression::ThreadIndex),
            Statement::Let(FAULTED, Expression::Copy(constant(Type::Bool, 0))),
        ];
        Self { kernel, labels: 0 }
    }

    fn compute(&mut self, block: &mut Vec<Statement>, ty: Type, value: Expression) -> Operand {
        self.kernel.registers.push(Register { ty, mutable: false });
        block.push(Statement::Let(self.kernel.registers.len() - 1, value));
        Operand::Register(self.kernel.registers.len() - 1)
    }

    fn arithmetic(
        &mut self,
        block: &mut Vec<Statement>,
        a: Operand,
        op: BinaryOp,
        b: usize,
    ) -> Operand {
        let ty = self.kernel.type_of(a);
        self.compute(block, ty, Expression::Binary(op, a, constant(ty, b)))
    }

    /// Adds a part whose threads start at the thread `first`, and wrap round.
    fn add(&mut self, part: &Part<'_>, first: usize, block: &mut Vec<Statement>) {
        let Kernel { groups, group_size, ref arrays, ref registers, ref body, ref faults, .. } =
            *part.kernel;
        let threads = self.kernel.group_size as usize;
        let shifted =
            self.arithmetic(block, Operand::Register(THREAD), BinaryOp::Add, threads - first);
        let number = self.arithmetic(block, shifted, BinaryOp::Rem, threads);
        let [group, thread] = [BinaryOp::Div, BinaryOp::Rem]
            .map(|op| self.arithmetic(block, number, op, group_size as usize));
        let count = constant(Type::U32, (groups * group_size) as usize);
        let condition =
            self.compute(block, Type::Bool, Expression::Compare(Comparison::Lt, number, count));

        let merged = &mut self.kernel;
        let first_fault = Fault::next_code(&merged.faults);
        let private = &arrays[part.arguments.len()..];
        let private_ids = (merged.arrays.len()..).map(|id| (id, 0)).take(private.len());
        let names = Renaming {
            arrays: part.arguments.iter().copied().chain(private_ids).collect(),
            first_register: merged.registers.len(),
            first_label: self.labels,
            first_fault: first_fault as usize,
            group,
            thread,
        };
        merged.arrays.extend_from_slice(private);
        merged.registers.extend_from_slice(registers);
        for mut fault in faults.iter().cloned() {
            fault.origin = part.origins[fault.origin];
            fault.codes = first_fault + fault.codes.start..first_fault + fault.codes.end;
            for operand in fault.bounds.iter_mut().flat_map(|bound| &mut bound.index) {
                if let Operand::Register(id) = operand {
                    *id += names.first_register;
                }
            }
            merged.faults.push(fault);
        }
        merged.parts.push(MergedPart {
            // The `condition`.
            entry: names.first_register - 1,
            group,
            thread,
            origins: part.origins.clone(),
            fault_register: part.kernel.fault_register.map(|id| id + names.first_register),
            first_fault,
        });
        let label_count = |statement: &Statement| match statement {
            Statement::Block { label, .. } => label + 1,
            _ => 0,
        };
        self.labels += walk(body).map(label_count).max().unwrap_or(0);

        let mut then = body.clone();
        self.rename(&mut then, &names);
        block.push(Statement::If { condition, then, otherwise: Vec::new() });
    }

    fn rename(&mut self, block: &mut Vec<Statement>, names: &Renaming) {
        for mut statement in std::mem::take(block) {
            statement.each_register(&mut |id| *id += names.first_register);
            statement.blocks_mut().into_iter().for_each(|inner| self.rename(inner, names));
            match &mut statement {
                Statement::Let(_, value @ Expression::GroupIndex) => {
                    *value = Expression::Copy(names.group)
                }
                Statement::Let(_, value @ Expression::ThreadIndex) => {
                    *value = Expression::Copy(names.thread)
                }
                Statement::Let(
                    _,
                    Expression::Load(array, index)
                    | Expression::Atomic { array, index, .. }
                    | Expression::CompareExchange { array, index, .. },
                )
                | Statement::LoadLanes { array, index, .. }
                | Statement::Store { array, index, .. } => {
                    let start;
                    (*array, start) = names.arrays[*array];
                    if start > 0 {
                        // An index may have a type too narrow for the larger array.
                        let wide = self.compute(block, Type::U32, Expression::Cast(*index));
                        *index = self.arithmetic(block, wide, BinaryOp::Add, start);
                    }
                }
                Statement::Block { label, .. } | Statement::Break(label) => {
                    *label += names.first_label
                }
                Statement::Routine { body, .. } => {
                    block.append(body);
                    continue;
                }
                Statement::Fault(index) => {
                    *index = self.arithmetic(block, *index, BinaryOp::Add, names.first_fault);
                    block.push(Statement::Set(FAULTED, constant(Type::Bool, 1)));
                }
                _ => {}
            }
            block.push(statement);
        }
    }
}
