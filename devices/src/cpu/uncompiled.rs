//! Where there is no C compiler: a bundle's kernels, and the interpreter for any other.

use std::sync::Arc;

use kernweave_core::backend::Codegen;
use kernweave_core::cache::Cache;
use kernweave_core::provider::Result;
use kernweave_jit::ir::Kernel;

use super::compiler::load_bundled;
use crate::host::{HostKernel, Interpreter, Loader};

pub(super) struct Uncompiled;

impl Loader for Uncompiled {
    fn load(
        &self,
        kernel: &Arc<Kernel>,
        codegen: &Codegen,
        cache: &Cache,
    ) -> Result<Box<dyn HostKernel>> {
        load_bundled(kernel, codegen, cache).unwrap_or_else(|| {
            cache.bundling().miss("a kernel is not in the bundle")?;
            Interpreter.load(kernel, codegen, cache)
        })
    }
}
