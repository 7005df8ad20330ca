//! Generated CUDA compiles for real GPUs. This needs NVRTC, and no GPU.

use kernweave::prelude::*;
use kernweave::provider::host::{CompilerAccess, SourceParts};
use kernweave::provider::{Target, Version};
use kernweave::{DeviceKind, ErrorKind, ForeignArgument, ForeignKernel};
use kernweave_core::backend::Codegen;
use kernweave_core::cache::Cache;
use kernweave_devices::cuda::{Nvrtc, Toolchain};

use crate::support::*;

cases! {
    NVRTC: every_type_and_kind_of_kernel_compiles, a_compile_error_carries_the_compilers_log,
        a_gpu_that_nvrtc_cannot_target_is_unavailable, fragments_and_copies_compile_for_each_generation,
        conversions_and_loops_compile_for_each_target, bit_operations_and_products_of_other_formats_compile,
        held_code_has_the_targets_instructions_and_loads_on_the_hardware;
}

/// Only the prelude differs between generations, and these kernels use all of its conversions.
fn conversions_and_loops_compile_for_each_target(_: &Device) {
    let graph = Graph::new();
    let wide = graph.input("wide", DType::F32, [36, 24]).copy();
    _ = graph.repeat_while(3, || wide.index(0, 0).index(0, 0).lt(9.0), || wide.assign(wide * 2.0));
    let products = DType::ALL.iter().filter(|dtype| dtype.is_float()).map(|&dtype| {
        let factor = graph.input(&format!("{dtype} factor"), dtype, [24]);
        (wide.cast(dtype) * factor).cast(DType::F32)
    });
    graph.output("y", products.reduce(|a, b| a + b).unwrap());
    for target in ["sm_75", "sm_80", "sm_89", "sm_90", "sm_120"] {
        let plan = jit(&builder().target(target).open("nvrtc").unwrap(), &graph);
        assert!(plan.explain().to_string().contains("conditional node"), "{}", plan.explain());
    }
}

/// They are compiled as one source, which takes a fraction of the time.
fn every_type_and_kind_of_kernel_compiles(device: &Device) {
    let graph = Graph::new();
    for &dtype in DType::ALL {
        let x = graph.input(&format!("{dtype}"), dtype, [36, 24]);
        let y = match dtype {
            DType::Bool => (x & !x).select(x, true),
            _ if dtype.is_complex() => x.matmul(x.t()).exp() / x.index(1, 0),
            _ if dtype.is_integer() => (x.matmul(x.t()) / x.index(1, 0)).abs().cast(DType::F16),
            _ => x.matmul(x.t()).gelu().tanh().cast(DType::I64),
        };
        graph.output(&format!("{dtype} fused"), y);
        graph.output(&format!("{dtype} ragged"), x.slice(1, ..21).eq(x.slice(1, 3..)));
    }
    let (large, scalar) =
        (graph.input("large", DType::BF16, [512, 512]), graph.input("scalar", DType::F32, []));
    let cache = large.copy();
    cache.assign_at(graph.scalar("position", 0), 0, large.slice(0, ..2));
    graph.output("cache", cache);
    graph.output("rows", large.softmax(1).sum([0]).argmax_all());
    graph.output("split", large.cast(DType::C32).prod_all());
    for seed in 0..8 {
        let state = graph.input(&format!("state {seed}"), DType::I64, [65, 4]).copy();
        crate::fuzz::launch_random(seed, state);
        graph.output(&format!("fuzzed {seed}"), state);
    }
    for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::Bool) {
        let (x, w) = (
            graph.input(&format!("{dtype} rows"), dtype, [3, 48]),
            graph.input(&format!("{dtype} matrix"), dtype, [48, 48]),
        );
        graph.output(
            &format!("{dtype} gemv"),
            (x * x).matmul(if dtype.size() % 4 == 0 { w } else { w.t() }),
        );
    }
    let (row, long) = (large.index(0, 0), large.reshape([16_384, 16]));
    graph.output("gated", (row.silu() * large.index(0, 1)).matmul(large.t()) + row);
    graph.output("normed", large.matmul(row.rms_norm(row, 1e-5)));
    graph.output("split gemv", long.t().matmul(long).relu());
    graph.output("tiles", large.matmul(large).gelu_tanh());
    for dtype in [DType::F32, DType::F64] {
        let x = scalar.cast(dtype);
        let results = crate::elementwise::float_references().into_iter().map(|(name, count, _)| {
            graph.call(name, &vec![x.into(); count], Attributes::new())[0].cast(dtype)
        });
        graph.output(&format!("{dtype} functions"), results.reduce(|a, b| a + b).unwrap());
    }

    assert_compiles(&jit(device, &graph).explain().source(), "sm_90a", &[]);
}

