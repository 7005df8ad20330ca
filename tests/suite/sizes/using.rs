//! How sizes are given and found, what goes wrong with them, and what a new one costs.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use kernweave::DType::{BF16, F32, I32};
use kernweave::prelude::*;
use kernweave::{ErrorKind, Sizes};
use rand::RngExt;

use super::{assert_equals_fixed, data, sized};
use crate::providers::mocks::Mock;
use crate::support::*;

cases! {
    CHECK: sizes_follow_from_the_inputs, mistaken_sizes_are_clear_errors, a_size_may_be_zero,
        a_fault_names_the_bound_of_its_own_size, a_graph_may_refuse_some_sizes,
        a_fault_that_nothing_waited_for_fails_the_next_run_at_any_size,
        sizes_that_are_planned_ahead_are_not_planned_again,
        an_input_that_is_empty_at_several_sizes_agrees_with_each,
        a_winner_that_fails_at_one_size_is_passed_over_and_named;
    EVERY: forks_run_at_their_own_sizes_in_flat_memory, many_addresses_take_turns;
    CPU: planning_ahead_keeps_nothing_when_it_fails;
    COMPILED: a_new_size_compiles_nothing;
    SM_90: each_range_has_its_own_kernels, a_transform_says_that_it_compiles_for_each_length;
}

/// `y` is `ids`, which is `[batch, length]`, plus one of the `offsets` in each row.
fn batched(device: &Device) -> Plan {
    let build = |graph: &Graph, sizes: &Sizes| {
        let ids = graph.input("ids", I32, [sizes["batch"], sizes["length"]]);
        graph.output(
            "y",
            ids + graph.input("offsets", I32, [sizes["batch"] + 1]).slice(0, 1..).insert_axis(1),
        );
        Ok(())
    };
    device.compile_sized(&[("batch", 1..=4), ("length", 2..=5)], &untimed(), build).unwrap()
}

fn sizes_follow_from_the_inputs(device: &Device) {
    let mut plan = batched(device);
    plan.write("ids", &[1, 2, 3, 4, 5, 6]).unwrap();
    for (offsets, shape, expected) in [
        (&[0, 10, 20][..], [2, 3], [11, 12, 13, 24, 25, 26]),
        (&[0, 10, 20, 30], [3, 2], [11, 12, 23, 24, 35, 36]),
    ] {
        plan.write("offsets", offsets).unwrap();
        plan.run().unwrap();
        assert_eq!(plan.read::<i32>("y").unwrap(), expected);
        assert_eq!(
            (plan.shape("y").unwrap(), plan.output("y").unwrap().shape()),
            (&shape[..], &shape[..])
        );
    }

    plan.bind("ids", &device.upload(&[7, 8], [1, 2]).unwrap()).unwrap();
    plan.write("offsets", &[0, 1]).unwrap();
    assert_eq!(plan.resize().unwrap().to_string(), "batch=1, length=2");
    assert_error(plan.read::<i32>("y"), ErrorKind::NotReady, "since its sizes changed");
    let mut fork = plan.fork().unwrap();
    fork.run().unwrap();
    assert_eq!(fork.read::<i32>("y").unwrap(), [8, 9]);

    // At another size it is still the same memory.
    plan.run().unwrap();
    let mut doubling =
        sized(device, 1..=4, &untimed(), |it, n| it.output("y", it.input("x", I32, [n]) * 2));
    doubling.write("x", &[1, 2]).and_then(|()| doubling.run()).unwrap();
    let own = doubling.output("y").unwrap().clone();
    doubling.write("x", &[1, 2, 3]).and_then(|()| doubling.run()).unwrap();
    doubling.bind("x", &own).unwrap();
    assert_error(doubling.run(), ErrorKind::Access, "the same memory");
}

