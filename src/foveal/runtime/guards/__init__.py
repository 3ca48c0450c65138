"""Guards: checks that the Python state which a trace read is still as it was.

An `Observation` watches a function run, and finds what it could have read. It then writes a
`Check`, which passes for a later call only if the function would record the same again.
"""

from foveal.runtime.guards.checks import Check, never
from foveal.runtime.guards.frames import unobserved
from foveal.runtime.guards.kinds import Wrapper
from foveal.runtime.guards.observation import Observation, Observer
from foveal.runtime.guards.purity import is_immutable

__all__ = ["Check", "Observation", "Observer", "Wrapper", "is_immutable", "never", "unobserved"]
