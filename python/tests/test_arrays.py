"""Arrays of each library, in each layout."""

import gc

import numpy as np
import pytest

import kernweave as kw

NUMPY_TYPES = "?bhilBHILefdFD"

LAYOUTS = {
    "transposed": lambda x: x.T,
    "sliced": lambda x: x[1:, 1:6],
    "stepped": lambda x: x[::2, ::3],
    "backwards": lambda x: x[::-1, ::-2],
    "broadcast": lambda x: np.broadcast_to(x[1], (5, 8)),
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x[0], 3),
    "other byte order": lambda x: x.astype(x.dtype.newbyteorder()),
    "misaligned": lambda x: np.frombuffer(b"?" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "field": lambda x: np.rec.fromarrays([x.astype("i1"), x])["f1"],
    "one row": lambda x: x[3:4],
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("dtype", NUMPY_TYPES)
def test_each_type_comes_back_as_it_went(dtype, random):
    x = random.integers(0, 100, (2, 3)).astype(dtype)
    np.testing.assert_array_equal(kw.jit(lambda x: x.T, device="check")(x), x.T, strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_what_a_dense_copy_would(layout, random):
    x = LAYOUTS[layout](random.standard_normal((7, 8)))
    product, sums = kw.jit(lambda x: (x @ x.T, x.sum(0)))(x)
    np.testing.assert_allclose(product, x @ x.T, rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(sums, x.sum(0), rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("layout", ["transposed", "sliced", "stepped", "broadcast"])
def test_an_array_is_read_where_it_lies(layout, random):
    x, seen = LAYOUTS[layout](random.standard_normal((7, 8), np.float32)), []

    @kw.provider("exp")
    def spy(operand, out):
        seen.append(operand.ctypes.data)
        np.exp(operand, out=out)

    kw.jit(kw.exp, providers=[spy], pin="spy")(x)
    assert seen[-1] == x.ctypes.data


def test_arrays_that_cannot_cross_are_refused(torch):
    same = kw.jit(lambda x: x)
    refused = [
        (np.array(["text"]), "no type"),
        (np.array([None]), "no type"),
        (np.ma.masked_array([1.0], [True]), "mask"),
        (torch.ones(2, requires_grad=True), "no_grad"),
        (torch.ones(2, device="meta"), "on meta"),
        (torch.eye(2).to_sparse(), "sparse"),
        ({1, 2}, "a set cannot be an argument"),
        (kw.Spec("f32", [2]), "no data"),
    ]
    for array, text in refused:
        with pytest.raises(kw.Error, match=text):
            same(array)
    with pytest.raises(kw.DTypeError, match="NumPy cannot exchange bf16"):
        kw.cast(np.ones(2), kw.bf16)


def test_pytorch_in_and_pytorch_out(torch, torch_device):
    x = torch.randn(33, 40, device=torch_device).bfloat16()
    w = torch.nn.Parameter(torch.randn(41, 24, device=torch_device).bfloat16())
    with torch.no_grad():
        y = kw.jit(lambda x, w: x @ w)(x, w[1:])
        assert (y.dtype, y.device) == (x.dtype, x.device)
        torch.testing.assert_close(y.double(), x.double() @ w[1:].double(), rtol=2**-8, atol=1e-4)
    z = torch.randn(4, 2, dtype=torch.complex64, device=torch_device)
    for view in [z.conj(), z.conj().imag, z.real, z.flatten().unfold(0, 3, 1)]:
        torch.testing.assert_close(kw.jit(lambda x: -x)(view), -view, rtol=0, atol=0)


def test_jax_in_and_jax_out(jax):
    x = jax.numpy.arange(6, dtype="bfloat16").reshape(2, 3)
    y = kw.jit(lambda x: x.T + 1)(x)
    assert isinstance(y, jax.Array) and (y.dtype, y.device) == (x.dtype, x.device)
    assert y.tolist() == [[1, 4], [2, 5], [3, 6]]


def test_cupy_in_and_cupy_out(cupy):
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.arange(12.0).reshape(3, 4)
        for view in [x, x[:, 1:], x[::-1]]:
            y = kw.jit(lambda x: x.T + 1)(view)
            assert isinstance(y, cupy.ndarray) and y.tolist() == (view.T + 1).tolist()


def test_a_run_takes_its_place_in_the_callers_stream(torch, cuda):
    double, results = kw.jit(lambda x: 2 * x), []
    with torch.cuda.stream(torch.cuda.Stream()):
        for n in range(200):
            results.append(double(torch.full([1 << 20], n, device=cuda))[-1] + 1)
        assert torch.stack(results).tolist() == list(range(1, 400, 2))


@pytest.mark.parametrize("mode", ["global", "thread_local"])
def test_a_captured_call_is_replayed_and_outlives_its_function(torch, cuda, mode):
    layer = kw.jit(lambda x, w, gain: (x @ w) @ w * gain)
    x, w = torch.ones(64, 64, device=cuda), 2 * torch.eye(64, device=cuda)
    layer(x, w, 1.0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode=mode):
        y = layer(layer(x + 1, w, 2.0), w, 3.0) - 1
    # Neither another float nor a larger arena reaches the graph.
    assert layer(x, w, 5.0).unique().tolist() == [20]
    layer(torch.ones(4096, 64, device=cuda), w, 5.0)
    del layer
    gc.collect()
    for n in range(3):
        x.fill_(n)
        graph.replay()
        assert y.unique().tolist() == [96 * (n + 1) - 1]


def test_what_cannot_be_captured_is_refused_and_leaves_the_capture_whole(torch, cuda):
    add, x = kw.jit(lambda x, y: x + y), torch.ones(4, device=cuda)
    on_host = torch.ones(4)
    add(x, x), add(x, on_host)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(kw.Error, match="not compiled"):
            add(x[:2], x[:2])
        with pytest.raises(kw.Error, match="on the host"):
            add(x, on_host)
        y = add(x, x)
    graph.replay()
    assert y.tolist() == [2] * 4


def test_a_replays_fault_is_raised_by_the_next_call(torch, cuda):
    take, x = kw.jit(lambda x, at: x[at]), torch.arange(4, device=cuda)
    at, graph = x.clone(), torch.cuda.CUDAGraph()
    take(x, at)
    with torch.cuda.graph(graph):
        take(x, at)
    at += 1
    graph.replay()
    with pytest.raises(kw.Fault):
        take(x, x.clone())
    assert take(x, x.clone()).tolist() == [0, 1, 2, 3]


def test_a_fault_is_raised_by_its_own_call(torch, torch_device):
    take, x = kw.jit(lambda x, at: x[at]), torch.arange(4, device=torch_device)
    with pytest.raises(kw.Fault, match="test_arrays.py"):
        take(x, x + 1)
    assert take(x, x - 1).tolist() == [3, 0, 1, 2]


@pytest.mark.parametrize("device", ["cuda", "opencl"])
def test_the_hosts_arrays_are_copied_to_another_device_and_back(device, random, on_device):
    x, w = (
        random.standard_normal((5, 8), np.float32)[:, 1:],
        kw.constant(np.eye(7, dtype=np.float32)),
    )
    layer = kw.jit(lambda x, gain: (x @ w * gain, x[:0]), device=on_device(device))
    for gain in [2.0, 4.0]:
        np.testing.assert_array_equal(layer(x, gain)[0], x * gain, strict=True)


def test_a_repeated_call_sees_all_that_changes_about_its_tensors(torch, torch_device):
    shift = 0
    function = kw.jit(lambda x, gain, rows: {"y": x[:rows] * gain + shift})

    def check(x, gain=2.0, rows=2):
        for _ in range(2):
            torch.testing.assert_close(function(x, gain, rows), {"y": x[:rows] * gain + shift})

    x = torch.randn(3, 3, device=torch_device)
    for other in [x, x.T, x, torch._neg_view(x), x.flatten()[:5].unfold(0, 3, 1), x]:
        check(other)
    check(x, gain=3.0)
    check(x, rows=1)
    shift = 1
    check(x)
    with torch.no_grad():
        check(x.requires_grad_())
    with pytest.raises(kw.ArgumentError, match="gradient"):
        function(x, 2.0, 2)
