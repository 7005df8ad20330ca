"""Providers that are Python functions or plugin files."""

import os
import subprocess
import sys

import numpy as np
import pytest
from conftest import missing, optional

import kernweave as kw


@kw.operation
def dense(x, w, *, slope=0.0):
    y = x @ w
    return kw.maximum(y, slope * y)


@kw.provider(dense, declines=lambda x, w, out, **_: None if x.dtype is kw.f32 else "it takes f32")
def through_numpy(x, w, out, *, slope=0.0):
    np.matmul(x, w, out=out)
    np.maximum(out, slope * out, out=out)


@pytest.fixture
def operands(random):
    return random.standard_normal((9, 7), np.float32), random.standard_normal((5, 7), np.float32).T


def leaky(x, w, slope):
    y = x.astype(float) @ w
    return np.maximum(y, slope * y)


def test_a_pinned_provider_runs_its_operation_with_each_setting(operands):
    both = kw.jit(
        lambda x, w, slope: (dense(x, w), dense(x, w, slope=slope)),
        providers=[through_numpy],
        pin="through_numpy",
    )
    for result, slope in zip(both(*operands, 0.25), [0, 0.25], strict=True):
        np.testing.assert_allclose(result, leaky(*operands, slope), atol=1e-5)
    assert {task["provider"] for task in both.explain(*operands, 0.25).data["tasks"]} == {
        "through_numpy"
    }


def test_an_operation_needs_no_provider(operands):
    np.testing.assert_allclose(dense(*operands, slope=0.5), leaky(*operands, 0.5), atol=1e-5)


def test_a_provider_is_benchmarked_against_the_jit(operands):
    report = kw.bench(kw.jit(dense, providers=[through_numpy]), *operands)
    assert "through_numpy" in {path["name"] for path in report.data["paths"]}


def test_a_provider_that_declines_or_is_wrong_loses_with_its_reason(operands):
    @kw.provider("matmul")
    def halved(a, b, out, **_):
        out[...] = a @ b / 2

    @kw.provider("matmul")
    def scribbling(a, b, out, **_):
        a[...] = 0

    function = kw.jit(dense, providers=[through_numpy, halved, scribbling])
    x, w = (it.astype(float) for it in operands)
    np.testing.assert_allclose(function(x, w), leaky(x, w, 0), atol=1e-12)
    lines = str(function.explain(x, w)).splitlines()
    for name, reason in [
        ("through_numpy", "it takes f32"),
        ("halved", "disagrees"),
        ("scribbling", "read-only"),
    ]:
        assert any(f"not {name}" in line and reason in line for line in lines), lines


def test_what_a_provider_raises_fails_the_call_with_its_line():
    @kw.provider("mul")
    def fragile(x, factor, out):
        if x[0] == 13:
            raise ValueError("unlucky")
        np.multiply(x, factor, out=out)

    triple = kw.jit(lambda x: x * 3, providers=[fragile], pin="fragile")
    with pytest.raises(kw.Error, match="ValueError at .*test_providers.py.*unlucky"):
        triple(np.full(2, 13.0))
    assert triple(np.ones(2)).tolist() == [3, 3]


def test_a_provider_may_take_pytorchs_tensors(torch):
    """PyTorch frees each without the interpreter's lock."""

    @kw.provider("neg", arrays="torch")
    def negate(x, out):
        torch.neg(x, out=out)

    x = torch.randn(1000)
    assert kw.jit(kw.neg, providers=[negate], pin="negate")(x).equal(-x)


def test_an_operation_takes_nothing_from_outside():
    outside = np.ones(2)
    with pytest.raises(kw.ArgumentError, match="pass arrays as arguments"):
        kw.operation(lambda x: x + outside)(outside)


def test_a_plugin_file_brings_its_operations():
    file = os.environ.get("KERNWEAVE_TEST_PLUGIN") or missing("plugin")
    sums = kw.jit(lambda x: kw.moving_sum(x, window=2), providers=[file], pin="windows")
    assert sums(np.arange(4, dtype=np.float32)[None]).tolist() == [[1, 3, 5]]
    subprocess.run(
        [sys.executable, "-m", "kernweave", "check-provider", "--device=cpu", file], check=True
    )


def test_a_triton_kernel_is_raced_and_captured(torch, cuda):
    triton = optional("triton")
    import triton.language as tl

    @triton.jit
    def double(x, out, len, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, 2 * tl.load(x + at, at < len), at < len)

    calls, doubled = [], kw.operation(lambda x: x + x)

    @kw.provider(doubled, device="cuda")
    def in_triton(x, out):
        calls.append(None)
        double[(triton.cdiv(x.numel(), 256),)](x, out, x.numel(), 256)

    x = torch.randn(1000, device=cuda)
    assert "in_triton" in str(kw.jit(doubled, providers=[in_triton]).explain(x))
    pinned = kw.jit(lambda x: doubled(x).sum(), providers=[in_triton], pin="in_triton")
    before = len(calls)
    for _ in range(100):
        x.add_(1)
        assert pinned(x).item() == pytest.approx(2 * x.double().sum().item(), rel=1e-5)
    assert len(calls) - before < 50


@pytest.mark.parametrize("arrays", ["torch", "cupy"])
def test_a_provider_may_allocate_only_if_it_is_not_captured(arrays, torch, cuda):
    optional(arrays)

    def negate(x, out):
        out[...] = -x

    def pinned(capture):
        provider = kw.provider("neg", device="cuda", arrays=arrays, capture=capture)(negate)
        return kw.jit(lambda x: -x, providers=[provider], pin="negate")

    x = torch.randn(64, device=cuda)
    assert pinned(capture=False)(x).tolist() == (-x).tolist()
    with pytest.raises(kw.Error, match="capture=False"):
        pinned(capture=True)(x)
