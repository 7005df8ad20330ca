//! Every kind of load and store fuses with every core.

mod table;

use kernweave::ErrorKind::Fault;
use kernweave::prelude::*;
use table::{CORES, Core, Data, LOADS, Load, STORES, Store, Twin};

use crate::support::*;

cases! {
    EVERY: every_load_core_and_store_gives_the_right_values, a_load_that_is_partly_read_still_faults,
        packed_weights_take_the_scale_of_their_group;
    CHECK: no_load_core_or_store_leaves_a_temporary, a_costly_load_is_not_repeated, chosen_rows_are_dequantized_as_they_are_loaded, equal_expressions_are_computed_once;
}

/// One whose runs take wide accesses, and one with odd edges.
const SHAPES: [[usize; 2]; 2] = [[32, 64], [18, 22]];

/// The names of a load, a core and a store, and those.
type Row = ([&'static str; 3], Load, Core, Store);

fn rows() -> impl Iterator<Item = Row> {
    LOADS.into_iter().flat_map(|load| {
        CORES.into_iter().flat_map(move |core| {
            STORES.map(|store| ([load.0, core.0, store.0], load.1, core.1, store.1))
        })
    })
}

/// Makes the result the output `y`, and gives its exact values.
fn build(device: &Device, graph: &Graph, make: impl for<'g> Fn(&Data<'g>) -> Twin<'g>) -> Vec<f64> {
    let y = make(&Data { device, graph, random: random(19).into() });
    y.tensor.graph().output("y", y.tensor);
    y.values
}

fn every_load_core_and_store_gives_the_right_values(device: &Device) {
    // A compiler gets a sample. Its step shares no factor with the table's sizes.
    let step = match device.name() {
        "check" => 1,
        _ if compiles_slowly(device) => 17,
        _ => 5,
    };
    for (nth, (names, load, core, store)) in rows().step_by(step).enumerate() {
        let (graph, shape) = (Graph::new(), SHAPES[(nth + nth / STORES.len()) % 2]);
        let expected = build(device, &graph, |data| store(data, core(data, load, shape)));
        let mut plan = jit(device, &graph);
        assert_close(&run_for_y(&mut plan), &expected, DType::F32, (names, shape, plan.explain()));
    }
}

fn no_load_core_or_store_leaves_a_temporary(_: &Device) {
    if cfg!(not(feature = "cuda")) {
        ignore("it plans for a CUDA target");
    }
    let (device, mut left) = (&builder().open("sm_90").unwrap(), Vec::new());
    for (nth, (names, load, core, store)) in rows().enumerate() {
        let (graph, shape) = (Graph::new(), SHAPES[(nth + nth / STORES.len()) % 2]);
        build(device, &graph, |data| store(data, core(data, load, shape)));
        let plan = jit(device, &graph);
        // Only lists of positions are left, of 256 bytes each. A scatter finds the last of equal
        // indices first. A kernel that may skip a gather's index has it checked apart.
        let skips = names[1] == "sparse product" || (names[2] == "slice" && names[1] == "map");
        let lists = 2 * usize::from(names[2] == "scatter")
            + 2 * usize::from(skips && names[0].starts_with("gather"));
        // No strides carry a slice or a head that begins within one of the groups that a reshape has joined.
        let is_reshaped =
            ["group scales", "pairs from one element", "interleaved columns"].contains(&names[0]);
        let cuts_a_pair =
            names[0].starts_with("pairs") && names[2] == "split into heads" && shape[1] % 4 == 2;
        let is_stored = is_reshaped && names[1] == "map" && (names[2] == "slice" || cuts_a_pair);
        if !is_stored && plan.explain().arena_bytes > 256 * lists {
            left.push(format!("{names:?} {shape:?}: {}", plan.explain()));
        }
    }
    assert!(left.is_empty(), "{} rows leave a temporary:\n{}", left.len(), left.join("\n"));
}

/// Groups are shorter than one access, longer, and no multiple of it.
fn packed_weights_take_the_scale_of_their_group(device: &Device) {
    for (group, [m, n, k]) in
        [(2, [1, 5, 64]), (6, [3, 8, 96]), (24, [2, 7, 96]), (128, [4, 20, 256])]
    {
        let graph = Graph::new();
        let expected = build(device, &graph, |data| {
            let (x, bytes) = (data.matrix(DType::F16, [m, k]), data.matrix(DType::U8, [n, k / 2]));
            let scales = data.matrix(DType::I8, [n, k / group]);
            // The drawn bytes are small, and this spreads them over both halves.
            let bytes = Twin {
                tensor: bytes.tensor * 51,
                values: bytes.values.iter().map(|it| it * 51.0 % 256.0).collect(),
            };
            let [low, high] = [bytes.tensor % 16, bytes.tensor / 16].map(|it| it.insert_axis(2));
            let nibbles = low.concat(&[high], 2).reshape([n, k / group, group]).cast(DType::F16);
            let weights = (nibbles - 8.0) * scales.tensor.insert_axis(2).cast(DType::F16);
            let weight = |at: usize| {
                let byte = bytes.values[at % n * k / 2 + at / n / 2] as u8;
                let nibble = f64::from(byte >> (4 * (at / n % 2)) & 15);
                (nibble - 8.0) * scales.values[(at % n * k + at / n) / group]
            };
            let tensor = x.tensor.matmul_to(weights.reshape([n, k]).t(), DType::F32);
            Twin {
                tensor,
                values: product(&x.values, &Vec::from_iter((0..k * n).map(weight)), [m, n, k]),
            }
        });
        let mut plan = jit(device, &graph);
        assert_close(&run_for_y(&mut plan), &expected, DType::F32, (group, plan.explain()));
    }
}

fn a_load_that_is_partly_read_still_faults(device: &Device) {
    let check = |read: for<'g> fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>, message| {
        let graph = Graph::new();
        let table = constant(device, &graph, DType::I32, &[4, 2], &[1.0; 8]);
        graph.output(
            "y",
            read(table, constant(device, &graph, DType::I32, &[4], &[1.0, 2.0, 0.0, 4.0])),
        );
        assert_error(jit(device, &graph).run(), Fault, message);
    };
    check(|table, indices| table.gather(indices, 0).slice(0, ..3).sum([0]), "out of range");
    check(|table, divisors| (table.t() / divisors).slice(1, ..2).sum([0]), "division by zero");
    check(
        |table, divisors| {
            let quotients = table.t() / divisors;
            quotients.slice(1, 2..).assign(1);
            quotients.t().sum([0])
        },
        "division by zero",
    );
}

