//! Other code's pointers, streams and DLPack tensors.

use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;
use std::time::Instant;

use cudarc::driver::sys::CUstreamCaptureMode::{
    CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
};
use cudarc::driver::{CudaContext, CudaStream, DevicePtr, sys};
use dlpark::ffi::DLManagedTensorVersioned;
use kernweave::ErrorKind::{Access, Argument, Shape, Type};
use kernweave::prelude::*;
use kernweave::{ErrorKind, Result};

use crate::support::*;

cases! {
    POINTERS: imported_memory_is_shared_and_outlives_its_work, a_pointer_that_cannot_serve_is_refused,
        a_dlpack_tensor_goes_out_and_comes_back, a_dlpack_tensor_that_cannot_serve_is_deleted,
        memory_of_any_alignment_and_pitch_is_used_where_it_lies;
    CUDA: a_run_takes_its_place_in_the_callers_stream, the_hosts_memory_is_not_taken_for_the_devices,
        the_callers_graph_replays_a_run_and_keeps_what_it_uses, the_callers_graph_takes_loops_and_faults,
        a_step_on_the_host_is_refused_and_leaves_the_capture_whole;
}

/// A second buffer over some of `whole`. The token is held for as long as the memory is.
fn alias(
    device: &Device,
    whole: &Buffer,
    start: usize,
    len: usize,
    token: &Arc<()>,
) -> Result<Buffer> {
    let start = whole.as_ptr()?.wrapping_byte_add(start);
    // SAFETY: the callers stay within `whole`, which the owner keeps, and have one queue for both.
    unsafe { device.import(start, whole.dtype(), [len], (whole.clone(), token.clone())) }
}

fn doubling(device: &Device, len: usize) -> Plan {
    let graph = Graph::new();
    graph.output("y", 2 * graph.input("x", DType::I32, [len]));
    device.compile(&graph).unwrap()
}

fn imported_memory_is_shared_and_outlives_its_work(device: &Device) {
    let (whole, token) = (device.upload(&[1; 256], [256]).unwrap(), Arc::new(()));
    let mut plan = doubling(device, 128);
    let used = device.memory().unwrap().used;
    plan.bind("x", &alias(device, &whole, 0, 128, &token).unwrap()).unwrap();
    assert_eq!(device.memory().unwrap().used, used);
    plan.bind("y", &alias(device, &whole, 256, 128, &token).unwrap()).unwrap();
    assert_error(plan.run(), Access, "`y`");
    plan.bind("y", &alias(device, &whole, 512, 128, &token).unwrap()).unwrap();
    // SAFETY: every device has the null stream.
    unsafe { plan.submit_on(null_mut()) }.unwrap();
    assert_eq!(Arc::strong_count(&token), 3);
    drop(plan);
    assert_eq!(Arc::strong_count(&token), 1);
    assert_eq!(whole.read::<i32>().unwrap(), [[1; 128], [2; 128]].concat());
}

fn a_pointer_that_cannot_serve_is_refused(device: &Device) {
    let (whole, token) = (device.zeros(DType::I32, [256]).unwrap(), Arc::new(()));
    assert_error(alias(device, &whole, 2, 8, &token), Access, "not aligned to an element");
    for (name, help) in [("x", "input_strided"), ("y", "assign")] {
        let shifted = alias(device, &whole, 4, 8, &token).unwrap();
        assert_error(doubling(device, 8).bind(name, &shifted), Access, help);
    }
    let layouts: [(&[usize], usize, &str); 5] = [
        (&[4, 1], 2, "a power of two, from 4 up"),
        (&[4, 1], 12, "a power of two, from 4 up"),
        (&[1], 4, "one for each axis"),
        (&[3, 1], 4, "overlap"),
        (&[usize::MAX, 1], 4, "too large"),
    ];
    for (strides, alignment, text) in layouts {
        let graph = Graph::new();
        graph.output("y", graph.input_strided("x", DType::I32, &[3, 4], strides, alignment));
        assert_error(device.compile(&graph), Argument, text);
    }
    // SAFETY: a null pointer is refused.
    let null = unsafe { device.import(null_mut(), DType::I32, [8], token.clone()) };
    assert_error(null, Argument, "cannot point to i32[8]");
    assert_eq!(Arc::strong_count(&token), 1);
}

