"""A bounded cache."""

from collections.abc import Callable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(dict[K, V]):
    """Keeps what was `put` last. Reading is a plain dict's, and needs no lock."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit

    def put(self, key: K, value: V) -> V:
        self.pop(key, None)
        self[key] = value
        while len(self) > self._limit:
            self.pop(next(iter(self.copy())), None)
        return value

    def discard(self, is_unwanted: Callable[[V], bool]) -> None:
        for key, value in self.copy().items():
            if is_unwanted(value):
                self.pop(key, None)
