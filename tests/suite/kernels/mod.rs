//! Launches and device functions in a graph.

pub mod findings;
pub mod groups;
pub mod panics;

use kernweave::ErrorKind::{Access, Compile, Fault, Shape, Type, Unavailable};
use kernweave::prelude::*;

use crate::support::*;

cases! {
    EVERY: a_kernel_runs_between_library_calls, a_load_does_not_move_past_a_store,
        strided_views_and_wide_elements_are_addressed, a_device_function_fuses_like_a_built_in,
        a_printing_kernel_is_kept, rusts_rules_hold_where_c_has_others,
        f64_is_exact_or_refused_by_name;
    COMPILED: a_launch_may_pass_65535_groups_on_any_axis, a_race_stays_within_its_buffer;
    CHECK: wrong_arguments_are_refused, the_checker_finds_what_hardware_hides;
}

#[device]
fn soft_cap(x: f32, cap: f32) -> f32 {
    cap * (x / cap).tanh()
}

#[kernel]
fn scale_rows<T: Float>(matrix: &mut View<T, 2>, first: T, step: T, [row, column]: Index2) {
    matrix[[row, column]] *= first + step * row.cast::<T>();
}

fn a_kernel_runs_between_library_calls(device: &Device) {
    let graph = Graph::new();
    let ones = graph.constant(&filled(device, DType::F32, &[3, 3], 1.0));
    let square = ones.matmul(ones);
    scale_rows::launch::<f32>([2, 3], square, 1.0, graph.scalar("step", 10.0_f32));
    graph.output("y", square.matmul(ones));
    for mut plan in plans(device, &graph) {
        assert_eq!(run_for_y(&mut plan), [[9.0; 3], [99.0; 3], [9.0; 3]].concat());
        plan.set("step", 1.0_f32).unwrap();
        assert_eq!(run_for_y(&mut plan)[3], 18.0);
    }
}

fn a_load_does_not_move_past_a_store(device: &Device) {
    #[kernel]
    fn cross(pair: &mut View<i32>, _: Index1) {
        let (first, second) = (pair[0], pair[1]);
        pair[1] = 10 * first;
        pair[0] = 10 * second;
    }
    let graph = Graph::new();
    let pair = graph.constant(&device.upload(&[1, 2], [2]).unwrap()).copy();
    cross::launch(1, pair);
    graph.output("y", pair);
    assert_gives(device, &graph, &[20.0, 10.0]);
}

/// Each number comes once from memory and once as a literal, which the builder or a compiler folds.
fn rusts_rules_hold_where_c_has_others(device: &Device) {
    #[derive(Clone, Copy, Data)]
    struct Pixel {
        red: u8,
        green: u8,
    }
    #[device]
    fn results(large: u16, pixel: Pixel, most: i32, [over, infinite, nan]: [f32; 3]) -> [f32; 7] {
        [
            (large > 5) as u8 as f32,
            pixel.green as f32,
            (most + 1) as f32,
            over as u8 as f32,
            nan as i64 as f32,
            infinite,
            nan,
        ]
    }
    #[kernel]
    fn rules(
        large: &View<u16>,
        pixels: &View<Pixel>,
        most: &View<i32>,
        floats: &View<[f32; 3]>,
        out: &mut Out<[f32; 7]>,
        last: &mut Out<i32>,
        _: Index1,
    ) {
        out[0] = results(large[0], pixels[0], most[0], floats[0]);
        let pixel = Pixel { red: 0, green: 255 };
        out[1] = results(40000, pixel, i32::MAX, [300.0, f32::INFINITY, f32::NAN]);
        for i in 0..=2 {
            last[0] = i;
        }
    }
    let graph = Graph::new();
    let given = |dtype, shape: &[usize], values| constant(device, &graph, dtype, shape, values);
    let (out, last) = (graph.empty(DType::F32, [2, 7]), graph.empty(DType::I32, [1]));
    rules::launch(
        1,
        given(DType::U16, &[1], &[40000.0]),
        given(DType::U8, &[1, 2], &[0.0, 255.0]),
        given(DType::I32, &[1], &[i32::MAX as f64]),
        given(DType::F32, &[1, 3], &[300.0, f64::INFINITY, f64::NAN]),
        out,
        last,
    );
    graph.output("y", out);
    graph.output("last", last);
    let expected = [1.0, 255.0, i32::MIN.into(), 255.0, 0.0, f64::INFINITY, f64::NAN].repeat(2);
    for mut plan in plans(device, &graph) {
        assert_same(&run_for_y(&mut plan), &expected, plan.explain());
        assert_eq!(plan.read::<i32>("last").unwrap(), [2]);
    }
}

