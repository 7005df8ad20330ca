//! Graphs that run in chunks over more rows than a plan has.

use std::io::{Read, Write};

use kernweave::ErrorKind::{Argument, Fault, File, Name, NotReady, OutOfMemory, Shape, Type};
use kernweave::prelude::*;
use kernweave::{StreamData, Streaming};

use crate::support::*;

cases! {
    EVERY: the_tail_a_second_run_a_second_output_and_the_index, windows_reach_across_chunks,
        libraries_run_on_each_chunk, rows_may_lie_along_an_inner_axis, files_and_pinned_memory_are_streamed,
        a_kernel_is_streamed_once_it_is_trusted, a_fault_in_one_chunk_fails_the_run,
        a_short_run_faults_only_where_its_data_does, runs_of_any_length_take_no_new_code_or_memory,
        a_last_chunk_reads_no_result_where_a_file_is_updated_in_place;
    COMPILED: chunks_shrink_to_fit_a_limit;
    CHECK: a_graph_that_cannot_be_split_is_refused, wrong_data_is_refused,
        a_graph_may_need_some_least_rows;
}

fn in_chunks_of(rows: usize) -> Streaming {
    Streaming::new().chunk_rows(rows)
}

fn narrow(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&x| x as f32).collect()
}

/// Streams `x` into a poisoned `y` of so many elements.
fn streamed(stream: &mut kernweave::Stream, rows: usize, x: &[f64], len: usize) -> Vec<f64> {
    let mut y = vec![f32::NAN; len];
    stream.run(rows, StreamData::new().input("x", &narrow(x)).output("y", &mut y)).unwrap();
    y.into_iter().map(f64::from).collect()
}

fn the_tail_a_second_run_a_second_output_and_the_index(device: &Device) {
    for options in variants(device) {
        let streaming = in_chunks_of(256).options(options);
        let build = |graph: &Graph, rows| {
            graph.output("a", graph.arange(rows));
            graph.output("b", graph.arange(rows) * graph.scalar("factor", 0_i64));
        };
        let mut stream = device.compile_stream(&streaming, build).unwrap();
        for (rows, factor) in [(1000, 2), (1000, 2), (256, 3), (257, 4), (1, 5), (0, 6), (3000, 7)]
        {
            let (mut a, mut b) = (vec![-1_i64; rows], vec![-1_i64; rows]);
            stream.set("factor", factor).unwrap();
            stream.run(rows, StreamData::new().output("a", &mut a).output("b", &mut b)).unwrap();
            assert_eq!(a, Vec::from_iter(0..rows as i64));
            assert_eq!(b, Vec::from_iter(a.iter().map(|i| factor * i)));
        }
    }
}

fn windows_reach_across_chunks(device: &Device) {
    let smooth = |graph: &Graph, rows| {
        let x = graph.input("x", DType::F32, [rows + 4, 3]);
        graph.output("y", x.slice(0, ..rows) + 2.0 * x.slice(0, 1..rows + 1) - x.slice(0, 4..));
    };
    let mut stream = device.compile_stream(&in_chunks_of(16), smooth).unwrap();
    for rows in [0, 1, 15, 16, 17, 100] {
        let x = draw(&mut random(1), DType::F16, &[rows + 4, 3], 1.0);
        let expected = Vec::from_iter((0..3 * rows).map(|i| x[i] + 2.0 * x[i + 3] - x[i + 12]));
        let y = streamed(&mut stream, rows, &x, 3 * rows);
        assert!(y.iter().zip(expected).all(|(y, e)| (y - e).abs() < 1e-6), "{rows} rows");
    }

    // Here the output is shorter than the rows.
    let difference = |graph: &Graph, rows| {
        let x = graph.input("x", DType::F32, [rows]);
        graph.output("y", x.slice(0, 1..) - x.slice(0, ..rows - 1));
    };
    let mut stream = device.compile_stream(&in_chunks_of(5), difference).unwrap();
    let squares = Vec::from_iter((0..30).map(|i| f64::from(i * i)));
    let odd = Vec::from_iter((0..29).map(|i| f64::from(2 * i + 1)));
    assert_eq!(streamed(&mut stream, 30, &squares, 29), odd);
    assert_error(stream.run(0, StreamData::new()), Shape, "one window");
    assert_error(device.compile_stream(&in_chunks_of(1), difference), Argument, "2 or more");
}

