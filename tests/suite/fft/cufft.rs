//! What the `cufft` provider takes, in both of its forms.

use kernweave::prelude::*;
use kernweave::provider::host::OfferParts;

use super::problem::Problem;
use super::reference::Kind;
use super::{assert_outputs, drawn, filter, random_graph};
use crate::gemm::steered;
use crate::support::*;

cases! {
    CUFFT: a_filter_is_one_step_with_callbacks, kernels_stand_in_for_callbacks,
        callbacks_follow_a_new_binding, callbacks_take_every_type, a_filter_in_place_is_one_step,
        a_load_needs_no_operand;
    CHECK: offers_take_the_work_around_a_transform, every_transform_in_a_random_graph_gets_an_offer,
        only_a_chain_is_offered_in_place;
    NVRTC: the_code_around_a_transform_compiles;
}

fn pinned() -> Options {
    untimed().provider("cufft")
}

#[track_caller]
fn assert_has_callbacks(plan: &Plan) {
    let mut tasks = plan.explain().tasks.iter();
    assert!(tasks.all(|task| task.label.ends_with("with callbacks")), "{}", plan.explain());
}

fn a_filter_is_one_step_with_callbacks(device: &Device) {
    for (dtype, shape) in [(DType::F32, [64, 4096]), (DType::F64, [1, 45])] {
        let (graph, expected) = filter(device, dtype, shape);
        let mut plan = compiled(device, &graph, &pinned());
        assert_eq!(tasks(&plan), ["cufft: mul rfft mul irfft abs"]);
        assert_has_callbacks(&plan);
        assert_outputs(&mut plan, &[("y", &expected)], ());
        assert_eq!(plan.graphs_launched(), 1);
    }
}

/// Callbacks rank first, so the other sweeps seldom reach the second form.
fn kernels_stand_in_for_callbacks(device: &Device) {
    let device = steered::open(device, "cufft", None, |_, _, offers| {
        offers
            .iter_mut()
            .for_each(|it| it.candidates.retain(|it| !it.label.ends_with("callbacks")));
    });
    for seed in seeds(60) {
        let problem = Problem::random(seed);
        let (graph, expected) = problem.build(&device);
        let mut plan = compiled(&device, &graph, &untimed().provider(steered::NAME));
        assert_outputs(&mut plan, &[("y", &expected)], problem);
    }
    for seed in seeds(20) {
        let graph = random_graph(&device, seed);
        let [fused, apart] =
            [untimed().provider(steered::NAME), untimed().provider("jit").fuse(false)]
                .map(|options| run_for_y(&mut compiled(&device, &graph, &options)));
        assert_close(&fused, &apart, DType::F32, seed);
    }
}

fn callbacks_follow_a_new_binding(device: &Device) {
    let graph = Graph::new();
    graph.output("y", (graph.input("x", DType::F32, [64]) * 2.0).rfft([0]).real());
    let mut plan = compiled(device, &graph, &pinned());
    assert_has_callbacks(&plan);
    let inputs = [1.0, 3.0].map(|value| (value, filled(device, DType::F32, &[64], value)));
    for (value, x) in &inputs {
        plan.bind("x", x).unwrap();
        plan.bind("y", &device.zeros(DType::F32, [33]).unwrap()).unwrap();
        assert_eq!(run_for_y(&mut plan)[0], 128.0 * value);
    }
}

/// The output `y` is the transform of ones, whose input and result pass through every real type.
fn through_every_type(device: &Device) -> Graph {
    let graph = Graph::new();
    let types = DType::ALL.iter().copied().filter(|dtype| !dtype.is_complex());
    let ones = |dtype| graph.buffer(&filled(device, dtype, &[16], 1.0)).cast(DType::F32);
    let mut product = ones(DType::F32);
    for (nth, dtype) in types.enumerate() {
        if nth % 2 == 0 {
            product *= ones(dtype);
        } else {
            let spectrum = ones(dtype).rfft([0]).abs();
            graph.output(&dtype.to_string(), spectrum.cast(dtype));
        }
    }
    graph.output("y", product.rfft([0]).abs().gt(1.0));
    graph
}

fn callbacks_take_every_type(device: &Device) {
    let mut plan = compiled(device, &through_every_type(device), &pinned());
    assert_has_callbacks(&plan);
    let only_first = |value| Vec::from_iter([value].into_iter().chain([0.0; 8]));
    assert_eq!(run_for_y(&mut plan), only_first(1.0));
    let written = DType::ALL.iter().filter(|dtype| !dtype.is_complex()).skip(1).step_by(2);
    let outputs = written.map(|dtype| plan.output(&dtype.to_string()).unwrap());
    outputs.for_each(|output| {
        assert_close(&values(output), &only_first(16.0), DType::F32, output.dtype())
    });
}

/// The output `y` is the transform of 16 twos, which are never in memory.
fn of_literals() -> Graph {
    let graph = Graph::new();
    graph.output("y", graph.full(DType::F32, [16], 2.0).rfft([0]).real());
    graph
}

