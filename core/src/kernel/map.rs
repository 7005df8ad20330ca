//! What a device function's `map` expands to.

use std::any::{Any, TypeId};
use std::sync::Arc;

use kernweave_jit::build::Builder;
use kernweave_jit::ir::{Space, Statement};
use kernweave_jit::lang::Data;
use kernweave_jit::lang::trace::{self, Body};
use kernweave_provider::{Attributes, DType, Error, ErrorKind, Result, TensorType};

use super::sensitivity::sensitivity_of;
use super::{element_of, traced_error};
use crate::graph::{Argument, View};
use crate::ops::{Definition, Lane, Sensitivity, ir_type, typing};
use crate::{Operand, Tensor};

/// One result of a device function of numbers.
pub(crate) struct UserFunction {
    /// Which function, and which of its results.
    pub identity: (TypeId, usize),
    pub parameters: Vec<DType>,
    /// It has no loop whose length depends on the data, so it can be tried on random data.
    pub bounded: bool,
    pub sensitivity: Sensitivity,
    result: DType,
    /// Where the result starts among the scalars that the function returns.
    first_scalar: usize,
    body: Body,
}

impl UserFunction {
    /// The type that the `f32` parameters are given, and that of the result.
    pub fn types(&self, arguments: &[Argument]) -> Result<(DType, DType)> {
        let pairs = || arguments.iter().zip(&self.parameters);
        let floats: Vec<_> = pairs()
            .filter(|(argument, dtype)| **dtype == DType::F32 && !argument.is_weak())
            .map(|pair| pair.0.clone())
            .collect();
        let given = if floats.is_empty() { DType::F32 } else { typing::common_type(&floats)? };
        let adapted = |dtype: DType| {
            if dtype == DType::F32 && given.computed_in() == dtype { given } else { dtype }
        };
        for (argument, &parameter) in pairs() {
            let expected =
                Argument::strong(View::of_type(&TensorType::new(adapted(parameter), [])));
            let common = typing::common_type(&[expected, argument.clone()])?;
            if common != adapted(parameter) {
                return Err(typing::mismatch(parameter, common));
            }
        }
        Ok((adapted(DType::F32), adapted(self.result)))
    }

    pub fn apply<'b>(&self, inputs: &[Lane<'b>]) -> Result<Lane<'b>, trace::Mistake> {
        let arguments: Vec<_> = inputs
            .iter()
            .zip(&self.parameters)
            .map(|(lane, &dtype)| lane.to(dtype).parts())
            .collect();
        trace::inline(arguments[0][0].builder(), &arguments, self.body)
            .map(|parts| Lane::from_parts(&parts[self.first_scalar..][..self.result.parts()]))
    }

    /// Traces the function once, so that its mistakes are found while the graph is built.
    fn examine(&mut self, name: &str, arguments: &[Argument]) -> Result<()> {
        let builder = Builder::new("", 1, 1);
        let lane = |(argument, &dtype): (&Argument, &DType)| match argument {
            Argument::Literal(number) => Lane::literal(&builder, *number, dtype),
            Argument::Tensor { .. } => Lane::Real(
                builder.array(Space::Private, ir_type(dtype), 1).load(builder.group_index()),
            ),
        };
        let inputs: Vec<_> = arguments.iter().zip(&self.parameters).map(lane).collect();
        self.apply(&inputs).map_err(|mistake| traced_error(name, mistake))?;
        let traced = builder.finish();
        if traced.contains(|statement| matches!(statement, Statement::Print(_))) {
            return Err(Error::new(
                ErrorKind::Compile,
                "a function that prints cannot be mapped, since fusion may drop or repeat it",
            )
            .with_help("call it from a `#[kernel]`"));
        }
        self.bounded = !traced
            .contains(|statement| matches!(statement, Statement::Block { repeats: true, .. }));
        self.sensitivity = sensitivity_of(&traced);
        Ok(())
    }
}

pub struct MapCall<'g> {
    name: &'static str,
    first: Tensor<'g>,
    operands: Vec<Operand<'g>>,
    /// In this and the next, `None` is a type that no tensor has.
    parameters: Vec<Option<DType>>,
    results: Vec<Option<DType>>,
}

fn dtype_of<T: Data>() -> Option<DType> {
    element_of::<T>().filter(|(_, extra)| extra.is_none()).map(|(dtype, _)| dtype)
}

fn element_types(types: &[Option<DType>]) -> Result<Vec<DType>> {
    types.iter().copied().collect::<Option<_>>().ok_or_else(|| {
        Error::new(ErrorKind::Type, "only a function of numbers can be mapped").with_help(
            "take numbers and return one or a tuple such as `(f32, u8)`, or call it from a `#[kernel]`",
        )
    })
}

impl<'g> MapCall<'g> {
    pub fn new(name: &'static str, first: Tensor<'g>) -> Self {
        Self { name, first, operands: Vec::new(), parameters: Vec::new(), results: Vec::new() }
    }

    pub fn operand<T: Data>(mut self, operand: impl Into<Operand<'g>>) -> Self {
        self.operands.push(operand.into());
        self.parameters.push(dtype_of::<T>());
        self
    }

    pub fn result<T: Data>(mut self) -> Self {
        self.results.push(dtype_of::<T>());
        self
    }

    /// Adds a task for each result. The type of `function` tells it from every other, and from its
    /// other instances.
    ///
    /// Each task after the first takes the result before as one more operand, and ignores it. Fusion
    /// follows what tasks read, so that puts them all in one kernel.
    #[track_caller]
    pub fn finish<const N: usize>(self, function: &dyn Any, body: Body) -> [Tensor<'g>; N] {
        let (graph, mut tensors) = (self.first.graph(), [self.first; N]);
        for nth in 0..N {
            let earlier = nth.checked_sub(1).map(|before| Operand::from(tensors[before]));
            tensors[nth] = graph.tensor(self.name, Some(self.first), |draft| {
                let (parameters, results) =
                    (element_types(&self.parameters)?, element_types(&self.results)?);
                let operands = self.operands.iter().chain(&earlier);
                let arguments: Vec<_> =
                    operands.map(|operand| operand.resolve(graph, draft)).collect::<Result<_>>()?;
                let mut function = UserFunction {
                    identity: (function.type_id(), nth),
                    parameters,
                    bounded: true,
                    sensitivity: Sensitivity::Smooth,
                    result: results[nth],
                    first_scalar: results[..nth].iter().copied().map(DType::parts).sum(),
                    body,
                };
                function.examine(self.name, &arguments)?;
                let is_users_rust = draft.standard_call.is_none();
                let operation =
                    Definition::user_function(self.name, arguments.len(), function, is_users_rust);
                Ok(draft.apply(&Arc::new(operation), arguments, Attributes::new())?.remove(0))
            });
        }
        tensors
    }
}