fn libraries_run_on_each_chunk(device: &Device) {
    let [rows, k, n] = [75, 24, 16];
    let mut random = random(2);
    let [x, w] = [[rows, k], [k, n]].map(|shape| draw(&mut random, DType::F32, &shape, 1.0));
    let weights = upload(device, DType::F32, &[k, n], &w);
    let build = |graph: &Graph, rows| {
        let product =
            graph.input("x", DType::F32, [rows, k]).matmul(graph.input("w", DType::F32, [k, n]));
        graph.output("y", product.rfft([1]).irfft([1], n).softmax(1));
    };
    let softmax = |row: &[f64]| {
        let total: f64 = row.iter().map(|x| x.exp()).sum();
        Vec::from_iter(row.iter().map(|x| x.exp() / total))
    };
    let expected = Vec::from_iter(product(&x, &w, [rows, n, k]).chunks(n).flat_map(softmax));
    for options in variants(device) {
        let mut stream = device.compile_stream(&in_chunks_of(32).options(options), build).unwrap();
        stream.bind("w", &weights).unwrap();
        let y = streamed(&mut stream, rows, &x, rows * n);
        assert_close(&y, &expected, DType::F32, stream.explain());
    }
}

fn rows_may_lie_along_an_inner_axis(device: &Device) {
    let build = |graph: &Graph, rows| {
        let x = graph.input("x", DType::F32, [2, rows, 3]);
        graph.output("y", x.sum([2]).t() + graph.arange(rows).cast(DType::F32).insert_axis(1));
    };
    let mut stream = device.compile_stream(&in_chunks_of(8), build).unwrap();
    for rows in [3, 21] {
        let x = Vec::from_iter((0..6 * rows).map(|i| i as f64));
        let sum = |at: usize| x[(at % 2 * rows + at / 2) * 3..][..3].iter().sum::<f64>();
        let expected = Vec::from_iter((0..2 * rows).map(|at| sum(at) + (at / 2) as f64));
        assert_eq!(streamed(&mut stream, rows, &x, 2 * rows), expected);
    }
}

fn files_and_pinned_memory_are_streamed(device: &Device) {
    const ROWS: usize = 1001;
    let build = |graph: &Graph, rows| {
        let [x, z] = ["x", "z"].map(|name| graph.input(name, DType::I32, [rows]));
        graph.output("sum", x + z);
        graph.output("product", x * z);
    };
    let mut stream = device.compile_stream(&in_chunks_of(64), build).unwrap();
    let bytes = |of: fn(i32) -> i32| (0..ROWS as i32).flat_map(move |i| of(i).to_ne_bytes());
    let [mut source, mut sink] = [(); 2].map(|()| tempfile::tempfile().unwrap());
    source.write_all(&Vec::from_iter([9; 5].into_iter().chain(bytes(|i| i)))).unwrap();
    let [mut z, mut product] = [(); 2].map(|()| device.pinned::<i32>(ROWS).unwrap());
    z.as_mut_slice().unwrap().iter_mut().zip(1..).for_each(|(z, i)| *z = i);

    let mut run = |offset| {
        let data = StreamData::new().input_file("x", &source, offset).input_pinned("z", &z);
        stream.run(ROWS, data.output_file("sum", &sink, 3).output_pinned("product", &mut product))
    };
    assert_error(run(6), File, "end at byte 4010, and its file has 4009");
    run(5).unwrap();
    let mut written = Vec::new();
    std::io::Seek::rewind(&mut sink).and_then(|()| sink.read_to_end(&mut written)).unwrap();
    assert_eq!(written, Vec::from_iter([0; 3].into_iter().chain(bytes(|i| 2 * i + 1))));
    assert!(product.as_slice().unwrap().iter().zip(0..).all(|(&p, i)| p == i * (i + 1)));
}

