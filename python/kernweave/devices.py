"""Devices, each opened once for a set of providers."""

import functools
import os
from typing import TYPE_CHECKING

from . import _native

if TYPE_CHECKING:
    from .providers import Provider

Plugin = str | os.PathLike[str]


@functools.lru_cache(maxsize=64)
def open_device(
    name: str | None, target: str | None = None, providers: "tuple[Provider | Plugin, ...]" = ()
) -> _native.Device:
    """With no name, the best device."""
    files = [it for it in providers if isinstance(it, str | os.PathLike)]
    in_python = [it for it in providers if not isinstance(it, str | os.PathLike)]
    return _native.Device(name, target, files, in_python)
