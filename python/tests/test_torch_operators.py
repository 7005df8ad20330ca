"""PyTorch's own samples of its operators, against eager mode.

A seeded few run by default. KERNWEAVE_OP_DB=all runs every sample of every operator in each type.
These words may follow or replace `all`:

    operators=add,nn.functional.gelu    types=float32,int8    samples=4 (the most for each pair)
    part=1/4 (the second quarter)       device=check (the backend's option)

With `pytest -s` it prints the counts, and the reason for each sample that was skipped.
"""

import collections
import os
import random
import sys
import types
import unittest

import pytest
from conftest import optional

WANTED = os.environ.get("KERNWEAVE_OP_DB", "part=0/50 samples=2")
WANTED = dict(word.split("=") for word in WANTED.split() if word != "all")
OPTIONS = {"device": WANTED["device"]} if "device" in WANTED else {}
# An operator is not taken in a type, if this many samples in a row have a part with no lowering.
TRIES = 4
TYPES = [
    "float32",
    "bfloat16",
    "float16",
    "float64",
    "int64",
    "int32",
    "int16",
    "int8",
    "uint8",
    "bool",
]


def reason_to_skip(name, dtype):
    if name.startswith("jiterator"):
        return "it runs a kernel of its own on the tensors, and cannot be traced"
    if "empty" in name:
        return "its result is uninitialised"
    if (
        str(dtype) == "torch.uint8"
        and name.endswith(("bilinear", "bicubic"))
        and name != "nn.functional.bilinear"
    ):
        return "PyTorch decomposes it for every backend, and rounds otherwise than its kernel"
    return None


class Skip(Exception):
    pass


@pytest.fixture
def op_db(torch):
    try:
        import expecttest  # noqa: F401
    except ImportError:
        # PyTorch's test case derives from this, and the samples need nothing of it.
        sys.modules["expecttest"] = types.SimpleNamespace(TestCase=unittest.TestCase)
    optional("torch.testing._internal.common_methods_invocations")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield torch.testing._internal.common_methods_invocations.op_db


def name_of(op):
    return f"{op.name}.{op.variant_test_name}".rstrip(".")


def as_function(torch, op, sample):
    """The sample's tensors, and a function of them that gives a list of tensors."""
    tree = torch.utils._pytree
    leaves, structure = tree.tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = [it for it in leaves if isinstance(it, torch.Tensor)]

    def function(*given):
        rest = iter(given)
        filled = [next(rest) if isinstance(it, torch.Tensor) else it for it in leaves]
        first, arguments, named = tree.tree_unflatten(filled, structure)
        results = tree.tree_leaves(op.op(first, *arguments, **named))
        if op.name == "topk" and first.ndim:
            # Which of equal elements it picks is unspecified.
            results[1] = first.gather(arguments[1] if arguments[1:] else -1, results[1])
        return [it for it in results if isinstance(it, torch.Tensor)]

    return function, tensors


def with_gradients(torch, function, tensors):
    """The gradients of a seeded sum of the results."""
    results = [it for it in function(*tensors) if it.requires_grad]
    seeded = torch.Generator().manual_seed(0)
    weights = [(torch.randint(1, 9, it.shape, generator=seeded) / 4).to(it) for it in results]
    leaves = [it for it in tensors if it.requires_grad]
    found = torch.autograd.grad(results, leaves, weights, allow_unused=True, materialize_grads=True)
    return list(found)


def assert_agrees(torch, result, eager, exact):
    """Each element is within PyTorch's tolerance of eager mode's, or of the result in f64. From
    that it may also be twice as far as eager mode is at its worst."""
    assert (result.dtype, result.shape, result.device) == (eager.dtype, eager.shape, eager.device)
    if not result.is_floating_point() or result.layout is not torch.strided:
        return torch.testing.assert_close(result, eager, equal_nan=True)
    rtol, atol = torch.testing._comparison.default_tolerances(result)
    result, eager, exact = result.double(), eager.double(), exact.double()
    errors = (eager - exact).abs().nan_to_num(0, 0, 0)
    slack = 2 * errors.max().item() if errors.numel() else 0
    is_close = torch.isclose(result, eager, rtol, atol, equal_nan=True)
    is_close |= torch.isclose(result, exact, rtol, atol + slack, equal_nan=True)
    wrong = [it[~is_close][:4].tolist() for it in (result, eager, exact)]
    assert is_close.all(), "it gives {}, eager mode {} and f64 {}".format(*wrong)


