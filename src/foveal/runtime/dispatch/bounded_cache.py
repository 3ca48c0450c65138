"""A small thread-safe table of what was made for each call signature."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Generic, TypeVar

from foveal.core.forks import delaying_forks

Made = TypeVar("Made")

CAPACITY = 64


class BoundedCache(Generic[Made]):
    """A table of at most `CAPACITY` entries.

    It forgets the oldest when full, not the least used, so that `find` is one dictionary lookup.
    """

    def __init__(self) -> None:
        self._entries: dict[Hashable, Made] = {}
        self._making = threading.RLock()
        self.find = self._entries.get

    def held(self) -> list[Made]:
        """All its entries, oldest first."""
        return list(self._entries.values())

    def forget(self, signature: Hashable) -> None:
        self._entries.pop(signature, None)

    def forgetting(self, signature: Hashable) -> Callable[[], object]:
        """`forget` as a C function, for a weak reference's callback."""
        return partial(self._entries.pop, signature, None)

    def put(self, signature: Hashable, made: Made) -> Made:
        self._entries[signature] = made
        for oldest in list(self._entries)[:-CAPACITY]:
            self.forget(oldest)
        return made

    def make(self, signature: Hashable, maker: Callable[[], Made]) -> Made:
        """The entry for a signature, which `maker` makes under a lock if there is none."""
        with delaying_forks(), self._making:
            found = self.find(signature)
            return self.put(signature, maker()) if found is None else found