fn a_kernel_is_streamed_once_it_is_trusted(device: &Device) {
    #[kernel]
    fn cube(x: &View<f32>, y: &mut Out<f32>, at: Index1) {
        y[at] = x[at] * x[at] * x[at];
    }
    let build = |graph: &Graph, rows| {
        let y = graph.empty(DType::F32, [rows]);
        cube::launch(rows, graph.input("x", DType::F32, [rows]), y);
        graph.output("y", y);
    };
    assert_error(device.compile_stream(&in_chunks_of(2), build), Argument, "trust(\"cube\")");
    let mut stream = device.compile_stream(&in_chunks_of(2).trust("cube"), build).unwrap();
    assert_eq!(streamed(&mut stream, 3, &[1.0, 2.0, 3.0], 3), [1.0, 8.0, 27.0]);
}

fn a_fault_in_one_chunk_fails_the_run(device: &Device) {
    let build = |graph: &Graph, rows| graph.output("y", 60 / graph.input("x", DType::I32, [rows]));
    let mut stream = device.compile_stream(&in_chunks_of(8), build).unwrap();
    let mut run = |x: &[i32]| {
        let mut y = vec![-1; x.len()];
        stream.run(x.len(), StreamData::new().input("x", x).output("y", &mut y)).map(|()| y)
    };
    assert_error(run(&[0; 200]), Fault, "streams.rs");
    assert_eq!(run(&[3; 200]).unwrap(), [20; 200]);
    let mut x = [3; 200];
    x[77] = 0;
    assert_error(run(&x), Fault, "streams.rs");
    assert_eq!(run(&x[78..]).unwrap(), [20; 122]);
    // The zeros that an earlier run left beyond its rows do not fault.
    assert_eq!(run(&[5, 6]).unwrap(), [12, 10]);
    // Nor does a fault of chunks of another length.
    for (faulty, clean) in [(200, 2), (5, 200)] {
        assert_error(run(&vec![0; faulty]), Fault, "streams.rs");
        assert_eq!(run(&vec![3; clean]).unwrap(), vec![20; clean]);
    }

    let table = device.upload(&[4, 5, 6], [3]).unwrap();
    let build = |graph: &Graph, rows| {
        graph.output("y", graph.constant(&table).gather(graph.arange(rows), 0))
    };
    let (mut stream, mut y) = (device.compile_stream(&in_chunks_of(8), build).unwrap(), [0; 3]);
    stream.run(3, StreamData::new().output("y", &mut y)).unwrap();
    assert_eq!(y, [4, 5, 6]);
}

fn a_graph_may_need_some_least_rows(device: &Device) {
    let build = |graph: &Graph, rows| {
        let x = graph.input("x", DType::I32, [rows]);
        graph.output("y", if rows < 100 { x.reshape([rows + 1]) } else { x * 2 });
    };
    let mut stream = device.compile_stream(&in_chunks_of(1000), build).unwrap();
    let mut run = |rows| {
        let (x, mut y) = (Vec::from_iter(0..rows as i32), vec![-1; rows]);
        stream.run(rows, StreamData::new().input("x", &x).output("y", &mut y)).map(|()| y)
    };
    assert_error(run(99), Shape, "no valid graph for 99 rows");
    for rows in [100, 101, 511] {
        assert!(run(rows).unwrap().into_iter().eq((0..2 * rows as i32).step_by(2)));
    }
    assert_eq!(stream.explain().sizes["rows"], 1000);
}

