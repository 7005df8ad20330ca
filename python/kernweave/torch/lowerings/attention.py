"""`scaled_dot_product_attention`, under the name of each kernel that PyTorch may choose for it.

They give only the first result. The others are for PyTorch's kernel of the gradient.
"""

from typing import Any

from ...dtypes import bool_
from ...registry import apply
from ...tensor import Tensor
from .table import Result, Results, Unsupported, cast, lowers

# Where each has its mask: at a position, under a keyword, or nowhere.
MASKS: dict[str, int | str | None] = {
    "_scaled_dot_product_flash_attention_for_cpu": "attn_mask",
    "_scaled_dot_product_flash_attention": None,
    "_scaled_dot_product_efficient_attention": 3,
    "_scaled_dot_product_cudnn_attention": 3,
}


def _attention(
    qkv: list[Tensor], mask: Any, dropout: float, is_causal: bool, scale: float | None
) -> Results:
    if dropout:
        raise Unsupported("its dropout draws from PyTorch's generator")
    if mask is not None:
        qkv = [*qkv, mask if mask.dtype is bool_ else cast(mask, qkv[0].dtype)]
    return [apply("attention", *qkv, causal=bool(is_causal), scale=scale)]


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def on_cpu(
    out: Result,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float,
    is_causal: bool,
    mask: Any,
    scale: Any,
) -> Results:
    return _attention([q, k, v], mask, dropout, is_causal, scale)


@lowers("_scaled_dot_product_flash_attention.default")
def flash(
    out: Result,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float,
    is_causal: bool,
    _: bool,
    scale: Any,
) -> Results:
    if is_causal and q.shape[2] != k.shape[2]:
        raise Unsupported("its causal mask is aligned to the last key")
    return _attention([q, k, v], None, dropout, is_causal, scale)


@lowers("_scaled_dot_product_efficient_attention")
def efficient(
    out: Result,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Any,
    _: bool,
    dropout: float,
    is_causal: bool,
    scale: Any,
) -> Results:
    return _attention([q, k, v], mask, dropout, is_causal, scale)


@lowers("_scaled_dot_product_cudnn_attention")
def cudnn(
    out: Result,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Any,
    _: bool,
    dropout: float,
    is_causal: bool,
    __: bool,
    scale: Any,
) -> Results:
    return _attention([q, k, v], mask, dropout, is_causal, scale)
