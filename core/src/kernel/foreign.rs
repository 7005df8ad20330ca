//! Kernels that were written in CUDA C++, or compiled elsewhere.

use std::sync::Arc;

use kernweave_provider::{Attributes, Error, ErrorKind};

use super::extent::{Extent, Grid, has_threads};
use crate::backend::{ForeignCode, ForeignLaunch};
use crate::element::{Element, as_bytes};
use crate::graph::Input;
use crate::ops::Definition;
use crate::{Graph, Operand, Tensor};

/// A CUDA kernel that was not written in Rust. It runs on CUDA devices only.
#[derive(Clone, Debug)]
#[must_use]
pub struct ForeignKernel {
    name: String,
    code: Arc<ForeignCode>,
    shared_bytes: u32,
}

/// One argument of a [`ForeignKernel`], which says what the kernel does with it.
#[derive(Clone, Debug)]
pub struct ForeignArgument<'g>(Passed<'g>);

#[derive(Clone, Debug)]
enum Passed<'g> {
    Pointer { tensor: Tensor<'g>, written: bool },
    Value(Vec<u8>),
}

impl<'g> ForeignArgument<'g> {
    /// A pointer to a dense tensor that the kernel only reads.
    pub fn read(tensor: Tensor<'g>) -> Self {
        Self(Passed::Pointer { tensor, written: false })
    }

    /// A pointer to a dense tensor that the kernel writes, and may read.
    pub fn write(tensor: Tensor<'g>) -> Self {
        Self(Passed::Pointer { tensor, written: true })
    }

    /// A number, passed by value.
    pub fn value(value: impl Element) -> Self {
        Self(Passed::Value(as_bytes(&[value]).to_vec()))
    }
}

impl ForeignKernel {
    /// The `extern "C"` kernel `name` in CUDA C++ `source`, which NVRTC compiles.
    pub fn cuda(name: &str, source: &str) -> Self {
        Self::new(name, ForeignCode::Source(source.to_owned()))
    }

    /// The entry `name` in `ptx`, which the driver compiles.
    pub fn ptx(name: &str, ptx: &str) -> Self {
        Self::new(name, ForeignCode::Image([ptx.as_bytes(), b"\0"].concat()))
    }

    /// The kernel `name` in a cubin or a fatbin.
    pub fn cubin(name: &str, image: &[u8]) -> Self {
        Self::new(name, ForeignCode::Image([image, b"\0"].concat()))
    }

    /// Gives each group this much dynamic shared memory.
    pub fn shared_bytes(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }

    /// Adds a launch to `graph`. The grid has up to three axes, of which the last is CUDA's x.
    ///
    /// # Safety
    /// The code is well formed, and its kernel takes exactly these `arguments`. It touches nothing
    /// but their elements, and writes only those that are passed as written.
    #[track_caller]
    pub unsafe fn launch<'g, const N: usize>(
        &self,
        graph: &'g Graph,
        grid: Grid<N>,
        arguments: &[ForeignArgument<'g>],
    ) {
        const { assert!(N <= 3, "CUDA has three axes") };
        let name = format!("foreign::{}", self.name);
        graph.record(&name, |draft| {
            let (mut views, mut writes, mut values) = (Vec::new(), Vec::new(), Vec::new());
            for (position, ForeignArgument(passed)) in arguments.iter().enumerate() {
                let (tensor, written) = match passed {
                    Passed::Pointer { tensor, written } => (*tensor, *written),
                    Passed::Value(bytes) => {
                        values.push((position, bytes.clone()));
                        continue;
                    }
                };
                let view = draft.materialize(Operand::from(tensor).resolve(graph, draft)?)?;
                if !view.layout.is_dense() {
                    return Err(Error::new(ErrorKind::Shape, format!("argument {position} has gaps or is permuted, and the kernel gets only a pointer"))
                        .with_help("pass a `copy()`"));
                }
                if written {
                    draft.check_writable(&view)?;
                }
                views.push(view);
                writes.push(written);
            }
            let results: Vec<_> = views.iter().zip(&writes).filter(|(_, written)| **written).map(|(view, _)| view.clone()).collect();
            let Some(dtype) = results.first().map(|result| result.dtype) else {
                return Err(Error::new(ErrorKind::Argument, "the kernel writes nothing, so it would never run")
                    .with_help("pass its outputs with `ForeignArgument::write`"));
            };
            if has_threads(&grid.geometry())? {
                let ([groups, threads], Self { code, shared_bytes, .. }) = (grid.xyz(), self.clone());
                let launch = ForeignLaunch { name: self.name.clone(), code, groups, threads, shared_bytes, writes, values };
                let inputs = views.into_iter().map(Input::View).collect();
                draft.push(Arc::new(Definition::foreign(&name, launch)), Attributes::new(), inputs, results, dtype);
            }
            Ok(())
        });
    }

    fn new(name: &str, code: ForeignCode) -> Self {
        Self { name: name.to_owned(), code: Arc::new(code), shared_bytes: 0 }
    }
}
