//! Passes that rewrite what a device lacks in terms of what it has. A dialect lists those it needs,
//! in the order in which they are exported here, since each may leave work for those after it.
//!
//! [`packing`] and [`tables`] only make a kernel faster, and its author asks for them.

mod copies;
mod exchange;
mod fragments;
mod lockstep;
mod packing;
mod prints;
mod sines;
mod tables;
mod unused;
mod votes;

pub use packing::packing;
pub use tables::tables;
pub(crate) use tables::without_tables;
#[rustfmt::skip]
pub use {
    prints::{Log, prints},
    copies::copies,
    fragments::{fragments, row_loads},
    lockstep::branches,
    exchange::warps,
    votes::votes,
    sines::sines,
};

use crate::build::{Builder, Value};
use crate::ir::{Expression, Kernel, RegisterId, Statement};

/// Gives a kernel that does the same, or `None` if there is nothing for it to change.
pub type Pass = fn(&Kernel) -> Option<Kernel>;

/// Adds `statements` to the kernel. For each, however deeply nested, `replace` either builds what
/// takes its place, or gives it back.
fn rewrite(
    builder: &Builder,
    statements: Vec<Statement>,
    replace: &mut dyn FnMut(Statement) -> Option<Statement>,
) {
    for mut statement in statements {
        for block in statement.blocks_mut() {
            *block = builder.capture(|| rewrite(builder, std::mem::take(block), replace));
        }
        builder.extend(Vec::from_iter(replace(statement)));
    }
}

/// Declares a register of the original kernel.
fn define(id: RegisterId, value: Value<'_>) {
    value.builder().extend(vec![Statement::Let(id, Expression::Copy(value.operand()))]);
}