fn mistaken_sizes_are_clear_errors(device: &Device) {
    use ErrorKind::{Argument, Name, NotReady, Shape, Type};
    let mut plan = batched(device);
    let buffer = |shape: &[usize]| device.zeros(I32, shape).unwrap();
    assert_error(plan.run(), NotReady, "the input `ids` is not set");
    assert_error(
        plan.write("offsets", &[0; 6]),
        Shape,
        "`batch` is 5 by the input `offsets`, and its bounds are 1..=4",
    );
    assert_error(plan.write("ids", &[0; 21]), Shape, "`ids` has at most 20 elements");
    assert_error(plan.write("offsets", &[0_u8; 2]), Type, "the host's type is u8");
    assert_error(
        plan.bind("ids", &buffer(&[6])),
        Shape,
        "`ids` is [batch, length], and the buffer is [6]",
    );
    assert_error(plan.set_size("length", 1), Shape, "its bounds are 2..=5");
    assert_error(plan.set_size("rows", 1), Name, "use one of: batch, length");

    plan.bind("ids", &buffer(&[2, 3])).and_then(|()| plan.write("offsets", &[0; 4])).unwrap();
    assert_error(
        plan.run(),
        Shape,
        "`batch` is 2 by the input `ids`, and 3 by the input `offsets`",
    );
    plan.write("ids", &[0; 7]).unwrap();
    assert_error(plan.run(), Shape, "no size gives it the data's 7 elements");
    plan.write("ids", &[5; 6]).and_then(|()| plan.bind("y", &buffer(&[2, 3]))).unwrap();
    assert_error(
        plan.run(),
        Shape,
        "`y` is i32[3, 2] at batch=3, length=2, and its buffer is [2, 3]",
    );
    plan.bind("y", &buffer(&[3, 2])).and_then(|()| plan.run()).unwrap();
    assert_eq!(plan.read::<i32>("y").unwrap(), [5; 6]);

    let mut counting = sized(device, 1..=9, &untimed(), |it, n| it.output("y", it.arange(n)));
    assert_error(counting.run(), NotReady, "the size `n` does not follow from the inputs");

    let compile = |sizes: &[_], name: fn(usize) -> &'static str| {
        device.compile_sized(sizes, &untimed(), move |graph, sizes| {
            graph.output(name(sizes["n"]), graph.arange(3));
            Ok(())
        })
    };
    let (four, two) = (4, 2);
    assert_error(compile(&[("n", four..=two)], |_| "y"), Argument, "no size lies in 4..=2");
    assert_error(compile(&[("n", 1..=2), ("n", 1..=2)], |_| "y"), Argument, "two free sizes");
    assert_error(compile(&[("n", 1..=2)], |n| ["y", "z"][n - 1]), Name, "change with its sizes");
}

fn a_size_may_be_zero(device: &Device) {
    let mut plan = sized(device, 0..=3, &untimed(), |it, n| {
        it.output("y", it.input("x", I32, [n, 2]).sum([0]))
    });
    for (x, y) in [(&[1, 2, 3, 4][..], [4, 6]), (&[], [0, 0])] {
        plan.write("x", x).and_then(|()| plan.run()).unwrap();
        assert_eq!(plan.read::<i32>("y").unwrap(), y);
    }
    let mut strided = sized(device, 0..=6, &untimed(), |it, n| {
        it.output("y", it.input_strided("x", I32, &[n, 2], &[4, 1], 4).sum([0]));
    });
    strided.write("x", &[1, 2, 9, 9, 3, 4]).and_then(|()| strided.run()).unwrap();
    assert_eq!(strided.read::<i32>("y").unwrap(), [4, 6]);
}

fn an_input_that_is_empty_at_several_sizes_agrees_with_each(device: &Device) {
    let mut plan = sized(device, 1..=9, &untimed(), |it, n| {
        let overflow = it.input("overflow", I32, [n.saturating_sub(4)]);
        it.output("y", it.input("x", I32, [n]).sum([0]) + overflow.sum([0]));
    });
    for is_bound in [false, true] {
        match is_bound {
            true => plan.bind("overflow", &device.zeros(I32, [0]).unwrap()).unwrap(),
            false => plan.write::<i32>("overflow", &[]).unwrap(),
        }
        for n in 1..=4 {
            plan.write("x", &vec![1; n]).and_then(|()| plan.run()).unwrap();
            assert_eq!(plan.read::<i32>("y").unwrap(), [n as i32]);
        }
        plan.write("x", &[1; 5]).unwrap();
        assert_error(plan.run(), ErrorKind::Shape, "5 by the input `x`");
    }
}

