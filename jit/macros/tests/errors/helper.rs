// Stands in for the library, which would take long to build here.
extern crate self as kernweave;

pub mod __private {
    pub use kernweave_jit::lang::trace::*;
    pub use kernweave_macros::a_called_function_needs_the_device_attribute;
}

use kernweave_jit::lang::View;
use kernweave_macros::device;

fn helper(x: f32) -> f32 {
    2.0 * x
}

#[device]
fn calls(x: &View<f32>) -> f32 {
    helper(x[0])
}

#[device]
fn has_array_elements(x: &View<[f32; 2], 2>, at: [usize; 2]) -> f32 {
    x[at][0]
}

#[device]
fn shadows(x: &View<f32, 2>) -> f32 {
    let x = [[x[[0, 0]]]];
    x[0][0]
}

fn main() {}