def check(torch, op, sample, is_backward):
    """Raises `Skip` unless Kernweave ran all of it."""
    from torch._functorch.aot_autograd import aot_function

    import kernweave.torch
    from kernweave.torch.compiler import aot_settings

    function, tensors = as_function(torch, op, sample)

    def run(function, widens=False):
        def copied(it):
            copy = it.detach().clone() if op.name in WRITING else it.detach()
            copy = copy.double() if widens and it.is_floating_point() else copy
            return copy.requires_grad_(it.requires_grad)

        torch.manual_seed(0)
        given = list(map(copied, tensors))
        return with_gradients(torch, function, given) if is_backward else function(*given)

    try:
        eager = run(function)
    except Exception:  # noqa: BLE001
        raise Skip("eager mode refuses the sample") from None
    try:
        exact = run(function, widens=True)
    except Exception:  # noqa: BLE001
        exact = eager
    try:
        with kernweave.torch.report() as report:
            results = run(aot_function(function, **aot_settings(OPTIONS)))
    except Exception:
        try:
            run(aot_function(function, lambda graph, _: graph))
        except Exception as error:  # noqa: BLE001
            raise Skip(f"AOTAutograd cannot trace it ({type(error).__name__})") from None
        raise
    if report.fallbacks:
        first = report.fallbacks[0]
        raise Skip(f"PyTorch runs {first.operation}: {first.reason}")
    assert len(results) == len(eager)
    for values in zip(results, eager, exact, strict=True):
        assert_agrees(torch, *values)
    if not report.operations:
        raise Skip("there is nothing to compute, as for a view")


WRITING = {
    "nn.functional.batch_norm",
    "nn.functional.instance_norm",
    "native_batch_norm",
    "_native_batch_norm_legit",
    "_batch_norm_with_update",
    "resize_",
    "resize_as_",
    "zero_",
    "nn.functional.embedding",
    "nn.functional.embedding_bag",
}


def chosen(torch, op_db, device, is_backward):
    """Pairs of an operator and a type, in a seeded order."""
    types = ["float32"] if is_backward else TYPES
    types = WANTED["types"].split(",") if "types" in WANTED else types
    cases = [
        (op, dtype)
        for dtype in (getattr(torch, it) for it in types)
        for op in op_db
        if name_of(op) in WANTED.get("operators", name_of(op)).split(",")
        if dtype in (op.supported_backward_dtypes if is_backward else op.supported_dtypes)(device)
        if not is_backward or (op.supports_autograd and dtype.is_floating_point)
    ]
    random.Random(0).shuffle(cases)
    part, parts = map(int, WANTED.get("part", "0/1").split("/"))
    return cases[part::parts]


def outcomes(torch, op, dtype, device, is_backward):
    """Each sample's number, with None if it passes, or else with the exception."""
    samples = list(enumerate(op.sample_inputs(device, dtype, requires_grad=is_backward)))
    random.Random(f"{name_of(op)} {dtype}").shuffle(samples)
    skip = (reason := reason_to_skip(name_of(op), dtype)) and Skip(reason)
    refused = 0
    for tried, (number, sample) in enumerate(samples[: int(WANTED.get("samples", len(samples)))]):
        outcome = skip
        try:
            skip or check(torch, op, sample, is_backward)
        except Exception as error:  # noqa: BLE001
            outcome = error
        refused += str(outcome).endswith("it has no lowering")
        if refused == tried + 1 == TRIES:
            skip = Skip(f"the first {TRIES} samples of its type had a part with no lowering")
        yield number, outcome


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_backward", [False, True], ids=["forward", "backward"])
def test_operators_agree_with_eager_mode(torch, torch_device, op_db, is_backward):
    passed, skipped, failed = collections.Counter(), collections.defaultdict(list), []
    for op, dtype in chosen(torch, op_db, torch_device, is_backward):
        for number, outcome in outcomes(torch, op, dtype, torch_device, is_backward):
            if outcome is None:
                passed[name_of(op), dtype] += 1
            elif isinstance(outcome, Skip):
                skipped[str(outcome)].append(name_of(op))
            else:
                failed.append(f"{name_of(op)} {dtype} sample {number}: {outcome!r:.300}")
                print("FAILED", failed[-1], flush=True)
    for reason, names in sorted(skipped.items()):
        print(f"{len(names)} skipped, as {reason} ({' '.join(sorted(set(names)))})")
    operators = {name for name, _ in passed}
    print(
        f"{passed.total()} passed, of {len(operators)} operators in {len(passed)} pairs with a type"
    )
    print(f"{sum(map(len, skipped.values()))} skipped, and {len(failed)} failed")
    assert passed and not failed, "\n".join(failed)
