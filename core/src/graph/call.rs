//! Turns the call of an operation into tasks.

use std::sync::Arc;

use kernweave_provider::{Attributes, DType, Error, ErrorKind, Operation, Result, TensorType};

use super::{Argument, Draft, Input, Role, Task, View};
use crate::ops::{self, Body, Definition, Map, Signature, typing};
use crate::unknown_name;

impl Draft {
    pub fn define(&mut self, operation: Operation, owner: Option<&str>) -> Result<()> {
        let definition = Definition::custom(operation.into_parts(), owner)?;
        let name = definition.name.clone();
        if self.lookup(&name).is_ok() {
            return Err(Error::new(ErrorKind::Name, format!("`{name}` is already an operation"))
                .with_help("choose another name; to take over an operation, make offers for it"));
        }
        self.defined.insert(name, Arc::new(definition));
        Ok(())
    }

    pub fn call(
        &mut self,
        name: &str,
        arguments: Vec<Argument>,
        attributes: Attributes,
    ) -> Result<Vec<Argument>> {
        self.apply(&self.lookup(name)?, arguments, attributes)
    }

    pub fn apply(
        &mut self,
        operation: &Arc<Definition>,
        arguments: Vec<Argument>,
        attributes: Attributes,
    ) -> Result<Vec<Argument>> {
        let attributes = operation.check_call(arguments.len(), attributes)?;
        let result = match &operation.body {
            Body::Map(map) => self.map(operation, map, &arguments, attributes)?,
            Body::Matmul => ops::matmul::build(self, operation, arguments, attributes)?,
            Body::Reduce(reduction) => {
                let source = self.materialize(arguments[0].clone())?;
                Argument::strong(ops::reduce::build(
                    self, operation, *reduction, source, attributes,
                )?)
            }
            Body::Fourier(kind) => {
                let source = self.materialize(arguments[0].clone())?;
                Argument::strong(ops::fourier::build(self, operation, *kind, source, &attributes)?)
            }
            Body::Layer(build) => {
                let views = arguments.into_iter().map(|argument| self.materialize(argument));
                let views = views.collect::<Result<_>>()?;
                Argument::strong(build(self, operation, views, attributes)?)
            }
            Body::Positional(_)
            | Body::Scan(_)
            | Body::Order(_)
            | Body::Linalg { .. }
            | Body::Kernel(_)
            | Body::Foreign(_)
            | Body::Empty
            | Body::Nested(_) => {
                unreachable!("these are not called by name")
            }
            Body::Sparse => return Err(ops::sparse::called_by_name()),
            Body::View(build) => {
                let weak = arguments[0].is_weak();
                let source = self.materialize(arguments[0].clone())?;
                Argument::Tensor { view: build(self, source, &attributes)?, weak }
            }
            Body::Written(body) => return self.written(operation, *body, arguments, attributes),
            Body::Inlined(body) => return self.run_written(*body, arguments, &attributes),
            Body::Custom(custom) => {
                return match operation.collective {
                    Some(it) => self.collective(operation, (custom, it), arguments, attributes),
                    None => self.custom(operation, custom, arguments, attributes),
                };
            }
        };
        Ok(vec![result])
    }

    /// Adds the task `target = source`, with the source broadcast.
    pub fn copy(&mut self, source: Argument, target: View) -> Result<()> {
        let dtype = typing::common_type(&[Argument::strong(target.clone()), source.clone()])?;
        if dtype != target.dtype {
            return Err(typing::mismatch(target.dtype, dtype));
        }
        typing::check_stored_literals(std::slice::from_ref(&source), dtype)?;
        let input = broadcast(&source, target.layout.shape()).ok_or_else(|| {
            let (from, to) = (typing::describe(&source), target.tensor_type());
            Error::new(ErrorKind::Shape, format!("{from} does not broadcast to {to}"))
                .with_help("from the last axis back, each size must be the target's or 1")
        })?;
        let (input, target) = match target.is_channels_last() {
            true => (input.pixel_by_pixel(), target.pixel_by_pixel()),
            false => (input, target),
        };
        self.push(self.lookup("copy")?, Attributes::new(), vec![input], vec![target], dtype);
        Ok(())
    }

