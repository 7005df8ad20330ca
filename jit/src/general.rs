//! One kernel for many sizes.
//!
//! Kernels are generated for exact sizes, and those of neighbouring sizes differ as a rule only in
//! constants. A [`General`] kernel reads the constants that differ from a list of numbers. Given the
//! numbers of an exact kernel it *is* that kernel, so no generator needs to know that a size is free.

use std::collections::HashMap;
use std::sync::Arc;

use crate::build::{Builder, Value};
use crate::ir::{
    Array, ArrayId, BinaryOp, Expression, Kernel, LoopHint, Operand, Register, RegisterId, Scalar,
    Space, Statement, Type,
};

/// What fits a GPU's kernel arguments, beside the pointers.
const MOST_NUMBERS: usize = 768;

/// All that a kernel's code depends on, but for its constants.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Form {
    body: Vec<Statement>,
    registers: Vec<Register>,
    arrays: Vec<Array>,
    /// The threads in a group, and the groups in a cluster.
    launch: [u32; 2],
    resident_groups: Option<u32>,
    prefetch: Option<ArrayId>,
    can_fault: bool,
    may_start_early: bool,
}

/// An exact kernel, taken apart.
pub struct Instance {
    pub form: Form,
    kernel: Arc<Kernel>,
    /// The length of what it prefetches, and then those of the body.
    constants: Vec<Scalar>,
}

