"""`scaled_dot_product_attention`, under the name of each kernel that PyTorch may choose for it.

They give only the first result. The others are for PyTorch's kernel of the gradient.
"""

from typing import Any

from ...dtypes import bool_, promoted
from ...registry import apply
from ...tensor import Tensor
from .table import Result, Results, Unsupported, cast, lowers

SPELLINGS = [
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_flash_attention",
    "_scaled_dot_product_efficient_attention",
    "_scaled_dot_product_cudnn_attention",
]


def attention(
    out: Result,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Any,
    dropout: float,
    is_causal: bool,
    scale: Any,
) -> Results:
    if dropout:
        raise Unsupported("its dropout draws from PyTorch's generator")
    masks = [] if mask is None else [mask]
    if masks and mask.dtype is not bool_:
        # Beside 16 bits a mask may be in f32, and rounding a bias of 1,000 would move it by 2.
        dtype = promoted(q.dtype, mask.dtype)
        q, k, v, *masks = (cast(it, dtype) for it in (q, k, v, mask))
    return [apply("attention", q, k, v, *masks, causal=bool(is_causal), scale=scale)]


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
    return attention(out, q, k, v, mask, dropout, is_causal, scale)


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
    return attention(out, q, k, v, None, dropout, is_causal, scale)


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
    return attention(out, q, k, v, mask, dropout, is_causal, scale)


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
    return attention(out, q, k, v, mask, dropout, is_causal, scale)
