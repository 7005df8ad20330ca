"""The module that python/src builds. It trusts its addresses, so only the package may call it."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .dtypes import DType

VERSION: str

Place: TypeAlias = tuple[int, bool]
"""An address, and whether it is the host's."""
Arguments: TypeAlias = tuple[list[Place], list[float], list[Place]]
"""A run's inputs, floats and outputs."""
Described: TypeAlias = tuple[int, str, list[int]]
"""A tensor's handle, type and shape."""
Operand: TypeAlias = tuple[int] | bool | int | float
"""A handle in a tuple, or a literal."""
Body: TypeAlias = tuple[
    list[tuple[str, list[Operand], dict[str, Any]]], list[tuple[int, DType, tuple[int, ...]]]
]
"""An operation's calls and results."""

def command(launcher: Sequence[str], arguments: Sequence[str]) -> int: ...
def describe(
    capsule: object,
) -> tuple[int, tuple[int, int], tuple[int, ...], tuple[int, ...] | None]: ...

class Exported:
    def __init__(
        self,
        address: int,
        dtype: tuple[int, int],
        axes: Sequence[tuple[int, int]],
        device: tuple[int, int],
        is_read_only: bool,
        owner: object,
    ) -> None: ...

class Device:
    def __init__(
        self,
        name: str | None,
        target: str | None,
        plugins: Sequence[str | os.PathLike[str]],
        providers: Sequence[object],
        bundle: str | None,
        save_bundle: str | None,
        may_compile: bool,
    ) -> None: ...
    @property
    def name(self) -> str: ...
    def constant(
        self, place: Place, dtype: DType, shape: Sequence[int], owner: object
    ) -> object: ...
    def allocate(self, dtype: DType, len: int) -> tuple[int, object]: ...

class Options:
    def __init__(
        self,
        device: Device,
        *,
        tune: str,
        profile: str,
        fuse: bool,
        capture: bool,
        tf32: bool,
        pin: str | None,
        memory_limit: int | None,
    ) -> None: ...

class Graph:
    def __init__(self, device: Device) -> None: ...
    def signature(self) -> str: ...
    def operations(self) -> list[tuple[str, int, int, list[tuple[str, Any]]]]: ...
    def locate(self, file: str, line: int) -> None: ...
    def input(
        self, name: str, dtype: DType, shape: Sequence[int], strides: Sequence[int], alignment: int
    ) -> Described: ...
    def scalar(
        self, name: str, value: bool | float | tuple[float, float], is_argument: bool
    ) -> Described: ...
    def constant(self, constant: object) -> Described: ...
    def call(
        self, name: str, operands: Sequence[Operand], settings: dict[str, Any]
    ) -> list[Described]: ...
    def assign(self, target: int, source: Operand) -> None: ...
    def repeat_while(
        self, max_trips: int, condition: Callable[[], int], body: Callable[[], None]
    ) -> Described: ...
    def when(self, condition: int, body: Callable[[], object]) -> None: ...
    def define(self, name: str, key: str, body: Body) -> None: ...
    def output(self, name: str, handle: int) -> None: ...
    def compile(self, options: Options) -> Plan: ...
    def bench(
        self, name: str, options: Options, inputs: list[Place], owner: object
    ) -> tuple[str, str, str]: ...

class Plan:
    def run(self, arguments: Arguments, stream: int, wait: bool) -> None: ...
    def profile(self, arguments: Arguments, runs: int) -> list[str]: ...
    def prepare(self, arguments: Arguments | None) -> None: ...
    def explain(self, arguments: Arguments | None) -> list[str]: ...

class Family:
    def __init__(
        self,
        bounds: Sequence[tuple[str, int, int]],
        options: Options,
        largest: Graph,
        trace: Callable[[list[int]], Graph | None],
    ) -> None: ...
    def at(self, values: Sequence[int], graph: Graph) -> Plan: ...
    def plan_ahead(
        self, within: Sequence[tuple[str, int, int]], trace: Callable[[list[int]], Graph | None]
    ) -> None: ...
