"""Providers that are Python functions."""

import contextlib
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from . import tracing
from .arrays import HOST, Layout, dense_strides, exported, library_named
from .devices import in_provider
from .dtypes import DType
from .errors import ArgumentError
from .named import Operation
from .tensor import Number

Launch = Callable[[list[int], int, int], None]


class Operand(NamedTuple):
    """An operand or a result, as a provider's `declines` sees it. Strides count elements."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def is_dense(self) -> bool:
        """Whether it is row-major, with no gaps."""
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in axes)


@dataclass(frozen=True)
class _Problem:
    inputs: list[Operand | Number]
    results: list[Operand]
    settings: dict[str, Any]


class Provider:
    """What `provider` gives. python/src/provider.rs reads its attributes."""

    def __init__(
        self,
        function: Callable[..., object],
        implements: str | Operation,
        *,
        device: str,
        arrays: str,
        declines: Callable[..., str | None] | None,
        capture: bool,
        version: str | None,
    ) -> None:
        if device not in ("cpu", "cuda"):
            raise ArgumentError(f"a provider cannot serve {device!r}", 'give "cpu" or "cuda"')
        self.function, self.name = function, function.__name__
        self.operation = implements if isinstance(implements, str) else implements.name
        self.on_cuda, self.capture = device == "cuda", capture
        # Nothing tells when the code that it calls has changed, so no verdict outlives the object.
        self.version = version or uuid.uuid4().hex
        self._implements, self._declines, self._library = (
            implements,
            declines,
            library_named(arrays),
        )
        self._problems: dict[str, _Problem] = {}

    def consider(
        self, inputs: list[Any], results: list[Any], attributes: dict[str, Any]
    ) -> tuple[str, str | None]:
        def operand(it: Any) -> Any:
            return Operand(it[0], tuple(it[1]), tuple(it[2])) if isinstance(it, tuple) else it

        settings = attributes
        if isinstance(self._implements, Operation):
            if attributes["body"] not in self._implements.settings:
                return "", f"it implements another function that is called `{self.operation}`"
            settings = self._implements.settings[attributes["body"]]
        problem = _Problem(list(map(operand, inputs)), list(map(operand, results)), settings)
        key = repr((problem.inputs, problem.results, attributes))
        self._problems[key] = problem
        reason = self._declines and self._declines(*problem.inputs, *problem.results, **settings)
        return key, str(reason) if reason else None

    def prepare(self, key: str) -> Launch:
        problem, library = self._problems[key], self._library

        def launch(addresses: list[int], stream: int, ordinal: int) -> None:
            gpu, rest = ordinal if self.on_cuda else HOST, iter(addresses)

            def array(it: Operand | Number, is_read_only: bool) -> Any:
                if not isinstance(it, Operand):
                    return it
                memory = exported(next(rest), Layout(*it, gpu, 0), is_read_only=is_read_only)
                return library.module.from_dlpack(memory)

            with in_provider(), tracing.suspended(), contextlib.ExitStack() as stack:
                if self.on_cuda:
                    stack.enter_context(
                        library.working_on(stream, gpu, may_allocate=not self.capture)
                    )
                inputs = [array(it, is_read_only=True) for it in problem.inputs]
                results = [array(it, is_read_only=False) for it in problem.results]
                self.function(*inputs, *results, **problem.settings)

        return launch


def provider(
    implements: str | Operation,
    *,
    device: Literal["cpu", "cuda"] = "cpu",
    arrays: Literal["numpy", "torch", "cupy"] | None = None,
    declines: Callable[..., str | None] | None = None,
    capture: bool = True,
    version: str | None = None,
) -> Callable[[Callable[..., object]], Provider]:
    """Makes a function compete to run an operation, in each `jit` that lists it in `providers`.

    The function is given the operands, then the results to write, and the attributes by keyword.
    They are `arrays` of NumPy on the CPU and of PyTorch on CUDA, valid until it returns.
    `declines` is given an `Operand` in place of each, and returns a reason or None.

    On CUDA it is called once under capture, and may only launch kernels, unless `capture` is off.
    With a `version`, its checks and timings are cached until that changes.
    """
    if not isinstance(implements, str | Operation):
        problem = f"a provider cannot implement {implements!r}"
        raise ArgumentError(problem, "give an operation's name, or a function under `@operation`")
    library = arrays or ("torch" if device == "cuda" else "numpy")
    return lambda function: Provider(
        function,
        implements,
        device=device,
        arrays=library,
        declines=declines,
        capture=capture,
        version=version,
    )
