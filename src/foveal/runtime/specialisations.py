"""A bounded cache of what was made for each call signature."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from foveal.core.forks import delaying_forks

Made = TypeVar("Made")

CAPACITY = 64


class Specialisations(Generic[Made]):
    """Forgets the oldest entry when full, which keeps a hit down to one dictionary lookup."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, Made] = {}
        self._making = threading.RLock()
        self.find = self._entries.get

    def held(self) -> list[Made]:
        return list(self._entries.values())

    def forget(self, signature: Hashable) -> None:
        with self._making:
            self._entries.pop(signature, None)

    def make(self, signature: Hashable, maker: Callable[[], Made]) -> Made:
        with delaying_forks(), self._making:
            if signature not in self._entries:
                self._entries[signature] = maker()
                if len(self._entries) > CAPACITY:
                    del self._entries[next(iter(self._entries))]
            return self._entries[signature]