impl Instance {
    pub fn of(kernel: &Arc<Kernel>) -> Self {
        let prefetched = kernel.prefetch.map_or(0, |id| kernel.arrays[id].len);
        let mut constants = vec![Scalar::from_bits(Type::U64, prefetched as u64)];
        let mut body = kernel.body.clone();
        each_constant(&mut body, &kernel.arrays, &mut |operand, _| {
            if let Operand::Constant(constant) = operand {
                constants.push(std::mem::replace(constant, Scalar::from_bits(constant.ty(), 0)));
            }
        });
        // Spare shared memory would cost a multiprocessor some of its groups.
        let without_len = |array: &Array| match array.space {
            Space::Shared => array.clone(),
            _ => Array { len: 0, ..*array },
        };
        let form = Form {
            body,
            registers: kernel.registers.clone(),
            arrays: kernel.arrays.iter().map(without_len).collect(),
            launch: [kernel.group_size, kernel.cluster_size],
            resident_groups: kernel.resident_groups,
            prefetch: kernel.prefetch,
            can_fault: !kernel.faults.is_empty(),
            may_start_early: kernel.may_start_early(),
        };
        Self { form, kernel: kernel.clone(), constants }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Slot {
    Fixed(Scalar),
    /// It varies, and equals the constant at this position, which is the first of its kind.
    Like(usize),
}

/// The most special kernel that covers some instances of one [`Form`].
#[derive(Clone)]
pub struct General {
    example: Arc<Kernel>,
    /// One for each constant.
    slots: Vec<Slot>,
}

impl General {
    pub fn new(instance: &Instance) -> Self {
        let slots = instance.constants.iter().copied().map(Slot::Fixed).collect();
        Self { example: instance.kernel.clone(), slots }
    }

    /// Makes it cover another `instance` of its form, and returns whether that changed it.
    pub fn widen(&mut self, instance: &Instance) -> bool {
        if self.covers(instance) {
            return false;
        }
        if !self.has_room_for(instance) {
            let arrays = Arc::make_mut(&mut self.example).arrays.iter_mut();
            for (own, other) in
                arrays.zip(&instance.kernel.arrays).filter(|it| it.0.space == Space::Private)
            {
                own.len = own.len.max(other.len);
            }
        }
        let mut firsts = HashMap::new();
        for (at, (slot, &constant)) in self.slots.iter_mut().zip(&instance.constants).enumerate() {
            if *slot != Slot::Fixed(constant) {
                *slot = Slot::Like(*firsts.entry((*slot, constant)).or_insert(at));
            }
        }
        true
    }

    pub fn covers(&self, instance @ Instance { constants, .. }: &Instance) -> bool {
        self.has_room_for(instance)
            && self.slots.iter().zip(constants).all(|(slot, constant)| match *slot {
                Slot::Fixed(fixed) => fixed == *constant,
                Slot::Like(first) => constants[first] == *constant,
            })
    }

    /// A thread's arrays may be longer than an instance needs.
    fn has_room_for(&self, instance: &Instance) -> bool {
        let mut both = self.example.arrays.iter().zip(&instance.kernel.arrays);
        both.all(|(own, other)| own.space != Space::Private || own.len >= other.len)
    }

    /// Its code, and how to get the numbers that it takes. There is none if those are too many.
    pub fn lifted(&self) -> Option<(Kernel, Numbering)> {
        let mut lifter = Lifter { slots: self.slots[1..].iter(), ..Lifter::default() };
        let mut kernel = Builder::rebuild(&self.example, |builder, mut body| {
            lifter.lift(builder, &mut body, &self.example.arrays);
            builder.extend(body);
        });
        kernel.prefetch = kernel.prefetch.filter(|_| matches!(self.slots[0], Slot::Fixed(_)));
        // Each instance keeps within its own lengths, which are no longer known.
        for (id, array) in kernel.arrays.iter_mut().enumerate() {
            if matches!(array.space, Space::Argument { .. }) && kernel.prefetch != Some(id) {
                array.len = usize::MAX / array.ty.bytes();
            }
        }
        if let Some(id) = lifter.array {
            (kernel.numbers, kernel.arrays[id].len) = (Some(id), lifter.words.len());
        }
        (lifter.words.len() <= MOST_NUMBERS).then_some((kernel, Numbering(lifter.words)))
    }
}

/// Says, for each number that a kernel takes, which constant it is a word of.
pub struct Numbering(Vec<(usize, Word)>);

impl Numbering {
    /// Those that make the general kernel an `instance` that it covers.
    pub fn numbers(&self, instance: &Instance) -> Vec<u32> {
        self.0.iter().map(|&(at, word)| word.of(instance.constants[at].bits())).collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Word {
    Low,
    High,
    /// With these two, `n / d` is `(n + (n * multiplier >> 32)) >> shift` for any `u32`.
    Multiplier,
    Shift,
}

impl Word {
    fn of(self, bits: u64) -> u32 {
        let shift = || bits.next_power_of_two().ilog2();
        match self {
            Self::Low => bits as u32,
            Self::High => (bits >> 32) as u32,
            Self::Multiplier => ((((1 << shift()) - bits) << 32) / bits.max(1) + 1) as u32,
            Self::Shift => shift(),
        }
    }
}

/// Replaces the constants that vary. It reads each number once, before the kernel's first statement.
#[derive(Default)]
struct Lifter<'s> {
    slots: std::slice::Iter<'s, Slot>,
    array: Option<ArrayId>,
    words: Vec<(usize, Word)>,
    /// By the position of its first use, the register that holds a constant.
    constants: HashMap<usize, Operand>,
    /// By the register of a divisor: its multiplier and its shift.
    reciprocals: HashMap<Operand, [Operand; 2]>,
}

impl Lifter<'_> {
    fn lift(&mut self, builder: &Builder, body: &mut Vec<Statement>, arrays: &[Array]) {
        each_constant(body, arrays, &mut |operand, is_divisor| {
            let (ty, Some(&Slot::Like(at))) = (builder.value(*operand).ty(), self.slots.next())
            else {
                return;
            };
            *operand = self.constant(builder, at, ty);
            if is_divisor && ty == Type::U32 && !self.reciprocals.contains_key(operand) {
                let words = [Word::Multiplier, Word::Shift];
                let reciprocal = words.map(|word| self.word(builder, at, word).operand());
                self.reciprocals.insert(*operand, reciprocal);
            }
        });
        self.multiply_for_divisions(builder, body);
    }

    fn constant(&mut self, builder: &Builder, at: usize, ty: Type) -> Operand {
        if let Some(&known) = self.constants.get(&at) {
            return known;
        }
        let low = self.word(builder, at, Word::Low);
        let value = match ty {
            Type::Bool => low.ne(0),
            _ if ty.bytes() < 8 => low.cast(ty.unsigned()).bitcast(ty),
            _ => {
                let high = self.word(builder, at, Word::High).cast(Type::U64);
                (low.cast(Type::U64) | (high << 32)).bitcast(ty)
            }
        };
        *self.constants.entry(at).or_insert(value.operand())
    }

    fn word<'b>(&mut self, builder: &'b Builder, at: usize, word: Word) -> Value<'b> {
        let new =
            || builder.array(Space::Argument { writable: false }, Type::U32, MOST_NUMBERS).id();
        let (array, nth) = (*self.array.get_or_insert_with(new), self.words.len());
        self.words.push((at, word));
        let index = builder.integer(Type::U32, nth).operand();
        builder.emit(Type::U32, Expression::Load(array, index))
    }

    /// A compiler does this for a constant divisor, and a division would take twenty instructions.
    fn multiply_for_divisions(&self, builder: &Builder, block: &mut Vec<Statement>) {
        for mut statement in std::mem::take(block) {
            statement
                .blocks_mut()
                .into_iter()
                .for_each(|it| self.multiply_for_divisions(builder, it));
            match statement {
                Statement::Let(
                    id,
                    Expression::Binary(op @ (BinaryOp::Div | BinaryOp::Rem), n, d),
                ) if let Some(&reciprocal) = self.reciprocals.get(&d) => {
                    block.extend(builder.capture(|| divide(builder, id, op, [n, d], reciprocal)));
                }
                _ => block.push(statement),
            }
        }
    }
}

