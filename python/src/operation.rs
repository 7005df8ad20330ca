//! Operations whose meaning is a traced Python function.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use kernweave::provider::{Decomposer, TensorType, Term};
use kernweave::{Attributes, Error, ErrorKind, Graph, Operation, Result};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::convert::{Operand, Settings, Type, attributes};

/// The attribute that says which trace of the function a call means.
const KEY: &str = "body";

/// One trace. Handles count its operands, and then the results of its calls.
#[derive(FromPyObject)]
pub struct Body(Vec<(String, Vec<Operand>, Settings)>, Vec<(usize, Type, Vec<usize>)>);

pub struct Recorded {
    calls: Vec<(String, Vec<Operand>, Attributes)>,
    results: Vec<usize>,
    types: Vec<TensorType>,
}

/// Those of one graph.
#[derive(Clone, Default)]
pub struct Bodies {
    defined: Arc<Mutex<HashSet<String>>>,
    by_key: Arc<Mutex<HashMap<String, Arc<Recorded>>>>,
}

impl From<Body> for Recorded {
    fn from(Body(calls, results): Body) -> Self {
        let calls = calls.into_iter().map(|(name, operands, it)| (name, operands, attributes(it)));
        let typed =
            |(handle, dtype, shape): (_, Type, _)| (handle, TensorType::new(dtype.get(), shape));
        let (results, types) = results.into_iter().map(typed).unzip();
        Self { calls: calls.collect(), results, types }
    }
}

impl Bodies {
    pub fn define(&self, graph: &Graph, name: &str, key: String, body: Arc<Recorded>) {
        self.by_key.lock().insert(key, body);
        if self.defined.lock().insert(name.to_owned()) {
            let (for_types, for_calls) = (self.clone(), self.clone());
            graph.define(
                Operation::new(name, 0..=usize::MAX, move |_, it| {
                    Ok(for_types.get(it)?.types.clone())
                })
                .attribute(KEY)
                .decomposition(move |graph, operands, it| {
                    for_calls.get(it)?.replay(graph, operands)
                }),
            );
        }
    }

    fn get(&self, attributes: &Attributes) -> Result<Arc<Recorded>> {
        self.by_key.lock().get(attributes.text(KEY)?).cloned().ok_or_else(|| {
            Error::new(ErrorKind::Argument, "an operation from Python cannot be called by name")
                .with_help("call the function that `operation` returned")
        })
    }
}

impl Recorded {
    fn replay(&self, graph: &mut dyn Decomposer, operands: &[Term]) -> Result<Vec<Term>> {
        let mut terms = operands.to_vec();
        for (name, operands, attributes) in &self.calls {
            let operands = Vec::from_iter(operands.iter().map(|&operand| match operand {
                Operand::Handle((handle,)) => terms[handle],
                Operand::Literal(number) => graph.literal(number.into()),
            }));
            terms.extend(graph.call(name, &operands, attributes.clone())?);
        }
        Ok(self.results.iter().map(|&handle| terms[handle]).collect())
    }
}
