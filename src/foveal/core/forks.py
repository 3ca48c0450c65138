"""Makes a fork wait for other threads' compiling, whose locks the child would inherit shut."""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

_MOST_SECONDS = 60
"""A function that is being traced may itself be waiting for the thread that forks."""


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
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._inside: Counter[int] = Counter()
        self._waiting_forks = 0
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._close, after_in_parent=self._open, after_in_child=self._start_afresh
            )

    @contextmanager
    def entered(self) -> Iterator[None]:
        me = Counter([threading.get_ident()])
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting_forks or me <= self._inside)
            self._inside += me
        try:
            yield
        finally:
            with self._changed:
                self._inside -= me
                self._changed.notify_all()

    def _close(self) -> None:
        self._changed.acquire()
        self._waiting_forks += 1
        self._changed.wait_for(lambda: set(self._inside) <= {threading.get_ident()}, _MOST_SECONDS)

    def _open(self) -> None:
        self._waiting_forks -= 1
        self._changed.notify_all()
        self._changed.release()

    def _start_afresh(self) -> None:
        self._changed, self._inside, self._waiting_forks = threading.Condition(), Counter(), 0


delaying_forks = _Gate().entered