fn f64_is_exact_or_refused_by_name(device: &Device) {
    #[device]
    fn excess(x: f64) -> i64 {
        ((x - 1.0) * 1e15) as i64
    }
    let graph = Graph::new();
    // In f32 the first would be 1.
    let x = constant(device, &graph, DType::F64, &[2], &[1.0 + 0.5_f64.powi(40), f64::NAN]);
    graph.output("y", excess::map(x));
    if has_type(device, DType::F64) {
        return assert_gives(device, &graph, &[909.0, 0.0]);
    }
    for options in variants(device) {
        assert_error(device.compile_with(&graph, &options), Unavailable, "has no f64");
    }
}

fn a_launch_may_pass_65535_groups_on_any_axis(device: &Device) {
    #[kernel]
    fn number(out: &mut Out<u32, 2>, at: Index2) {
        out[at] = (at[0] * out.shape()[1] + at[1]) as u32;
    }
    for shape in [[2_097_153, 8], [8, 2_097_153]] {
        let (graph, buffer) = (Graph::new(), device.zeros(DType::U32, shape).unwrap());
        number::launch(shape, graph.buffer(&buffer));
        // The emulator takes seconds over each run.
        let timed = (device.name() != "emulator").then(Options::new);
        for options in timed.into_iter().chain([untimed().fuse(false).capture(false)]) {
            poison(&buffer);
            compiled(device, &graph, &options).run().unwrap();
            assert!(buffer.read::<u32>().unwrap().into_iter().eq(0..8 * 2_097_153));
        }
    }
}

fn strided_views_and_wide_elements_are_addressed(device: &Device) {
    #[derive(Clone, Copy, Data)]
    struct Point {
        x: f32,
        y: f32,
        rest: [f32; 2],
    }
    #[kernel]
    fn mix(
        points: &View<Point, 2>,
        signs: &View<bool, 3>,
        out: &mut Out<kernweave::c32, 3>,
        [i, j, k]: Index3,
    ) {
        // SAFETY: the launch has the shape of `signs`.
        let (point, negative) = (points[[i, j]], unsafe { signs.get_unchecked([i, j, k]) });
        out[[i, j, k]] =
            kernweave::c32::new(if negative { -point.x } else { point.y }, point.rest[k]);
    }
    let (graph, data) = (Graph::new(), (0..5 * 3 * 4).map(f64::from).collect::<Vec<_>>());
    let points = graph.constant(&upload(device, DType::F32, &[5, 3, 4], &data)).permute([1, 0, 2]);
    let (signs, out) = (
        graph.constant(&device.upload(&[true, false], [2]).unwrap()),
        graph.empty(DType::C32, [3, 5, 2]),
    );
    mix::launch([3, 5, 2], points, signs.broadcast([3, 5, 2]), out);
    graph.output("y", out);
    let starts = (0..15).map(|at| f64::from(at % 5 * 12 + at / 5 * 4));
    assert_eq!(
        evaluate(device, &graph),
        starts.flat_map(|x| [-x, x + 2.0, x + 1.0, x + 3.0]).collect::<Vec<_>>()
    );
}

fn a_device_function_fuses_like_a_built_in(device: &Device) {
    // Under a built-in's name it is still the user's function, and no library may take it for its own.
    #[device]
    fn relu<T: Numeric>(x: T, shift: i32) -> T {
        x + shift.cast()
    }
    let (graph, x) = (Graph::new(), draw(&mut random(16), DType::BF16, &[16, 16], 1.0));
    let tensor = graph.constant(&upload(device, DType::BF16, &[16, 16], &x));
    let y =
        soft_cap::map(relu::map::<f32>(tensor.matmul(tensor), -1), graph.scalar("cap", 2.0_f32));
    assert_eq!(y.dtype(), DType::BF16);
    graph.output("y", y);
    let fused = jit(device, &graph);
    assert_eq!(tasks(&fused), ["jit: matmul suite::kernels::relu suite::kernels::soft_cap"]);
    let expected: Vec<f64> = product(&x, &x, [16; 3])
        .iter()
        .map(|&sum| soft_cap(relu(sum as f32, -1), 2.0).into())
        .collect();
    plans(device, &graph).for_each(|mut plan| {
        assert_close(&run_for_y(&mut plan), &expected, DType::BF16, plan.explain())
    });
}

/// `scripts/oclgrind` also takes this as proof that races are being looked for.
fn a_race_stays_within_its_buffer(device: &Device) {
    #[kernel]
    fn scramble(x: &mut View<u32>, at: Index1) {
        x[0] = at as u32 + 1;
    }
    let (graph, x) = (Graph::new(), device.zeros(DType::U32, [3]).unwrap());
    scramble::launch(64, graph.buffer(&x).slice(0, 1..2));
    device.compile(&graph).unwrap().run().unwrap();
    assert!(matches!(x.read::<u32>().unwrap()[..], [0, 1..=64, 0]));
}

