"""Takes out of a graph what is there only for the sake of PyTorch's own kernels."""

import math
from typing import Any, TypeGuard

import torch
from torch import fx

from .lowerings.attention import MASKS
from .sizes import Meta, meta_of

aten = torch.ops.aten


def simplify(graph: fx.Graph) -> None:
    for node in list(graph.nodes):
        if _is(node, "lift_fresh_copy"):
            _inline_number(node)
        elif _is(node, "as_strided"):
            _drop_restriding(node)
        elif _is(node, "_assert_scalar") and node.args[0] is True:
            graph.erase_node(node)
        elif _is(node, *MASKS):
            node.meta["operands"] = _attention_operands(node)


def _name(node: fx.Node) -> str:
    return getattr(getattr(node.target, "overloadpacket", None), "__name__", "")


def _is(node: Any, *names: str) -> TypeGuard[Any]:
    return isinstance(node, fx.Node) and _name(node) in names


def _inline_number(node: Any) -> None:
    """`torch.tensor(0.5)` would otherwise be an input, and on the host."""
    constant = node.args[0].meta.get("constant")
    if type(constant) is torch.Tensor and constant.numel() == 1:
        node.target, node.args = aten.full.default, (list(constant.shape), constant.item())
        node.kwargs = {"dtype": constant.dtype, "device": constant.device}


def _drop_restriding(node: Any) -> None:
    """Pooling marks a result of one pixel as channels-last, by strides that are never taken."""
    metas = meta_of(node), meta_of(node.args[0])
    if node.args[3:] in ((), (None,)) and all(isinstance(it, Meta) for it in metas):
        taken = [
            [(n, n > 1 and step) for n, step in zip(it.shape, it.strides, strict=True)]
            for it in metas
        ]
        if taken[0] == taken[1]:
            node.target, node.args = aten.alias.default, node.args[:1]


def _attention_operands(node: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """What Kernweave is given. The node keeps its own, in case PyTorch has to run it."""
    arguments, named = list(node.args), dict(node.kwargs)
    keys, values = map(_unrepeated, arguments[1:3])
    if keys is not arguments[1] and values is not arguments[2]:
        if meta_of(keys).shape[1] == meta_of(values).shape[1]:
            arguments[1:3] = keys, values
    mask = MASKS[_name(node)]
    if isinstance(mask, int):
        arguments[mask] = _plain_mask(arguments[mask])
    elif mask in named:
        named[mask] = _plain_mask(named[mask])
    return tuple(arguments), named


def _shape(node: Any) -> tuple[int, ...]:
    meta = meta_of(node)
    return meta.shape if isinstance(meta, Meta) else ()


def _unrepeated(heads: Any) -> Any:
    """The `x` of `x[:, :, None].expand(…).reshape(…)`, which repeats each head for its group."""
    node = heads
    for names in (["view", "_unsafe_view"], ["clone"], ["expand"], ["unsqueeze"]):
        if not _is(node, *names):
            return heads
        outer, node = node, node.args[0]
        if names == ["expand"]:
            expanded = _shape(outer)
    if len(_shape(node)) != 4 or len(expanded) != 5 or outer.args[1] != 2:
        return heads
    (batch, count, *rest), group = _shape(node), expanded[2]
    is_repeat = expanded == (batch, count, group, *rest)
    return node if is_repeat and _shape(heads) == (batch, count * group, *rest) else heads


def _plain_mask(mask: Any) -> Any:
    """Before PyTorch turned its flags into numbers, aligned its rows and broadcast it."""
    if _is(mask, "expand"):
        return _plain_mask(mask.args[0])
    if _is(mask, "slice") and _is(padded := mask.args[0], "constant_pad_nd"):
        source, widths = padded.args[:2]
        is_of_start = mask.args[2:3] == (0,) and mask.args[4:] in ((), (1,))
        if is_of_start and len(widths) == 2 and widths[0] == 0 and _shape(source) == _shape(mask):
            return _plain_mask(source)
    if _is(mask, "where") and [_number(it) for it in mask.args[1:]] == [0, -math.inf]:
        return mask.args[0]
    return mask


def _number(node: Any) -> Any:
    return node.args[0] if _is(node, "scalar_tensor") else None
