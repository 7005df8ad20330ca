"""Calls of `jit` functions: arguments, results, and when they are traced again."""

import collections
import contextlib
import dataclasses
import functools
import gc
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernweave as kw


def counting(function):
    """A `jit` of the function, and the list that each trace adds to."""
    traces = collections.deque()

    def counted(*arguments, **named):
        traces.append(None)
        return function(*arguments, **named)

    return kw.jit(counted), traces


def test_a_layer_is_one_task_and_agrees_with_f64(random):
    @kw.jit(pin="jit")
    def layer(x, w, b):
        return kw.silu(x @ w.T + b)

    x, w, b = (random.standard_normal(shape, np.float32) for shape in [(37, 53), (29, 53), 29])
    h = x.astype(float) @ w.T + b
    y = layer(x, w, b)
    assert y.dtype == np.float32
    np.testing.assert_allclose(y, h / (1 + np.exp(-h)), rtol=1e-4, atol=1e-5)
    (task,) = layer.explain(x, w, b).data["tasks"]
    assert task["ops"] == ["matmul", "add", "silu"]
    assert task["location"].startswith(__file__)


def test_a_result_is_the_callers_own():
    double = kw.jit(lambda x: 2 * x)
    results = [double(np.full(4, n)) for n in range(200)]
    results[0][:] = -1
    assert [it[0] for it in results] == [-1, *range(2, 400, 2)]


def test_arguments_and_results_may_be_nested():
    Pair = collections.namedtuple("Pair", "low high")

    @kw.jit
    def bounds(data, *, axis):
        x = data["parts"][0] + data["parts"][1]
        return {"pair": Pair(x.min(axis), x.max(axis)), "shape": x.shape, "none": None}

    x = np.arange(6).reshape(2, 3)
    result = bounds({"parts": [x, x]}, axis=1)
    assert (result["pair"].low.tolist(), result["pair"].high.tolist()) == ([0, 6], [4, 10])
    assert (result["shape"], result["none"]) == ((2, 3), None)


def test_a_dataclass_goes_in_and_comes_out():
    @dataclasses.dataclass(frozen=True)
    class State:
        x: np.ndarray
        rows: int

    state = kw.jit(lambda it: State(it.x[: it.rows] + 1, 0))(State(np.arange(3), np.int64(2)))
    assert (state.x.tolist(), state.rows) == ([1, 2], 0)
    with pytest.raises(kw.ArgumentError, match="returns a SimpleNamespace"):
        kw.jit(lambda x: types.SimpleNamespace(x=x))(np.ones(1))


@kw.jit
def halved(x):
    return x / 2


def test_a_function_is_pickled_without_its_plans():
    for function in [halved, kw.jit(abs, tune="off")]:
        assert pickle.loads(pickle.dumps(function))(-np.ones(1)) == function(-np.ones(1))


def test_a_forked_process_is_refused_and_does_not_hang():
    script = """if True:
        import os, numpy as np, kernweave as kw
        kw.exp(np.ones(1))
        if os.fork() == 0:
            kw.exp(np.ones(1))
        os.wait()
    """
    ended = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "spawn" in ended.stderr


def test_a_float_changes_without_a_trace_and_an_integer_with_one():
    scaled, traces = counting(lambda x, gain, n: x[:n] * (gain + 1))
    x = np.arange(4, dtype=np.float32)
    for gain in [1.0, 2.0, -0.5]:
        y = scaled(x, gain, 3)
        assert (y.dtype, y.tolist()) == (np.float32, (x[:3] * (gain + 1)).tolist())
    assert len(traces) == 1
    assert scaled(x, 1.0, 2).shape == (2,)
    assert len(traces) == 2


def test_a_float_that_python_looks_at_gets_a_plan_for_each_value():
    shift = kw.jit(lambda x, p: x + 1 if p > 0 else kw.pad(x, 1, constant_values=p))
    x = np.zeros(1)
    assert [shift(x, p).tolist() for p in [1.0, -1.0, -2.0, 1.0]] == [
        [1],
        [-1, 0, -1],
        [-2, 0, -2],
        [1],
    ]


LOOKS = [
    lambda p: isinstance(p, float),
    lambda p: p in {0.5},
    lambda p: {0.5: 2, 4.0: 3}[p],
    lambda p: len(f"{p}") + len(f"{p:.2f}"),
    lambda p: p.is_integer(),
    np.sqrt,
    np.isscalar,
    math.trunc,
]


@pytest.mark.parametrize("look", LOOKS)
def test_a_float_is_a_float_however_python_looks_at_it(look):
    scaled = kw.jit(lambda x, p: x * look(p), device="check")
    assert [scaled(np.ones(1), p)[0] for p in [0.5, 4.0]] == [look(0.5), look(4.0)]


def test_a_float_that_meets_an_array_is_not_looked_at():
    w = np.ones(2)
    scaled, traces = counting(lambda x, p: w * p + kw.maximum(x, p))
    assert [scaled(w, p)[0] for p in [2.0, 3.0]] == [4, 6]
    assert len(traces) == 1


