//! Convolution, pooling and attention against plain loops in `f64`, with every provider of them.

pub mod attention;
pub mod convolution;
#[cfg(all(feature = "cublas", feature = "cudnn", feature = "cutlass"))]
pub mod cudnn;
#[cfg(all(feature = "cublas", feature = "cutlass"))]
pub mod fused_attention;
pub mod grouped;
pub mod mistakes;
mod operand;
pub mod pooling;
#[cfg(all(feature = "cublas", feature = "cutlass"))]
pub mod tensor_cores;
pub mod written_out;

use std::collections::HashSet;
use std::fmt::Debug;

use kernweave::prelude::*;
use rand::RngExt;

use crate::support::*;

/// A library may decline a problem, and must take one in each seeded test. The JIT takes all.
const PROVIDERS: &[&str] = &["jit", "cudnn"];

const TYPES: [DType; 4] = [DType::F16, DType::F32, DType::BF16, DType::F64];

fn providers(device: &Device) -> impl Iterator<Item = &'static str> {
    let present = |name: &&str| *name == "jit" || device.providers().contains(name);
    PROVIDERS.iter().copied().filter(present)
}

/// The automatic choice, and then each provider that takes the graph, fused and not.
fn variants(device: &Device, graph: &Graph) -> Vec<(&'static str, Plan)> {
    let mut plans = vec![("automatic", device.compile(graph).unwrap())];
    for (provider, fuse) in providers(device).flat_map(|name| [(name, true), (name, false)]) {
        match device.compile_with(graph, &untimed().provider(provider).fuse(fuse)) {
            Ok(plan) => plans.push((provider, plan)),
            Err(error) if provider != "jit" && error.problem().contains("cannot run this") => {}
            Err(error) => panic!("{error}"),
        }
    }
    plans.iter().for_each(|(_, plan)| assert_no_candidate_failed(plan));
    plans
}

/// A graph with the output `y`, and what that must be.
trait Problem: Debug {
    fn dtype(&self) -> DType;

    fn build(&self, device: &Device) -> (Graph, Vec<f64>);

    fn check(&self, plan: &mut Plan, expected: &[f64]) {
        let actual = run_for_y(plan);
        let context = format!("{self:?}\n{}", plan.explain());
        // A norm would hide a few wrong elements at an edge.
        let largest = expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
        let allowed =
            largest * if self.dtype().size() == 2 { 2.0 } else { 64.0 } * self.dtype().epsilon();
        assert_eq!(actual.len(), expected.len(), "{context}");
        for (at, (actual, expected)) in actual.into_iter().zip(expected).enumerate() {
            let is_close =
                (actual - expected).abs() <= allowed || actual.is_nan() && expected.is_nan();
            assert!(is_close, "element {at} is {actual}, not {expected}: {context}");
        }
    }
}

fn check_all<P: Problem>(device: &Device, problems: impl IntoIterator<Item = P>) {
    let mut taken = HashSet::new();
    for (nth, problem) in problems.into_iter().filter(|it| has_type(device, it.dtype())).enumerate()
    {
        let (graph, expected) = problem.build(device);
        let plans = match is_tried_unfused(device, nth) {
            true => variants(device, &graph),
            false => vec![("jit", jit(device, &graph))],
        };
        for (provider, mut plan) in plans {
            problem.check(&mut plan, &expected);
            taken.insert(provider);
        }
    }
    providers(device).for_each(|name| assert!(taken.contains(name), "{name} took no problem"));
}

/// The interpreter is slow over sizes, the C compiler over problems, and a GPU over neither.
fn seed_count(device: &Device) -> u64 {
    if compiles_slowly(device) { 8 } else { 32 }
}

/// Every index into `shape`, in row-major order.
fn indices<const N: usize>(shape: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    (0..shape.iter().product()).map(move |nth: usize| {
        std::array::from_fn(|axis| nth / shape[axis + 1..].iter().product::<usize>() % shape[axis])
    })
}

/// How a window moves, down and across.
#[derive(Clone, Copy, Debug)]
struct Sliding {
    size: [usize; 2],
    stride: [usize; 2],
    pad: [usize; 2],
    dilation: [usize; 2],
}

impl Sliding {
    fn square(size: usize, stride: usize, pad: usize) -> Self {
        Self { size: [size; 2], stride: [stride; 2], pad: [pad; 2], dilation: [1; 2] }
    }

    /// A window, and an image in which each of its positions has a tap.
    fn random(random: &mut Random) -> (Self, [usize; 2]) {
        let [size, stride, dilation] = [&[1, 2, 3, 3, 5], &[1, 1, 1, 2, 3], &[1, 1, 1, 1, 2]]
            .map(|choices| [(); 2].map(|()| pick(random, choices)));
        let pad = size.map(|size| random.random_range(0..size));
        let image =
            [0, 1].map(|axis| (size[axis] - 1) * dilation[axis] + random.random_range(1..7));
        (Self { size, stride, pad, dilation }, image)
    }

    fn positions(self, image: [usize; 2]) -> [usize; 2] {
        [0, 1].map(|axis| {
            let last =
                image[axis] + 2 * self.pad[axis] - 1 - (self.size[axis] - 1) * self.dilation[axis];
            (0..=last).step_by(self.stride[axis]).count()
        })
    }

    /// Each tap of the window at a `position` that lies in the `image`, and its pixel.
    fn taps(
        self,
        position: [usize; 2],
        image: [usize; 2],
    ) -> impl Iterator<Item = [[usize; 2]; 2]> {
        indices(self.size).filter_map(move |tap| {
            let [y, x] = [0, 1].map(|axis| {
                let padded = position[axis] * self.stride[axis] + tap[axis] * self.dilation[axis];
                padded.checked_sub(self.pad[axis]).filter(|&pixel| pixel < image[axis])
            });
            Some([tap, [y?, x?]])
        })
    }
}
