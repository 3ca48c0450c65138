"""Makes a fork wait for other threads' compiling, whose locks the child would inherit shut."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from foveal.core.interrupts import Bracket

_MOST_SECONDS = 60
"""The longest that a fork waits, as a traced function may itself be waiting for that thread."""
_POLLING_SECONDS = 0.001


Found = TypeVar("Found")


class cached_without_lock(Generic[Found]):  # noqa: N801
    """A `cached_property` for use outside compiling. Python 3.11's locks all instances at once."""

    def __init__(self, find: Callable[[Any], Found]) -> None:
        self._find = find

    def __get__(self, instance: object, owner: type | None = None) -> Found:
        if instance is None:
            return self  # type: ignore[return-value]
        found: Found = vars(instance).setdefault(self._find.__name__, self._find(instance))
        return found


class _Gate:
    """A gate that many threads may be inside at once, and that a fork waits to find empty."""

    def __init__(self) -> None:
        self._turnstile = threading.RLock()
        """The lock that a fork holds, so that no further thread enters."""
        self._inside: list[int] = []
        if hasattr(os, "register_at_fork"):
            # Of the functions to call before a fork, the last registered comes first.
            os.register_at_fork(before=self._await_others, after_in_child=self._forget_others)
            lock, unlock = self._turnstile.acquire, self._turnstile.release
            os.register_at_fork(before=lock, after_in_parent=unlock)

    def entered(self) -> Bracket:
        me = threading.get_ident()
        enter, leave = partial(self._inside.append, me), partial(self._inside.remove, me)
        if me in self._inside:
            return Bracket([enter], [leave])
        return Bracket([self._turnstile.acquire, enter, self._turnstile.release], [leave])

    def _await_others(self) -> None:
        deadline = time.monotonic() + _MOST_SECONDS
        while set(self._inside) - {threading.get_ident()} and time.monotonic() < deadline:
            time.sleep(_POLLING_SECONDS)

    def _forget_others(self) -> None:
        self._inside[:] = [each for each in self._inside if each == threading.get_ident()]
        self._turnstile._at_fork_reinit()  # type: ignore[attr-defined]


delaying_forks = _Gate().entered
"""Makes a context manager within which a fork on another thread waits."""