def test_operations_on_numbers_keep_f64_precision():
    assert kw.jit(lambda x: x / kw.sqrt(2))(np.ones(1))[0] == 1 / np.sqrt(2)
    assert kw.jit(lambda x: x / kw.sqrt(2))(np.ones(1, np.float16)).dtype == np.float16


GAIN = 2


def test_what_a_function_reads_from_outside_is_never_stale(monkeypatch):
    class Model:
        @kw.jit
        def __call__(self, x):
            return helper(x) + self.bias + table["shift"]

    def helper(x):
        return x * weights * GAIN

    weights, table, model, x = np.ones(2), {"shift": 0}, Model(), np.ones(2)
    model.bias = np.zeros(2)
    assert model(x)[0] == 2
    weights[:] = 2
    assert model(x)[0] == 4
    weights = np.full(2, 3.0)
    assert model(x)[0] == 6
    model.bias = np.ones(2)
    assert model(x)[0] == 7
    table["shift"] = 10
    assert model(x)[0] == 17
    monkeypatch.setitem(globals(), "GAIN", 0)
    assert model(x)[0] == 11


def test_a_change_is_seen_through_wrappers_bases_slots_and_defaults():
    @contextlib.contextmanager
    def installed():
        yield

    class Base:
        __slots__ = ("gain",)

        @property
        def shift(self):
            return shift

    class Model(Base):
        __slots__ = ()

    @installed()
    def function(model, x, flags=set()):  # noqa: B006
        return x * model.gain + model.shift + table.get("bias", 0) + len(flags)

    model, table, shift, x = Model(), {}, 0, np.ones(1)
    model.gain = 1
    compiled = kw.jit(functools.partial(function, model), device="check")
    assert compiled(x) == 1
    model.gain = 2
    assert compiled(x) == 2
    shift = 1
    assert compiled(x) == 3
    table["bias"] = 1
    assert compiled(x) == 4
    function.__wrapped__.__defaults__[0].add("flag")
    assert compiled(x) == 5


@pytest.mark.parametrize("library", ["numpy", "torch", "inference"])
def test_what_a_library_computes_from_a_closure_is_never_stale(library, request):
    w = np.ones(2)
    with contextlib.ExitStack() as stack:
        if library != "numpy":
            torch = request.getfixturevalue("torch")
            stack.enter_context(torch.inference_mode(library == "inference"))
            w = torch.ones(2, dtype=torch.float64)
        function, traces = counting(lambda x: x * w + 2 * w + float(w[0]))
        assert [function(np.ones(2))[1] for _ in range(2)] == [4, 4]
        assert len(traces) == 1
        w[0] = 5
        assert function(np.ones(2)).tolist() == [20, 8]


def test_an_attribute_that_no_code_names_is_not_compared():
    class Trainer:
        def step(self, x):
            return x * self.gain

    trainer = Trainer()
    trainer.gain, trainer.data = np.ones(1), np.zeros(4)
    step, traces = counting(trainer.step)
    for trainer.data[0] in range(3):
        step(np.ones(1))
    assert len(traces) == 1


def test_a_constant_keeps_the_values_that_it_was_made_with():
    source = np.eye(3, dtype=np.float32)[::-1]
    w, x = kw.constant(source), np.arange(3, dtype=np.float32)
    source[:] = 0
    assert kw.jit(lambda x: x @ w.T)(x).tolist() == [2, 1, 0]
    assert kw.jit(lambda x, w: x @ w)(x, w).tolist() == [2, 1, 0]
    with pytest.raises(kw.Error, match="constant"):
        kw.jit(lambda: w.assign(1))()


def test_a_write_to_an_argument_reaches_the_array():
    @kw.jit
    def step(state, row):
        before = state.sum()
        state[1:] += row
        return before

    whole = np.zeros((3, 4))
    assert [step(whole[:, ::2], np.ones(2)).item() for _ in range(3)] == [0, 4, 8]
    assert whole.tolist() == [[0] * 4, [3, 0, 3, 0], [3, 0, 3, 0]]
    with pytest.raises(kw.ArgumentError, match="shares memory"):
        step(whole[:, :2], whole[1, :2])
    with pytest.raises(kw.ArgumentError, match="shares memory"):
        step(whole[::-1], whole[1])
    with pytest.raises(kw.ArgumentError, match="read-only"):
        step(np.broadcast_to(np.ones(2), (3, 2)), np.ones(2))


def test_a_write_reaches_an_array_of_another_library(torch, jax):
    add = kw.jit(lambda x, total: total.assign(total + x), device="check")
    total = torch.ones(2)
    add(np.ones(2, np.float32), total)
    add(jax.numpy.ones(2), total)
    assert total.tolist() == [3, 3]
    with pytest.raises(kw.ArgumentError, match="read-only"):
        add(total, jax.numpy.ones(2))


def test_a_provider_that_calls_kernweave_is_refused_and_does_not_hang():
    @kw.provider("exp")
    def nested(x, out):
        out[...] = kw.exp(x)

    with pytest.raises(kw.Error, match="a provider calls Kernweave"):
        kw.jit(kw.exp, providers=[nested], pin="nested")(np.zeros(4))


