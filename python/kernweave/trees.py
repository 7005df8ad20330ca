"""Arguments and results that are nested in tuples, lists, dictionaries and dataclasses."""

import dataclasses
import functools
from collections.abc import Hashable, Iterator
from typing import Any

from .dtypes import DType

Structure = Hashable
"""None for a leaf, and otherwise the container's type, any keys, and its children."""


@functools.lru_cache(maxsize=1024)
def _is_record(kind: Any) -> bool:
    return dataclasses.is_dataclass(kind) and kind is not DType


def flatten(tree: Any, leaves: list[Any]) -> Structure:
    """Appends to `leaves`."""
    if isinstance(tree, (tuple, list)):
        return type(tree), None, tuple([flatten(child, leaves) for child in tree])
    if isinstance(tree, dict):
        return dict, tuple(tree), tuple([flatten(child, leaves) for child in tree.values()])
    if _is_record(tree.__class__):
        names = tuple(field.name for field in dataclasses.fields(tree))
        return tree.__class__, names, tuple([flatten(getattr(tree, it), leaves) for it in names])
    leaves.append(tree)
    return None


def unflatten(structure: Any, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    container, keys, structures = structure
    children = [unflatten(child, leaves) for child in structures]
    if keys is None:
        return getattr(container, "_make", container)(children)
    if container is dict:
        return dict(zip(keys, children, strict=True))
    # Not through its `__init__`, whose checks and conversions have been made.
    rebuilt = object.__new__(container)
    for name, child in zip(keys, children, strict=True):
        object.__setattr__(rebuilt, name, child)
    return rebuilt
