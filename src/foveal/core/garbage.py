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
            try:
                _collect_in_two_steps()
            finally:
                gc.enable()


def _collect_in_two_steps() -> None:
    """If the middle generation is due. In one step, much of the garbage would count as old.

    A table of weak values holds their keys until after a collection has counted its survivors.
    """
    if gc.get_count()[1] > gc.get_threshold()[1]:
        gc.collect(0)
        gc.collect(1)


def collect_overdue() -> None:
    """Python looks at everything once a quarter of it is new, as it is after compiling.

    That would otherwise fall on some later call, which is meant to be quick.
    """
    if gc.isenabled():
        gc.collect()
