"""Guards: checks that the Python state which a trace read is still as it was.

An `Observer` watches a function run, and finds what it could have read. It then writes a `Check`,
which passes for a later call only if the function would record the same again.

Start at `observation.py`. `frames.py` finds the code that runs, `bytecode.py` the paths that this
can read, `reachability.py` the objects on those paths, and `checks.py` writes the check.
"""

from collections.abc import Callable, Sequence
from typing import Any

from foveal.core.dtypes import Array
from foveal.runtime.guards.checks import Check, never
from foveal.runtime.guards.frames import unobserved
from foveal.runtime.guards.observer import Observer, Wrapper
from foveal.runtime.guards.purity import is_immutable

__all__ = ["Check", "Observer", "Wrapper", "is_immutable", "never", "observer_of", "unobserved"]


def observer_of(
    function: Callable[..., Any], arguments: Sequence[Any], is_constant: Callable[[Array], bool]
) -> Observer:
    """The observer of a user's function, for a call with these floats and objects.

    `is_constant` tells of arrays whose contents are to have no guard.
    """
    from foveal.runtime.guards.observation import Observation  # A direct call needs none of it.

    return Observation(function, arguments, is_constant)
