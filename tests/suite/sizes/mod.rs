//! A plan with free sizes gives what the graph built for each size would.

pub mod operations;
pub mod using;

use kernweave::Sizes;
use kernweave::prelude::*;
use kernweave_core::graph::Role;
use rand::RngExt;

use crate::support::*;

/// The bytes before and after each buffer that nothing may touch. They are NaNs, so reading shows too.
const BAND: usize = 256;

/// A buffer, and where the device has pointers, the bands around it.
pub struct Guarded {
    pub buffer: Buffer,
    whole: Option<Buffer>,
}

impl Guarded {
    /// It starts poisoned.
    pub fn new(device: &Device, dtype: DType, shape: &[usize]) -> Self {
        let bytes = shape.iter().product::<usize>() * dtype.size();
        let whole = device.zeros(DType::U8, [bytes + 2 * BAND]).unwrap();
        poison(&whole);
        let Ok(start) = whole.as_ptr() else {
            let buffer = device.zeros(dtype, shape).unwrap();
            poison(&buffer);
            return Self { buffer, whole: None };
        };
        // Reading waits for the poison, which the device does not order with an imported buffer's work.
        whole.region(..1).read::<u8>().unwrap();
        // SAFETY: the range lies in `whole`, which the buffer keeps, and which is read only after a wait.
        let buffer =
            unsafe { device.import(start.wrapping_byte_add(BAND), dtype, shape, whole.clone()) };
        Self { buffer: buffer.unwrap(), whole: Some(whole) }
    }

    /// Its values, if the bands are whole.
    #[track_caller]
    pub fn values(&self) -> Vec<f64> {
        let values = values(&self.buffer);
        for bytes in self.whole.iter().map(|whole| whole.read_bytes().unwrap()) {
            let mut bands = bytes[..BAND].iter().chain(&bytes[bytes.len() - BAND..]);
            assert!(bands.all(|&byte| byte == 0xff), "a band around {:?} is written", self.buffer);
        }
        values
    }
}

/// Floats are quarters, so that sums are exact in any order. Integers are small and positive.
pub fn data(random: &mut Random, dtype: DType, shape: &[usize]) -> Vec<u8> {
    let mut value = |_| match dtype {
        DType::Bool => f64::from(random.random_bool(0.9)),
        _ if dtype.real().is_float() => f64::from(random.random_range(-4..=4)) / 4.0,
        _ => f64::from(random.random_range(1..=3)),
    };
    dtype.encode((0..count(dtype, shape)).map(&mut value))
}

/// Runs the `plan` at `size`, which is called `n`, beside the graph that `build` makes for that.
pub fn assert_equals_fixed(
    device: &Device,
    plan: &mut Plan,
    size: usize,
    build: impl Fn(&Graph, usize),
    name: &str,
) {
    let (graph, mut random) = (device.graph(), random(size as u64));
    build(&graph, size);
    let mut fixed = device.compile_with(&graph, &untimed()).unwrap();
    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    for storage in graph.storages() {
        let (dtype, shape) = (storage.ty.dtype(), storage.ty.shape());
        let (Role::Input(port) | Role::Output(port)) = &storage.role else { continue };
        let guarded = Guarded::new(device, dtype, shape);
        plan.bind(port, &guarded.buffer).unwrap();
        if let Role::Input(_) = storage.role {
            let data = data(&mut random, dtype, shape);
            guarded.buffer.write_bytes(&data).unwrap();
            fixed.write_bytes(port, &data).unwrap();
            inputs.push(guarded);
        } else {
            outputs.push((port.clone(), guarded));
        }
    }
    plan.set_size("n", size).unwrap();
    plan.run()
        .and_then(|()| fixed.run())
        .unwrap_or_else(|error| panic!("{name} at {size}: {error}"));
    inputs.iter().for_each(|input| drop(input.values()));
    for (port, output) in outputs {
        let context = format!("`{port}` of {name} at {size}: {}", plan.explain());
        assert_close(
            &output.values(),
            &output_values(&fixed, &port),
            output.buffer.dtype(),
            context,
        );
    }
}

/// For a `build` of one size, which is called `n`.
pub fn sized(
    device: &Device,
    bounds: std::ops::RangeInclusive<usize>,
    options: &Options,
    build: impl Fn(&Graph, usize) + Send + Sync + 'static,
) -> Plan {
    let build = move |graph: &Graph, sizes: &Sizes| {
        build(graph, sizes["n"]);
        Ok(())
    };
    let plan = device.compile_sized(&[("n", bounds)], options, build).unwrap();
    let rivals = plan.explain().ranges.iter().flat_map(|it| &it.tasks).flat_map(|it| &it.rivals);
    let failed = Vec::from_iter(rivals.filter(|rival| rival.failed));
    assert!(failed.is_empty(), "{failed:?}");
    plan
}
