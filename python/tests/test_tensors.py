"""Operators and subscripts against NumPy's, on the checking device, which compiles nothing."""

import itertools
import operator

import numpy as np
import pytest

import kernweave as kw

TYPES = ["bool", "uint8", "int16", "int64", "float16", "float32", "float64"]
OPERATORS = ["add", "mul", "truediv", "floordiv", "mod", "lt", "eq", "and_", "lshift"]


def checked(function):
    return kw.jit(function, device="check")


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_gives_numpys_type_and_values(name, random):
    apply = getattr(operator, name)

    def draw(dtype):
        if dtype in (int, float, bool):
            return dtype(3)
        signs = 1 if dtype == "uint8" or name == "lshift" else random.choice([-1, 1], 16)
        return (random.integers(1, 7, 16) * signs * (1.25 if "float" in dtype else 1)).astype(dtype)

    for types in itertools.product([*TYPES, int, float, bool], repeat=2):
        a, b = map(draw, types)
        if np.isscalar(a) and np.isscalar(b):
            continue
        try:
            expected = apply(a, b)
        except TypeError:
            with pytest.raises(kw.DTypeError):
                checked(apply)(a, b)
            continue
        np.testing.assert_array_equal(checked(apply)(a, b), expected, str(types), strict=True)


@pytest.mark.parametrize("name", ["lt", "le", "gt", "ge", "eq", "ne"])
def test_signed_and_unsigned_integers_are_compared_exactly(name):
    apply = getattr(operator, name)
    a = np.array([0, 2**53 + 1, 2**63, 2**64 - 1], np.uint64)[:, None]
    b = np.array([-(2**63), -1, 0, 2**53, 2**53 + 1, 2**63 - 1])
    for pair in [(a, b), (b, a)]:
        np.testing.assert_array_equal(checked(apply)(*pair), apply(*pair), strict=True)


def test_quotients_round_as_in_numpy():
    a, b = np.array([1, -1, 1, 0, 7.5, -3]), np.array([0.1, 0.1, 0, 0, -2, np.inf])
    with np.errstate(all="ignore"):
        for apply in [operator.floordiv, operator.mod]:
            np.testing.assert_array_equal(checked(apply)(a, b), apply(a, b))


def test_a_complex_number_keeps_the_tensors_precision():
    x = np.ones(2, np.float32)
    np.testing.assert_array_equal(checked(lambda x: x * 2j)(x), x * 2j, strict=True)


def random_subscript(random, shape):
    def part(size):
        end = lambda: random.choice([None, *range(-size - 1, size + 2)])  # noqa: E731
        return [
            int(random.integers(-size, size)),
            slice(end(), end(), random.choice([None, 2, -1, -2])),
            slice(None),
            random.permutation(size)[:2] - size * random.integers(2),
            random.permutation(size)[:1].reshape(1, 1).tolist(),
        ][random.integers(5)]

    parts = [part(size) for size in shape]
    start = random.integers(len(parts) + 1)
    if random.integers(2):
        parts[start : start + random.integers(3)] = [...]
    if random.integers(2):
        parts.insert(random.integers(len(parts) + 1), None)
    return tuple(parts)


@pytest.mark.parametrize("seed", range(8))
def test_a_subscript_reads_and_writes_what_numpys_does(seed):
    random = np.random.default_rng(seed)
    for _ in range(40):
        x = random.standard_normal((3, 4, 2, 5))
        subscript = random_subscript(random, x.shape)
        read = checked(lambda x: x[subscript])(x)  # noqa: B023
        np.testing.assert_array_equal(read, x[subscript], str(subscript), strict=True)

        value, expected = random.standard_normal(read.shape[random.integers(2) :]), x.copy()
        expected[subscript] = value
        checked(lambda x, value: operator.setitem(x, subscript, value))(x, value)  # noqa: B023
        np.testing.assert_array_equal(x, expected, str(subscript))


def test_a_mask_takes_one_value():
    def clipped(x):
        y = x.copy()
        y[y < 0] = 0
        y[x[:, 0] > 0] = x[0]
        return y

    x = np.array([[-1.0, 2], [3, -4]])
    np.testing.assert_array_equal(checked(clipped)(x), clipped(x))


