//! Dense linear algebra for many small matrices. A thread takes a whole matrix, or one right side.

mod eliminate;
mod matrix;
mod orthogonal;

use std::sync::Arc;

use kernweave_core::backend::Capabilities;
use kernweave_core::cache::Digest;
use kernweave_core::graph::Task;
use kernweave_core::ops::symbol;
use kernweave_core::planner::{Access, Problem, Program};
use kernweave_core::provider::Layout;
use kernweave_core::provider::linalg::{DenseProblem, Routine};
use kernweave_jit::build::{Builder, IntoValue, Value};
use kernweave_jit::ir::Type;
use matrix::{Loops, Matrix};

use crate::addressing::Argument;
use crate::operand::{Kind, Operand, WIDEST_ACCESS};

/// Threads keep much in registers, and small groups spread a short batch over the device.
const THREADS: usize = 64;

/// The most bytes of a matrix that stay in a thread's registers, for which its loops are unrolled.
const UNROLLED_BYTES: usize = 288;

#[derive(Hash)]
pub(crate) struct SmallMatrices {
    problem: DenseProblem,
    /// The inputs, and then the results.
    operands: Vec<Operand>,
}

impl SmallMatrices {
    pub fn lower(task: &Task, problem: DenseProblem) -> (Vec<Access>, Self) {
        let views =
            task.reads().map(|it| (it, false)).chain(task.results.iter().map(|it| (it, true)));
        let accesses = Vec::from_iter(views.map(|(view, writes)| Access {
            view: view.clone(),
            reads: !writes,
            writes,
        }));
        let operand = |Access { view, writes, .. }: &Access| Operand {
            dtype: view.dtype,
            layout: Layout::dense(view.layout.shape()),
            alignment: view.alignment().min(WIDEST_ACCESS),
            written: *writes,
            kind: Kind::Memory,
        };
        let operands = accesses.iter().map(operand).collect();
        (accesses, Self { problem, operands })
    }

    /// The matrices, or for a substitution their right sides.
    fn items(&self) -> usize {
        let DenseProblem { routine, batch, columns, .. } = self.problem;
        if matches!(routine, Routine::Trsm { .. }) { batch * columns } else { batch }
    }

    fn emit<'b>(&self, arguments: &[Argument<'b>], item: Value<'b>) {
        let DenseProblem { routine, dtype, rows, columns, .. } = self.problem;
        let unrolls = self.problem.elements() * dtype.size() <= UNROLLED_BYTES;
        let loops = Loops { builder: item.builder(), unrolls };
        let load = |nth: usize, shape, item| Matrix::load(loops, arguments[nth], shape, item);
        let a = || load(0, [rows, columns], item);
        let results = match routine {
            Routine::Potrf => eliminate::cholesky(a()),
            Routine::Getrf => eliminate::lu(a()),
            Routine::Trsm { upper, unit_diagonal, by_rows } => {
                let a = load(0, [rows, rows], item / columns);
                let a = if by_rows { a.transposed() } else { a };
                vec![eliminate::substitute(a, load(1, [rows, 1], item), upper, unit_diagonal)]
            }
            Routine::Geqr => orthogonal::qr(a()).into(),
            Routine::Heev => orthogonal::eigh(a()),
            Routine::Gesvd => orthogonal::svd(a()),
        };
        let targets = &arguments[arguments.len() - results.len()..];
        results.into_iter().zip(targets).for_each(|(result, &target)| result.store(target, item));
    }
}

impl Problem for SmallMatrices {
    fn digest(&self) -> Digest {
        Digest::of(self)
    }

    fn program(&self, capabilities: Capabilities) -> Program {
        let items = self.items();
        let (threads, share) = match capabilities.thread_groups {
            true => (THREADS, THREADS),
            false => (1, items.div_ceil(4 * capabilities.units)),
        };
        let name = symbol([self.problem.routine.operation().0], self);
        let groups = items.div_ceil(share).try_into().unwrap_or(u32::MAX);
        let builder = Builder::new(&name, groups, threads as u32);
        let arguments =
            Vec::from_iter(self.operands.iter().map(|it| Argument::declare(&builder, it)));
        let first = builder.group_index().cast(Type::U64) * share;
        builder.repeat((share / threads).like(first), |nth| {
            let item = first + nth + builder.thread_index().cast(Type::U64);
            builder.when(item.lt(items), || self.emit(&arguments, item));
        });
        Program { kernels: vec![Arc::new(builder.finish())], ..Program::default() }
    }
}
