//! Builds a random kernel through the calls that the macros expand to.

use std::cell::RefCell;

use kernweave::__private::*;
use kernweave::{Grid, Group, Integer, View};

use super::program::{Expression, GROUP, Program, Statement, THREADS, VARIABLES};

thread_local! {
    /// A kernel's body is a plain function, so it finds its program here, by the number it is given.
    static PROGRAMS: RefCell<Vec<Vec<Statement>>> = const { RefCell::new(Vec::new()) };
}

pub fn launch<'g>(program: &Program, variables: kernweave::Tensor<'g>, totals: kernweave::Tensor<'g>) {
    let number = PROGRAMS.with_borrow_mut(|programs| {
        programs.push(program.body.clone());
        programs.len() - 1
    });
    KernelCall::new("fuzz", variables, Grid::linear(THREADS / GROUP, GROUP))
        .view::<View<[i64; VARIABLES]>>("variables", variables, true)
        .view::<View<i64>>("totals", totals, true)
        .value::<usize>("number", number)
        .finish(&body, body);
}

fn body(inputs: &mut Inputs) {
    let (state, totals): (Expr<View<[i64; VARIABLES]>>, _) = (inputs.take(), inputs.take());
    let (number, group): (Expr<usize>, Expr<Group>) = (inputs.take(), inputs.position());
    let own = index(state, group.global());
    let mut thread = Thread { group, variables: variable(read(own)), totals, bound: Vec::new(), exits: None };
    thread.block(&[], &PROGRAMS.with_borrow(|programs| programs[known(number).unwrap()].clone()));
    assign(own, read(thread.variables));
}

#[derive(Clone)]
struct Thread {
    group: Expr<Group>,
    variables: Expr<[i64; VARIABLES]>,
    totals: Expr<View<i64>>,
    bound: Vec<Expr<i64>>,
    /// Of the innermost loop, and of its pass.
    exits: Option<[Exit<()>; 2]>,
}

impl Thread {
    fn block(&mut self, bound: &[Expr<i64>], block: &[Statement]) -> Expr<()> {
        self.bound.extend(bound);
        block.iter().for_each(|statement| _ = self.statement(statement));
        constant(())
    }

    fn pass(&self, exit: Exit<()>, counter: Expr<i64>, body: &[Statement]) {
        block(|next| Self { exits: Some([exit, next]), ..self.clone() }.block(&[counter], body));
    }

    fn statement(&self, statement: &Statement) -> Expr<()> {
        match statement {
            Statement::Assign { variable, value } => assign(self.variable(variable), self.value(value)),
            Statement::If { comparison, sides, blocks } => {
                let ([a, b], zero) = (sides.each_ref().map(|side| self.value(side)), constant(0));
                let holds = match comparison {
                    0 => lt(a, b),
                    1 => and(le(a, b), || ne(b, zero)),
                    2 => eq(a, b),
                    _ => or(ne(a, b), || lt(a, zero)),
                };
                branch(holds, || self.clone().block(&[a, b], &blocks[0]), || self.clone().block(&[a, b], &blocks[1]))
            }
            Statement::For { bounds, reversed, body } => {
                let [start, end] = bounds.each_ref().map(|bound| shr(cast::<_, i8>(self.value(bound)), constant(5)));
                let range = Range::new(start, end, *reversed);
                (if *reversed { range.rev() } else { range }).each(|exit, counter| self.pass(exit, cast(counter), body))
            }
            Statement::Loop(body) => {
                let passes = variable(constant(0_i64));
                repeat(|exit| {
                    leave_unless(exit, lt(read(passes), constant(3)));
                    assign(passes, add(read(passes), constant(1)));
                    self.pass(exit, read(passes), body);
                })
            }
            Statement::Break | Statement::Continue => {
                let which = usize::from(matches!(statement, Statement::Continue));
                self.exits.map_or_else(zeroed, |exits| leave(exits[which], constant(())))
            }
            Statement::Atomic { total, value } => {
                let update = [Expr::<View<i64>>::atomic_min, Expr::<View<i64>>::atomic_max];
                let update: fn(_, Expr<usize>, _) -> _ = update.get(*total).copied().unwrap_or(Expr::<View<i64>>::atomic_add);
                update(self.totals, constant(*total), self.value(value));
                constant(())
            }
            Statement::Exchange { distance, shuffled } => {
                let (first, group) = (index(self.variables, constant(0)), self.group);
                let source = rem(add(group.thread(), constant(*distance)), constant(GROUP));
                if *shuffled {
                    return assign(first, group.shuffle(read(first), source));
                }
                let shared = group.shared::<i64, 1>(constant([GROUP]));
                assign(index(shared, group.thread()), read(first));
                group.barrier();
                assign(first, read(index(shared, source)))
            }
        }
    }

    fn variable(&self, which: &Expression) -> Expr<i64> {
        index(self.variables, rem(cast::<_, usize>(self.value(which)), constant(VARIABLES)))
    }

    fn value(&self, expression: &Expression) -> Expr<i64> {
        let thread = || cast(self.group.global());
        match expression {
            Expression::Constant(value) => constant(*value),
            Expression::Thread => thread(),
            Expression::Variable(which) => read(self.variable(which)),
            Expression::Bound(back) => self.bound.iter().rev().nth(*back).copied().unwrap_or_else(thread),
            Expression::Apply { op, ty, operands } => {
                let [a, b] = operands.each_ref().map(|operand| self.value(operand));
                let typed = [apply::<i8>, apply::<u8>, apply::<i16>, apply::<u16>, apply::<i32>, apply::<u32>, apply::<i64>, apply::<u64>];
                typed[usize::from(*ty)](*op, a, b)
            }
        }
    }
}

fn apply<T: Integer>(op: u8, a: Expr<i64>, b: Expr<i64>) -> Expr<i64> {
    let (a, b) = (cast::<_, T>(a), cast::<_, T>(b));
    let divisor = || add(bitand(b, cast(constant(63))), constant(T::ONE));
    cast(match op {
        0 => add(a, b),
        1 => sub(a, b),
        2 => mul(a, b),
        3 => div(a, divisor()),
        4 => rem(a, divisor()),
        5 => bitand(a, b),
        6 => bitor(a, b),
        7 => bitxor(a, not(b)),
        8 => shl(a, b),
        9 => shr(a, b),
        10 => a.min(b),
        11 => a.max(b),
        12 => cast(lt(a, b)),
        13 => cast(a.leading_zeros()),
        _ => cast(div(a.to_f32(), b.to_f32())),
    })
}