@pytest.mark.parametrize(
    ("before", "axes", "after", "shape"),
    [
        ((slice(None),), (4,), (), (3, 1, 2, 5)),
        ((...,), (2, 5), (), (4, 1)),
        ((1,), (4,), (slice(None, None, -1), None), (2, 1, 5)),
        ((1, slice(1, None)), (2,), (), (3, 5)),
        ((), (3, 4), (0, slice(None, None, -2)), (1, 3)),
        ((), (3, 4, 2, 5), (), (1,)),
        ((0,), (), (), (5,)),
    ],
)
def test_a_mask_may_stand_anywhere_in_a_subscript(before, axes, after, shape, random):
    def written(x, mask, value):
        x[*before, mask, *after] = value

    x, mask = random.standard_normal((3, 4, 2, 5)), np.asarray(random.random(axes) < 0.6)
    for value in (random.standard_normal(shape), 7):
        expected = x.copy()
        written(expected, mask, value)
        checked(written)(x, mask, value)
        np.testing.assert_array_equal(x, expected)


def test_a_write_takes_leading_axes_of_one_and_flags_as_numbers(random):
    def written(x, flags):
        x[0] = x.max(0, keepdims=True)
        x[[2, 1]] = x[None, :2]
        flags[:2], flags[[1]], flags[x[0] > 9] = 1, 0, 1
        return x, flags

    x, flags = random.standard_normal((3, 4)), np.zeros(4, bool)
    np.testing.assert_equal(checked(written)(x.copy(), flags.copy()), written(x, flags))


def test_an_update_writes_through_views_and_leaves_numbers_alone():
    def updated(x, gain):
        y, same = x * 1, gain
        row = y[0]
        row *= gain
        gain += 1
        return y * same

    x = np.ones((2, 2), np.float32)
    np.testing.assert_array_equal(checked(updated)(x, 3.0), updated(x, 3.0), strict=True)


def test_a_written_argument_keeps_the_order_of_its_axes():
    def written(x, axes):
        x.transpose(axes).reshape(-1)[1] = -1

    x, expected = (np.arange(24.0).reshape(2, 3, 4).transpose(1, 2, 0) for _ in range(2))
    checked(written)(x, (2, 0, 1))
    written(expected, (2, 0, 1))
    np.testing.assert_array_equal(x, expected)
    with pytest.raises(kw.Error, match="reshape that had to copy"):
        checked(written)(x, (0, 1, 2))


def test_one_element_is_read_by_value():
    def shuffled(x):
        x[0], x[1] = x[1], x[0]
        last = x[2]
        last += 10
        x[1] += last
        view = x[2, ...]
        view *= 2
        x.real[[True, False, False]] = 7
        return last

    x, expected = np.arange(3.0), np.arange(3.0)
    assert checked(shuffled)(x) == shuffled(expected)
    np.testing.assert_array_equal(x, expected)


def test_a_copy_of_one_element_is_a_scalar_too():
    def updated(x):
        first = same = x[0].copy()
        first += 1
        return first, same

    assert checked(updated)(np.zeros(2)) == updated(np.zeros(2))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, at: x[[at[1], 0, at[0]]],
        lambda x, at: x[:, :2] * [[x[0, 0], 1.5], [at[0], True], (2, 3)],
        lambda x, at: x + [x[1], x[0], x[2]],
        lambda x, at: divmod(x, at[0]) + divmod(-7, at),
        lambda x, at: abs(x > 0),
        lambda x, at: x.reshape(np.array([2, 6])),
    ],
)
def test_other_spellings_of_numpys_are_taken(function, random):
    x, at = random.standard_normal((3, 4), np.float32), np.array([2, 1])
    result, expected = checked(function)(x, at), function(x, at)
    pairs = zip(result, expected, strict=True) if type(expected) is tuple else [(result, expected)]
    for pair in pairs:
        np.testing.assert_array_equal(*pair, strict=True)


def test_a_type_equals_its_names():
    assert all(kw.f32 == it for it in [np.float32, np.dtype("f4"), "float32", "f32"])
    assert all(kw.f32 != it for it in [kw.f64, np.float64, float, None, "f31"])


def branches(x):
    return x if x.sum() > 0 else -x


def writes_backwards(x):
    y = x[::-1]
    y += 1