fn bit_operations_and_products_of_other_formats_compile(device: &Device) {
    let graph = Graph::new();
    let input =
        |dtype: DType, columns| graph.input(&format!("{dtype} {columns}"), dtype, [8, columns]);
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.is_integer()) {
        let x = input(dtype, 24);
        let floats = DType::ALL.iter().filter(|it| it.is_float() && it.size() == dtype.size());
        let y = floats.fold((x << x) >> x, |y, &float| y.bitcast(float).abs().bitcast(dtype));
        graph.output(&format!("{dtype} bits"), y);
    }
    let (x, bytes, scales) = (input(DType::BF16, 128), input(DType::U8, 64), input(DType::BF16, 2));
    for (dtype, bits) in [(DType::I8, 4), (DType::I8, 8), (DType::F8E4M3, 8)] {
        let settings = Quantization::new().bits(bits).group(64);
        let (values, scales) = x.quantize(dtype, settings);
        let w = values.dequantize_to(scales, DType::BF16, settings);
        graph.output(&format!("{dtype} in {bits} bits"), x.matmul(w.t()));
    }
    let experts = graph.input("experts", DType::BF16, [8, 128, 40]);
    graph.output("grouped", x.grouped_matmul(experts, input(DType::I32, 1).flatten()));
    graph.output("nf4", x.matmul(crate::examples::nf4::decode(bytes, scales).t()));
    assert_compiles(&jit(device, &graph).explain().source(), "sm_90a", &[]);
}

fn fragments_and_copies_compile_for_each_generation(device: &Device) {
    let graph = Graph::new();
    crate::fragments::launch_every_kind(device, &graph);
    let source = device.compile_with(&graph, &untimed()).unwrap().explain().source();
    // NVRTC 13 no longer targets sm_70, so its helpers are compiled for sm_75.
    for (architecture, helpers) in [("sm_75", 700), ("sm_75", 750), ("sm_80", 800), ("sm_90a", 900)]
    {
        assert_compiles(&source, architecture, &[crate::fragments::as_if_older(helpers)]);
    }
}

fn a_compile_error_carries_the_compilers_log(_: &Device) {
    let graph = Graph::new();
    let (y, kernel) = (graph.empty(DType::I32, [1]), ForeignKernel::cuda("x", "int x = nowhere;"));
    // SAFETY: it does not compile, so nothing runs.
    unsafe { kernel.launch(&graph, Grid::linear(1, 1), &[ForeignArgument::write(y)]) };
    graph.output("y", y);
    let compiled = builder().open("nvrtc@sm_80").unwrap().compile(&graph);
    assert_error(compiled, ErrorKind::Compile, "\"nowhere\" is undefined");
}

fn held_code_has_the_targets_instructions_and_loads_on_the_hardware(_: &Device) {
    let [ampere, hopper] = [8, 9].map(|major| Version::new(major, 0, 0));
    let target = Target::new(DeviceKind::Cuda, ampere);
    let codegen = Codegen { fast_math: false, contract: true, line_info: true, flags: Vec::new() };
    let (nvrtc, cache) = (Nvrtc::load(u32::MAX).unwrap(), Cache::open(CACHE.get().unwrap()));
    let source = |statement: &str| SourceParts {
        text: format!(r#"extern "C" __global__ void held(int *y) {{ {statement}; }}"#),
        ..SourceParts::default()
    };
    let older = source(r#"static_assert(__CUDA_ARCH__ == 800); printf("%d", *y)"#);
    let newer = source(r#"asm volatile("griddepcontrol.wait;")"#);
    for (hardware, number) in [(ampere, 80), (hopper, 90)] {
        let target = target.clone().with_hardware(hardware);
        let toolchain = Toolchain::new(&nvrtc, &target, &codegen, &cache, &|_| ());
        let linked = toolchain.link(&[&toolchain.compile(&older, true).unwrap()]);
        for cubin in [toolchain.compile(&older, false), linked].map(Result::unwrap) {
            // The ELF header's flags hold the architecture, in their second byte from CUDA 13 on.
            assert!(cubin[48..50].contains(&number), "{:?} for sm_{number}", &cubin[48..52]);
        }
        assert_error(toolchain.compile(&newer, false), ErrorKind::Compile, "griddepcontrol");
    }
}

fn a_gpu_that_nvrtc_cannot_target_is_unavailable(_: &Device) {
    let support = |major| Nvrtc::load(u32::MAX).unwrap().check_support(Version::new(major, 0, 0));
    support(9).unwrap();
    assert_error(support(3), ErrorKind::Unavailable, "an older NVRTC");
    assert_error(support(99), ErrorKind::Unavailable, "a newer NVRTC");
}
