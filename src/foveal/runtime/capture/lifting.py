"""Decides which constants of a jitted function become inputs, and feeds them in each call.

When a guard fails, the function's Python runs again. Mostly it records the same operators as
before, with other constants. Those are then *lifted*: they become inputs, so that this is the last
time that a change to them compiles anything.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from foveal.backends.device_array import DeviceArray, Memory
from foveal.core.dtypes import Array
from foveal.graph.build import is_frozen
from foveal.graph.graph import Value
from foveal.runtime.capture.captures import LARGEST_COMPARED_BYTES, Capture, Captures, TakenWeights
from foveal.runtime.capture.function_graph import FunctionGraph, still_holds
from foveal.runtime.capture.guarded_program import LiveInput, TracedFunction
from foveal.runtime.dispatch.dispatcher import Specialised
from foveal.runtime.guards import Observer

_MOST_VARIANTS = 16
"""How many programs a signature keeps. Each may hold a model that has since been replaced."""

_CHANGES_TO_LIFT_WEIGHTS = 3
"""How often weights change before they become inputs. They run faster as packed constants."""


class _Variant(NamedTuple):
    """A program, and the constants that it was planned for."""

    structure: Hashable
    contents: list[Array | None]
    """The contents of each constant, or `None` where it is lifted."""
    changes: Counter[int]
    """How often each constant had changed when it was made."""
    program: Specialised[TracedFunction]


class Variants:
    """The newest programs of one call signature, by their constants. Its caller holds a lock."""

    def __init__(self) -> None:
        self._variants: list[_Variant] = []

    def programs(self) -> list[Specialised[TracedFunction]]:
        return [variant.program for variant in self._variants]

    def program_for(
        self,
        recorded: FunctionGraph,
        liftable: Collection[Value],
        required: Collection[Value],
        plan: Callable[[FunctionGraph, list[Value]], Specialised[TracedFunction]],
    ) -> tuple[Specialised[TracedFunction], list[Value]]:
        """A program for a recording, and the constants that it takes after the recording's inputs.

        Only `liftable` constants become inputs, and the `required` ones do so even before they
        change.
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


class CapturedInputs:
    """The arrays and numbers that one recording took from outside its arguments.

    One that was only passed to operators can be *live*: read afresh in each call, with no guard on
    its contents. Making this also sets aside those that are layers' weights.
    """

    def __init__(
        self,
        captures: Captures,
        observer: Observer,
        weights: TakenWeights,
        partitions: Sequence[FunctionGraph],
        inspected: Collection[Value],
    ) -> None:
        """Sorts the captures of a recording, whose graphs between breaks are `partitions`."""
        self._partitions = partitions
        layers = set().union(*(partition.weights for partition in partitions))
        captures.take_weights(layers, observer.used_by_numpy())
        sources = [each for each in observer.only_passed() if not weights.has(each)]
        self._passed = _by_source(captures.made, sources, inspected)
        self.liftable = {capture.value for capture in captures.made}
        costly = (each for each in self._passed if _is_costly_to_guard(each[0].source))
        self.required = {capture.value for each in costly for capture in each}
        """The constants to lift even before they change, since a guard on them would be slow."""

    def inputs_for(
        self, lifted: Sequence[Sequence[Value]], device: Memory | None
    ) -> tuple[list[Any], list[LiveInput | Array]]:
        """The live sources, and an input for each constant that is `lifted` in each partition."""
        every = [value for own in lifted for value in own]
        fixed = (
            {*partition.constants} - {*own}
            for partition, own in zip(self._partitions, lifted, strict=True)
        )
        inputs = set(every).difference(*fixed)
        live = [each for each in self._passed if inputs.issuperset(c.value for c in each)]
        live_inputs = {
            capture.value: _live_input(number, capture, device)
            for number, each in enumerate(live)
            for capture in each
        }
        return [each[0].source for each in live], [live_inputs.get(v) or v.data for v in every]


def _by_source(
    captures: Sequence[Capture], sources: Sequence[Any], inspected: Collection[Value]
) -> list[list[Capture]]:
    """The captures of each source that has some, and whose contents have shaped nothing."""
    groups = defaultdict(list)
    for capture in captures:
        groups[id(capture.source)].append(capture)
    found = filter(None, (groups.get(id(source)) for source in sources))
    return [each for each in found if not any(capture.value in inspected for capture in each)]


def _is_costly_to_guard(source: Any) -> bool:
    if isinstance(source, np.ndarray):
        return source.nbytes > LARGEST_COMPARED_BYTES and not is_frozen(source)
    return isinstance(source, DeviceArray)


def _live_input(number: int, capture: Capture, device: Memory | None) -> LiveInput:
    value, source = capture.value, capture.source
    is_on_device = isinstance(source, DeviceArray) and source.memory is device
    convert = None if is_on_device or type(source) is np.ndarray else capture.convert
    return LiveInput(number, convert, value.dtype.numpy)
