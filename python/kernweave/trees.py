"""Arguments and results that are nested in tuples, lists and dictionaries."""

from collections.abc import Hashable, Iterator
from typing import Any

Structure = Hashable
"""None for a leaf, and otherwise the container's type, its keys and its children."""


def flatten(tree: object, leaves: list[Any]) -> Structure:
    """Appends to `leaves`."""
    if isinstance(tree, tuple | list):
        return type(tree), None, tuple([flatten(child, leaves) for child in tree])
    if isinstance(tree, dict):
        return dict, tuple(tree), tuple([flatten(child, leaves) for child in tree.values()])
    leaves.append(tree)
    return None


def unflatten(structure: Any, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    container, keys, structures = structure
    children = [unflatten(child, leaves) for child in structures]
    if keys is not None:
        return dict(zip(keys, children, strict=True))
    return getattr(container, "_make", container)(children)