fn a_costly_load_is_not_repeated(device: &Device) {
    let kernels = |row: for<'g> fn(Tensor<'g>) -> Tensor<'g>| {
        let graph = Graph::new();
        let x = graph.input("x", DType::F32, [64, 4096]);
        graph.output("y", x * row(graph.input("row", DType::F32, [4096])));
        tasks(&jit(device, &graph))
    };
    assert_eq!(kernels(|row| row + 1.0), ["jit: add mul"]);
    assert_eq!(kernels(|row| row.exp()), ["jit: exp", "jit: mul"]);
}

fn chosen_rows_are_dequantized_as_they_are_loaded(device: &Device) {
    let settings = || Quantization::new().bits(4).group(32).zero_points(8);
    let run = |gathers_first: bool, options: Options| {
        let (graph, random) = (Graph::new(), &mut random(3));
        let mut input = |dtype, shape: &[usize], scale| {
            constant(device, &graph, dtype, shape, &draw(random, dtype, shape, scale))
        };
        let (bytes, scales) =
            (input(DType::U8, &[5, 24, 64], 255.0), input(DType::F32, &[5, 24, 4], 1.0));
        let chosen = constant(device, &graph, DType::I32, &[3], &[4.0, 0.0, 4.0]);
        let weights = match gathers_first {
            true => bytes.gather(chosen, 0).dequantize(scales.gather(chosen, 0), settings()),
            false => bytes.dequantize(scales, settings()).gather(chosen, 0),
        };
        graph.output("y", input(DType::F32, &[3, 1, 128], 1.0).matmul(weights.t()));
        let mut plan = compiled(device, &graph, &options.provider("jit"));
        (run_for_y(&mut plan), plan.explain().arena_bytes)
    };
    for gathers_first in [false, true] {
        let (values, arena) = run(gathers_first, untimed());
        assert_close(
            &values,
            &run(gathers_first, untimed().fuse(false)).0,
            DType::F32,
            gathers_first,
        );
        // At most the checked indices are stored.
        assert!(arena <= 512, "{arena} bytes, where gathers_first is {gathers_first}");
    }
}

fn equal_expressions_are_computed_once(device: &Device) {
    let count = |operation: &str, build: for<'g> fn(Tensor<'g>) -> Tensor<'g>| {
        let (graph, values) = (Graph::new(), Vec::from_iter((0..400).map(|at| f64::from(at % 3))));
        graph.output("y", build(graph.buffer(&upload(device, DType::F32, &[20, 20], &values))));
        let mut plan = jit(device, &graph);
        let calls =
            plan.explain().tasks.iter().flat_map(|task| &task.ops).filter(|it| *it == operation);
        (calls.count(), run_for_y(&mut plan).iter().all(|&y| y == 0.0))
    };
    assert_eq!(count("matmul", |x| (-x).matmul(x) - (-x).matmul(x)), (1, true));
    assert_eq!(count("softmax", |x| x.softmax(0) - x.softmax(0)), (1, true));
    assert_eq!(count("exp", |x| x.exp() - x.exp()), (1, true));
    assert_eq!(count("softmax", |x| x.softmax(0) - x.softmax(1)), (2, false));
    // Shared by two kernels, it would be stored.
    assert_eq!(count("exp", |x| x.exp().sum([0]) - x.exp().sum([1])), (2, false));
    assert_eq!(count("exp", |x| x.exp().sum([1]) - x.exp().sum([1])), (1, true));
    // A write to an operand, or to either result, parts them.
    assert_eq!(
        count("exp", |x| {
            let before = x.exp();
            x.index(0, 0).assign(5);
            before - x.exp()
        }),
        (2, false)
    );
    assert_eq!(
        count("exp", |x| {
            let [a, b] = [x.exp(), x.exp()];
            a.index(0, 0).assign(5);
            a - b
        }),
        (2, false)
    );
    assert_eq!(
        count("exp", |x| {
            let [a, b] = [x.exp(), x.exp()];
            b.index(0, 0).assign(5);
            a - b
        }),
        (2, false)
    );
}
