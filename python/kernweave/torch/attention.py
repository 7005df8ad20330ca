"""Undoes what PyTorch and models do to attention's operands for the sake of other kernels."""

import math
from typing import Any

import torch
from torch import fx

from .lowerings import lowering_of
from .lowerings.attention import SPELLINGS, attention
from .nodes import Substitute, arguments_of, is_item, name_of
from .sizes import Meta, meta_of

# For cuDNN, PyTorch may hide a key with this in place of minus infinity.
_LEAST_F16 = -65504
# No score makes up for this, which models write in wider types.
_HIDDEN = -1e9


class Attentions:
    """Of one graph, whose layers share their masks."""

    def __init__(self) -> None:
        self._kinds: dict[tuple[fx.Node, int, int], str | None] = {}

    def substitute(self, node: Any) -> Substitute | None:
        if name_of(node) not in SPELLINGS or lowering_of(node.target) is None:
            return None
        names = [it.name for it in node.target._schema.arguments]
        given = dict(zip(names, arguments_of(node), strict=True))
        q, k, v, is_causal = given["query"], given["key"], given["value"], given["is_causal"]
        if any(len(_shape(it)) != 4 for it in (q, k, v)):
            return None
        if _shape(_unrepeated(k))[1] == _shape(_unrepeated(v))[1]:
            k, v = _unrepeated(k), _unrepeated(v)
        hiding = [-math.inf, *([_LEAST_F16] if "cudnn" in name_of(node) else [])]
        mask = _plain_mask(given.get("attn_mask") or given.get("attn_bias"), hiding)
        if mask is None:
            # Flash attention aligns its causal mask otherwise, which its own lowering knows.
            if is_causal and _shape(q)[2] != _shape(k)[2]:
                return None
        elif kind := self._kind(mask, _shape(q)[2], _shape(k)[2]):
            mask, is_causal = None, is_causal or kind == "causal"
        return Substitute(attention, (q, k, v, mask, given["dropout_p"], is_causal, given["scale"]))

    def _kind(self, mask: fx.Node, queries: int, keys: int) -> str | None:
        """While it is compiled, transformers spells out even a mask that depends only on sizes."""
        if (mask, queries, keys) not in self._kinds:
            seen, kind = _constant(mask), None
            if seen is not None and seen.is_floating_point():
                hidden = seen <= max(torch.finfo(seen.dtype).min, _HIDDEN)
                seen = ~hidden if (hidden | (seen == 0)).all() else None
            if seen is not None:
                causal = seen.new_ones(queries, keys).tril()
                kind = "full" if seen.all() else "causal" if (seen == causal).all() else None
            self._kinds[mask, queries, keys] = kind
        return self._kinds[mask, queries, keys]


def _constant(result: fx.Node) -> Any:
    """Its value, or None if that depends on an input or on chance."""
    needed, pending = {result}, [result]
    while pending:
        node = pending.pop()
        is_lowered = is_item(node) or lowering_of(node.target)
        if not is_lowered or name_of(node) in SPELLINGS or "empty" in name_of(node):
            return None
        pending += set(node.all_input_nodes) - needed
        needed.update(node.all_input_nodes)
    values: dict[fx.Node, Any] = {}
    for step in (it for it in result.graph.nodes if it in needed):
        arguments, named = fx.map_arg((step.args, step.kwargs), values.__getitem__)
        values[step] = step.target(*arguments, **named)
    return values[result]


def _shape(node: Any) -> tuple[int, ...]:
    meta = meta_of(node)
    return meta.shape if isinstance(meta, Meta) else ()


def _unrepeated(heads: Any) -> Any:
    """The `x` of `x[:, :, None].expand(…).reshape(…)`, which repeats each head for its group."""
    chain = [heads]
    for names in (["view", "_unsafe_view"], ["clone"], ["expand"], ["unsqueeze"]):
        if name_of(chain[-1]) not in names:
            return heads
        chain.append(_unsliced(chain[-1].args[0]))
    repeated, _, expanded, inserted, source = map(_shape, chain)
    if len(source) != 4 or len(expanded) != 5:
        return heads
    (batch, count, *rest), group = source, expanded[2]
    expected = [
        (batch, count, 1, *rest),
        (batch, count, group, *rest),
        (batch, count * group, *rest),
    ]
    return chain[-1] if [inserted, expanded, repeated] == expected else heads


def _unsliced(node: Any) -> Any:
    """A subscript's `:` may have left a slice of everything."""
    while name_of(node) in ("slice", "alias") and _shape(node) == _shape(node.args[0]):
        node = node.args[0]
    return node


def _plain_mask(mask: Any, hiding: list[float]) -> Any:
    """Before PyTorch turned its flags into numbers, aligned its rows and broadcast it."""
    if name_of(mask) == "expand":
        return _plain_mask(mask.args[0], hiding)
    if name_of(mask) == "slice" and name_of(padded := mask.args[0]) == "constant_pad_nd":
        source, widths = padded.args[:2]
        _, _, start, _, step = arguments_of(mask)
        is_of_start = not start and step == 1 and _shape(source) == _shape(mask)
        if is_of_start and len(widths) == 2 and widths[0] == 0:
            return _plain_mask(source, hiding)
    if name_of(mask) == "where" and _number(mask.args[1]) == 0 and _number(mask.args[2]) in hiding:
        return mask.args[0]
    return mask


def _number(node: Any) -> Any:
    return node.args[0] if name_of(node) == "scalar_tensor" else None
