//! What a failed run says: whose fault it is, the index, the bound, and what nothing has written.

use kernweave::ErrorKind::Fault;
use kernweave::prelude::*;

use crate::providers::mocks::Mock;
use crate::support::*;

cases! {
    HOST: a_kernels_index_comes_with_its_bound, an_operations_index_comes_with_its_bound;
    CHECK: a_defect_in_a_merged_launch_names_its_own_kernel, a_panic_names_its_own_fused_function,
        a_use_of_an_unwritten_element_is_found, unwritten_elements_may_be_copied_and_passed_over,
        a_librarys_result_counts_as_written, each_trip_has_its_own_empty;
}

#[kernel]
fn fill(out: &mut Out<f32>, at: Index1) {
    out[at] = 1.0;
}

/// Eight elements, of which the first four are ones.
fn half_written(graph: &Graph) -> Tensor<'_> {
    let x = graph.empty(DType::F32, [8]);
    fill::launch(4, x);
    x
}

fn both_plans(device: &Device, graph: &Graph) -> [Plan; 2] {
    [true, false].map(|fuse| compiled(device, graph, &untimed().fuse(fuse)))
}

/// Only `check` gives the `index`, and the others say so.
#[track_caller]
fn assert_tells(device: &Device, graph: &Graph, index: &str, bound: &str) {
    for mut plan in both_plans(device, graph) {
        let told = match device.name() {
            "check" => format!(": the index is {index}, and {bound}"),
            _ => format!(": {bound}"),
        };
        let error = assert_error(plan.run(), Fault, &told).to_string();
        assert_eq!(error.contains("`check` device gives the index"), device.name() != "check");
    }
}

fn a_kernels_index_comes_with_its_bound(device: &Device) {
    #[kernel]
    fn reach(x: &View<f32, 2>, out: &mut Out<f32>, which: i32, at: Index1) {
        match which {
            0 => out[at + 5] = 1.0,
            1 => out[at] = x[[1, at + 3]],
            _ => {
                for nth in 0..9 {
                    out[at] = [1.0, 2.0][nth];
                }
            }
        }
    }
    let told =
        [("5", "the length is 4"), ("[1, 3]", "the shape is [2, 3]"), ("2", "the length is 2")];
    for (which, (index, bound)) in (0..).zip(told) {
        let graph = Graph::new();
        let out = graph.full(DType::F32, [4], 0);
        reach::launch(1, graph.full(DType::F32, [2, 3], 1), out, graph.scalar("which", which));
        graph.output("y", out);
        assert_tells(device, &graph, index, bound);
    }
}

fn an_operations_index_comes_with_its_bound(device: &Device) {
    let check = |index, bound, build: for<'g> fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>| {
        let graph = Graph::new();
        let at = constant(device, &graph, DType::I32, &[3], &[1.0, -7.0, 2.0]);
        graph.output("y", build(graph.full(DType::F32, [4], 1), at));
        assert_tells(device, &graph, index, bound);
    };
    check("-7", "the size is 4", |x, at| x.gather(at, 0));
    check("-7", "the size is 4", |x, at| x.scatter(at, 0, 0));
    check("-7", "the size is 4", |x, at| x.take_along_axis(at, 0));
    check("-7", "the size is 5", |_, at| at.one_hot(5));
    check("18446744073709551609", "the size is 4", |x, at| x.gather(at.cast(DType::U64), 0));
    check("2", "the last start that fits is 1", |x, at| x.slice_at(at.index(0, 2), 0, 3));
}

fn a_defect_in_a_merged_launch_names_its_own_kernel(device: &Device) {
    const LINE: u32 = line!();
    #[kernel]
    fn collide(x: &View<i64>, out: &mut Out<i64>, at: Index1) {
        out[0] = x[at];
    }
    let graph = Graph::new();
    let (x, out) = (graph.arange(4), graph.empty(DType::I64, [1]));
    graph.output("beside", graph.arange(9));
    let ((), launch) = (collide::launch(4, x, out), line!());
    graph.output("y", out);
    let mut plan = device.compile(&graph).unwrap();
    assert_eq!(plan.explain().tasks.len(), 1, "{}", plan.explain());
    let culprit = format!("thread 1 of group 0 at {}:{} writes", file!(), LINE + 3);
    let error = assert_error(plan.run(), Fault, &culprit).to_string();
    assert!(error.contains(&format!("::collide at {}:{launch}: a data race", file!())), "{error}");
}

