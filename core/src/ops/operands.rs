//! Checks and views of the operands of operations.

use std::sync::Arc;

use kernweave_provider::{Attribute, Attributes, DType, Error, ErrorKind, Result, TensorType};

use super::Definition;
use super::typing::mismatch;
use super::views::resolve_axis;
use crate::graph::{Argument, Input, Role, View};
use crate::{Operand, Tensor};

/// A shape, seen from one of its axes.
pub(super) struct Along {
    pub shape: Vec<usize>,
    pub axis: usize,
}

impl Along {
    /// The shape of `tensor`, from the axis that the attribute `axis` names.
    pub fn of(tensor: Tensor<'_>, attributes: &Attributes) -> Result<Self> {
        let axis = resolve_axis(&view(tensor)?, attributes.integer("axis")?)?;
        Ok(Self { shape: tensor.shape(), axis })
    }

    pub fn size(&self) -> usize {
        self.shape[self.axis]
    }

    /// The shape with `sizes` in place of the axis.
    pub fn replaced(&self, sizes: &[usize]) -> Vec<usize> {
        [&self.shape[..self.axis], sizes, &self.shape[self.axis + 1..]].concat()
    }

    /// Adds a task of the primitive `operation` on `x`. Its results have these types, and `len` along the axis.
    pub fn apply<'g, const N: usize>(
        &self,
        operation: Definition,
        x: Tensor<'g>,
        len: usize,
        dtypes: [DType; N],
    ) -> Result<[Tensor<'g>; N]> {
        let attributes = Attributes::new().with("axis", self.axis as i64);
        let types = dtypes.map(|it| TensorType::new(it, self.replaced(&[len])));
        let results = primitive(operation.along_axis(-1), attributes, &[x], types.into())?;
        Ok(std::array::from_fn(|nth| results[nth]))
    }

    /// `positions` along the axis, with axes of size one for those after it, so that they broadcast.
    pub fn spread<'g>(&self, positions: Tensor<'g>) -> Tensor<'g> {
        let later = self.axis + 1..self.shape.len();
        later.fold(positions, |so_far, _| so_far.insert_axis(so_far.shape().len()))
    }

    /// The attribute `name`, which counts elements of the axis.
    pub fn count(&self, attributes: &Attributes, name: &str) -> Result<usize> {
        let (count, size) = (attributes.integer(name)?, self.size());
        usize::try_from(count).ok().filter(|&count| count <= size).ok_or_else(|| {
            let problem =
                format!("`{name}` is {count}, and axis {} has {size} elements", self.axis);
            Error::new(ErrorKind::Shape, problem).with_help(format!("use one from 0 to {size}"))
        })
    }
}

/// Adds a task of an `operation` that is not called by name, with new results of these `types`.
pub(super) fn primitive<'g>(
    operation: Definition,
    attributes: Attributes,
    inputs: &[Tensor<'g>],
    types: Vec<TensorType>,
) -> Result<Vec<Tensor<'g>>> {
    let (graph, dtype) = (inputs[0].graph(), inputs[0].dtype());
    let inputs = inputs.iter().map(|&it| view(it).map(Input::View)).collect::<Result<_>>()?;
    let results = graph.record(&operation.name.clone(), |draft| {
        let results = types.into_iter().map(|ty| draft.storage(Role::Temporary, ty));
        let results: Vec<_> = results.collect::<Result<_>>()?;
        draft.push(Arc::new(operation), attributes, inputs, results.clone(), dtype);
        Ok(results)
    });
    let results = results.ok_or_else(|| graph.mistake().expect("it was noted"))?;
    Ok(results.into_iter().map(|result| graph.handle(Argument::strong(result))).collect())
}

/// An operand of any integer type, as `i64`. A `u64` that is too large becomes negative.
pub(super) fn integers<'g>(operand: Tensor<'g>, name: &str) -> Result<Tensor<'g>> {
    if let Argument::Literal(_) = argument(operand)? {
        return Ok(operand.graph().full(DType::I64, [], operand));
    }
    check_integer(operand.dtype(), name).map(|()| converted(operand, DType::I64))
}

/// Refuses the operand called `name` unless its `dtype` is an integer type.
pub(super) fn check_integer(dtype: DType, name: &str) -> Result<()> {
    if dtype.is_integer() {
        return Ok(());
    }
    let problem = format!("`{name}` must have an integer type, not {dtype}");
    Err(Error::new(ErrorKind::Type, problem).with_help("`cast` it"))
}