fn a_fault_names_the_bound_of_its_own_size(device: &Device) {
    let mut plan = sized(device, 1..=9, &untimed(), |it, n| {
        it.output("y", it.input("x", I32, [n]).gather(it.input("at", I32, [1]), 0));
    });
    plan.write("at", &[4]).and_then(|()| plan.write("x", &[0; 3])).unwrap();
    assert_error(plan.run(), ErrorKind::Fault, "3");
    plan.write("x", &[0, 1, 2, 3, 9]).and_then(|()| plan.run()).unwrap();
    assert_eq!(plan.read::<i32>("y").unwrap(), [9]);
}

fn a_fault_that_nothing_waited_for_fails_the_next_run_at_any_size(device: &Device) {
    let mut plan = sized(device, 1..=9, &untimed(), |it, n| {
        it.output("y", it.input("x", I32, [4]).gather(it.input("at", I32, [n]), 0));
    });
    plan.write("x", &[0; 4]).and_then(|()| plan.write("at", &[9, 9])).unwrap();
    drop(plan.submit().unwrap());
    plan.write("at", &[1, 1, 1]).unwrap();
    assert_error(plan.run(), ErrorKind::Fault, "the index is 9");
    plan.write("at", &[1, 1]).and_then(|()| plan.run()).unwrap();

    // Once it has been reported, it is over.
    plan.write("at", &[9, 9]).unwrap();
    let [first, _unwaited] = [(); 2].map(|()| plan.submit().unwrap());
    assert_error(first.wait(), ErrorKind::Fault, "the index is 9");
    plan.write("at", &[1]).and_then(|()| plan.run()).unwrap();
}

fn a_graph_may_refuse_some_sizes(device: &Device) {
    let mut rare = sized(device, 1..=1000, &untimed(), |it, n| {
        it.output("y", it.input("x", I32, [n]).reshape((-1, 200)).sum([1]));
    });
    rare.write("x", &[1; 400]).and_then(|()| rare.run()).unwrap();
    assert_eq!(rare.read::<i32>("y").unwrap(), [200; 2]);

    let pairs =
        |it: &Graph, n| it.output("y", it.input("x", I32, [n]).reshape([n / 2, 2]).sum([1]));
    let mut plan = sized(device, 1..=32, &untimed(), pairs);
    plan.write("x", &[1, 2, 3]).unwrap();
    assert_error(plan.run(), ErrorKind::Shape, "the sizes were n=3");
    plan.write("x", &[1, 2, 3, 4]).and_then(|()| plan.run()).unwrap();
    assert_eq!(plan.read::<i32>("y").unwrap(), [3, 7]);
}

