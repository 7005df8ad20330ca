"""The exceptions that Kernweave raises. Each also has the built-in class that NumPy would raise."""

import traceback


class Error(Exception):
    """Says what went wrong, where, and what to do."""

    def __init__(self, problem: str, help: str | None = None) -> None:
        super().__init__(f"{problem}\nhelp: {help}" if help else problem)


class ShapeError(Error, ValueError):
    """Shapes, axes or ranges do not fit."""


class IndexingError(Error, IndexError):
    """A subscript does not fit its tensor."""


class DTypeError(Error, TypeError):
    """Element types do not fit."""


class ArgumentError(Error, TypeError):
    """An argument, an attribute or a name is wrong."""


class TracingError(Error, TypeError):
    """Python needs a value that only a run will have."""


class Fault(Error, RuntimeError):
    """A run failed on its data, as on an index that is out of range."""


class OutOfMemory(Error, MemoryError):
    """The device, or the limit on its memory, has too little room."""


_BY_KIND: dict[str, type[Error]] = {
    "Shape": ShapeError,
    "Type": DTypeError,
    "Argument": ArgumentError,
    "Name": ArgumentError,
    "Fault": Fault,
    "OutOfMemory": OutOfMemory,
}


def of_kind(kind: str, message: str) -> Error:
    """The exception for one of Rust's `ErrorKind`s."""
    return _BY_KIND.get(kind, Error)(message)


def summary(error: BaseException) -> str:
    """An exception and the line that raised it, for the one line that `explain` has."""
    frames = traceback.extract_tb(error.__traceback__)
    place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}: {error}"
