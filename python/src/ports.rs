//! What a graph takes and gives, and the memory that a plan has there.

use std::collections::HashMap;

use kernweave::{Buffer, DType, Graph, Plan, Tensor, c64};
use pyo3::prelude::*;

use crate::device::{Device, pointer};
use crate::errors::Result;

#[derive(Clone)]
pub struct Port {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

impl Port {
    pub fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }
}

#[derive(Clone, Copy, FromPyObject)]
pub enum Scalar {
    Bool(bool),
    Int(i64),
    Float(f64),
    Complex((f64, f64)),
}

impl Scalar {
    pub fn add_to<'g>(self, graph: &'g Graph, name: &str) -> Tensor<'g> {
        match self {
            Self::Bool(flag) => graph.scalar(name, flag),
            Self::Int(integer) => graph.scalar(name, integer),
            Self::Float(float) => graph.scalar(name, float),
            Self::Complex((re, im)) => graph.scalar(name, c64::new(re, im)),
        }
    }

    pub fn dtype(self) -> DType {
        match self {
            Self::Bool(_) => DType::Bool,
            Self::Int(_) => DType::I64,
            Self::Float(_) => DType::F64,
            Self::Complex(_) => DType::C64,
        }
    }

    /// Its element, padded with zeros.
    pub fn bytes(self) -> [u8; 16] {
        let words = match self {
            Self::Bool(flag) => [[flag.into(), 0, 0, 0, 0, 0, 0, 0], [0; 8]],
            Self::Int(integer) => [integer.to_ne_bytes(), [0; 8]],
            Self::Float(float) => [float.to_ne_bytes(), [0; 8]],
            Self::Complex((re, im)) => [re.to_ne_bytes(), im.to_ne_bytes()],
        };
        words.as_flattened().try_into().expect("two words have 16 bytes")
    }
}

#[derive(Clone)]
pub struct ScalarPort {
    pub name: String,
    pub value: Scalar,
    /// Each run is given it. The others may still differ from size to size.
    pub is_argument: bool,
}

/// In the order in which a run is given them.
#[derive(Clone, Default)]
pub struct Ports {
    pub inputs: Vec<Port>,
    pub scalars: Vec<ScalarPort>,
    pub outputs: Vec<Port>,
}

impl Ports {
    /// Graphs can be sizes of one plan if they agree in this.
    pub fn signature(&self) -> String {
        let types = |ports: &[Port]| Vec::from_iter(ports.iter().map(|port| port.dtype));
        let scalars = self.scalars.iter().map(|it| (it.value.dtype(), it.is_argument));
        format!("{:?}", (types(&self.inputs), Vec::from_iter(scalars), types(&self.outputs)))
    }
}

/// The arrays that have been bound to one port.
#[derive(Clone)]
pub struct Imports {
    bound: Option<(usize, Buffer)>,
    /// By address and shape. They own nothing, and are used only while an array of the caller's is there.
    buffers: HashMap<(usize, Vec<usize>), Buffer>,
    /// Dropping an imported buffer waits for the GPU, so this many are dropped at once.
    kept: usize,
}

impl Imports {
    pub fn new(kept: usize) -> Self {
        Self { bound: None, buffers: HashMap::new(), kept }
    }

    /// # Safety
    /// The port's elements are at `address` on the device, until the next run has ended.
    pub unsafe fn bind(
        &mut self,
        device: &Device,
        plan: &mut Plan,
        port: &Port,
        address: usize,
    ) -> Result<()> {
        if self.bound.as_ref().is_some_and(|it| it.0 == address && it.1.shape() == port.shape) {
            return Ok(());
        }
        let key = (address, port.shape.clone());
        let buffer = match self.buffers.get(&key) {
            Some(buffer) => buffer.clone(),
            None => {
                if self.buffers.len() == self.kept {
                    self.buffers.clear();
                }
                // SAFETY: the caller's promise, which it makes anew for each run.
                let buffer = unsafe { device.0.import(pointer(address), port.dtype, &key.1, ()) }?;
                self.buffers.entry(key).or_insert(buffer).clone()
            }
        };
        plan.bind(&port.name, &buffer)?;
        self.bound = Some((address, buffer));
        Ok(())
    }
}
