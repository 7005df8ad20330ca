"""The operations that PyTorch breaks into simpler ones before Kernweave sees them."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from . import encoders
from .lowerings import lowering_of

# Those in PyTorch's core set that have no lowering, and whose parts do.
_ALSO = [
    "_adaptive_avg_pool2d", "_addmm_activation", "_batch_norm_no_update", "_batch_norm_with_update",
    "_batch_norm_with_update_functional", "_native_batch_norm_legit",
    "_native_batch_norm_legit_functional", "adaptive_max_pool2d", "addmv", "batch_norm_backward",
    "dist", "elu", "grid_sampler_2d", "hardtanh", "leaky_relu", "linalg_vector_norm", "narrow_copy",
    "native_batch_norm", "permute_copy", "unbind_copy", "view_copy",
]  # fmt: skip

# PyTorch's own kernel is better than these parts: they lose accuracy, or would not be taken.
_WHOLE = [
    "_upsample_bicubic2d_aa", "_upsample_bilinear2d_aa", "logspace", "mvlgamma", "special_log_ndtr",
]  # fmt: skip

# The operations on lists that optimisers use, and what each does to one tensor.
_FOR_EACH = {
    name: name
    for name in [
        "abs", "add", "addcdiv", "addcmul", "clamp_max", "clamp_min", "copy", "div", "lerp", "mul",
        "neg", "pow", "reciprocal", "rsqrt", "sign", "sqrt", "sub", "zero",
    ]
} | {"maximum": "clamp_min", "minimum": "clamp_max", "norm": "linalg_vector_norm"}  # fmt: skip
# For one tensor, the argument at this position has to be given by this name.
_BY_KEYWORD = {"addcdiv": (3, "value"), "addcmul": (3, "value"), "linalg_vector_norm": (2, "dtype")}


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    aten = torch.ops.aten
    table = dict(core_aten_decompositions().items())  # type: ignore[no-untyped-call]
    table |= get_decompositions([getattr(aten, name) for name in _ALSO if hasattr(aten, name)])
    table |= encoders.DECOMPOSITIONS
    table |= {key: _if_wide(it) for key, it in get_decompositions([aten.linspace]).items()}
    for name, single in _FOR_EACH.items():
        packet = getattr(aten, f"_foreach_{name}")
        for overload in (getattr(packet, it) for it in packet.overloads()):
            if not overload._schema.is_mutable:
                table[overload] = functools.partial(_for_each, getattr(aten, single))
    return {operation: it for operation, it in table.items() if not _stays_whole(operation)}


def _for_each(operation: Any, *arguments: Any, **named: Any) -> Any:
    """An argument that is no list goes with every item."""
    keyword = _BY_KEYWORD.get(operation.__name__)

    def item(at: int) -> Any:
        given = [it[at] if isinstance(it, list | tuple) else it for it in arguments]
        if keyword and len(given) > keyword[0]:
            return operation(*given[:-1], **{keyword[1]: given[-1]}, **named)
        return operation(*given, **named)

    # These factors lie in a tensor on the host, and are not known while tracing.
    if keyword and isinstance(arguments[-1], torch.Tensor):
        return NotImplemented
    count = next(len(it) for it in arguments if isinstance(it, list | tuple))
    return [item(at) for at in range(count)]


def _if_wide(linspace: Callable[..., Any]) -> Callable[..., Any]:
    """In integers and in 16 bits it rounds otherwise than PyTorch's kernel does."""

    def decompose(*arguments: Any, **named: Any) -> Any:
        is_wide = named.get("dtype") in (None, torch.float32, torch.float64)
        return linspace(*arguments, **named) if is_wide else NotImplemented

    return decompose


def _stays_whole(operation: Any) -> bool:
    if not isinstance(operation, torch._ops.OpOverload):
        return False
    name = operation.overloadpacket.__name__
    # Decomposed, a random operation would draw other numbers than in eager mode.
    is_random = torch.Tag.nondeterministic_seeded in operation.tags
    return is_random or name in _WHOLE or name.startswith("fft_") or bool(lowering_of(operation))
