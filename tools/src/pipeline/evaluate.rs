//! Adds a pipeline's calls to a graph.

use std::collections::HashMap;

use kernweave::{Attribute, Attributes, DType, Graph, Number, Operand, SparseTensor, Tensor};

use super::fold::{fold, scalar_type};
use super::{Action, Call, Computed, Pipeline, Span, Step, mistake};
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub enum Value<'g> {
    Literal(Number),
    Tensor(Tensor<'g>),
    Sparse(SparseTensor<'g>),
}

/// What a pipeline's inputs and calls become. `bench` changes that to get its reference.
pub trait Semantics {
    fn input<'g>(&mut self, tensor: Tensor<'g>) -> Tensor<'g> {
        tensor
    }

    /// May replace the tensors that an `operation` is about to be called on.
    fn prepare(&mut self, _operation: &str, _tensors: &mut [&mut Tensor<'_>]) {}

    fn call<'g>(
        &mut self,
        graph: &'g Graph,
        operation: &str,
        operands: &[Operand<'g>],
        attributes: Attributes,
    ) -> Vec<Tensor<'g>> {
        graph.call(operation, operands, attributes)
    }

    fn sparse_product<'g>(&mut self, matrix: SparseTensor<'g>, x: Tensor<'g>) -> Tensor<'g> {
        matrix.matmul(x)
    }
}

pub struct AsWritten;

impl Semantics for AsWritten {}

pub struct Evaluator<'a, 'g> {
    pipeline: &'a Pipeline,
    graph: &'g Graph,
    semantics: &'a mut dyn Semantics,
    values: HashMap<&'a str, Value<'g>>,
    /// How many literals have become scalars, each of which needs a name.
    scalars: usize,
}

impl<'a, 'g> Evaluator<'a, 'g> {
    pub fn new(
        pipeline: &'a Pipeline,
        graph: &'g Graph,
        inputs: HashMap<&'a str, Value<'g>>,
        semantics: &'a mut dyn Semantics,
    ) -> Self {
        Self { pipeline, graph, semantics, values: inputs, scalars: 0 }
    }

    pub fn evaluate(&mut self) -> Result<()> {
        let Pipeline { source, statements } = self.pipeline;
        for statement in statements {
            let mut stack = Vec::new();
            for step in &statement.steps {
                self.step(step, &mut stack).map_err(|error| source.blame(step.span, error))?;
            }
            self.values.extend(statement.names.iter().map(|&name| source.at(name)).zip(stack));
        }
        Ok(())
    }

