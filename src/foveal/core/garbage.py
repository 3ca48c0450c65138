"""Keeps short-lived graphs from setting off collections of everything that the process holds."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collected_afterwards() -> Iterator[None]:
    """What dies within is then still young, and is found without looking at older objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def collect_overdue() -> None:
    """Python looks at everything once a quarter of it is new, as it is after compiling.

    That would otherwise fall on some later call, which is meant to be quick.
    """
    if gc.isenabled():
        gc.collect()
