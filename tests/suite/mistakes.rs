//! A wrong shape, type or name gives an error that says what, where and what to do.

use kernweave::ErrorKind::{Access, Argument, Name, Shape, Type, Unavailable};
use kernweave::prelude::*;

use crate::support::*;

cases! {
    CHECK: the_first_mistake_is_kept_with_its_line, wrong_shapes_are_refused, wrong_types_are_refused,
        wrong_names_and_attributes_are_refused, forbidden_writes_are_refused, absurd_sizes_are_refused,
        graphs_and_devices_do_not_mix;
}

/// Builds on `x`, an `f32[4, 6]` input, and checks the error that compiling gives.
#[track_caller]
fn refused(
    device: &Device,
    kind: kernweave::ErrorKind,
    text: &str,
    build: impl for<'g> FnOnce(&'g Graph, Tensor<'g>),
) {
    let graph = Graph::new();
    build(&graph, graph.input("x", DType::F32, [4, 6]));
    let error = assert_error(device.compile(&graph), kind, text);
    assert_eq!(error.location().unwrap().file(), file!(), "{error}");
}

fn the_first_mistake_is_kept_with_its_line(device: &Device) {
    let graph = Graph::new();
    let (x, w) =
        (graph.input("x", DType::BF16, [8192, 1024]), graph.input("w", DType::BF16, [4096, 1024]));
    let (y, line) = (x.matmul(w), line!());
    graph.output("x", (y + x.t()).reshape([y.shape()[1]]));
    let expected = format!(
        "matmul at {}:{line}: inner sizes differ: bf16[8192, 1024] @ bf16[4096, 1024]\n\
         help: transpose the right side with `.t()`",
        file!()
    );
    assert_eq!(device.compile(&graph).unwrap_err().to_string(), expected);
}

fn wrong_shapes_are_refused(device: &Device) {
    refused(device, Shape, "f32[4, 6] and f32[6, 4] do not broadcast", |_, x| _ = x + x.t());
    refused(device, Shape, "cannot take the shape [5, 5]", |_, x| _ = x.reshape([5, 5]));
    refused(device, Shape, "no order of the axes", |_, x| _ = x.permute([0, 0]));
    refused(device, Shape, "has no axis 2", |_, x| _ = x.slice(2, ..));
    refused(device, Shape, "2..7 is not within axis 1", |_, x| _ = x.slice(1, 2..7));
    refused(device, Shape, "4 is not within axis 0", |_, x| _ = x.index(0, 4));
    refused(device, Shape, "the step is 0", |_, x| _ = x.step_by(0, 0));
    refused(device, Shape, "does not broadcast to [4, 12]", |_, x| _ = x.broadcast([4, 12]));
    refused(device, Shape, "does not broadcast to f32[6]", |_, x| x.copy().index(0, 0).assign(x));
    refused(device, Shape, "has no axes", |g, x| _ = x.matmul(g.scalar("s", 1.0_f32)));
    refused(device, Shape, "batch axes", |_, x| {
        _ = x.reshape([2, 3, 4]).matmul(x.reshape([3, 4, 2]))
    });
    for shape in [vec![-1, -1], vec![-2, -12], vec![0, -1], vec![5, -1]] {
        let attributes = Attributes::new().with("shape", shape);
        refused(device, Shape, "cannot take the shape", |g, x| {
            _ = g.call("reshape", &[x.into()], attributes)
        });
    }
    assert_error(
        device.upload(&[1.0_f32; 5], [2, 3]),
        Shape,
        "f32[2, 3] has 6 elements, and the data has 5",
    );
}

fn wrong_types_are_refused(device: &Device) {
    refused(device, Type, "types differ: f32 and f16", |_, x| _ = x * x.cast(DType::F16));
    refused(device, Type, "types differ: f32 and c64", |_, x| _ = x * x.cast(DType::C64));
    refused(device, Type, "types differ: f32 and c32", |_, x| x.copy().assign(x.cast(DType::C32)));
    refused(device, Type, "types differ: f32 and f64", |_, x| _ = x.matmul(x.t().cast(DType::F64)));
    refused(device, Type, "takes floats, not i32", |_, x| _ = x.cast(DType::I32).exp());
    refused(device, Type, "not bool", |_, x| _ = x.gt(0) + x.gt(1));
    refused(device, Type, "not c32", |_, x| _ = x.cast(DType::C32).lt(0));
    refused(device, Type, "u8 cannot hold the literal 300", |_, x| _ = x.cast(DType::U8) + 300);
    refused(device, Type, "i32 cannot hold the literal 0.5", |_, x| _ = x.cast(DType::I32) * 0.5);
    refused(device, Type, "every f32 scalar", |g, x| {
        _ = x.cast(DType::I32) * g.scalar("s", 2.0_f32)
    });
    refused(device, Type, "the condition is f32", |_, x| _ = x.select(1, 0));
    refused(device, Type, "imaginary part", |_, x| _ = x.cast(DType::C32).cast(DType::F32));
    refused(device, Type, "cannot give i32", |_, x| _ = x.matmul_to(x.t(), DType::I32));
    assert_error(
        device.zeros(DType::F16, [2]).unwrap().read::<f32>(),
        Type,
        "the host's type is f32",
    );
}

