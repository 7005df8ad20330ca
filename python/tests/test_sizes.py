"""Free sizes: declared, and found from the calls. Most run on the device that compiles nothing."""

import contextvars
import itertools
import os
import queue
import signal
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernweave as kw
from kernweave import families, functions

ROWS = kw.Size("rows", 1, 12)


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """The fourth size is free."""
    monkeypatch.setattr(families, "FREE_AFTER", 3)


def declared(function, size=ROWS, **options):
    return kw.jit(function, **{"device": "check", "sizes": {"x": {0: size}}, **options})


def sizes_of(function, *arguments):
    return list(function.explain(*arguments).data.get("sizes", {}).values())


def matrix(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 7


def test_a_declared_size_is_traced_once_more_for_each_new_length():
    w, lengths = kw.constant(matrix(3, 4)), []

    def layer(x, gain):
        lengths.append(len(x))
        return (x @ w).sum(0) * gain / kw.sqrt(len(x)), x[1:], len(x)

    function = declared(layer, device="cpu")
    function(matrix(2, 3), 1.0)
    for rows in [5, 12, 1, 5, 2]:
        x = matrix(rows, 3)
        total, rest, length = function(x, rows / 2)
        np.testing.assert_allclose(total, (x @ matrix(3, 4)).sum(0) * rows**0.5 / 2, rtol=1e-6)
        assert np.array_equal(rest, x[1:]) and length == rows
        assert sizes_of(function, x, 1.0) == [rows]
    assert lengths[-3:] == [5, 12, 1]


def test_lengths_that_break_a_declaration_are_named():
    function = kw.jit(lambda x, y: x + y, device="check", sizes={"x": {0: ROWS}, "y": {-1: ROWS}})
    with pytest.raises(kw.ShapeError, match="`rows` is 13 by axis 0 of `x`, and its bounds"):
        function(np.ones(13), np.ones(13))
    with pytest.raises(kw.ShapeError, match="is 1 by axis -1 of `y`, and 3 by axis 0 of `x`"):
        function(np.ones(3), np.ones(1))
    with pytest.raises(kw.ShapeError, match="no axis 0"):
        function(np.ones(()), np.ones(1))
    for sizes in [{"z": {0: ROWS}}, {"x": ROWS}, [ROWS]]:
        with pytest.raises(kw.ArgumentError, match="`sizes`"):
            kw.jit(lambda x: x, sizes=sizes)
    with pytest.raises(kw.ArgumentError, match="no range"):
        kw.Size("rows", 4, 2)


def test_explain_takes_a_size_in_place_of_a_length():
    function = kw.jit(lambda x: x.sum(0), device="check")
    assert sizes_of(function, kw.Spec("f32", (12, 3))) == []
    assert sizes_of(function, kw.Spec("f32", (ROWS, 3))) == [12]
    function = declared(lambda x: x.sum(0))
    assert [sizes_of(function, kw.Spec("f32", (n, 3))) for n in (4, 7, 4)] == [[4], [7], [4]]


def test_axes_that_vary_together_share_a_size_whose_bounds_grow():
    function = kw.jit(lambda x, y: x + y[2::2], device="check")
    found = []
    for n in [2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13]:
        x, y = matrix(n, 2), matrix(2 * n + 1, 2)
        assert np.array_equal(function(x, y), x + y[2::2])
        found.append(sizes_of(function, x, y))
    assert found == [[], [], [], [5], [6], [7], [], [], [], [12], [13]]


def test_axes_that_vary_apart_have_a_size_each():
    function = kw.jit(lambda x: x.sum(1), device="check")
    for shape in [(2, 2), (2, 3), (3, 5), (4, 2), (3, 7)]:
        assert np.array_equal(function(x := matrix(*shape)), x.sum(1))
    assert sizes_of(function, x) == [3, 7]


@pytest.mark.parametrize(
    "view",
    [
        lambda n: matrix(3, n).T,
        lambda n: matrix(3, n + 4)[:, 4:],
        lambda n: matrix(3, 8)[:, :n],
        lambda n: matrix(2, n, 9)[..., ::2],
        lambda n: np.broadcast_to(matrix(3), (n, 3)),
    ],
)
def test_strides_follow_the_size(view):
    function = kw.jit(lambda x: x + 1, device="check")
    for n in [2, 3, 4, 5, 7]:
        assert np.array_equal(function(view(n)), view(n) + 1)
    assert sizes_of(function, view(7)) == [7]


def test_a_function_may_differ_from_size_to_size():
    low, high = np.ones(1), np.full(1, 2.0)

    def function(x):
        n = len(x)
        if n == 7:
            return x[:2] * np.arange(2.0)
        if n < 3:
            return {"both": (x, x)}
        return x * (low if n < 6 else high) if n % 2 else x + np.arange(float(n))

    compiled = declared(function)
    for n in [*range(1, 13), 4, 7, 5, 9]:
        np.testing.assert_equal(compiled(np.ones(n)), function(np.ones(n)))
    assert sizes_of(compiled, np.ones(9)) == [9]


def test_a_function_that_raises_at_some_sizes_fails_only_there():
    def halves(x):
        if len(x) % 2 or len(x) > 8:
            raise KeyError(len(x))
        return x.reshape(2, -1).sum(0)

    function = declared(halves)
    assert [len(function(np.ones(n))) for n in (2, 8, 4)] == [1, 4, 2]
    assert sizes_of(function, np.ones(8)) == [8]
    for n in (3, 12):
        with pytest.raises(KeyError, match=str(n)) as raised:
            function(np.ones(n))
        assert traceback.extract_tb(raised.tb)[-1].line == "raise KeyError(len(x))"


def test_what_is_read_from_outside_is_never_stale_at_any_size():
    gain = 2
    function = declared(lambda x: x * gain)
    assert [function(np.ones(n))[0] for n in (2, 3)] == [2, 2]
    gain = 3
    assert [function(np.ones(n))[0] for n in (12, 3, 4)] == [3, 3, 3]


def test_loops_operations_and_writes_take_any_size():
    @kw.operation
    def centred(x):
        return x - x.mean(0)

    def step(x):
        y = x.copy()
        kw.repeat_while(
            20, lambda: y.sum() < 100, lambda: kw.when(y[0] > 0, lambda: y.assign(y * 2))
        )
        x += centred(y)

    function = declared(step)
    for n, factor in [(3, 32), (5, 8), (12, 2)]:
        x = np.arange(1.0, n + 1)
        expected = x + factor * (x - x.mean())
        function(x)
        np.testing.assert_allclose(x, expected)


def test_traces_run_on_the_callers_thread_and_may_call_kernweave():
    gain, lock = contextvars.ContextVar("gain"), threading.RLock()

    def function(x):
        with lock:
            return x * gain.get() * kw.constant(np.full(1, 2.0))

    compiled = declared(function, kw.Size("rows", 1, 4))
    gain.set(3)
    with lock:
        assert [compiled(np.ones(n))[0] for n in (2, 4)] == [6, 6]
    assert sizes_of(compiled, np.ones(4)) == [4]


def test_ctrl_c_stops_the_traces():
    count = itertools.count()

    def function(x):
        if next(count) == 5:
            os.kill(os.getpid(), signal.SIGINT)
        return x + 1

    compiled = declared(function)
    with pytest.raises(KeyboardInterrupt):
        compiled(np.ones(2))
    assert next(count) == 6
    assert compiled(np.ones(2)).tolist() == [2, 2]


def test_threads_share_a_plan_at_different_sizes():
    function = declared(lambda x: x.sum() / kw.sqrt(len(x)))

    def work(seed):
        lengths = np.random.default_rng(seed).integers(1, 13, 100)
        return all(np.isclose(function(np.ones(n)), n**0.5) for n in lengths)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def recording(function, **options):
    """Also the lengths that it is traced for, where no change to them is noticed."""
    lengths = queue.SimpleQueue()
    compiled = declared(lambda x, *rest: lengths.put(len(x)) or function(x, *rest), **options)
    return compiled, lambda: [lengths.get() for _ in range(lengths.qsize())]


def test_sizes_that_are_planned_ahead_stay_and_are_not_traced_again(monkeypatch):
    monkeypatch.setattr(functions, "KEPT_SIZES", 1)
    function, traced = recording(lambda x, gain: x.sum(0) * gain / len(x), device="cpu")
    for within, expected in [([kw.Size("rows", 2, 5)], [1, 6, 12]), ([], [])]:
        function.plan_ahead(matrix(3, 2), 1.0, within=within)
        traced()
        for n in [1, 2, 3, 4, 5, 6, 12]:
            np.testing.assert_allclose(function(x := matrix(n, 2), 2.0), x.mean(0) * 2, rtol=1e-6)
        assert traced() == expected


def test_planning_ahead_takes_each_combination_and_runs_nothing():
    def step(x, gain):
        x += gain if gain > 1 else x.shape[1]

    function, traced = recording(step, sizes={"x": {0: ROWS, 1: kw.Size("columns", 0, 3)}})
    function.plan_ahead(x := np.zeros((2, 2)), 0.5, within=[kw.Size("rows", 1, 3)])
    assert traced() and not x.any()
    for shape in itertools.product(range(1, 4), range(4)):
        function(x := np.zeros(shape), 0.5)
        assert (x == shape[1]).all()
    assert not traced()
    function(x, 2.0)
    assert (x == 5).all()


def test_planning_ahead_passes_over_refused_sizes_and_is_never_stale():
    gain = 2
    function = declared(lambda x: x.reshape(2, -1).sum(0) * gain)
    function.plan_ahead(np.ones(2))
    assert function(np.ones(6)).tolist() == [4] * 3
    with pytest.raises(kw.ShapeError):
        function(np.ones(5))
    gain = 3
    assert [function(np.ones(n))[0] for n in (8, 6)] == [6, 6]


def test_planning_ahead_names_what_it_cannot_plan():
    function, x = declared(lambda x: x + 1), np.ones(2)
    for within, problem in [
        ([kw.Size("rows", 1, 13)], "`rows` is 13 by `plan_ahead`"),
        ([kw.Size("row", 1, 2)], "`row`"),
        ([ROWS, ROWS], "two free sizes"),
        ({"rows": range(4)}, "`within` cannot be"),
    ]:
        with pytest.raises(kw.Error, match=problem):
            function.plan_ahead(x, within=within)
    assert function(np.ones(5)).tolist() == [2] * 5
    with pytest.raises(kw.ArgumentError, match="no declared sizes"):
        kw.jit(lambda x: x + 1, device="check").plan_ahead(x)


def test_ctrl_c_stops_planning_ahead():
    signals = queue.SimpleQueue()

    def function(x):
        if len(x) == 7 and signals.qsize():
            os.kill(os.getpid(), signals.get())
        return x + len(x)

    compiled = declared(function)
    compiled(np.ones(2))
    signals.put(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        compiled.plan_ahead(np.ones(2))
    assert [compiled(np.ones(n))[0] for n in (2, 7, 9)] == [3, 8, 10]


def test_a_bundle_serves_sizes_that_were_never_called(tmp_path):
    def function(x):
        return x * 2

    file = tmp_path / "function.kwb"
    declared(function, device="cpu", save_bundle=file)(np.ones(3))
    loaded = declared(function, device="cpu", bundle=file, compile=False)
    assert loaded(np.ones(7)).tolist() == [2] * 7


def test_tensors_take_any_size_on_their_device(torch, torch_device):
    w = torch.randn(16, 8, device=torch_device)
    function = kw.jit(lambda x, w: (x @ w).relu() / kw.sqrt(len(x)), sizes={"x": {0: ROWS}})
    for rows in [3, 12, 1, 3, 7, 3]:
        x = torch.randn(rows, 16, device=torch_device)
        torch.testing.assert_close(function(x, w), (x @ w).relu() / rows**0.5)


def test_a_cuda_graph_keeps_the_size_that_it_captured(torch, cuda):
    function = kw.jit(lambda x: x * kw.sqrt(len(x)), sizes={"x": {0: ROWS}})
    x, other, graph = torch.ones(4, device=cuda), torch.ones(9, device=cuda), torch.cuda.CUDAGraph()
    function(x), function(other)
    with torch.cuda.graph(graph):
        y = function(x)
    assert function(other).tolist() == [3] * 9
    graph.replay()
    assert y.tolist() == [2] * 4


def test_a_dynamic_graph_gets_one_plan_for_its_sizes(torch, torch_device):
    import kernweave.torch

    def function(x, w):
        rows = x.reshape(x.shape[0] * x.shape[1], -1)[1:]
        # PyTorch runs `cummax`, so there is a region on each side.
        return (rows @ w).cummax(0).values + torch.arange(len(rows), device=x.device)[:, None]

    torch._dynamo.reset()
    options = {"device": "check"} if torch_device == "cpu" else {}
    compiled = torch.compile(function, backend="kernweave", dynamic=True, options=options)
    w = torch.randn(9, 10, device=torch_device)
    for shape in [(2, 3), (3, 2), (2, 4), (3, 5), (4, 7), (2, 6)]:
        x = torch.randn(*shape, 9, device=torch_device)
        with kernweave.torch.report() as report:
            torch.testing.assert_close(compiled(x, w), function(x, w))
    assert [sorted(it.data["sizes"].values()) for it in report.explain()] == [[2, 6]] * 2
