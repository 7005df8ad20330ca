//! What a kernel's `launch` expands to.

use std::any::Any;
use std::sync::Arc;

use kernweave_jit::ir::{Kernel, Scalar, Space, Statement};
use kernweave_jit::lang::Data;
use kernweave_jit::lang::trace::{
    self, Binding, Body, Geometry, Mapping, TensorBinding, scalars_of,
};
use kernweave_provider::{Attributes, DType, Error, ErrorKind, Result};

use super::extent::{Extent, has_threads};
use super::sensitivity::sensitivity_of;
use super::{element_of, traced_error};
use crate::backend::Capabilities;
use crate::cache::Digest;
use crate::graph::{Draft, Input, View};
use crate::ops::{Definition, ir_type};
use crate::{Graph, Operand, Tensor};

/// A thread's own arrays lie on a stack, so they must be small on every device.
const MAX_PRIVATE_BYTES: usize = 64 << 10;

/// What a kernel's parameter of type `T` takes: a `T`, which is compiled into the kernel, or a
/// tensor with no axes, such as a scalar, which is read at run time.
pub trait KernelArgument<'g, T> {
    #[doc(hidden)]
    fn given(self) -> Result<Tensor<'g>, Vec<Scalar>>;
}

impl<'g, T: Data> KernelArgument<'g, T> for T {
    fn given(self) -> Result<Tensor<'g>, Vec<Scalar>> {
        Err(scalars_of(self))
    }
}

impl<'g, T: Data> KernelArgument<'g, T> for Tensor<'g> {
    fn given(self) -> Result<Tensor<'g>, Vec<Scalar>> {
        Ok(self)
    }
}

/// A kernel, specialised for one launch.
#[derive(Clone)]
pub struct UserKernel {
    /// Equal for launches that have the same code.
    pub digest: Digest,
    pub(crate) prints: bool,
    pub(crate) is_users_rust: bool,
    name: &'static str,
    geometry: Geometry,
    bindings: Vec<Binding>,
    body: Body,
}

impl UserKernel {
    /// For each of the task's inputs, which are the kernel's arguments: whether it is written.
    pub fn writes(&self) -> impl Iterator<Item = bool> {
        self.bindings.iter().filter_map(|binding| match binding {
            Binding::View(tensor) | Binding::Loaded(tensor) => Some(tensor.writable),
            Binding::Constant(_) => None,
        })
    }

    /// How many indices it is launched over, unless it is launched in groups.
    pub(crate) fn indices(&self) -> Option<f64> {
        let Geometry::Items(extent) = &self.geometry else { return None };
        Some(extent.iter().map(|&size| size as f64).product())
    }

    pub fn build(&self, capabilities: Capabilities) -> Kernel {
        let Capabilities { thread_groups, units, .. } = capabilities;
        let mut kernel =
            self.trace(Mapping { thread_groups, units }).expect("no mistake depends on the device");
        if !self.is_users_rust {
            // The checking device would report these lines, which mean nothing to the user.
            kernel.faults.iter_mut().for_each(|fault| fault.site = None);
        }
        kernel
    }

    fn trace(&self, mapping: Mapping) -> Result<Kernel> {
        let symbol = crate::ops::symbol([self.name], &(self.name, &self.geometry, &self.bindings));
        trace::kernel(&symbol, &self.geometry, &self.bindings, mapping, self.body)
            .map_err(|mistake| traced_error(self.name, mistake))
    }
}

pub struct KernelCall<'g> {
    graph: &'g Graph,
    name: &'static str,
    geometry: Geometry,
    parameters: Vec<Parameter<'g>>,
}

struct Parameter<'g> {
    name: &'static str,
    given: Result<Tensor<'g>, Vec<Scalar>>,
    element: Option<(DType, Option<usize>)>,
    /// `None` for a value.
    rank: Option<usize>,
    readable: bool,
    writable: bool,
}

impl<'g> KernelCall<'g> {
    pub fn new<P>(name: &'static str, tensor: Tensor<'g>, extent: impl Extent<P>) -> Self {
        Self { graph: tensor.graph(), name, geometry: extent.geometry(), parameters: Vec::new() }
    }

    pub fn view<V: trace::Tensor>(
        mut self,
        name: &'static str,
        tensor: Tensor<'g>,
        writable: bool,
    ) -> Self {
        let (given, element) = (Ok(tensor), element_of::<V::Item>());
        self.parameters.push(Parameter {
            name,
            given,
            element,
            rank: Some(V::RANK),
            readable: V::READABLE,
            writable,
        });
        self
    }

    pub fn value<T: Data>(
        mut self,
        name: &'static str,
        argument: impl KernelArgument<'g, T>,
    ) -> Self {
        let (given, element) = (argument.given(), element_of::<T>());
        self.parameters.push(Parameter {
            name,
            given,
            element,
            rank: None,
            readable: true,
            writable: false,
        });
        self
    }

