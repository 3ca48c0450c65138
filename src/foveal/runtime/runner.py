"""Runs a block as a chain of programs, cut wherever a value decides what comes next.

It needs only each part's program and route, so all of them can come from the cache.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from foveal.cache.keys import name_for
from foveal.core.dtypes import Array
from foveal.core.errors import InputError
from foveal.core.garbage import collect_overdue, collected_afterwards
from foveal.core.limits import ITERATIONS
from foveal.core.weak import WeakValues
from foveal.ops.procedures import Compiled, Procedure
from foveal.runtime.executor import Executor, Signature, native_dtype, signature_of
from foveal.runtime.options import Options
from foveal.runtime.routes import Stop
from foveal.runtime.specialisations import Specialisations
from foveal.runtime.store import Store
from foveal.runtime.variation import Variation
from foveal.runtime.warm import Lineage, WarmProgram

if TYPE_CHECKING:
    from foveal.graph.block import Block
    from foveal.graph.layers import Patterns
    from foveal.runtime.parts import TracedPart

MOST_CONTINUATIONS = 256

Observer: TypeAlias = Callable[["Part"], object]


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where in a model a part is, and by what way a run came there."""

    options: Options
    store: Store | None
    lineages: dict[Hashable, Lineage] = dataclasses.field(default_factory=dict)
    place: tuple[Hashable, ...] = ()
    way: str = ""

    def then(self, event: str | bytes | Signature, place: tuple[Hashable, ...]) -> Origin:
        # Equal dtypes may be spelled differently.
        plain = [(shape, t.str) for shape, t in event] if isinstance(event, tuple) else event
        way = name_for(self.way, plain) if self.store else ""
        return dataclasses.replace(self, place=place, way=way)

    @property
    def lineage(self) -> Lineage:
        return self.lineages.get(self.place) or self.lineages.setdefault(self.place, Lineage())

    def meet(self, trace: Callable[[Patterns], TracedPart]) -> WarmProgram[TracedPart]:
        return self.lineage.meet(trace, self.store and self.store.including(self.way))


class Part:
    """What can be computed before the next decision, or up to the end."""

    def __init__(self, origin: Origin, trace: Callable[[Patterns], TracedPart]) -> None:
        self.origin, self.program = origin, origin.meet(trace)
        self.reads, stop = self.program.summary
        self.stop = Stop(*stop) if stop else None
        self.apart: tuple[Procedure, Runner] | None = None
        if self.stop and self.stop.procedure:
            traced, place = self.program.traced, (*origin.place, self.stop.position)
            runner = Runner(lambda: traced().subgraph, origin.then("apart", place))
            self.apart = Procedure.from_plain(*self.stop.procedure), runner
        self.continuations: WeakValues[int, Part] | None = WeakValues() if stop else None

    def programs(self) -> Iterator[Executor]:
        """Its own if that is compiled, and those that runs have reached from it."""
        if self.program.ready:
            yield self.program.ready
        if self.apart:
            yield from self.apart[1].programs()
        for part in self.continuations.values() if self.continuations else ():
            yield from part.programs()


class Runner:
    """A warm run traces nothing: each part is looked up by the value that led to it."""

    def __init__(self, block: Callable[[], Block], origin: Origin) -> None:
        self._block, self._origin = block, origin
        self._variation = Variation()
        self._first_parts: Specialisations[Part] = Specialisations()
        # The least recently used goes first, so a stream of new counts spares the parts above it.
        self._next_part = functools.lru_cache(MOST_CONTINUATIONS)(
            functools.partial(_continuation, origin.place)
        )

    def first_part(self, signature: Signature, *, to_run: bool = False) -> Part:
        """`to_run` says that its graph is not wanted, so that a stream of shapes need keep none."""
        return self._first_parts.find(signature) or self._first_parts.make(
            signature, functools.partial(self._start, signature, to_run=to_run)
        )

    def _start(self, signature: Signature, *, to_run: bool) -> Part:
        block, options, variation = self._block, self._origin.options, self._variation

        def trace(patterns: Patterns) -> TracedPart:
            from foveal.runtime.parts import first_part

            return first_part(block(), signature, options, patterns, variation)

        origin = self._origin.then(signature, self._origin.place)
        if not to_run:
            return Part(origin, trace)
        if variation.has_varied:
            with collected_afterwards():
                if not (part := Part(origin, trace)).stop:
                    origin.lineage.detach(part.program, trace)
            return part
        part = Part(origin, trace)
        if variation.has_varied:  # This shape is the last that is expected to compile.
            part.program.compile()
            collect_overdue()
        return part

    def programs(self) -> Iterator[Executor]:
        for part in self._first_parts.held():
            yield from part.programs()

    def run(self, inputs: Sequence[Array], observe: Observer | None = None) -> list[Array]:
        """`observe` is shown each part that runs."""
        part = self.first_part(signature_of(inputs), to_run=not observe)
        if not (part.stop or observe):
            return (part.program.ready or part.program.compile()).run(inputs)
        arrays = list(inputs)
        while True:
            if observe:
                observe(part)
            results = part.program.compile().run([arrays[slot] for slot in part.reads])
            if not (stop := part.stop):
                return results
            arrays += results
            needed = [arrays[each] if isinstance(each, int) else each for each in stop.needed]
            if part.apart:
                results = self._run_apart(stop, *part.apart, needed, observe)
                arrays += results
                part = self._next_part(part, signature_of(results))
            else:
                decision = np.asarray(needed[0], native_dtype(needed[0])).tobytes()
                part = self._next_part(part, decision)

    def _run_apart(
        self,
        stop: Stop,
        procedure: Procedure,
        runner: Runner,
        needed: Sequence[Array],
        observe: Observer | None,
    ) -> list[Array]:
        arguments, captured = needed[: stop.argument_count], needed[stop.argument_count :]
        body = Compiled(functools.partial(runner.run, observe=observe), captured)
        try:
            with self._origin.options.limits.in_force(), ITERATIONS.counting():
                return list(map(np.asarray, procedure(body, arguments)))
        except InputError as error:
            raise InputError(f"{stop.label}: {error}") from None


def _continuation(block: tuple[Hashable, ...], part: Part, outcome: bytes | Signature) -> Part:
    """`outcome` is the deciding value, or describes the results of the layer that ran apart."""
    assert part.stop
    assert part.continuations is not None
    traced, place = part.program.traced, (*block, (part.stop.position, part.stop.answers))
    origin = part.origin.then(outcome, place)
    after = Part(origin, lambda patterns: traced().continued(outcome, patterns))
    part.continuations.setdefault(id(after), after)
    return after
