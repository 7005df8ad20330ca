"""Prepares a graph of concrete sizes for lowering."""

from typing import Any

import torch
from torch import fx

from .attention import Attentions
from .lowerings.shapes import same
from .nodes import Substitute, name_of
from .patterns import layer_ending_in
from .sizes import Meta, meta_of

aten = torch.ops.aten


def simplify(graph: fx.Graph) -> None:
    attentions = Attentions()
    for node in list(graph.nodes):
        name = name_of(node)
        if name == "lift_fresh_copy":
            _inline_number(node)
        elif name == "as_strided":
            _drop_restriding(node)
        elif name == "_assert_scalar" and node.args[0] is True:
            graph.erase_node(node)
        else:
            node.meta["substitute"] = attentions.substitute(node) or layer_ending_in(node)


def _inline_number(node: Any) -> None:
    """`torch.tensor(0.5)` would otherwise be an input, and on the host."""
    constant = node.args[0].meta.get("constant")
    if type(constant) is torch.Tensor and constant.numel() == 1:
        node.target, node.args = aten.full.default, (list(constant.shape), constant.item())
        node.kwargs = {"dtype": constant.dtype, "device": constant.device}


def _drop_restriding(node: Any) -> None:
    """Pooling marks a result of one pixel as channels-last, by strides that are never taken."""

    def taken(meta: Meta) -> list[tuple[int, int]]:
        return [(n, step if n > 1 else 0) for n, step in zip(meta.shape, meta.strides, strict=True)]

    after, before = meta_of(node), meta_of(node.args[0])
    are_known = isinstance(after, Meta) and isinstance(before, Meta)
    if are_known and node.args[3:] in ((), (None,)) and taken(after) == taken(before):
        node.meta["substitute"] = Substitute(same, node.args[:1])