    /// A temporary with unspecified contents. It has a task all the same, for later ones to follow.
    pub fn empty(&mut self, ty: TensorType) -> Result<View> {
        let view = self.storage(Role::Temporary, ty)?;
        self.push(
            Arc::new(Definition::empty()),
            Attributes::new(),
            Vec::new(),
            vec![view.clone()],
            view.dtype,
        );
        Ok(view)
    }

    /// The view of a tensor, or of a new temporary that holds a literal.
    pub fn materialize(&mut self, argument: Argument) -> Result<View> {
        let dtype = typing::common_type(std::slice::from_ref(&argument))?;
        self.materialize_as(argument, dtype)
    }

    pub(super) fn materialize_as(&mut self, argument: Argument, dtype: DType) -> Result<View> {
        if let Argument::Tensor { view, .. } = argument {
            return Ok(view);
        }
        let view = self.storage(Role::Temporary, TensorType::new(dtype, []))?;
        self.copy(argument, view.clone())?;
        Ok(view)
    }

    /// Adds a task, unless it has nothing to do.
    pub fn push(
        &mut self,
        operation: Arc<Definition>,
        attributes: Attributes,
        inputs: Vec<Input>,
        results: Vec<View>,
        operand_type: DType,
    ) {
        if operation.is_ordered() || results.iter().any(|result| !result.layout.is_empty()) {
            // A body's own tasks have noted their writes, and more exactly.
            if operation.body_graph().is_none() {
                results.iter().for_each(|result| self.copies.note_write(result));
            }
            self.tasks.push(self.task(operation, attributes, inputs, results, operand_type));
        }
    }

    /// A task that is laid to the call being recorded.
    pub(super) fn task(
        &self,
        operation: Arc<Definition>,
        attributes: Attributes,
        inputs: Vec<Input>,
        results: Vec<View>,
        operand_type: DType,
    ) -> Task {
        Task {
            operation,
            attributes,
            inputs,
            results,
            operand_type,
            location: self.origin.location.clone(),
            standard_call: self.standard_call.clone(),
            pin: None,
            must_round: false,
        }
    }

    fn map(
        &mut self,
        operation: &Arc<Definition>,
        map: &Map,
        arguments: &[Argument],
        attributes: Attributes,
    ) -> Result<Argument> {
        let (operand_type, result_type) = map.types(arguments, &attributes)?;
        let shapes = arguments.iter().filter_map(Argument::view).map(|view| view.layout.shape());
        let shape = typing::broadcast_shape(shapes).ok_or_else(|| {
            let types: Vec<_> = arguments.iter().map(typing::describe).collect();
            Error::new(ErrorKind::Shape, format!("{} do not broadcast", types.join(" and ")))
                .with_help("from the last axis back, sizes must be equal or 1")
        })?;
        // `copy` is how a user asks for row-major order, and a decomposition's results must have it.
        let follows_operands = !map.is_copy() && self.nesting == 0 && self.standard_call.is_none();
        let mut views = arguments.iter().filter_map(Argument::view);
        let leader = views.find(|view| view.layout.shape() == shape && !view.layout.repeats());
        let channels_last = follows_operands && leader.is_some_and(View::is_channels_last);
        let [written, view] = self.result(result_type, &shape, channels_last)?;
        let inputs = arguments.iter().filter_map(|argument| broadcast(argument, &shape));
        let inputs = inputs.map(|input| if channels_last { input.pixel_by_pixel() } else { input });
        self.push(operation.clone(), attributes, inputs.collect(), vec![written], operand_type);
        let weak = !map.fixes_type() && arguments.iter().all(Argument::is_weak);
        Ok(Argument::Tensor { view, weak })
    }

    pub fn signatures(&self) -> Vec<Signature> {
        let all = ops::standard().values().chain(self.defined.values());
        let mut signatures = Vec::from_iter(all.map(|operation| operation.signature()));
        signatures.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        signatures
    }

    fn lookup(&self, name: &str) -> Result<Arc<Definition>> {
        let standard = ops::standard();
        standard.get(name).or_else(|| self.defined.get(name)).cloned().ok_or_else(|| {
            let known = standard.keys().chain(self.defined.keys());
            unknown_name("operation", name, known.map(|name| &**name))
        })
    }
}

fn broadcast(argument: &Argument, shape: &[usize]) -> Option<Input> {
    Some(match argument {
        Argument::Tensor { view, .. } => {
            Input::View(view.with_layout(view.layout.broadcast(shape)?))
        }
        Argument::Literal(number) => Input::Literal(*number),
    })
}