fn a_printing_kernel_is_kept(device: &Device) {
    #[kernel]
    fn report(x: &View<f32>, at: Index1) {
        println!("{{\"100%\"}} é {at} {:.2} {} {}", x[at], -3_i8, x[at] > 0.0);
    }
    // Only another process can see what is printed.
    if !in_child() {
        let output = output_of_child(&format!(
            "{}::kernels::a_printing_kernel_is_kept",
            hardware_name(device).trim_end_matches(":0")
        ));
        return assert!(
            output.contains("{\"100%\"} é 0 1.50 -3 true\n{\"100%\"} é 0 -2.00 -3 false\n"),
            "{output}"
        );
    }
    let graph = Graph::new();
    [1.5, -2.0].into_iter().for_each(|value| report::launch(1, graph.full(DType::F32, [1], value)));
    device.compile(&graph).unwrap().run().unwrap();
}

#[kernel]
fn flawed(x: &View<f32>, out: &mut View<f32>, flaw: u32, group: Group) {
    let (thread, mut shared) = (group.thread(), group.shared::<f32, 1>([group.size() + 1]));
    shared[thread] = x[thread];
    if flaw == 2 && thread >= 5 {
        return;
    }
    if flaw != 1 {
        group.barrier();
    }
    if flaw == 6 {
        shared[thread] = 0.0;
    }
    let mut value = shared[if flaw == 3 { group.size() } else { thread ^ 1 }];
    if flaw == 4 && thread != 9 {
        value = group.warp_sum(value);
    }
    out[if flaw == 5 { thread } else { group.global() }] = value;
}

fn the_checker_finds_what_hardware_hides(device: &Device) {
    let run = |flaw| {
        let graph = Graph::new();
        let out = graph.empty(DType::F32, [64]);
        flawed::launch(Grid::linear(2, 32), graph.full(DType::F32, [32], 1), out, flaw);
        graph.output("y", out);
        device.compile(&graph).unwrap().run()
    };
    run(0).unwrap();
    let reports = [
        (1, "thread 0 of group 0 at tests/suite/kernels/mod.rs:"),
        (2, "waits for thread 5 of group 0"),
        (6, "a data race on element 1 of shared memory"),
        (3, "reads element 32 of shared memory that nothing has written"),
        (4, "a divergent warp operation"),
        (5, "a data race on element 0 of global memory: thread 0 of group 0"),
    ];
    reports.into_iter().for_each(|(flaw, report)| _ = assert_error(run(flaw), Fault, report));
}

fn wrong_arguments_are_refused(device: &Device) {
    #[kernel]
    fn misused(out: &mut Out<f32>, len: usize, at: Index1) {
        out[at] += endless(len);
    }
    #[device]
    fn endless(n: usize) -> f32 {
        if n == 0 { 0.0 } else { endless(n - 1) }
    }
    let refused = |kind, text: &str, build: for<'g> fn(Tensor<'g>, Tensor<'g>)| {
        let graph = Graph::new();
        build(graph.input("x", DType::F32, [64]), graph.empty(DType::F32, [64]));
        assert_eq!(
            assert_error(device.compile(&graph), kind, text).location().unwrap().file(),
            file!()
        );
    };
    refused(Type, "`x` takes f32, and is given f16[64]", |x, out| {
        flawed::launch(Grid::linear(1, 32), x.cast(DType::F16), out, 0)
    });
    refused(Shape, "`out` takes 1 axes", |x, out| {
        flawed::launch(Grid::linear(1, 32), x, out.reshape([8, 8]), 0)
    });
    refused(Access, "inputs are read-only", |x, out| {
        flawed::launch(Grid::linear(1, 32), out, x, 0)
    });
    refused(Access, "`out` is written, and overlaps `x`", |_, out| {
        flawed::launch(Grid::linear(1, 32), out.slice(0, 9..), out, 0)
    });
    refused(Shape, "at most 1024", |x, out| flawed::launch(Grid::linear(1, 2048), x, out, 0));
    refused(Compile, "groups of 20 threads", |x, out| {
        flawed::launch(Grid::linear(1, 20), x, out, 4)
    });
    refused(Compile, "an `Out` is read", |_, out| misused::launch(64, out, 3));
    refused(Compile, "recursion does not end", |x, out| {
        misused::launch(64, out, x.graph().scalar("len", 3_u64))
    });
    refused(Type, "types differ: f32 and f64", |x, _| _ = soft_cap::map(x.cast(DType::F64), 1.0));
}
