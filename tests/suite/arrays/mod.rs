//! The operations that are made of others, each against its definition on plain arrays of `f64`.

mod einsum;
mod images;
mod shapes;
mod statistics;

use einsum::*;
use images::*;
use kernweave::ErrorKind::{Argument, Fault, Shape, Type};
use kernweave::prelude::*;
use kernweave::provider::Layout;
use rand::RngExt;
use rand::seq::SliceRandom;
use shapes::*;
use statistics::*;

use crate::support::*;

cases! {
    EVERY: elements_go_where_numpy_puts_them, indices_pick_count_and_add, long_segments_keep_their_precision, uneven_segments_are_each_added_once,
        statistics_match_their_definitions, statistics_keep_special_values, random_numbers_have_their_distributions,
        convolutions_match_their_definitions, images_are_normalised_and_resized, equations_match_their_sums,
        padding_is_zero_of_any_type_and_a_new_tensor, convolutions_cost_what_their_results_do;
    SM_90: rolls_and_windows_leave_no_temporary;
    CHECK: bad_calls_say_what_is_wrong, calls_by_name_reach_what_methods_do;
}

/// Values in row-major order.
#[derive(Clone)]
pub struct Array {
    shape: Vec<usize>,
    values: Vec<f64>,
}

impl Array {
    fn from_fn(shape: &[usize], mut element: impl FnMut(&[usize]) -> f64) -> Self {
        Self { shape: shape.to_vec(), values: places(shape).map(|at| element(&at)).collect() }
    }

    fn at(&self, place: &[usize]) -> f64 {
        self.values[place.iter().zip(&self.shape).fold(0, |at, (place, size)| at * size + place)]
    }

    /// The element whose place differs from this one only along `axis`.
    fn beside(&self, place: &[usize], axis: usize, position: usize) -> f64 {
        self.at(&with(place, axis, position))
    }

    /// `reduce` of each row along `axis`, which the result does not have.
    fn reduced(&self, axis: usize, reduce: impl Fn(&[f64]) -> f64) -> Self {
        let kept = Self::from_fn(&with(&self.shape, axis, 1), |at| reduce(&self.row(at, axis)));
        Self { shape: [&self.shape[..axis], &self.shape[axis + 1..]].concat(), ..kept }
    }

    fn row(&self, place: &[usize], axis: usize) -> Vec<f64> {
        (0..self.shape[axis]).map(|it| self.beside(place, axis, it)).collect()
    }
}

fn with(sizes: &[usize], axis: usize, size: usize) -> Vec<usize> {
    [&sizes[..axis], &[size], &sizes[axis + 1..]].concat()
}

fn places(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> + use<> {
    let dense = Layout::dense(shape);
    (0..dense.len()).map(move |at| dense.axes().map(|(size, stride)| at / stride % size).collect())
}

/// One graph, with many results to check.
pub struct Trial<'g> {
    device: &'g Device,
    graph: &'g Graph,
    random: Random,
    expected: Vec<(String, DType, Array)>,
}

impl<'g> Trial<'g> {
    /// Runs what `build` adds, once for each seed.
    fn sweep(device: &Device, count: u64, build: impl for<'t> Fn(&mut Trial<'t>, u64)) {
        for seed in seeds(if device.name() == "check" { count } else { count.div_ceil(6) }) {
            let graph = Graph::new();
            let mut trial =
                Trial { device, graph: &graph, random: random(seed), expected: Vec::new() };
            build(&mut trial, seed);
            let mut plan = compiled(device, &graph, &untimed());
            trial.expected.iter().for_each(|(name, ..)| poison(plan.output(name).unwrap()));
            plan.run().unwrap();
            for (name, dtype, expected) in trial.expected {
                let (actual, context) =
                    (output_values(&plan, &name), (seed, name, dtype, &expected.shape));
                match dtype.is_float()
                    && expected.values.iter().any(|it| it.fract() != 0.0 || it.abs() > 256.0)
                {
                    true => assert_close(&actual, &expected.values, dtype, context),
                    false => assert_same(&actual, &expected.values, context),
                }
            }
        }
    }

    /// Random values, whose axes lie in a random order.
    fn tensor(&mut self, dtype: DType, shape: &[usize]) -> (Tensor<'g>, Array) {
        let dtype = at_most(self.device, dtype);
        let array =
            Array { shape: shape.to_vec(), values: draw(&mut self.random, dtype, shape, 3.0) };
        (self.holding(dtype, &array), array)
    }

    fn holding(&mut self, dtype: DType, array: &Array) -> Tensor<'g> {
        let mut order = Vec::from_iter(0..array.shape.len());
        order.shuffle(&mut self.random);
        let back = Vec::from_iter(
            (0..order.len()).map(|axis| order.iter().position(|&it| it == axis).unwrap()),
        );
        let permuted =
            |sizes: &[usize], axes: &[usize]| Vec::from_iter(axes.iter().map(|&axis| sizes[axis]));
        let stored =
            Array::from_fn(&permuted(&array.shape, &order), |at| array.at(&permuted(at, &back)));
        constant(self.device, self.graph, dtype, &stored.shape, &stored.values).permute(back)
    }

    fn sizes<const N: usize>(&mut self, among: &[usize]) -> [usize; N] {
        [(); N].map(|()| pick(&mut self.random, among))
    }

    fn below(&mut self, end: usize) -> usize {
        self.random.random_range(0..end)
    }

    fn expect(&mut self, name: &str, actual: Tensor<'g>, expected: Array) {
        assert_eq!(
            (self.graph.mistake().map(|it| it.to_string()), actual.shape()),
            (None, expected.shape.clone()),
            "{name}"
        );
        self.graph.output(name, actual);
        self.expected.push((name.to_owned(), actual.dtype(), expected));
    }
}

