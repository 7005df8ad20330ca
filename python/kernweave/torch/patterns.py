"""Finds layers that models write out step by step, so that each is lowered whole."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from torch import fx

from .lowerings import composites
from .nodes import Substitute, name_of
from .sizes import Meta, meta_of

Found = dict[str, Any]

# A tuple is an operation and its first arguments, a text names any value, and the rest is itself.
_SCALE = ("rsqrt", ("add", ("mean", ("pow", "x", 2), [-1], True), "eps"))
_RMS_NORM = ("mul", "gain", ("mul", "x", _SCALE))
_NARROW_RMS_NORM = ("mul", "gain", ("_to_copy", ("mul", "x", _SCALE)))
_CUBIC = ("add", "x", ("mul", ("pow", "x", 3), 0.044715))
_GELU = ("mul", ("mul", "x", 0.5), ("add", ("tanh", ("mul", _CUBIC, math.sqrt(2 / math.pi))), 1))
_HALVES = [("neg", ("slice", "x", "axis", "half", "end")), ("slice", "x", "axis", 0, "half")]
_ROTARY = ("add", ("mul", "x", "cos"), ("mul", ("cat", _HALVES, -1), "sin"))


def _matches(pattern: Any, value: Any, found: Found) -> Iterator[Found]:
    if isinstance(pattern, str):
        if found.get(pattern, value) == value:
            yield found | {pattern: value}
    elif isinstance(pattern, tuple):
        name, *arguments = pattern
        if name_of(value) == name and isinstance(meta_of(value), Meta):
            if not value.kwargs.keys() - ({"dtype"} if name == "_to_copy" else set()):
                yield from _matches(arguments, list(value.args), found)
            if name in ("add", "mul") and not value.kwargs:
                yield from _matches(arguments[::-1], list(value.args), found)
    elif isinstance(pattern, list) and pattern:
        if isinstance(value, list) and len(value) == len(pattern):
            for first in _matches(pattern[0], value[0], found):
                yield from _matches(pattern[1:], value[1:], first)
    elif pattern == value:
        yield found


def _are_like(result: Meta, *values: Any) -> bool:
    """Whether they are tensors of its type, on its device."""
    metas = [meta_of(it) if isinstance(it, fx.Node) else None for it in values]
    kind = result.dtype, result.device
    return all(isinstance(it, Meta) and (it.dtype, it.device) == kind for it in metas)


def _rms_norm(result: Meta, x: Any, gain: Any, eps: Any) -> Substitute | None:
    # The whole layer computes in f32 too, but would overflow where f64 does not.
    if name_of(x) == "_to_copy" and meta_of(x).dtype.itemsize == 4 > result.dtype.itemsize:
        x = x.args[0]
    if not (_are_like(result, x, gain) and isinstance(eps, float) and result.shape):
        return None
    fits = meta_of(x).shape == result.shape and meta_of(gain).shape == result.shape[-1:]
    return Substitute(composites.rms_norm, (x, gain, eps)) if fits else None


def _gelu(result: Meta, x: Any) -> Substitute | None:
    return Substitute(composites.gelu_tanh, (x,)) if _are_like(result, x) else None


def _rotary(
    result: Meta, x: Any, cos: Any, sin: Any, axis: int, half: Any, end: Any
) -> Substitute | None:
    if not _are_like(result, x, cos, sin) or meta_of(x).shape != result.shape:
        return None
    *_, width = result.shape
    is_halved = axis in (-1, len(result.shape) - 1) and half == width / 2
    if not (is_halved and isinstance(end, int) and end >= width):
        return None
    return Substitute(composites.rotary, (x, cos, sin, meta_of(x).memory_order()))


_PATTERNS: list[tuple[Any, Callable[..., Substitute | None]]] = [
    (_RMS_NORM, _rms_norm),
    (_NARROW_RMS_NORM, _rms_norm),
    (_GELU, _gelu),
    (_ROTARY, _rotary),
]


def layer_ending_in(node: fx.Node) -> Substitute | None:
    for pattern, substitute in _PATTERNS:
        for found in _matches(pattern, node, {}):
            result = meta_of(node)
            if result.dtype.is_floating_point and (layer := substitute(result, **found)):
                return layer
    return None