    /// The type of `function` tells it from every other, and from its other instances.
    #[track_caller]
    pub fn finish(self, function: &dyn Any, body: Body) {
        self.graph.record(self.name, |draft| {
            let (mut bindings, mut views) = (Vec::new(), Vec::new());
            for parameter in &self.parameters {
                bindings.push(match &parameter.given {
                    Err(constant) => Binding::Constant(constant.clone()),
                    Ok(tensor) => {
                        let view = draft
                            .materialize(Operand::from(*tensor).resolve(self.graph, draft)?)?;
                        let binding = parameter.bind(&view)?;
                        views.push((parameter, view));
                        binding
                    }
                });
            }
            check_aliasing(draft, &views)?;
            if has_threads(&self.geometry)? {
                let digest = Digest::of(&(function.type_id(), &self.geometry, &bindings));
                let kernel = UserKernel {
                    digest,
                    prints: false,
                    is_users_rust: draft.standard_call.is_none(),
                    name: self.name,
                    geometry: self.geometry,
                    bindings,
                    body,
                };
                // What a kernel does not write stays as it was, so it reads its outputs too.
                let inputs = views.iter().map(|(_, view)| Input::View(view.clone())).collect();
                let results = views
                    .iter()
                    .filter(|(parameter, _)| parameter.writable)
                    .map(|(_, view)| view.clone());
                let operation = definition(draft, kernel)?;
                draft.push(
                    operation,
                    Attributes::new(),
                    inputs,
                    results.collect(),
                    views[0].1.dtype,
                );
            }
            Ok(())
        });
    }
}

/// Traces each distinct launch once, so that its mistakes are found while the graph is built.
fn definition(draft: &mut Draft, mut kernel: UserKernel) -> Result<Arc<Definition>> {
    if let Some(known) = draft.kernels.get(&kernel.digest) {
        return Ok(known.clone());
    }
    let traced = kernel.trace(Mapping { thread_groups: true, units: 1 })?;
    let private = traced.arrays.iter().filter(|array| array.space == Space::Private);
    let bytes: usize = private.map(|array| array.len * array.ty.bytes()).sum();
    if bytes > MAX_PRIVATE_BYTES {
        return Err(Error::new(
            ErrorKind::Compile,
            format!("each thread has {bytes} bytes of arrays"),
        )
        .with_help(format!("use at most {MAX_PRIVATE_BYTES}, and keep the rest in a tensor")));
    }
    kernel.prints = traced.contains(|statement| matches!(statement, Statement::Print(_)));
    let digest = kernel.digest;
    let definition = Definition::kernel(kernel.name, kernel, sensitivity_of(&traced));
    Ok(draft.kernels.entry(digest).or_insert(Arc::new(definition)).clone())
}

fn check_aliasing(draft: &mut Draft, views: &[(&Parameter<'_>, View)]) -> Result<()> {
    for (index, (written, target)) in
        views.iter().enumerate().filter(|(_, (parameter, _))| parameter.writable)
    {
        draft.check_writable(target)?;
        let mut others = views.iter().enumerate().filter(|(other, _)| *other != index);
        if let Some((_, (other, _))) = others.find(|(_, (_, view))| view.may_overlap(target)) {
            let problem = format!("`{}` is written, and overlaps `{}`", written.name, other.name);
            return Err(Error::new(ErrorKind::Access, problem)
                .with_help("pass a `copy()`, or read through the `&mut View`"));
        }
    }
    Ok(())
}

impl Parameter<'_> {
    fn bind(&self, view: &View) -> Result<Binding> {
        let (name, given) = (self.name, view.tensor_type());
        let (dtype, extra) = self.element.ok_or_else(|| {
            Error::new(
                ErrorKind::Type,
                format!("no tensor can hold the elements of `{name}`, whose fields differ in type"),
            )
            .with_help("pass a tensor for each field")
        })?;
        if dtype != view.dtype {
            return Err(Error::new(
                ErrorKind::Type,
                format!("`{name}` takes {dtype}, and is given {given}"),
            )
            .with_help("`cast` the tensor, or name the kernel's type as in `launch::<f16>`"));
        }
        let mut axes: Vec<_> = view.layout.axes().collect();
        let rank = self.rank.unwrap_or(0);
        if extra.is_some_and(|size| axes.pop() != Some((size, 1))) || axes.len() != rank {
            let last = extra
                .map(|size| format!(" and then one of {size} without gaps"))
                .unwrap_or_default();
            return Err(Error::new(
                ErrorKind::Shape,
                format!("`{name}` takes {rank} axes{last}, and is given {given}"),
            )
            .with_help("`reshape` or `flatten` the tensor"));
        }
        let scalars = dtype.parts();
        let tensor = TensorBinding {
            ty: ir_type(dtype),
            parts: extra.unwrap_or(scalars),
            axes: axes.into_iter().map(|(size, stride)| (size, stride * scalars)).collect(),
            span: view.layout.span().len() * scalars,
            alignment: view.alignment().min(16),
            readable: self.readable,
            writable: self.writable,
        };
        Ok(if self.rank.is_some() { Binding::View(tensor) } else { Binding::Loaded(tensor) })
    }
}
