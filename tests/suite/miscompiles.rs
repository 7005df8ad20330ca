//! Right kernels that some compiler gets wrong unless we steer it.

use kernweave::Integer;
use kernweave::prelude::*;

use crate::support::*;

cases! {
    EVERY: a_complement_survives_a_branch_that_tells_its_operand, a_cast_to_an_integer_has_no_negative_zero,
        long_signed_sums_are_exact, a_complement_survives_at_every_width,
        one_chain_of_f64_products_keeps_every_term, a_kernel_that_crashes_a_vectoriser_still_runs;
}

/// Tuning's reference, in `f64`, is what crashes GCC 12 with AVX-512.
fn a_kernel_that_crashes_a_vectoriser_still_runs(device: &Device) {
    let (graph, data) = (Graph::new(), Vec::from_iter((0..20).map(f64::from)));
    let x = graph.buffer(&upload(device, DType::F32, &[5, 4], &data));
    graph.output("y", x.matmul(x.t()));
    let transposed = Vec::from_iter((0..20).map(|at| data[at % 5 * 4 + at / 5]));
    assert_eq!(
        run_for_y(&mut device.compile(&graph).unwrap()),
        product(&data, &transposed, [5, 5, 4])
    );
}

fn a_complement_survives_a_branch_that_tells_its_operand(device: &Device) {
    #[kernel]
    fn mix(x: &View<i64>, y: &mut View<i64>, group: Group) {
        let own = x[group.thread()];
        // The optimiser finds the second complement by itself.
        let (written, implied) = (!own, -1 - own);
        if x[32] > 3 {
            y[group.thread() + 3] = x[33] ^ written;
        }
        group.barrier();
        if own == 0 {
            y[0] = x[34] ^ written;
            y[1] = x[35] & implied;
            y[2] = x[36] | implied;
        }
    }
    let graph = Graph::new();
    let x = graph.buffer(&device.upload(&(0..37).collect::<Vec<i64>>(), [37]).unwrap());
    let y = graph.buffer(&device.zeros(DType::I64, [35]).unwrap());
    mix::launch(Grid::linear(1, 32), x, y);
    graph.output("y", y.slice(0, ..3));
    assert_eq!(evaluate(device, &graph), [-35.0, 35.0, -1.0]);
}

fn a_complement_survives_at_every_width(device: &Device) {
    #[kernel]
    fn keep<T: Integer>(t: &View<T>, r: &View<T>, y: &mut View<T>, at: Index1) {
        let n = !t[at];
        y[at] = n;
        if t[at] == T::ZERO {
            y[at] = r[at] & n;
        }
    }
    macro_rules! check {
        ($($ty:ty),*) => {$(
            let graph = Graph::new();
            let [t, r, y] = [[0, 1, 0, 5], [7, 7, 9, 9], [0; 4]]
                .map(|values| graph.buffer(&device.upload::<$ty>(&values, [4]).unwrap()));
            keep::launch::<$ty>(4, t, r, y);
            graph.output("y", y);
            let mut plan = device.compile(&graph).unwrap();
            plan.run().unwrap();
            assert_eq!(plan.read::<$ty>("y").unwrap(), [7, !1, 9, !5], stringify!($ty));
        )*};
    }
    check!(i8, u8, i16, u16, i32, u32, i64, u64);
}

fn a_cast_to_an_integer_has_no_negative_zero(device: &Device) {
    #[device]
    fn over_whole_part(x: f32) -> f32 {
        1.0 / (x as i16) as f32
    }
    let graph = Graph::new();
    graph.output(
        "y",
        over_whole_part::map(graph.buffer(&upload(device, DType::F32, &[3], &[-0.25, 0.25, -2.5]))),
    );
    assert_eq!(evaluate(device, &graph), [f64::INFINITY, f64::INFINITY, -0.5]);
}

fn long_signed_sums_are_exact(device: &Device) {
    for (dtype, expected) in
        [(DType::I32, 25957.0), (DType::I64, 25957.0), (DType::I16, 25957.0), (DType::I8, 101.0)]
    {
        let graph = Graph::new();
        graph.output(
            "y",
            graph
                .buffer(&upload(device, dtype, &[1, 514], &[1.0, 100.0].repeat(257)))
                .sum_to([1], dtype),
        );
        assert_eq!(evaluate(device, &graph), [expected], "{dtype}");
    }
}

/// On tensor cores, CUDA 13.0 starts a trip of this loop before the last one's sum has arrived.
fn one_chain_of_f64_products_keeps_every_term(device: &Device) {
    let (graph, dtype) = (Graph::new(), at_most(device, DType::F64));
    let a = graph.buffer(&upload(device, dtype, &[16, 72], &[1.0; 16 * 72]));
    let b = graph.buffer(&upload(device, dtype, &[73, 1], &Vec::from_iter((0..73).map(f64::from))));
    graph.output("y", a.matmul(b.slice(0, 1..)));
    for mut plan in sweep_plans(device, &graph, 0) {
        assert_eq!(run_for_y(&mut plan), [72.0 * 73.0 / 2.0; 16], "{}", plan.explain());
    }
}