fn memory_of_any_alignment_and_pitch_is_used_where_it_lies(device: &Device) {
    const SIDE: usize = 64;
    let token = Arc::new(());
    for (dtype, skipped, pitch) in [(DType::F32, 1, 67), (DType::F16, 1, 64), (DType::F16, 8, 72)] {
        let span = (SIDE - 1) * pitch + SIDE;
        let all = draw(&mut random(1), dtype, &[skipped + span], 1.0);
        let [source, target] = [(); 2].map(|()| upload(device, dtype, &[skipped + span], &all));
        let shifted = |whole, len| alias(device, whole, skipped * dtype.size(), len, &token);
        let input = shifted(&source, span).unwrap();
        let written = shifted(&target, SIDE * SIDE).unwrap();
        assert_eq!(input.alignment(), skipped * dtype.size());

        let graph = Graph::new();
        let x = graph.input_strided("x", dtype, &[SIDE; 2], &[pitch, 1], input.alignment());
        graph.output("y", x.matmul(x));
        graph.output("sums", x.sum(-1));
        graph.buffer(&written).reshape([SIDE; 2]).assign(-x);

        let rows = || all[skipped..].chunks(pitch).map(|row| &row[..SIDE]);
        let x = Vec::from_iter(rows().flatten().copied());
        let sums = Vec::from_iter(rows().map(|row| row.iter().sum()));
        for options in [Options::new(), untimed().provider("jit")] {
            let mut plan = compiled(device, &graph, &options);
            plan.bind("x", &input).unwrap();
            poison(&written);
            assert_close(&run_for_y(&mut plan), &product(&x, &x, [SIDE; 3]), dtype, dtype);
            assert_close(&output_values(&plan, "sums"), &sums, dtype, dtype);
            assert_same(&values(&written), &Vec::from_iter(x.iter().map(|x| -x)), dtype);
        }
    }
}

fn the_hosts_memory_is_not_taken_for_the_devices(device: &Device) {
    let on_host = Device::open("cpu").unwrap().zeros(DType::I32, [64]).unwrap();
    assert_error(alias(device, &on_host, 0, 64, &Arc::new(())), Access, "not memory of cuda");
}

fn callers_stream() -> Arc<CudaStream> {
    let context = CudaContext::new(0).unwrap();
    // SAFETY: each slice is used on one stream. To track more, cudarc would wait for the whole
    // context, which fails while another test captures.
    unsafe { context.disable_event_tracking() };
    context.new_stream().unwrap()
}

fn a_run_takes_its_place_in_the_callers_stream(device: &Device) {
    const LEN: usize = 1 << 24;
    let stream = callers_stream();
    let [x, y, seen] = [(); 3].map(|()| Arc::new(stream.alloc_zeros::<i32>(LEN).unwrap()));
    let [from, to, kept] = [&x, &y, &seen].map(|slice| slice.device_ptr(&stream).0);
    let (mut plan, raw) = (doubling(device, LEN), stream.cu_stream());
    // SAFETY: the owners keep the memory, which only this stream's work touches, within its size.
    unsafe {
        plan.bind("x", &device.import(from as _, DType::I32, [LEN], x).unwrap()).unwrap();
        plan.bind("y", &device.import(to as _, DType::I32, [LEN], y).unwrap()).unwrap();
        for round in 0..50 {
            sys::cuMemsetD32Async(from, round as u32, LEN, raw).result().unwrap();
            plan.submit_on(raw.cast()).unwrap();
            let last = to + 4 * (LEN as u64 - 1);
            sys::cuMemcpyDtoDAsync_v2(kept + 4 * round, last, 4, raw).result().unwrap();
        }
    }
    assert!(stream.clone_dtoh(&seen.slice(..50)).unwrap().into_iter().eq((0..100).step_by(2)));
}

/// A capture and the other tests' threads would break one another, so it gets a process of its own.
fn has_run_alone(test: &str) -> bool {
    (!in_child()).then(|| output_of_child(&format!("cuda::service::interop::{test}"))).is_some()
}

/// The caller's own graph, on a stream of its own.
struct Captured(Arc<CudaStream>, sys::CUgraphExec);

impl Captured {
    fn new(mode: sys::CUstreamCaptureMode, fill: impl FnOnce(*mut c_void)) -> Self {
        let stream = callers_stream();
        stream.begin_capture(mode).unwrap();
        fill(stream.cu_stream().cast());
        let (mut graph, mut executable) = (null_mut(), null_mut());
        // SAFETY: this thread began the capture. PyTorch, too, keeps only the executable graph.
        unsafe {
            sys::cuStreamEndCapture(stream.cu_stream(), &mut graph).result().unwrap();
            sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0).result().unwrap();
            sys::cuGraphDestroy(graph).result().unwrap();
        }
        Self(stream, executable)
    }

    /// Runs it between the device's earlier work and its later.
    fn replay(&self, device: &Device) {
        device.synchronize().unwrap();
        // SAFETY: both are live.
        unsafe { sys::cuGraphLaunch(self.1, self.0.cu_stream()) }.result().unwrap();
        self.0.synchronize().unwrap();
    }
}