def test_loops_and_branches_run_on_the_device():
    @kw.jit
    def roots(a):
        x = a.copy()
        trips = kw.repeat_while(
            50, lambda: abs(x * x - a).max() > 1e-12, lambda: x.assign((x + a / x) / 2)
        )
        kw.when(trips == 50, lambda: x.assign(0))
        return x, trips

    x, trips = roots(np.array([2.0, 9.0]))
    np.testing.assert_allclose(x, [2**0.5, 3], rtol=1e-12)
    assert 0 < trips < 10
    assert roots(np.array([-2.0, 9.0]))[0].tolist() == [0, 0]
    with pytest.raises(ZeroDivisionError):
        kw.jit(lambda a: kw.repeat_while(3, lambda: a > 0, lambda: 1 / 0))(np.ones(()))


def test_an_operation_runs_at_once_on_arrays(random):
    x = random.standard_normal((4, 5))
    values, positions = kw.top_k(x, k=2)
    np.testing.assert_array_equal(positions, np.argsort(-x)[:, :2])
    np.testing.assert_array_equal(values, -np.sort(-x)[:, :2])
    np.testing.assert_allclose(kw.einsum("ij,kj->ik", x, x), x @ x.T, rtol=1e-12)
    np.testing.assert_array_equal(kw.concat([x, x], 1), np.concatenate([x, x], 1))
    np.testing.assert_array_equal(kw.pad(x, ((1, 0), (0, 2))), np.pad(x, ((1, 0), (0, 2))))
    assert kw.jit(lambda: kw.ones((2, 1), "i8") + kw.zeros(3, np.int8))().shape == (2, 3)


def test_a_gpus_plan_is_explained_without_the_gpu_or_data():
    layer = kw.jit(lambda x, w: kw.relu(x @ w), device="sm_90", target="sm_90", pin="jit")
    explanation = layer.explain(kw.Spec("bf16", (4096, 512)), kw.Spec(kw.bf16, (512, 4096)))
    assert "wgmma" in str(explanation) and "wgmma" in explanation.source


def test_a_benchmark_and_a_profile_cover_the_function(random):
    bias = random.standard_normal(16, np.float32)
    layer = kw.jit(lambda x, gain: kw.relu(x @ x + bias) * gain)
    x = random.standard_normal((16, 16), np.float32)
    report = kw.bench(layer, x, 2.0)
    assert {"jit", "cpu"} <= {path["name"].split()[0] for path in report.data["paths"]}
    assert "matmul" in report.page and "srcdoc" in report._repr_html_()
    assert "matmul" in str(layer.profile(x, 2.0))


def test_a_files_name_stays_text_in_a_notebook():
    def plus_one(x):
        return x + 1

    plus_one.__code__ = plus_one.__code__.replace(co_filename="<b>.py")
    assert "&lt;b&gt;.py" in kw.jit(plus_one).explain(np.ones(1))._repr_html_()


def test_threads_share_one_function():
    double, traces = counting(lambda x, gain: x * gain)

    def work(thread):
        return all(double(np.full(8, n / 1), thread / 1)[7] == n * thread for n in range(500))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))
    assert len(traces) == 1


def test_a_plan_keeps_no_argument_alive():
    double, x = kw.jit(lambda x: 2 * x), np.ones(4)
    watched = [weakref.ref(x), weakref.ref(double(x))]
    del x
    gc.collect()
    assert [it() for it in watched] == [None, None]


def test_ctrl_c_stops_a_compile():
    is_compiling, may_go_on, calls = threading.Event(), threading.Event(), []

    def declines(*_):
        is_compiling.set()
        may_go_on.wait()

    @kw.provider("exp", declines=declines)
    def slow(x, out):
        calls.append(None)
        np.exp(x, out=out)

    def interrupt():
        is_compiling.wait()
        os.kill(os.getpid(), signal.SIGINT)

    function = kw.jit(kw.exp, providers=[slow], pin="slow")
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        function(np.zeros(4))
    assert not calls
    may_go_on.set()
    assert function(np.zeros(4)).tolist() == [1] * 4


def test_importing_needs_no_other_array_library():
    script = "import sys, kernweave; assert not {'torch', 'jax', 'cupy'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_package_has_the_command():
    def command(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "kernweave", *arguments],
            capture_output=True,
            text=True,
            check=False,
        )

    assert "24" in command("run", "--device=cpu", "y = sum(0 * x + 2)", "x=f32:3x4").stdout
    assert command("run", "y = frobenius(x)", "x=f32:3").returncode == 1


def test_a_float_adds_no_launch_to_a_product():
    scaled = kw.jit(lambda x, gain: x @ x * gain, device="sm_90", target="sm_90", pin="jit")
    (task,) = scaled.explain(kw.Spec("bf16", (64, 64)), 0.5).data["tasks"]
    assert task["ops"] == ["matmul", "mul"]