fn bad_calls_say_what_is_wrong(device: &Device) {
    let refused = |kind, text: &str, build: for<'g> fn(Tensor<'g>) -> Tensor<'g>| {
        let graph = Graph::new();
        graph.output("y", build(graph.full(DType::F32, [2, 3], 1)));
        assert_error(device.compile(&graph).and_then(|mut plan| plan.run()), kind, text);
    };
    refused(Shape, "has 6 numbers", |x| x.pad([[1, 1]; 3], 0));
    refused(Shape, "no element to pad with", |x| x.slice(0, ..0).pad([[1, 1]], Padding::Wrap));
    refused(Argument, "one of", |x| {
        x.graph().call(
            "pad",
            &[x.into()],
            Attributes::new().with("pad_width", 1).with("mode", "mirror"),
        )[0]
    });
    refused(Argument, "no effect", |x| {
        let edge = Attributes::new().with("pad_width", 1).with("mode", "edge");
        x.graph().call("pad", &[x.into()], edge.with("constant_values", 3))[0]
    });
    refused(Shape, "differ", |x| x.stack(&[x.t()], 0));
    refused(Shape, "does not fit", |x| x.sliding_window_view([4], [1]));
    refused(Shape, "is no matrix", |x| x.flatten().tril(0));
    refused(Shape, "both axes", |x| x.diagonal(0, [1, 1]));
    refused(Shape, "do not fit", |x| x.take_along_axis(x.t().argsort(0), 0));
    refused(Fault, "out of range", |x| (-x).cast(DType::I32).one_hot(4));
    refused(Fault, "out of range", |x| x.cast(DType::I32).bincount(None, 1));
    refused(Shape, "is no list", |x| x.searchsorted(1));
    refused(Type, "floats", |x| x.cast(DType::I32).var([0]));
    refused(Type, "whole literal", |x| x.cast(DType::I32).pow(-1));
    refused(Type, "takes numbers, not bool", |x| x.gt(0).pow(0));
    refused(Type, "takes numbers, not bool", |x| x.gt(0).pow(1));
    refused(Argument, "no integer", |x| x.graph().integers(3..3, [1], 0));
    refused(Argument, "names 1 operands", |x| x.einsum(&[x], "ij->i"));
    refused(Argument, "which has 2 axes", |x| x.einsum(&[], "ijk"));
    refused(Argument, "`k` is repeated, or in no operand", |x| x.einsum(&[], "ij->k"));
    refused(Shape, "`j` has the sizes 3 and 2", |x| x.einsum(&[x], "ij,jk"));
    refused(Shape, "1 and 3 in one operand", |x| x.slice(0, ..1).einsum(&[], "ii"));
    refused(Shape, "3 axes", |x| x.conv1d(x, Conv::new()));
    refused(Shape, "f32[1, 3, 2, 1, 1] take 3 channels", |x| {
        x.reshape([1, 2, 3, 1, 1]).conv3d(x.reshape([1, 3, 2, 1, 1]), Conv::new())
    });
    refused(Shape, "spans [5] elements", |x| {
        x.insert_axis(0).conv1d(x.insert_axis(0), Conv::new().dilation([2]))
    });
    refused(Shape, "for 3 channels", |x| x.group_norm(2, x.index(0, 0), x.index(0, 0), 1e-5));
    refused(Shape, "cannot take the size", |x| x.interpolate([4], Interpolation::Linear));
}

fn calls_by_name_reach_what_methods_do(device: &Device) {
    let (graph, none) = (Graph::new(), Attributes::new);
    let range = graph.call("arange", &[], none().with("len", 4))[0].cast(DType::F32);
    let written = graph.call(
        "assign_at",
        &[range.copy().into(), 2.into(), range.slice(0, ..1).into()],
        none(),
    )[0];
    // With equal scores, a query gives the mean of the values that it sees.
    let [queries, keys] = [2, 4].map(|len| graph.full(DType::F32, [1, 1, len, 1], 0));
    let operands = [queries, keys, range.reshape([1, 1, 4, 1])].map(Into::into);
    let flags = ["causal", "query_start", "key_len"]
        .into_iter()
        .fold(none(), |all, flag| all.with(flag, true));
    let positions = [1, 2].map(|it| graph.full(DType::I32, [], it).into());
    let seen = graph.call("attention", &[&operands[..], &positions].concat(), flags)[0];
    graph.output("y", written.concat(&[seen.flatten()], 0));
    assert_gives(device, &graph, &[0.0, 1.0, 0.0, 3.0, 0.5, 0.5]);
}