impl Drop for Captured {
    fn drop(&mut self) {
        // SAFETY: the graph is ours.
        _ = unsafe { sys::cuGraphExecDestroy(self.1) };
    }
}

fn the_callers_graph_replays_a_run_and_keeps_what_it_uses(device: &Device) {
    if has_run_alone("the_callers_graph_replays_a_run") {
        return;
    }
    const SIDE: usize = 256;
    for mode in [CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL] {
        for options in variants(device) {
            let (graph, arena, token) = (Graph::new(), device.arena(), Arc::new(()));
            let x = graph.input("x", DType::F16, [SIDE; 2]);
            let w = graph.constant(&filled(device, DType::F16, &[SIDE; 2], 1.0 / SIDE as f64));
            // Two branches, which the caller's next node must both wait for.
            graph.output("y", x.matmul(w).matmul(w) + 1.0);
            graph.output("z", x.cumsum(1).max([1]));
            let mut plan = compiled(device, &graph, &options.arena(&arena));
            let [whole, y] = [(); 2].map(|()| device.zeros(DType::F16, [SIDE; 2]).unwrap());
            let (z, seen) =
                (plan.output("z").unwrap().clone(), filled(device, DType::F16, &[SIDE], 0.0));
            let [from, to, input] = [&z, &seen, &whole].map(|it| it.as_ptr().unwrap() as u64);

            // SAFETY: the buffers outlive the graph, whose replays are waited for.
            let captured = Captured::new(mode, |stream| unsafe {
                let owner = (whole.clone(), token.clone());
                let x = device.import(input as _, DType::F16, [SIDE; 2], owner).unwrap();
                let between = device.zeros(DType::F16, [SIDE; 2]).unwrap();
                sys::cuMemsetD16Async(input, f16::ONE.to_bits(), SIDE, stream.cast())
                    .result()
                    .unwrap();
                for [x, y] in [[&x, &between], [&between, &y]] {
                    plan.bind("x", x).and_then(|()| plan.bind("y", y)).unwrap();
                    plan.submit_on(stream).unwrap().wait().unwrap();
                }
                sys::cuMemcpyDtoDAsync_v2(to, from, 2 * SIDE, stream.cast()).result().unwrap();
            });
            assert_eq!(values(&y), [0.0; SIDE * SIDE], "capturing runs nothing");
            drop((plan, graph, arena));
            for fill in [0.0, 3.0] {
                whole.write(&[f16::from_f64(fill); SIDE * SIDE]).unwrap();
                captured.replay(device);
                // The graph's first node sets the first row to one.
                let rows = |first: f64, others: f64, len: usize| {
                    [vec![first; len], vec![others; (SIDE - 1) * len]].concat()
                };
                assert_eq!(values(&y), rows(3.0, fill + 2.0, SIDE));
                assert_eq!(values(&seen), rows(512.0, (fill + 1.0) * 256.0, 1));
            }

            assert_eq!(Arc::strong_count(&token), 2);
            drop(captured);
            let began = Instant::now();
            while Arc::strong_count(&token) > 1 {
                assert!(began.elapsed().as_secs() < 10, "the graph's memory is never freed");
                device.synchronize().unwrap();
            }
        }
    }
}

fn the_callers_graph_takes_loops_and_faults(device: &Device) {
    if has_run_alone("the_callers_graph_takes_loops") {
        return;
    }
    let graph = Graph::new();
    let (y, divisor) = (graph.full(DType::I32, [], 1), graph.scalar("divisor", 1_i32));
    _ = graph.repeat_while(100, || y.lt(100 / divisor), || y.assign(y * 2));
    graph.output("y", y);
    let (mut plan, mut submission) = (device.compile(&graph).unwrap(), None);
    // SAFETY: the stream is live, and the replays are waited for.
    let captured = Captured::new(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, |stream| unsafe {
        submission = Some(plan.submit_on(stream).unwrap());
    });
    for (divisor, expected) in [(1, 128), (10, 16)] {
        plan.set("divisor", divisor).unwrap();
        captured.replay(device);
        assert_eq!(plan.read::<i32>("y").unwrap(), [expected]);
    }
    plan.set("divisor", 0).unwrap();
    captured.replay(device);
    assert_error(submission.unwrap().wait(), ErrorKind::Fault, "zero");
}

