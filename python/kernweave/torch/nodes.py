"""Lowers one node of an ATen graph, or says why it cannot be."""

import operator
import os
import re
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import fx

from .. import tracing
from ..arrays import HOST, Layout, dense_strides
from ..devices import open_device
from ..errors import Error
from ..tensor import Tensor
from .lowerings import lowering_of
from .lowerings.table import DTYPES, Result, Unsupported, cast, filled
from .sizes import Meta, Opaque, meta_of

Place = tuple[str, int]

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_PLACE_IN_ERROR = re.compile(r"^\w+ at .*?:\d+: ")
_TORCH = os.path.dirname(torch.__file__) + os.sep
_NOT_THE_USERS = (_TORCH, os.path.dirname(tracing.__file__) + os.sep, "<eval_with_key>")


class Substitute(NamedTuple):
    """What is lowered in a node's place. The node stays as it is, in case PyTorch has to run it."""

    lowering: Callable[..., Any]
    arguments: tuple[Any, ...]


def name_of(value: Any) -> str:
    """That of a node's ATen operation, without the overload. Anything else has none."""
    target = getattr(value, "target", None)
    is_aten = isinstance(target, torch._ops.OpOverload) and target.namespace == "aten"
    return str(target).split(".")[1] if is_aten else ""


def arguments_of(node: Any) -> tuple[Any, ...]:
    """All those of its schema, by position."""
    rest = node.target._schema.arguments[len(node.args) :]
    return *node.args, *(node.kwargs.get(it.name, it.default_value) for it in rest)


def place_of(node: fx.Node) -> Place | None:
    """The model's innermost line outside PyTorch. For a bare layer of `torch.nn`, its caller's."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    places = [(file, int(line)) for file, line in frames if not file.startswith(_TORCH)]
    if places:
        return places[-1]
    callers = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None))
    return next((it for it in callers if not it[0].startswith(_NOT_THE_USERS)), None)


def is_item(node: fx.Node) -> bool:
    """Whether it picks one of an operation's results."""
    return node.target is operator.getitem


def source_of(node: fx.Node) -> fx.Node:
    source = node.args[0]
    assert isinstance(source, fx.Node)
    return source


def is_view(node: fx.Node) -> bool:
    if is_item(node):
        return is_view(source_of(node))
    return bool(getattr(node.target, "is_view", False))


def is_write(node: fx.Node) -> bool:
    """In a functional graph, only its inputs are written, and only so."""
    return node.target is torch.ops.aten.copy_.default


def _lowered_as(node: fx.Node) -> Substitute | None:
    substitute: Substitute | None = node.meta.get("substitute")
    lowering = lowering_of(node.target)
    return substitute or (Substitute(lowering, arguments_of(node)) if lowering else None)


def reads(node: fx.Node) -> list[fx.Node]:
    """The nodes that its lowering is given."""
    found: list[fx.Node] = []
    substitute = node.meta.get("substitute")
    fx.map_arg(substitute.arguments if substitute else (node.args, node.kwargs), found.append)
    return found


def lower(node: fx.Node, value_of: Callable[[fx.Node], Any]) -> Any:
    """Adds the node to the current trace. A result that is not used may be None."""
    if is_item(node):
        return value_of(source_of(node))[node.args[1]]
    tracing.current().place = place_of(node)
    meta, call = meta_of(node), _lowered_as(node)
    assert call
    arguments = fx.map_arg(call.arguments, value_of)
    if isinstance(meta, Meta):
        return _checked(lambda: call.lowering(_result(meta), *arguments), meta)
    results, used = call.lowering(_result(meta[0]), *arguments), _used(node)
    if max(used, default=0) >= len(results):
        raise Unsupported("a result is used that only its gradient needs")
    return [_checked(results[at], it) if at in used else None for at, it in enumerate(meta)]


def _used(node: fx.Node) -> set[Any]:
    return {user.args[1] for user in node.users if user.users}


def _result(meta: Meta) -> Result:
    return Result(DTYPES[meta.dtype], meta.shape)


def _checked(result: Tensor | Callable[[], Tensor], meta: Meta) -> Tensor:
    if 0 in meta.shape:
        return filled(_result(meta), 0)
    tensor = result if isinstance(result, Tensor) else result()
    if tensor.shape != meta.shape:
        raise Unsupported(f"its lowering gives {tensor!r}, and PyTorch {list(meta.shape)}")
    return cast(tensor, DTYPES[meta.dtype])


def refusal(node: fx.Node, device: torch.device) -> str | None:
    """Why PyTorch has to run the node, in a graph that Kernweave runs on `device`."""
    if _lowered_as(node) is None:
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        return "it draws from PyTorch's generator" if is_random else "it has no lowering"
    results = meta_of(node)
    results = [results[at] for at in {0, *_used(node)}] if type(results) is tuple else [results]
    reasons = (_unfit(it, device) for it in [*map(meta_of, reads(node)), *results])
    if is_write(node) and source_of(node).op != "placeholder":
        return "it writes a tensor that is no input"
    return next(filter(None, reasons), None) or _tried(node)


def _unfit(meta: Any, device: torch.device) -> str | None:
    if not isinstance(meta, Meta):
        return meta.reason if isinstance(meta, Opaque) else "it has a value that is no tensor"
    if meta.dtype not in DTYPES:
        return f"it has a tensor of {meta.dtype}"
    # PyTorch lets a number on the host meet tensors anywhere.
    if meta.device != device and (meta.shape or meta.device.type != "cpu"):
        return f"it has a tensor on {meta.device}"
    return None


def _tried(node: fx.Node) -> str | None:
    """Lowers it on stand-ins, so that the lowerings alone say what they take."""
    trace = tracing.Trace(open_device("cpu"))

    def stand_in(operand: fx.Node) -> Tensor:
        dtype, shape = _result(meta_of(operand))
        return trace.input(Layout(dtype, shape, dense_strides(shape), HOST, 256))

    try:
        with trace.entered():
            lower(node, stand_in)
    except (Unsupported, Error) as error:
        return _PLACE_IN_ERROR.sub("", str(error).splitlines()[0])
    return None