    /// The last value of `name`. It leaves the graph's location at the statement that set it.
    pub fn result(&mut self, name: &str) -> Result<Tensor<'g>> {
        let value = self.lookup("result", name)?;
        let Pipeline { source, statements } = self.pipeline;
        let mut names = statements.iter().flat_map(|statement| &statement.names);
        if let Some(&span) = names.rfind(|&&span| source.at(span) == name) {
            self.locate(span);
        }
        Ok(match value {
            Value::Tensor(tensor) => tensor,
            Value::Literal(number) => self.scalar(number, scalar_type(&[number], false)),
            Value::Sparse(_) => {
                return Err(misused_sparse(format!("the result `{name}` is a sparse matrix")));
            }
        })
    }

    fn step(&mut self, step: &Step, stack: &mut Vec<Value<'g>>) -> Result<()> {
        match &step.action {
            Action::Push(number) => stack.push(Value::Literal(*number)),
            Action::Load => stack.push(self.load(self.pipeline.source.at(step.span))?),
            Action::Call(call) => {
                self.locate(step.span);
                let mut complete =
                    Call::new(&call.operation, call.operands, call.attributes.clone());
                for computed in call.computed.iter().rev() {
                    let value = take_attribute(computed, stack)?;
                    complete.attributes = complete.attributes.with(&computed.name, value);
                }
                let operands = stack.split_off(stack.len() - call.operands);
                let results = self.call(&complete, &operands)?;
                check_count(call, results.len())?;
                stack.extend(results);
            }
            Action::Subscript(subscripts) => {
                self.locate(step.span);
                let mut pop = || stack.pop().expect("the parser pushed it");
                let mut given =
                    Vec::from_iter(subscripts.iter().rev().map(|it| it.filled(&mut pop)));
                given.reverse();
                let result = self.subscripted(pop(), &given)?;
                stack.push(result);
            }
        }
        Ok(())
    }

    fn load(&self, name: &str) -> Result<Value<'g>> {
        self.lookup("name", name).map_err(|error| {
            match self.values.keys().any(|known| kernweave_core::is_near(name, known)) {
                true => error,
                false => error.with_help(format!(
                    "set it earlier, or give it as an input, such as {name}=f32:64x64"
                )),
            }
        })
    }

    fn lookup(&self, kind: &str, name: &str) -> Result<Value<'g>> {
        let unknown = || Error::unknown(kind, name, self.values.keys().copied());
        self.values.get(name).copied().ok_or_else(unknown)
    }

    pub(super) fn call(&mut self, call: &Call, operands: &[Value<'g>]) -> Result<Vec<Value<'g>>> {
        let operands = &mut operands.to_vec()[..];
        let tensors = operands.iter_mut().filter_map(|value| match value {
            Value::Tensor(tensor) => Some(tensor),
            Value::Literal(_) | Value::Sparse(_) => None,
        });
        self.semantics.prepare(&call.operation, &mut Vec::from_iter(tensors));
        let dense: Option<Vec<_>> = operands.iter().map(|value| value.operand()).collect();
        let Some(dense) = dense else { return Ok(vec![self.sparse_call(call, operands)?]) };
        let literals: Option<Vec<_>> = operands.iter().map(|value| value.literal()).collect();
        let operands: Vec<_> = match literals {
            None => dense,
            Some(literals) => match fold(&call.operation, &literals) {
                Some(folded) if call.attributes == Attributes::new() => {
                    return Ok(vec![Value::Literal(folded)]);
                }
                // The graph would compute on literals in `f32`, and `sqrt(2)` may meet an `f64`.
                _ => {
                    let is_cast = matches!(call.operation.as_str(), "cast" | "bitcast");
                    let dtype = scalar_type(&literals, is_cast);
                    literals.into_iter().map(|number| self.scalar(number, dtype).into()).collect()
                }
            },
        };
        let results =
            self.semantics.call(self.graph, &call.operation, &operands, call.attributes.clone());
        match self.graph.mistake() {
            Some(mistake) => Err(mistake.into()),
            None => Ok(results.into_iter().map(Value::Tensor).collect()),
        }
    }

    /// A call that has a sparse matrix among its operands.
    fn sparse_call(&mut self, call: &Call, operands: &[Value<'g>]) -> Result<Value<'g>> {
        let operation = call.operation.as_str();
        let problem = match (operation, operands) {
            ("matmul" | "transpose", _) if call.attributes != Attributes::new() => {
                format!("`{operation}` takes no attributes with a sparse matrix")
            }
            ("transpose", &[Value::Sparse(matrix)]) => return Ok(Value::Sparse(matrix.t())),
            ("matmul", &[Value::Sparse(matrix), Value::Tensor(x)]) => {
                let product = Value::Tensor(self.semantics.sparse_product(matrix, x));
                return self.graph.mistake().map_or(Ok(product), |mistake| Err(mistake.into()));
            }
            ("matmul", [_, Value::Sparse(_)]) => "the right side of `@` is sparse".to_owned(),
            ("matmul", [_, Value::Literal(_)]) => "the right side of `@` is a number".to_owned(),
            _ => format!("`{operation}` cannot take a sparse matrix here"),
        };
        Err(misused_sparse(problem))
    }

    fn scalar(&mut self, number: Number, dtype: DType) -> Tensor<'g> {
        self.scalars += 1;
        let name = format!("literal {}", self.scalars);
        match (number, dtype) {
            (Number::Bool(flag), _) => self.graph.scalar(&name, flag),
            (Number::Int(integer), DType::I64) => self.graph.scalar(&name, integer as i64),
            (Number::Int(integer), DType::U64) => self.graph.scalar(&name, integer as u64),
            _ => self.graph.scalar(&name, number.to_f64()),
        }
    }

    fn locate(&self, span: Span) {
        self.graph.set_location(Some(self.pipeline.source.location(span)));
    }
}

impl<'g> Value<'g> {
    fn literal(self) -> Option<Number> {
        match self {
            Self::Literal(number) => Some(number),
            Self::Tensor(_) | Self::Sparse(_) => None,
        }
    }

    fn operand(self) -> Option<Operand<'g>> {
        match self {
            Self::Literal(number) => Some(number.into()),
            Self::Tensor(tensor) => Some(tensor.into()),
            Self::Sparse(_) => None,
        }
    }
}

fn take_attribute(computed: &Computed, stack: &mut Vec<Value<'_>>) -> Result<Attribute> {
    let Computed { name, list_len } = computed;
    let values = stack.split_off(stack.len() - list_len.unwrap_or(1));
    let Some(numbers) = values.into_iter().map(Value::literal).collect::<Option<Vec<_>>>() else {
        return Err(mistake(format!("the attribute `{name}` needs a literal"))
            .with_help("compute it from numbers, sizes and inputs that are whole numbers"));
    };
    let integer = |number: Number| {
        let integer = if let Number::Int(it) = number { i64::try_from(it).ok() } else { None };
        integer.ok_or_else(|| {
            mistake(format!("`{name}` holds 64-bit integers, and {number} is none"))
                .with_help("`/` gives a float, so halve with `>> 1`")
        })
    };
    Ok(match list_len {
        Some(_) => numbers.into_iter().map(integer).collect::<Result<Vec<_>>>()?.into(),
        None => numbers[0].into(),
    })
}

fn misused_sparse(problem: String) -> Error {
    mistake(problem)
        .with_help("write `A @ x` or `A.T @ x` with a dense `x`; `x @ A` is `(A.T @ x.T).T`")
}

fn check_count(call: &Call, given: usize) -> Result<()> {
    if given == call.results {
        return Ok(());
    }
    let (operation, plural) = (&call.operation, if given == 1 { "" } else { "s" });
    Err(mistake(format!("`{operation}` gives {given} result{plural}, not {}", call.results))
        .with_help("write one name before `=` for each result"))
}
