"""ATen's operations in terms of Kernweave's. Importing a family adds it to the table."""

from . import attention, elementwise, indexing, layers, reductions, shapes
from .table import lowering_of

__all__ = ["attention", "elementwise", "indexing", "layers", "lowering_of", "reductions", "shapes"]