MISTAKES = [
    (lambda x: x @ x, kw.ShapeError, "matmul at .*test_tensors.py:.*inner sizes differ"),
    (branches, kw.TracingError, "kw.where"),
    (lambda x: float(x[0, 0]), kw.TracingError, "not known while tracing"),
    (lambda x: np.asarray(x), kw.TracingError, "not known while tracing"),
    (lambda x: x[x > 0], kw.IndexingError, "mask"),
    (lambda x: operator.setitem(x, x[0] > 0, 0), kw.IndexingError, "does not fit axes of .2."),
    (lambda x: operator.setitem(x, x > 0, x[0]), kw.IndexingError, "one place of the mask"),
    (lambda x: operator.setitem(x, ([0], x[0] > 0), 0), kw.IndexingError, "no other array"),
    (lambda x: x[2], kw.IndexingError, "outside an axis of 2"),
    (lambda x: x[0, 0, 0], kw.IndexingError, "too few axes"),
    (lambda x: x[0.5], kw.IndexingError, "integer"),
    (lambda x: x[[0, 1], [0, 3]], kw.Fault, "test_tensors.py"),
    (writes_backwards, kw.ArgumentError, "negative step"),
    (lambda x: x[0, 0].assign(1), kw.ArgumentError, "are copies"),
    (lambda x: (x * 1j).imag.assign(1), kw.ArgumentError, "are copies"),
    (lambda x: x + "1", kw.ArgumentError, "a str cannot be an operand"),
    (lambda x: x.astype("u8") + 256, kw.DTypeError, "cannot hold the literal 256"),
    (lambda x: x.sum(axs=0), kw.ArgumentError, "no attribute `axs`"),
    (lambda x: x.sum(0.5j), kw.ArgumentError, "`axis` cannot be"),
    (lambda x: x.relu(1), kw.ArgumentError, "write relu"),
    (lambda x: x.astype("f31"), kw.DTypeError, "no type"),
    (lambda x: kw.softmx(x), AttributeError, "nearest: softmax"),
    (lambda x: kw.zeros((2**40, 2**40)), kw.Error, "TiB"),
    (lambda x: kw.zeros(-1), kw.Error, "-1"),
]


@pytest.mark.parametrize(("function", "kind", "text"), MISTAKES)
def test_a_mistake_says_what_is_wrong(function, kind, text):
    with pytest.raises(kind, match=text):
        checked(function)(np.ones((2, 3)))


def test_a_tensor_that_escapes_its_trace_is_refused():
    kept = []
    checked(kept.append)(np.ones(2))
    for use in [lambda: kept[0] + 1, lambda: kw.exp(kept[0]), checked(lambda: kept[0] + 1)]:
        with pytest.raises(kw.TracingError):
            use()


def test_an_update_of_a_scalar_leaves_its_aliases_as_in_numpy():
    def function(x):
        total = before = x.sum()
        total += 1
        cell = alias = x[:1].reshape(()).copy()
        cell += 1
        return total, before, alias

    assert checked(function)(np.ones(3)) == function(np.ones(3)) == (4, 3, 2)


@pytest.mark.parametrize("number", [lambda p: (p > 0) + 1, lambda p: (p > 0) * 1.5 + p])
@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_arithmetic_on_a_floats_comparison_stays_a_python_number(number, dtype):
    x = np.ones(2, dtype)
    np.testing.assert_array_equal(
        checked(lambda x, p: x * number(p))(x, 0.5), x * number(0.5), strict=True
    )


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("clip", (1, 4)),
        ("clip", (None, 2.5)),
        ("clip", (np.arange(3), None)),
        ("ravel", ()),
        ("squeeze", ()),
        ("squeeze", (-2,)),
        ("swapaxes", (0, -1)),
    ],
)
def test_numpys_helpers_are_methods_and_functions(name, arguments):
    x = np.arange(6).reshape(1, 2, 1, 3)
    expected = getattr(np, name)(x, *arguments)
    for function in [
        lambda x: getattr(x, name)(*arguments),
        lambda x: getattr(kw, name)(x, *arguments),
    ]:
        np.testing.assert_array_equal(checked(function)(x), expected, strict=True)


def test_an_axis_that_is_absent_or_too_long_to_squeeze_is_refused():
    for function in [lambda x: x.squeeze(0), lambda x: x.swapaxes(0, 1)]:
        with pytest.raises(kw.ShapeError, match="axis"):
            checked(function)(np.ones(2))
