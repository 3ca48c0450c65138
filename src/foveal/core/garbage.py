"""Keeps short-lived graphs from setting off collections of everything that the process holds."""

from __future__ import annotations

import gc
from functools import partial

from foveal.core.interrupts import Bracket

_IN_TWO_STEPS = (partial(gc.collect, 0), partial(gc.collect, 1))
"""In one step, much of the garbage would count as old.

A table of weak values holds their keys until after a collection has counted its survivors.
"""


def collected_afterwards() -> Bracket:
    """What dies within is then still young, and is found without looking at older objects."""
    if not gc.isenabled():
        return Bracket()
    is_middle_generation_due = gc.get_count()[1] > gc.get_threshold()[1]
    collections = _IN_TWO_STEPS if is_middle_generation_due else ()
    return Bracket([gc.disable], [*collections, gc.enable])


def collect_overdue() -> None:
    """Python looks at everything once a quarter of it is new, as it is after compiling.

    That would otherwise fall on some later call, which is meant to be quick.
    """
    if gc.isenabled():
        gc.collect()
