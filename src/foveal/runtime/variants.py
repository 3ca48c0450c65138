"""The programs for one call signature, and which of their constants have become inputs.

When a guard fails, the function's Python runs again. Mostly it records the same operators as
before, with other constants. Those are then *lifted*: they become inputs, so that this is the last
time that a change to them compiles anything.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Hashable
from typing import NamedTuple

from foveal.core.dtypes import Array
from foveal.graph.graph import Value
from foveal.runtime.dispatcher import Specialised
from foveal.runtime.recorded import Recorded, still_holds
from foveal.runtime.trace import Planned

_MOST_VARIANTS = 16
"""Each may hold a model that has since been replaced."""

_CHANGES_TO_LIFT_WEIGHTS = 3
"""Weights run faster as constants, so they are packed again the first few times."""


class _Variant(NamedTuple):
    structure: Hashable
    contents: list[Array | None]
    """Those of each constant, or `None` where it is lifted."""
    changes: Counter[int]
    """How often each constant had changed when it was made."""
    program: Specialised[Planned]


class Variants:
    """It keeps the newest. Its caller holds a lock."""

    def __init__(self) -> None:
        self._variants: list[_Variant] = []

    def programs(self) -> list[Specialised[Planned]]:
        return [variant.program for variant in self._variants]

    def program_for(
        self,
        recorded: Recorded,
        liftable: Collection[Value],
        required: Collection[Value],
        plan: Callable[[Recorded, list[Value]], Specialised[Planned]],
    ) -> tuple[Specialised[Planned], list[Value]]:
        """A program, and the constants that it takes after the function's own inputs.

        `required` are those to lift even before they change.
        """
        constants = recorded.constants
        alike = [each for each in self._variants if each.structure == recorded.structure]
        for variant in alike:
            if all(map(_serves, variant.contents, constants)):
                return variant.program, _lifted_by(variant, constants)
        changes, wanted = Counter[int](), set(required)
        if alike:
            newest = alike[0]
            pairs = enumerate(zip(newest.contents, constants, strict=True))
            changes = newest.changes + Counter(n for n, pair in pairs if not _serves(*pair))
            wanted.update(_lifted_by(newest, constants))
        for number, count in changes.items():
            is_weights = constants[number] in recorded.weights
            if count >= (_CHANGES_TO_LIFT_WEIGHTS if is_weights else 1):
                wanted.add(constants[number])
        lifted = recorded.liftable([v for v in constants if v in wanted and v in liftable])
        program = plan(recorded, lifted)
        inputs = set(lifted)
        contents = [None if value in inputs else value.data for value in constants]
        variant = _Variant(recorded.structure, contents, changes, program)
        self._variants = [variant, *self._variants[: _MOST_VARIANTS - 1]]
        return program, lifted


def _lifted_by(variant: _Variant, constants: list[Value]) -> list[Value]:
    return [v for v, known in zip(constants, variant.contents, strict=True) if known is None]


def _serves(known: Array | None, value: Value) -> bool:
    return known is None or still_holds(known, value)