/// As [`integers`], for an operand that must have no axes.
pub(super) fn one_integer<'g>(operand: Tensor<'g>, name: &str) -> Result<Tensor<'g>> {
    if !operand.shape().is_empty() {
        let problem = format!("`{name}` must have no axes, and is {operand:?}");
        return Err(Error::new(ErrorKind::Shape, problem)
            .with_help("pass a scalar, or pick one element with `index`"));
    }
    integers(operand, name)
}

/// A cast that makes no copy if the type is right already.
pub(super) fn converted(tensor: Tensor<'_>, to: DType) -> Tensor<'_> {
    if tensor.dtype() == to { tensor } else { tensor.cast(to) }
}

/// The shape of an operand, called `name`, that must have the four `axes`.
pub(super) fn four_axes(operand: &View, name: &str, axes: &str) -> Result<[usize; 4]> {
    operand.layout.shape().try_into().map_err(|_| {
        let problem = format!("{name} must have four axes, not be {}", operand.tensor_type());
        Error::new(ErrorKind::Shape, problem).with_help(format!("`reshape` to [{axes}]"))
    })
}

/// The one type of a layer's `operands`.
pub(super) fn layer_type(operands: &[View]) -> Result<DType> {
    let dtype = operands[0].dtype;
    if !matches!(dtype, DType::F16 | DType::BF16 | DType::F32 | DType::F64) {
        return Err(wrong_type("f16, bf16, f32 and f64", dtype));
    }
    let other = operands.iter().find(|operand| operand.dtype != dtype);
    other.map_or(Ok(dtype), |other| Err(mismatch(dtype, other.dtype)))
}

pub(super) fn wrong_type(kinds: &str, dtype: DType) -> Error {
    Error::new(ErrorKind::Type, format!("it takes {kinds}, not {dtype}"))
        .with_help("`cast` the operand")
}

pub(super) fn argument(tensor: Tensor<'_>) -> Result<Argument> {
    Operand::from(tensor).resolve(tensor.graph(), &tensor.graph().draft())
}

pub(super) fn view(tensor: Tensor<'_>) -> Result<View> {
    tensor.graph().mistake().map_or(Ok(()), Err)?;
    let refuse = || Error::new(ErrorKind::Shape, "a number has no axes").with_help("pass a tensor");
    argument(tensor)?.view().cloned().ok_or_else(refuse)
}

/// Calls an operation that has one result.
pub(super) fn call<'g>(
    name: &str,
    operands: &[Tensor<'g>],
    attributes: Attributes,
) -> Result<Tensor<'g>> {
    let graph = operands[0].graph();
    let result =
        graph.call(name, &Vec::from_iter(operands.iter().copied().map(Operand::from)), attributes)
            [0];
    graph.mistake().map_or(Ok(result), Err)
}

/// The attribute `name`, which is an integer or a list of them.
pub(super) fn integers_of(attributes: &Attributes, name: &str) -> Result<Vec<i64>> {
    match attributes.get(name) {
        Some(Attribute::List(list)) => Ok(list.clone()),
        _ => Ok(vec![attributes.integer(name)?]),
    }
}

/// The same, if none is negative.
pub(super) fn sizes_of(attributes: &Attributes, name: &str) -> Result<Vec<usize>> {
    integers_of(attributes, name)?.into_iter().map(|size| as_size(size, name)).collect()
}

pub(super) fn size_of(attributes: &Attributes, name: &str) -> Result<usize> {
    as_size(attributes.integer(name)?, name)
}

fn as_size(size: i64, name: &str) -> Result<usize> {
    usize::try_from(size).map_err(|_| {
        Error::new(ErrorKind::Shape, format!("`{name}` has the negative size {size}"))
            .with_help("use sizes of 0 or more")
    })
}

/// The attribute `name`, which is one of some `words`.
pub(super) fn one_of(
    attributes: &Attributes,
    name: &str,
    words: &[&'static str],
) -> Result<&'static str> {
    let given = attributes.text(name)?;
    words.iter().copied().find(|&word| word == given).ok_or_else(|| {
        Error::new(ErrorKind::Argument, format!("`{name}` cannot be {given:?}"))
            .with_help(format!("use one of {words:?}"))
    })
}
