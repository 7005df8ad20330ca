//! An array of elements inside a kernel.

use kernweave_core::ops::{Lane, ir_type};
use kernweave_core::provider::DType;
use kernweave_jit::build::{Builder, Memory, Value};
use kernweave_jit::ir::Space;

/// It has one plane for each part of a complex number.
pub(crate) struct Planes<'b>(pub Vec<Memory<'b>>);

impl<'b> Planes<'b> {
    pub fn new(builder: &'b Builder, space: Space, dtype: DType, len: usize) -> Self {
        Self((0..dtype.parts()).map(|_| builder.array(space, ir_type(dtype), len)).collect())
    }

    pub fn load(&self, index: Value<'b>) -> Lane<'b> {
        self.load_lanes(index, 1)[0]
    }

    pub fn load_lanes(&self, index: Value<'b>, count: usize) -> Vec<Lane<'b>> {
        let planes: Vec<_> = self.0.iter().map(|plane| plane.load_lanes(index, count)).collect();
        let element = |lane| {
            Lane::from_parts(&planes.iter().map(|plane: &Vec<_>| plane[lane]).collect::<Vec<_>>())
        };
        (0..count).map(element).collect()
    }

    pub fn store(&self, index: Value<'b>, element: Lane<'b>) {
        self.0.iter().zip(element.parts()).for_each(|(plane, part)| plane.store(index, &[part]));
    }
}