fn a_short_run_faults_only_where_its_data_does(device: &Device) {
    let build = |graph: &Graph, rows| {
        let x = graph.input("x", DType::I32, [rows]);
        let steps = x.slice(0, 1..) - x.slice(0, ..rows - 1);
        let whole = graph.input("whole", DType::I32, []) * graph.scalar("gain", 1);
        graph.output("y", whole / steps + graph.arange(rows - 1).cast(DType::I32));
        graph.output("twice", x * 2);
    };
    let mut stream = device.compile_stream(&in_chunks_of(1024).options(untimed()), build).unwrap();
    stream.write("whole", &[600]).unwrap();
    let peak = device.memory().unwrap().peak;
    let mut run = |gain, x: &[i32]| {
        let (mut y, mut twice) = (vec![-1; x.len() - 1], vec![-1; x.len()]);
        stream.set("gain", gain)?;
        let data = StreamData::new().input("x", x).output("y", &mut y).output("twice", &mut twice);
        stream.run(x.len(), data)?;
        assert_eq!(twice, Vec::from_iter(x.iter().map(|x| 2 * x)));
        Ok(y)
    };
    for (gain, rows) in (1..).zip([7, 6, 1, 2, 1023, 1024, 1030, 7]) {
        let expected = Vec::from_iter((0..rows - 1).map(|i| 600 * gain / (2 * i + 1) + i));
        assert_eq!(run(gain, &Vec::from_iter((0..rows).map(|i| i * i))).unwrap(), expected);
    }
    assert_error(run(1, &[1, 2, 3, 4, 5, 5]), Fault, "streams.rs");
    assert_eq!(run(1, &[1, 2, 3, 4, 5, 7]).unwrap(), [600, 601, 602, 603, 304]);
    assert_eq!(device.memory().unwrap().peak, peak);
}

fn runs_of_any_length_take_no_new_code_or_memory(device: &Device) {
    let cache = tempfile::tempdir().unwrap();
    let device = builder().cache(cache.path()).open(device.name()).unwrap();
    let build = |graph: &Graph, rows| {
        let x = graph.input("x", DType::F32, [rows + 2, 2]).sum([1]);
        graph.output("y", x.slice(0, 2..) - x.slice(0, ..rows));
    };
    let mut stream = device.compile_stream(&in_chunks_of(600).options(untimed()), build).unwrap();
    let before = (cache_entries(cache.path()), device.memory().unwrap().peak);
    for rows in [1, 2, 3, 31, 32, 33, 511, 512, 599, 600, 601, 1500] {
        let x = Vec::from_iter((0..2 * (rows + 2)).map(|i| (i * i % 97) as f64));
        let sum = |row: usize| x[2 * row] + x[2 * row + 1];
        let expected = Vec::from_iter((0..rows).map(|row| sum(row + 2) - sum(row)));
        assert_eq!(streamed(&mut stream, rows, &x, rows), expected);
    }
    assert_eq!((cache_entries(cache.path()), device.memory().unwrap().peak), before);
}

fn a_last_chunk_reads_no_result_where_a_file_is_updated_in_place(device: &Device) {
    let build = |graph: &Graph, rows| graph.output("y", 1 / graph.input("x", DType::U8, [rows]));
    let mut stream = device.compile_stream(&in_chunks_of(64), build).unwrap();
    for rows in 65..200 {
        let (mut file, mut y) = (tempfile::tempfile().unwrap(), Vec::new());
        file.write_all(&vec![2; rows]).unwrap();
        stream
            .run(rows, StreamData::new().input_file("x", &file, 0).output_file("y", &file, 0))
            .unwrap();
        std::io::Seek::rewind(&mut file).and_then(|()| file.read_to_end(&mut y)).unwrap();
        assert_eq!(y, vec![0; rows]);
    }
}

fn chunks_shrink_to_fit_a_limit(device: &Device) {
    const LIMIT: usize = 1 << 20;
    let device = builder().memory_limit(LIMIT).open(device.name()).unwrap();
    let build = |graph: &Graph, rows| {
        let x = graph.input("x", DType::F32, [rows, 1]);
        graph.output("y", x.broadcast([rows, 64]).cumsum(1).index(1, 63));
    };
    let mut stream = device.compile_stream(&Streaming::new(), build).unwrap();
    let x = Vec::from_iter((0..LIMIT).map(|i| (i % 1000) as f64));
    let expected = Vec::from_iter(x.iter().map(|x| 64.0 * x));
    assert_same(&streamed(&mut stream, LIMIT, &x, LIMIT), &expected, stream.chunk_rows());
    assert!(device.memory().unwrap().peak <= LIMIT);
    assert_error(device.compile_stream(&in_chunks_of(LIMIT), build), OutOfMemory, "are free");
}