fn sizes_that_are_planned_ahead_are_not_planned_again(device: &Device) {
    // More than the recent sizes that are kept, of which the odd ones are refused.
    const MOST: usize = 2400;
    let built = Arc::new(AtomicUsize::new(0));
    let counter = built.clone();
    let plan = sized(device, 1..=MOST, &untimed(), move |it, n| {
        counter.fetch_add(1, Relaxed);
        it.output("y", it.input("x", I32, [n]).reshape([n / 2, 2]).index(0, 0) + n as i64);
    });
    let mut fork = plan.fork().unwrap();
    let mut graphs_built_for = |sizes: RangeInclusive<usize>| {
        let before = built.load(Relaxed);
        for n in sizes.step_by(2) {
            fork.write("x", &vec![1; n]).and_then(|()| fork.run()).unwrap();
            assert_eq!(fork.read::<i32>("y").unwrap(), [n as i32 + 1; 2]);
        }
        built.load(Relaxed) - before
    };
    plan.plan_ahead(&[("n", 1..=10)]).unwrap();
    assert_eq!([graphs_built_for(2..=10), graphs_built_for(12..=16)], [0, 3]);
    plan.plan_ahead(&[]).unwrap();
    assert_eq!(graphs_built_for(2..=MOST), 0);

    assert_error(plan.plan_ahead(&[("m", 1..=2)]), ErrorKind::Name, "`m`");
    assert_error(plan.plan_ahead(&[("n", 0..=2)]), ErrorKind::Shape, "its bounds are 1..=2400");
    assert_error(plan.plan_ahead(&[("n", 1..=2), ("n", 4..=6)]), ErrorKind::Argument, "`n`");
    let wide = sized(device, 1..=1 << 21, &untimed(), |it, n| {
        it.output("y", it.arange(n).index(0, 0) + 1)
    });
    assert_error(wide.plan_ahead(&[]), ErrorKind::Argument, "2097152 combinations");
}

fn planning_ahead_keeps_nothing_when_it_fails(device: &Device) {
    let device = &builder().memory_limit(12_000).open(device.name()).unwrap();
    let mut plan = sized(device, 1..=1000, &untimed(), |it, n| {
        it.output("y", it.input("x", I32, [n]) * 2);
    });
    plan.write("x", &[1; 1000]).unwrap();
    assert_error(plan.plan_ahead(&[]), ErrorKind::OutOfMemory, "a kernel's sizes");
    plan.write("x", &[1; 999]).and_then(|()| plan.run()).unwrap();
    assert_eq!(plan.read::<i32>("y").unwrap(), [2; 999]);
}

fn a_winner_that_fails_at_one_size_is_passed_over_and_named(device: &Device) {
    let mock = Mock { has_twin: true, fails_in: "twin", fails_at: Some(6), ..Mock::taking("neg") };
    let (device, _cache) = mock.on(device);
    let mut plan = sized(&device, 5..=8, &untimed().provider("mock"), |it, n| {
        it.output("y", -it.input("x", F32, [n]));
    });
    for (n, label, is_named) in [(7, "twin", false), (6, "loop", true)] {
        plan.write("x", &vec![2.0_f32; n]).and_then(|()| plan.run()).unwrap();
        assert_eq!(plan.read::<f32>("y").unwrap(), vec![-2.0; n]);
        let explanation = plan.explain();
        let names =
            |note: &String| note.contains("twin is passed over at these sizes: twin gave up");
        assert_eq!(explanation.tasks[0].label, label);
        assert_eq!(explanation.notes.iter().any(names), is_named, "{explanation}");
    }
}

fn forks_run_at_their_own_sizes_in_flat_memory(device: &Device) {
    let device = &builder().open(device.name()).unwrap();
    let plan = sized(device, 101..=123, &untimed(), |it, n| {
        let x = it.input("x", I32, [n]);
        it.output("y", x.flip([0]) - x.sum_all());
    });
    let mut forks = [(); 4].map(|()| plan.fork().unwrap());
    let mut serve = |sizes: &(dyn Fn(&mut Random) -> Vec<usize> + Sync)| {
        std::thread::scope(|scope| {
            for (seed, fork) in forks.iter_mut().enumerate() {
                scope.spawn(move || {
                    let mut random = random(seed as u64);
                    for size in sizes(&mut random) {
                        let x = Vec::from_iter((0..size).map(|_| random.random_range(-99..99)));
                        fork.write("x", &x).and_then(|()| fork.run()).unwrap();
                        let sum: i32 = x.iter().sum();
                        assert!(
                            x.iter().rev().map(|it| it - sum).eq(fork.read::<i32>("y").unwrap())
                        );
                    }
                });
            }
        });
        device.memory().unwrap().used
    };
    let after_each = serve(&|_| (101..=123).collect());
    assert_eq!(
        serve(&|random| (0..100).map(|_| random.random_range(101..=123)).collect()),
        after_each
    );
}

