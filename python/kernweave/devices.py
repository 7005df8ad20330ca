"""Devices, each opened once for a set of providers."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from . import _native
from .errors import Error

if TYPE_CHECKING:
    from .providers import Provider

Plugin = str | os.PathLike[str]


class Bundling(NamedTuple):
    """A device's options about bundles."""

    bundle: str | None = None
    save_bundle: str | None = None
    compile: bool = True


_NO_BUNDLES = Bundling()

is_forked = False
"""This process has a copy of its parent's devices, and none of the threads that they need."""


def _note_fork() -> None:
    global is_forked
    is_forked |= open_device.cache_info().currsize > 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


_in_providers: set[int] = set()
"""The threads that hold a device while they run a provider's function."""


@contextlib.contextmanager
def in_provider() -> Iterator[None]:
    _in_providers.add(threading.get_ident())
    try:
        yield
    finally:
        _in_providers.discard(threading.get_ident())


def check_process() -> None:
    """Refuses a call that would wait for ever."""
    if _in_providers and threading.get_ident() in _in_providers:
        raise Error(
            "a provider calls Kernweave, whose device is waiting for that provider",
            "compute with the arrays' own library",
        )
    if is_forked:
        raise Error(
            "this process was forked after its parent had used Kernweave",
            'start it with `multiprocessing.get_context("spawn")`',
        )


@functools.lru_cache(maxsize=64)
def open_device(
    name: str | None,
    target: str | None = None,
    providers: "tuple[Provider | Plugin, ...]" = (),
    bundling: Bundling = _NO_BUNDLES,
) -> _native.Device:
    """With no name, the best device."""
    files = [it for it in providers if isinstance(it, str | os.PathLike)]
    in_python = [it for it in providers if not isinstance(it, str | os.PathLike)]
    return _native.Device(name, target, files, in_python, *bundling)
