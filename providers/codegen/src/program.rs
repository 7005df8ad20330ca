//! Picks the family of kernels that runs a region.

use std::sync::Arc;

use kernweave_core::backend::Capabilities;
use kernweave_core::cache::Digest;
use kernweave_core::ops::Primitive;
use kernweave_core::planner::{Problem, Program};
use kernweave_jit::ir::Kernel;

use crate::matmul::gemv::Gemv;
use crate::region::Region;
use crate::{elementwise, loops, matmul, order, rows, scan};

impl Problem for Region {
    fn digest(&self) -> Digest {
        Digest::of(self)
    }

    fn program(&self, capabilities: Capabilities) -> Program {
        let product =
            self.product().filter(|_| capabilities.thread_groups && !self.stores.is_empty());
        let gemv = product
            .filter(|it| !matmul::is_short(it))
            .and_then(|product| Gemv::new(self, &product, capabilities));
        let fits = |kernel: &Arc<Kernel>| kernel.shared_layout().1 <= capabilities.shared_bytes;
        let (mut program, runs_prologue) = gemv
            .map(|gemv| (gemv.program(), gemv.runs_prologue()))
            .filter(|(program, _)| program.kernels.iter().all(fits))
            .unwrap_or_else(|| (self.general_program(capabilities), false));
        if let Some(prologue) = self.prologue.as_ref().filter(|_| !runs_prologue) {
            let unused_arguments =
                [self.argument_count(), usize::from(program.workspace_bytes > 0)];
            let first = Self { unused_arguments, ..prologue.region.clone() };
            program.kernels.splice(..0, first.general_program(capabilities).kernels);
        }
        program
    }
}

impl Region {
    /// The kernels for any region, without its prologue.
    fn general_program(&self, capabilities: Capabilities) -> Program {
        if let Some(layer) = self.layer.as_ref().filter(|_| !self.stores.is_empty()) {
            return layer.program(self, capabilities);
        }
        if let Some(axis) = self.axis.filter(|_| !self.stores.is_empty()) {
            let core =
                self.nodes.iter().find(|node| node.map().is_none()).expect("it has the axis");
            let input = core.operands().next().expect("a number has no axes");
            return match core.operation.primitive() {
                Some(Primitive::Order(it)) => order::program(self, input, axis, it, capabilities),
                Some(Primitive::Scan(it)) => scan::program(self, input, axis, it, capabilities),
                _ => unreachable!("no other core has an axis"),
            };
        }
        let kernels = match (&self.kept, self.product(), capabilities.thread_groups) {
            _ if self.stores.is_empty() => Vec::new(),
            (Some(kept), _, false) => return loops::rows::program(self, kept, capabilities),
            (Some(kept), ..) => return rows::program(self, kept, capabilities),
            (_, Some(product), true) if matmul::is_short(&product) => {
                vec![matmul::short(self, &product)]
            }
            (_, Some(product), _) => vec![matmul::by_tiles(self, &product, &product, capabilities)],
            (_, None, true) => vec![elementwise::by_threads(self, capabilities)],
            (_, None, false) => vec![loops::map::kernel(self, capabilities)],
        };
        Program { kernels, ..Program::default() }
    }
}
