//! The registry of operations. `Tensor` methods, pipelines and decompositions all call through it.

mod activation;
mod arithmetic;
mod complex;
mod convert;
mod float;
mod map;
pub(crate) mod matmul;
pub(crate) mod typing;
mod views;

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

pub use complex::Complex;
use kernweave_provider::host::OperationParts;
use kernweave_provider::{Attribute, Attributes, Error, ErrorKind, Result};
pub use map::{Lane, Map, ir_type};

use crate::graph::{Draft, View};
use crate::unknown_name;

/// One operation.
pub struct Definition {
    pub name: Arc<str>,
    operands: RangeInclusive<usize>,
    /// Each attribute's name and default.
    attributes: Vec<(String, Option<Attribute>)>,
    pub(crate) body: Body,
    /// The provider that described it, if one did.
    pub(crate) owner: Option<Arc<str>>,
}

pub(crate) enum Body {
    Map(Map),
    Matmul,
    /// Gives another view of its operand.
    View(fn(&mut Draft, View, &Attributes) -> Result<View>),
    Custom(OperationParts),
}

/// The kinds of task that the JIT covers on every device.
#[derive(Clone, Copy)]
pub enum Primitive<'a> {
    /// One result, each element of which comes from the same element of every input.
    Map(&'a Map),
    /// `[batch…, m, k] @ [batch…, k, n]`, with no size zero.
    Matmul,
}

pub(crate) fn standard() -> &'static HashMap<Arc<str>, Arc<Definition>> {
    static STANDARD: LazyLock<HashMap<Arc<str>, Arc<Definition>>> = LazyLock::new(|| {
        let families = [
            activation::definitions(),
            arithmetic::definitions(),
            complex::definitions(),
            convert::definitions(),
            float::definitions(),
            matmul::definitions(),
            views::definitions(),
        ];
        families.into_iter().flatten().map(|op| (op.name.clone(), Arc::new(op))).collect()
    });
    &STANDARD
}

impl Definition {
    fn new(name: &str, operands: usize, body: Body) -> Self {
        Self {
            name: name.into(),
            operands: operands..=operands,
            attributes: Vec::new(),
            body,
            owner: None,
        }
    }

    fn attribute(mut self, name: &str, default: Option<Attribute>) -> Self {
        self.attributes.push((name.to_owned(), default));
        self
    }

    pub(crate) fn custom(parts: OperationParts, owner: Option<&str>) -> Result<Self> {
        if parts.ordered && parts.decomposition.is_some() {
            let problem = format!("`{}` is ordered and has a decomposition", parts.name);
            return Err(Error::new(ErrorKind::Argument, problem)
                .with_help("its parts would not have its effect, so remove one of the two"));
        }
        let (operands, attributes) = (parts.operands.clone(), parts.attributes.clone());
        Ok(Self {
            name: parts.name.as_str().into(),
            operands,
            attributes,
            body: Body::Custom(parts),
            owner: owner.map(Arc::from),
        })
    }

    /// `None` for a task that only a provider can run.
    pub fn primitive(&self) -> Option<Primitive<'_>> {
        match &self.body {
            Body::Map(map) => Some(Primitive::Map(map)),
            Body::Matmul => Some(Primitive::Matmul),
            Body::View(_) | Body::Custom(_) => None,
        }
    }

    pub(crate) fn is_ordered(&self) -> bool {
        matches!(&self.body, Body::Custom(custom) if custom.ordered)
    }

    /// Checks a call's form, and returns its attributes with the defaults filled in.
    pub(crate) fn check_call(&self, operands: usize, mut given: Attributes) -> Result<Attributes> {
        if !self.operands.contains(&operands) {
            let expected = match (*self.operands.start(), *self.operands.end()) {
                (1, 1) => "1 operand".to_owned(),
                (least, most) if least == most => format!("{least} operands"),
                (least, usize::MAX) => format!("{least} or more operands"),
                (least, most) => format!("{least} to {most} operands"),
            };
            let problem = format!("`{}` takes {expected}, not {operands}", self.name);
            return Err(Error::new(ErrorKind::Argument, problem));
        }
        let known = || self.attributes.iter().map(|(name, _)| name.as_str());
        if let Some((name, _)) = given.iter().find(|(name, _)| known().all(|other| other != *name))
        {
            return Err(unknown_name("attribute", name, known()));
        }
        for (name, default) in &self.attributes {
            if let (None, Some(default)) = (given.get(name), default) {
                given = given.with(name, default.clone());
            }
        }
        Ok(given)
    }
}

// Within a graph, a name stands for one operation.
impl Hash for Definition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