fn divide(
    builder: &Builder,
    result: RegisterId,
    op: BinaryOp,
    operands: [Operand; 2],
    reciprocal: [Operand; 2],
) {
    let [dividend, divisor] = operands.map(|it| builder.value(it));
    let [multiplier, shift] = reciprocal.map(|it| builder.value(it).cast(Type::U64));
    let wide = dividend.cast(Type::U64);
    let quotient = ((wide + ((wide * multiplier) >> 32)) >> shift).cast(Type::U32);
    let value = if op == BinaryOp::Div { quotient } else { dividend - quotient * divisor };
    builder.extend(vec![Statement::Let(result, Expression::Copy(value.operand()))]);
}

/// Visits the constants that may become numbers, each with whether it is a divisor. The others keep
/// a thread's arrays in registers: they index those, or count the trips of a loop that is unrolled.
fn each_constant(
    block: &mut [Statement],
    arrays: &[Array],
    visit: &mut dyn FnMut(&mut Operand, bool),
) {
    use Statement::{For, Let, LoadLanes, Routine, Store};
    let is_private = |array: &ArrayId| arrays[*array].space == Space::Private;
    for statement in block {
        let divides =
            matches!(statement, Let(_, Expression::Binary(BinaryOp::Div | BinaryOp::Rem, ..)));
        let (first, kept) = match &*statement {
            For { hint: LoopHint::Unroll, .. } => (0, &[0][..]),
            Let(_, Expression::Load(array, _)) | LoadLanes { array, .. } if is_private(array) => {
                (0, &[0][..])
            }
            Store { array, lanes, .. } if is_private(array) => (lanes.len(), &[0][..]),
            Routine { pointers, unrolled, .. } => (pointers.len(), *unrolled),
            _ => (0, &[][..]),
        };
        for (nth, operand) in statement.parts_mut().1.into_iter().enumerate() {
            let is_kept = kept.iter().any(|kept| first + kept == nth);
            if matches!(operand, Operand::Constant(_)) && !is_kept {
                visit(operand, divides && nth == 1);
            }
        }
        statement.blocks_mut().into_iter().for_each(|inner| each_constant(inner, arrays, visit));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::interpret;

    /// Gives the row, the column and the share of each of the dividends, for rows of this `width`.
    fn exact(width: u32, dividends: usize) -> Arc<Kernel> {
        let builder = Builder::new("split", 1, 1);
        let array = |ty, writable| builder.array(Space::Argument { writable }, ty, dividends);
        let given = array(Type::U32, false);
        let results = [Type::U32, Type::U32, Type::F64].map(|ty| array(ty, true));
        builder.repeat(builder.integer(Type::U32, dividends), |nth| {
            let (n, divisor) = (given.load(nth), builder.integer(Type::U32, width as usize));
            let share = n.cast(Type::F64) * builder.float(Type::F64, 1.0 / f64::from(width));
            let values = [n / divisor, n % divisor, share];
            results.iter().zip(values).for_each(|(array, value)| array.store(nth, &[value]));
        });
        Arc::new(builder.finish())
    }

    #[test]
    fn a_general_kernel_computes_what_an_unseen_instance_would() {
        let dividends = [0, 1, 6, 7, 1 << 31, 4_000_000_006, u32::MAX - 1, u32::MAX];
        let instance = |width| Instance::of(&exact(width, dividends.len()));
        let mut general = General::new(&instance(3));
        assert!(!general.covers(&instance(5)) && general.widen(&instance(5)));
        let (kernel, numbering) = general.lifted().unwrap();
        for width in [7, 641, 1000, (1 << 31) + 1, u32::MAX] {
            let instance = instance(width);
            assert!(instance.form == Instance::of(&general.example).form);
            assert!(general.covers(&instance));
            let (mut rows, mut columns, mut shares) = ([9_u32; 8], [9_u32; 8], [f64::NAN; 8]);
            let numbers = numbering.numbers(&instance);
            let arguments = [
                dividends.as_ptr().cast_mut().cast(),
                rows.as_mut_ptr().cast(),
                columns.as_mut_ptr().cast(),
                shares.as_mut_ptr().cast(),
                numbers.as_ptr().cast_mut().cast(),
            ];
            // SAFETY: each argument has its array's type and length, and only the results are written.
            assert!(unsafe { interpret::run(&kernel, &arguments) }.is_ok());
            assert_eq!(rows, dividends.map(|n| n / width));
            assert_eq!(columns, dividends.map(|n| n % width));
            assert_eq!(shares, dividends.map(|n| f64::from(n) * (1.0 / f64::from(width))));
        }
    }

    #[test]
    fn a_constant_that_never_varied_is_not_covered() {
        let mut general = General::new(&Instance::of(&exact(3, 8)));
        general.widen(&Instance::of(&exact(5, 8)));
        assert!(!general.covers(&Instance::of(&exact(5, 9))));
    }
}
