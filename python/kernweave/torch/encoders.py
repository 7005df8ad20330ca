"""The single operations that `torch.nn`'s transformer layers become in inference, taken apart.

As PyTorch's own decompositions, they give `NotImplemented` for a call that must stay whole.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_MASK_OF_PADDING = 1


def _self_attention(
    x: Tensor, heads: int, weights: tuple[Tensor, ...], mask: Tensor | None, mask_type: Any
) -> Tensor:
    qkv = functional.linear(x, *weights[:2]).reshape(*x.shape[:2], 3, heads, -1)
    if mask is not None:
        mask = (mask[:, None, None] if mask_type == _MASK_OF_PADDING else mask) == 0
    q, k, v = qkv.permute(2, 0, 3, 1, 4).unbind()
    y = functional.scaled_dot_product_attention(q, k, v, mask)
    return functional.linear(y.transpose(1, 2).reshape(x.shape), *weights[2:])


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    averages_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    if need_weights or query.is_nested or not query.numel() or not (query is key is value):
        return NotImplemented
    weights = qkv_weight, qkv_bias, out_weight, out_bias
    return _self_attention(query, heads, weights, mask, mask_type), query.new_empty(0)


def encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    uses_gelu: bool,
    norms_first: bool,
    eps: float,
    first_gain: Tensor,
    first_bias: Tensor,
    second_gain: Tensor,
    second_bias: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Any:
    if x.is_nested or not x.numel():
        return NotImplemented

    def attend(y: Tensor) -> Tensor:
        return _self_attention(
            y, heads, (qkv_weight, qkv_bias, out_weight, out_bias), mask, mask_type
        )

    def feed(y: Tensor) -> Tensor:
        y = functional.linear(y, up_weight, up_bias)
        return functional.linear(
            functional.gelu(y) if uses_gelu else y.relu(), down_weight, down_bias
        )

    for block, gain, bias in ((attend, first_gain, first_bias), (feed, second_gain, second_bias)):
        if norms_first:
            x = x + block(functional.layer_norm(x, [width], gain, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), [width], gain, bias, eps)
    return x.contiguous()


DECOMPOSITIONS = {
    torch.ops.aten._native_multi_head_attention.default: multi_head_attention,
    torch.ops.aten._transformer_encoder_layer_fwd.default: encoder_layer,
}