fn a_panic_names_its_own_fused_function(device: &Device) {
    #[device]
    fn positive(x: i64) -> i64 {
        assert!(x > 0);
        x
    }
    let graph = Graph::new();
    graph.output("y", positive::map(graph.arange(4) * 2));
    assert_error(device.compile(&graph).unwrap().run(), Fault, "::positive at");
}

fn a_use_of_an_unwritten_element_is_found(device: &Device) {
    #[kernel]
    fn count(total: &mut View<f32>, _: Index1) {
        total.atomic_add(5, 1.0);
    }
    let check = |call: &str, element, build: for<'g> fn(&'g Graph) -> Tensor<'g>| {
        let graph = Graph::new();
        graph.output("y", build(&graph));
        for mut plan in both_plans(device, &graph) {
            let error = assert_error(plan.run(), Fault, "which nothing has written").to_string();
            assert!(error.contains(&format!("{call} at {}", file!())), "{error}");
            assert!(error.contains(&format!("uses element {element} of")), "{error}");
        }
    };
    check("sum", 4, |graph| half_written(graph).sum([0]));
    check("mul", 6, |graph| half_written(graph).slice(0, 6..) * 2);
    check("", 4, |graph| half_written(graph).copy().sum([0]));
    check("", 0, |graph| graph.empty(DType::F32, [8]) + 1);
    check("", 4, |graph| {
        let x = graph.empty(DType::F32, [8]);
        x.slice(0, ..4).assign(1);
        x.sum([0])
    });
    check("count", 5, |graph| {
        let x = half_written(graph);
        count::launch(1, x);
        x
    });
}

fn unwritten_elements_may_be_copied_and_passed_over(device: &Device) {
    let graph = Graph::new();
    let x = half_written(&graph);
    graph.output("whole", x);
    graph.output("turned", x.reshape([2, 4]).t());
    let chosen = graph.arange(8).lt(4).select(x, 0).sum([0]) * 2;
    let taken = x.gather(graph.arange(3), 0).sum([0]);
    graph.output("y", chosen + taken + x.copy().slice(0, ..4).sum([0]));
    assert_gives(device, &graph, &[15.0]);

    // Later temporaries take the places of these in the arena.
    let graph = Graph::new();
    let step = |sum, _| (half_written(&graph).slice(0, ..4) + sum).broadcast([200, 4]).max([0]);
    graph.output("y", (0..4).fold(graph.full(DType::F32, [4], 0), step));
    assert_gives(device, &graph, &[4.0; 4]);
}

fn a_librarys_result_counts_as_written(device: &Device) {
    // It negates what it copies, which shows that it ran.
    let (device, _cache) = Mock::taking("copy").on(device);
    let graph = Graph::new();
    let x = half_written(&graph);
    x.slice(0, 4..).assign(constant(&device, &graph, DType::F32, &[4], &[3.0; 4]));
    graph.output("y", x.sum([0]));
    assert_eq!(run_for_y(&mut compiled(&device, &graph, &untimed().provider("mock"))), [-8.0]);
}

fn each_trip_has_its_own_empty(device: &Device) {
    #[kernel]
    fn fill_until(out: &mut Out<f32>, trip: i32, until: i32, at: Index1) {
        if trip < until {
            out[at] = 1.0;
        }
    }
    let run = |until: i32, is_inside: bool| {
        let graph = Graph::new();
        let (trip, total) = (graph.full(DType::I32, [], 0), graph.full(DType::F32, [], 0));
        let outer = graph.empty(DType::F32, [4]);
        let body = || {
            let x = if is_inside { graph.empty(DType::F32, [4]) } else { outer };
            fill_until::launch(4, x, trip, until);
            total.assign(total + x.sum([0]));
            trip.assign(trip + 1);
        };
        let trips = graph.repeat_while(9, || trip.lt(3), body);
        graph.output("y", total + trips.cast(DType::F32));
        let mut plan = device.compile(&graph).unwrap();
        plan.run().map(|()| output_values(&plan, "y"))
    };
    assert_eq!(run(3, true).unwrap(), [15.0]);
    assert_eq!(run(1, false).unwrap(), [15.0]);
    assert_error(run(1, true), Fault, "which nothing has written");
    assert_error(run(0, false), Fault, "which nothing has written");
}