fn a_step_on_the_host_is_refused_and_leaves_the_capture_whole(device: &Device) {
    if has_run_alone("a_step_on_the_host_is_refused") {
        return;
    }
    let graph = Graph::new();
    let y = graph.full(DType::I32, [], 1);
    _ = graph.repeat_while(3, || y.gt(0), || y.assign(y * 2));
    graph.output("y", y);
    let mut driven = device.compile_with(&graph, &Options::new().capture(false)).unwrap();
    let mut plain = doubling(device, 2);
    plain.write("x", &[1, 2]).unwrap();
    // SAFETY: the stream is live, and the replay is waited for.
    let captured = Captured::new(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, |stream| unsafe {
        assert_error(driven.submit_on(stream), Argument, "the host runs");
        plain.submit_on(stream).unwrap();
    });
    captured.replay(device);
    assert_eq!(plain.read::<i32>("y").unwrap(), [2, 4]);
}

/// Exports `buffer`, lets `alter` change the tensor as another producer might, and imports it.
fn round_trip(
    device: &Device,
    buffer: &Buffer,
    alter: impl FnOnce(&mut DLManagedTensorVersioned),
) -> Result<Buffer> {
    let tensor: NonNull<c_void> = device.export_dlpack(buffer)?;
    // SAFETY: the tensor is ours, and what the callers alter is refused or stays within the buffer.
    unsafe {
        alter(tensor.cast().as_mut());
        device.import_dlpack(tensor)
    }
}

fn a_dlpack_tensor_goes_out_and_comes_back(device: &Device) {
    for &dtype in DType::ALL {
        for shape in [&[2, 3][..], &[], &[0, 4]] {
            let buffer = filled(device, dtype, shape, 1.0);
            let back = round_trip(device, &buffer, |_| ()).unwrap();
            assert_eq!(
                (back.dtype(), back.shape(), values(&back)),
                (dtype, shape, values(&buffer))
            );
        }
    }
    let buffer = device.zeros(DType::BF16, [2, 3]).unwrap();
    let back = round_trip(device, &buffer, |tensor| {
        let described = &mut tensor.dl_tensor;
        // dlpack.h's numbers for bfloat16, and for the CPU and CUDA.
        assert_eq!(
            (described.dtype.code.0, described.dtype.bits, described.dtype.lanes),
            (4, 16, 1)
        );
        assert_eq!(
            described.device.device_type.0,
            1 + u32::from(device.name().starts_with("cuda"))
        );
        // SAFETY: the tensor has two axes.
        let axes = [described.shape, described.strides].map(|it| unsafe { *it.cast::<[i64; 2]>() });
        assert_eq!(axes, [[2, 3], [3, 1]]);
        described.strides = null_mut();
    });
    back.unwrap().write(&[bf16::ONE; 6]).unwrap();
    assert_eq!(values(&buffer), [1.0; 6]);

    let graph = Graph::new();
    graph.output("y", -graph.constant(&buffer));
    let holder = device.compile(&graph).unwrap();
    let read_only = round_trip(device, &buffer, |_| ()).unwrap();
    drop((holder, graph, buffer));
    assert_error(read_only.write(&[bf16::ZERO; 6]), Access, "imported read-only");
    assert_eq!((values(&read_only), device.memory().unwrap().used), (vec![1.0; 6], 12));
    drop(read_only);
    assert_eq!(device.memory().unwrap().used, 0);
}

fn a_dlpack_tensor_that_cannot_serve_is_deleted(device: &Device) {
    type Change = fn(&mut DLManagedTensorVersioned);
    let changes: [(Change, ErrorKind, &str); 6] = [
        (|it| it.version.major = 2, Argument, "DLPack 2"),
        (|it| it.dl_tensor.device.device_id = 9, Access, "the tensor is on"),
        (|it| it.dl_tensor.dtype.lanes = 4, Type, "4 lanes"),
        (|it| it.dl_tensor.ndim = -1, Shape, "negative"),
        (|it| it.dl_tensor.strides = it.dl_tensor.shape, Shape, "strides [2, 3]"),
        (|it| it.dl_tensor.byte_offset = 2, Access, "aligned"),
    ];
    for (change, kind, text) in changes {
        assert_error(
            round_trip(device, &device.zeros(DType::F32, [2, 3]).unwrap(), change),
            kind,
            text,
        );
        assert_eq!(device.memory().unwrap().used, 0);
    }
}