fn a_load_needs_no_operand(device: &Device) {
    let mut plan = compiled(device, &of_literals(), &pinned());
    assert_eq!(tasks(&plan), ["cufft: copy rfft real"]);
    let expected = Vec::from_iter([32.0].into_iter().chain([0.0; 8]));
    assert_close(&run_for_y(&mut plan), &expected, DType::F32, ());
}

/// Doubles four rows of a buffer of five by way of their spectra, and writes them from row `to` on.
fn doubling(rows: &Buffer, to: usize) -> Graph {
    let graph = Graph::new();
    let x = graph.buffer(rows);
    let doubled = (x.slice(0, ..4).rfft([1]) * 2.0).irfft([1], x.shape()[1]);
    x.slice(0, to..to + 4).assign(doubled);
    graph
}

fn a_filter_in_place_is_one_step(device: &Device) {
    const N: usize = 4096;
    let start = draw(&mut random(1), DType::F32, &[5, N], 1.0);
    for (to, steps) in [(0, 1), (1, 2)] {
        let rows = upload(device, DType::F32, &[5, N], &start);
        let mut plan = compiled(device, &doubling(&rows, to), &pinned());
        assert_eq!(tasks(&plan).len(), steps, "{}", plan.explain());
        assert_has_callbacks(&plan);
        plan.run().unwrap();
        let mut expected = start.clone();
        expected.splice(to * N..(to + 4) * N, start[..4 * N].iter().map(|x| x * 2.0));
        assert_close(&values(&rows), &expected, DType::F32, to);
    }
}

fn only_a_chain_is_offered_in_place(device: &Device) {
    let rows = device.zeros(DType::F32, [5, 8]).unwrap();
    let exact = offers(device, &doubling(&rows, 0));
    assert_eq!((exact[0].tasks.len(), &exact[0].in_place[..]), (4, &exact[0].operands[..1]));
    assert!(exact[1..].iter().all(|offer| offer.in_place.is_empty()));

    // With no chain, each transform keeps its callbacks.
    let shifted = offers(device, &doubling(&rows, 1));
    let sizes = shifted.iter().map(|it| [it.tasks.len(), it.in_place.len(), it.candidates.len()]);
    assert_eq!(Vec::from_iter(sizes), [[2, 0, 2], [1, 0, 1], [2, 0, 2], [1, 0, 1]]);
}

fn offers(device: &Device, graph: &Graph) -> Vec<OfferParts> {
    steered::offers(device, "cufft", graph, &untimed())
}

fn offers_take_the_work_around_a_transform(device: &Device) {
    // The tasks, operands and candidates of each.
    let sizes = |graph: &Graph| {
        let size = |it: &OfferParts| [it.tasks.len(), it.operands.len(), it.candidates.len()];
        Vec::from_iter(offers(device, graph).iter().map(size))
    };
    let filter = filter(device, DType::F32, [2, 8]).0;
    assert_eq!(sizes(&filter), [[5, 4, 2], [3, 4, 1], [1, 2, 1], [2, 2, 1], [1, 2, 1]]);

    // The only operand is the output.
    assert_eq!(sizes(&of_literals())[0], [3, 1, 2]);

    // Over two axes: each axis with its neighbour and without, and then the same for the whole.
    let graph = Graph::new();
    let (x, _) = drawn(device, &graph, DType::C32, &[4, 4]);
    graph.output("y", Kind::Fft.apply(x * 2.0, &[0, 1], 4).abs());
    assert_eq!(sizes(&graph), [[2, 2, 2], [1, 2, 1], [2, 2, 2], [1, 2, 1], [3, 2, 2], [1, 2, 1]]);

    // An input that is needed again, and a reader in another order, stay outside.
    let graph = Graph::new();
    let doubled = drawn(device, &graph, DType::C32, &[4, 4]).0 * 2.0;
    graph.output("y", doubled.fft([1]).t() + doubled);
    assert_eq!(sizes(&graph), [[1, 2, 1]]);
}

fn every_transform_in_a_random_graph_gets_an_offer(device: &Device) {
    for seed in seeds(300) {
        let graph = random_graph(device, seed);
        let steps = tasks(&compiled(device, &graph, &untimed().provider("jit").fuse(false)));
        let transforms = steps.iter().filter(|step| step.ends_with("fft")).count();
        let bare = offers(device, &graph).iter().filter(|offer| offer.tasks.len() == 1).count();
        assert!(bare >= transforms, "seed {seed}: {bare} offers for {steps:?}");
    }
}

fn the_code_around_a_transform_compiles(device: &Device) {
    let graphs = seeds(8).map(|seed| Problem::random(seed).build(device).0);
    let chosen = [through_every_type(device), filter(device, DType::F32, [2, 8]).0, of_literals()];
    for graph in graphs.chain(chosen) {
        for candidate in offers(device, &graph).iter().flat_map(|offer| &offer.candidates) {
            steered::compile("cufft", &steered::gpu(9, 0), &candidate.config);
        }
    }
}