fn a_graph_that_cannot_be_split_is_refused(device: &Device) {
    type Step = for<'g> fn(Tensor<'g>) -> Tensor<'g>;
    let cases: [(Step, &str); 17] = [
        (|x| x - x.sum([0]), "combines different rows"),
        (|x| x.cumsum(0), "combines different rows"),
        (|x| x.softmax(0), "combines different rows"),
        (|x| x.sort(0), "combines different rows"),
        (|x| x.rfft([0]).abs(), "cannot run in chunks"),
        (|x| x.matmul(x.t()), "combines different rows"),
        (|x| x.matmul(x.t().matmul(x)), "combines different rows"),
        (|x| x - x.index(0, 0), "takes particular rows"),
        (|x| x.step_by(0, 2) * 2.0, "does not grow evenly"),
        (|x| x / x.shape()[0] as f64, "changes with the number of rows"),
        (|x| x.concat(&[x], 0), "cannot run in chunks"),
        (|x| x.all_reduce(), "has an effect"),
        (|x| x.scatter(x.index(1, 0).cast(DType::I64), 1, 1), "combines different rows"),
        (|x| x + x.graph().arange(5).cast(DType::F32).index(0, x.shape()[0] % 5), "changes with"),
        (|x| x * x.shape()[0].min(1000) as f64, "a number in it changes"),
        (
            |x| {
                x * x.graph().constant(&filled(
                    &Device::open("check").unwrap(),
                    DType::F32,
                    &[],
                    x.len() as f64,
                ))
            },
            "a buffer or",
        ),
        (
            |x| {
                let range = x.graph().arange(x.shape()[0]);
                range.assign_at(x.graph().scalar("at", 0), 0, x.graph().full(DType::I64, [1], 7));
                range
            },
            "changes with the number of rows",
        ),
    ];
    for (step, reason) in cases {
        let build =
            |graph: &Graph, rows| graph.output("y", step(graph.input("x", DType::F32, [rows, 4])));
        let error = assert_error(device.compile_stream(&in_chunks_of(8), build), Argument, reason);
        assert!(error.to_string().contains("streams.rs:"), "{error}");
    }
    let total = device.zeros(DType::F32, []).unwrap();
    let counting = |graph: &Graph, rows| {
        graph.buffer(&total).assign(graph.buffer(&total) + 1.0);
        graph.output("y", graph.arange(rows));
    };
    assert_error(device.compile_stream(&in_chunks_of(8), counting), Argument, "writes a buffer");
}

fn wrong_data_is_refused(device: &Device) {
    let build = |graph: &Graph, rows| graph.output("y", -graph.input("x", DType::F32, [rows]));
    let mut stream = device.compile_stream(&in_chunks_of(2), build).unwrap();
    let (x, mut y) = ([1.0_f32; 3], [7.0_f32; 3]);
    let mut run = |rows, inputs: StreamData<'_>| stream.run(rows, inputs.output("y", &mut y));
    assert_error(run(3, StreamData::new()), NotReady, "`x` is not given");
    assert_error(run(3, StreamData::new().input("z", &x)), Name, "`z`");
    assert_error(run(3, StreamData::new().input("x", &x).input("x", &x)), Name, "twice");
    assert_error(run(3, StreamData::new().input("x", &[1; 3])), Type, "host's type is i32");
    assert_error(run(usize::MAX, StreamData::new().input("x", &x)), Shape, "its data 3");
    assert_error(stream.write("x", &[0.0_f32; 2]), Name, "`x` is streamed");
    assert_eq!(y, [7.0; 3]);
}