/// More than a plan keeps recordings for, so that the oldest are patched.
fn many_addresses_take_turns(device: &Device) {
    let dtype = if device.name().starts_with("cuda") { BF16 } else { F32 };
    let weights = upload(
        device,
        dtype,
        &[16, 16],
        &Vec::from_iter((0..256).map(|at| f64::from(at % 17 == 0))),
    );
    let mut plan = sized(device, 65..=68, &Options::new(), move |it, n| {
        let y = it.input("x", dtype, [n, 16]).matmul(it.constant(&weights));
        it.output("y", y - y.min([1]).insert_axis(1));
    });
    let mut random = random(0);
    let requests = Vec::from_iter((0..300).map(|nth| {
        let shape = [65 + nth % 3, 16];
        [data(&mut random, dtype, &shape), data(&mut random, dtype, &shape)]
            .map(|bytes| device.upload_bytes(&bytes, dtype, shape).unwrap())
    }));
    for [x, y] in &requests {
        plan.bind("x", x).and_then(|()| plan.bind("y", y)).and_then(|()| plan.submit()).unwrap();
    }
    for [x, y] in &requests {
        let x = values(x);
        let rows = x.chunks(16).map(|row| (row, row.iter().copied().fold(f64::MAX, f64::min)));
        let expected = rows.flat_map(|(row, least)| row.iter().map(move |it| it - least));
        assert_eq!(values(y), Vec::from_iter(expected));
    }
}

fn a_new_size_compiles_nothing(device: &Device) {
    let (folder, is_cuda) = (tempfile::tempdir().unwrap(), device.name().starts_with("cuda"));
    let entries = || cache_entries(folder.path());
    let fresh = builder().cache(folder.path()).open(device.name()).unwrap();
    let (dtype, bounds) = if is_cuda { (BF16, 1..=600) } else { (F32, 130..=160) };
    let build = move |it: &Graph, n| {
        let y = it.input("x", dtype, [n, 256]).matmul(it.input("w", dtype, [256, 64]));
        it.output("y", y.cast(F32).mean([0]));
    };
    let mut plan = sized(&fresh, bounds.clone(), &Options::new(), build);
    let (before, mut random) = (entries(), random(0));
    plan.write_bytes("w", &data(&mut random, dtype, &[256, 64])).unwrap();
    for size in bounds {
        plan.write_bytes("x", &data(&mut random, dtype, &[size, 256]))
            .and_then(|()| plan.run())
            .unwrap();
    }
    assert_eq!(entries(), before);
    if !is_cuda {
        assert_equals_fixed(&fresh, &mut plan, 141, build, "a mean");
    }
}

fn each_range_has_its_own_kernels(device: &Device) {
    let mut plan = sized(device, 1..=128, &untimed().provider("jit"), |it, n| {
        it.output("y", it.input("x", BF16, [n, 512]).matmul(it.input("w", BF16, [512, 512]).t()));
    });
    let tops = plan.explain().ranges.iter().map(|range| range.up_to["n"]);
    assert_eq!(Vec::from_iter(tops), [1, 2, 4, 8, 16, 32, 64, 128]);
    for (size, is_on_tensor_cores) in [(3, false), (100, true)] {
        plan.set_size("n", size).and_then(|()| plan.resize().map(drop)).unwrap();
        let explanation = plan.explain();
        assert_eq!(
            !explanation.tasks[0].label.ends_with("gemv"),
            is_on_tensor_cores,
            "{explanation}"
        );
        assert!(
            explanation.to_string().contains("up to n=128, as chosen at n=127"),
            "{explanation}"
        );
    }
}

fn a_transform_says_that_it_compiles_for_each_length(device: &Device) {
    let plan = sized(device, 1000..=1040, &untimed(), |it, n| {
        it.output("y", it.input("x", DType::C32, [n]).fft([0]));
    });
    let says_so =
        |note: &String| note.starts_with("fft") && note.contains("new code for each size");
    assert!(plan.explain().notes.iter().any(says_so), "{}", plan.explain());
}
