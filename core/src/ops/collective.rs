//! Operations among the ranks of a job. Only a provider can run them, and they keep their order.

use kernweave_provider::{Attributes, DType, Error, ErrorKind, Operation, Result, TensorType};

use super::Definition;
use super::operands::wrong_type;

type ShapeRule = fn(&TensorType, &Attributes) -> Result<TensorType>;

pub(super) fn definitions() -> Vec<Definition> {
    let op = |name, rule: ShapeRule| {
        Operation::new(name, 1..=1, move |x, attributes| Ok(vec![rule(&x[0], attributes)?]))
    };
    let world = Operation::new("world", 0..=0, |_, _| Ok(vec![TensorType::new(DType::I64, [2])]));
    let collective = |operation: Operation, sums| Definition {
        collective: Some(Collective { sums }),
        ..Definition::standard_custom(operation.ordered())
    };
    vec![
        collective(op("all_reduce", |x, _| summed(x)), true),
        collective(op("reduce_scatter", scattered).attribute("ranks"), true),
        collective(op("all_gather", gathered).attribute("ranks"), false),
        collective(op("broadcast_from", from_root).attribute_or("root", 0), false),
        collective(world, false),
    ]
}

/// Providers are given a dense operand, and sum only 32-bit types and wider.
#[derive(Clone, Copy)]
pub(crate) struct Collective {
    sums: bool,
}

impl Collective {
    /// The type in which an operand of `dtype` goes to the provider.
    pub fn sent_as(self, dtype: DType) -> DType {
        match dtype {
            _ if !self.sums || dtype.size() >= 4 => dtype,
            // The low bits of a wrapping sum depend on neither its width nor its sign.
            _ if dtype.is_integer() => DType::I32,
            DType::Bool => dtype,
            _ => dtype.computed_in(),
        }
    }
}

impl Definition {
    /// Whether it is a collective, or a loop or a branch with one inside.
    pub(crate) fn has_collective(&self) -> bool {
        let mut inside = self.body_graph().into_iter().flat_map(|nested| &nested.body.tasks);
        self.collective.is_some() || inside.any(|task| task.operation.has_collective())
    }

    /// What to do when nothing can run a task of this operation.
    pub(crate) fn cure_when_unmet(&self) -> &'static str {
        match self.collective {
            Some(_) => {
                "load the `mpi` plugin, or in Rust join the ranks with `DeviceBuilder::nccl`"
            }
            _ if matches!(self.body, super::Body::Linalg { .. }) => {
                "run `kernweave setup cusolver`, or build with the feature `faer`"
            }
            _ => "register a provider for it, or give the operation a decomposition",
        }
    }
}

fn summed(x: &TensorType) -> Result<TensorType> {
    if x.dtype() == DType::Bool { Err(wrong_type("numbers", x.dtype())) } else { Ok(x.clone()) }
}

fn at_least(least: usize, name: &str, attributes: &Attributes) -> Result<usize> {
    let given = attributes.integer(name)?;
    usize::try_from(given).ok().filter(|&given| given >= least).ok_or_else(|| {
        Error::new(ErrorKind::Argument, format!("`{name}` is {given}"))
            .with_help(format!("use {least} or more; `device.world()` tells the job's size"))
    })
}

fn scattered(x: &TensorType, attributes: &Attributes) -> Result<TensorType> {
    let (ranks, mut shape) = (at_least(1, "ranks", attributes)?, summed(x)?.shape().to_vec());
    let Some(rows) = shape.first_mut().filter(|rows| rows.is_multiple_of(ranks)) else {
        return Err(Error::new(
            ErrorKind::Shape,
            format!("{x} does not split among {ranks} ranks"),
        )
        .with_help(format!("make its first axis a multiple of {ranks}")));
    };
    *rows /= ranks;
    Ok(TensorType::new(x.dtype(), shape))
}

fn gathered(x: &TensorType, attributes: &Attributes) -> Result<TensorType> {
    let mut shape = if x.shape().is_empty() { vec![1] } else { x.shape().to_vec() };
    shape[0] = shape[0].saturating_mul(at_least(1, "ranks", attributes)?);
    Ok(TensorType::new(x.dtype(), shape))
}

fn from_root(x: &TensorType, attributes: &Attributes) -> Result<TensorType> {
    at_least(0, "root", attributes).map(|_| x.clone())
}