fn wrong_names_and_attributes_are_refused(device: &Device) {
    let call = |kind, text, name, operands, attributes| {
        refused(device, kind, text, |g, x| _ = g.call(name, &vec![x.into(); operands], attributes));
    };
    call(Name, "the nearest names are: gelu", "gleu", 1, Attributes::new());
    call(Name, "no operation has a name like it", "frobenius", 1, Attributes::new());
    call(Argument, "takes 2 operands, not 1", "add", 1, Attributes::new());
    call(Argument, "`to` is missing", "cast", 1, Attributes::new());
    call(Argument, "`to` cannot be 3", "cast", 1, Attributes::new().with("to", 3));
    call(Name, "no attribute `ot`", "cast", 1, Attributes::new().with("ot", DType::F16));
    refused(device, Name, "the name `x` is taken", |g, x| g.output("x", x));
    refused(device, Name, "no provider `blas`", |g, x| g.output("y", x.exp().pin_provider("blas")));
    refused(device, Argument, "no task has computed", |_, x| _ = x.pin_provider("jit"));
    assert_error(Device::open("gpu"), Name, "cpu");
    #[cfg(feature = "cublas")]
    {
        assert_error(Device::open("cuda:4096"), Unavailable, "help:");
        assert_error(
            device.compile_with(&Graph::new(), &untimed().provider("cublas")),
            Unavailable,
            "does not run on check",
        );
    }
}

fn forbidden_writes_are_refused(device: &Device) {
    let buffer = device.zeros(DType::F32, [4, 6]).unwrap();
    refused(device, Access, "inputs are read-only", |_, x| x.assign(0));
    refused(device, Access, "inputs are read-only", |g, _| g.scalar("s", 1).assign(0));
    refused(device, Access, "overlaps itself", |_, x| x.copy().broadcast([2, 4, 6]).assign(0));
    refused(device, Access, "a reshape that had to copy", |_, x| x.copy().t().flatten().assign(0));
    refused(device, Access, "is a constant", |g, x| {
        [g.constant(&buffer), g.buffer(&buffer)][1].assign(x)
    });
    refused(device, Access, "writes the buffer", |g, x| {
        g.buffer(&buffer).assign(x);
        _ = g.constant(&buffer);
    });
}

fn absurd_sizes_are_refused(device: &Device) {
    let huge = usize::MAX;
    refused(device, Shape, "too large", |g, _| _ = g.input("big", DType::U8, [huge, huge]));
    refused(device, Shape, "too large", |g, _| _ = g.input("big", DType::U8, [0, huge, huge]));
    refused(device, Shape, "too large", |_, x| _ = x.broadcast([huge, huge, 4, 6]));
    refused(device, Shape, "too large", |_, x| _ = x.reshape([huge, 2]));
    refused(device, Shape, "is not within", |_, x| _ = x.slice(0, ..=huge));
    refused(device, Shape, "40 axes", |_, x| _ = x.slice(0, ..1).slice(1, ..1).reshape([1; 40]));
    refused(device, Shape, "too large", |g, _| {
        let long = g.input("long", DType::F32, [1 << 40, 1]);
        _ = long + long.t();
    });
    assert_error(device.zeros(DType::F64, [huge]), Shape, "too large");
}

fn graphs_and_devices_do_not_mix(device: &Device) {
    let (graph, other) = (Graph::new(), Graph::new());
    _ = graph.input("x", DType::F32, [2]) + other.input("x", DType::F32, [2]);
    assert_error(device.compile(&graph), Access, "of another graph");

    let foreign = builder().open("cpu").unwrap().zeros(DType::F32, [2]).unwrap();
    assert_error(
        device.compile(&other).unwrap().bind("x", &foreign),
        Access,
        "on cpu, and is used on check",
    );
    refused(device, Access, "on cpu, and is used on check", |g, _| _ = g.buffer(&foreign));
}
