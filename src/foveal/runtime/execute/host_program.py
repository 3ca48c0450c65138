"""Runs a block as a chain of programs, cut wherever a value decides what comes next.

It needs only each part's program and route, so all of them can come from the cache.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from foveal.cache.keys import name_for
from foveal.core.dtypes import Array
from foveal.core.errors import InputError
from foveal.core.limits import ITERATIONS
from foveal.core.shape_functions import Dimensions
from foveal.core.symbols import History, Symbol, Symbols, symbols_for
from foveal.ops.procedures import Compiled, Procedure
from foveal.runtime.execute.artifact import Artifact
from foveal.runtime.execute.dispatcher import Dispatcher, TraceRequest, lazy_bodies
from foveal.runtime.execute.executor import Signature, dimensions_of, signature_of
from foveal.runtime.execute.routes import Decision, Stop
from foveal.runtime.execute.specialisations import Specialisations
from foveal.runtime.options import Options
from foveal.runtime.persist.program_cache import ProgramCache, remembered

if TYPE_CHECKING:
    from foveal.graph.fusion.bodies import Bodies
    from foveal.graph.trace.region import Region
    from foveal.runtime.compile.parts import TracedPart

MOST_CONTINUATIONS = 256

Observer: TypeAlias = Callable[["Part"], object]
Generaliser: TypeAlias = Callable[[Signature], Symbols]
"""Says which extents of some arrays are symbolic."""


class _Place:
    """One place in a model at which parts start, and what has arrived there."""

    def __init__(self, bodies: Callable[[], Bodies]) -> None:
        self.dispatcher, self._history = Dispatcher(bodies), History()

    def changing_extents(self, signature: Signature) -> Symbols:
        axes = [axis for shape, _ in signature for axis in range(len(shape))]
        return self._history.symbols_for(dimensions_of(signature), axes)


class Origin:
    """Where in a model a part is, and by what way a run came there. No shape changes it."""

    def __init__(self, options: Options, store: ProgramCache | None) -> None:
        self.options, self.store = options, store
        self.places: dict[Hashable, _Place] = {}
        self.position: tuple[Hashable, ...] = ()
        self.way = ""
        """A digest of the programs that came before, and of the ranks and types that arrived."""
        self._bodies = lazy_bodies()
        self._successors: Specialisations[Origin] = Specialisations()

    def moved(self, position: tuple[Hashable, ...], way: str) -> Origin:
        other = copy.copy(self)
        other.position, other.way, other._successors = position, way, Specialisations()
        return other

    def then(self, event: Hashable, position: tuple[Hashable, ...]) -> Origin:
        """The origin that follows an event, whose `repr` is the same in every process."""
        return self._successors.find((event, position)) or self._successors.put(
            (event, position), self.moved(position, name_for(self.way, event))
        )

    def own_store(self) -> ProgramCache | None:
        """The part of the cache for the programs that start here."""
        return self.store and self.store.including(self.way)

    @property
    def place(self) -> _Place:
        places, position = self.places, self.position
        return places.get(position) or places.setdefault(position, _Place(self._bodies))


class Part:
    """What can be computed before the next decision, or up to the end, at one call's dimensions."""

    def __init__(
        self,
        origin: Origin,
        dimensions: Dimensions,
        symbols: Symbols,
        trace: Callable[[TraceRequest], TracedPart],
        *,
        is_exact: bool = False,
    ) -> None:
        self.origin, self.dimensions = origin, dimensions

        def traced(request: TraceRequest) -> TracedPart:
            return trace(request._replace(symbols=origin.options.allowed(request.symbols)))

        self.program = origin.place.dispatcher.specialise(
            origin.way, dimensions, symbols, traced, origin.own_store, is_exact=is_exact
        )
        self.reads, stop = self.program.summary
        self.stop = Stop(*stop) if stop else None

    @property
    def onward(self) -> Origin:
        """That of what follows it, which is traced from the same values as its own program."""
        assert self.stop
        symbols, guards = self.program.plan()
        position = (*self.origin.position[:-1], (self.stop.position, self.stop.answers))
        return self.origin.then((tuple(symbols), guards), position)


class HostProgram:
    """A warm run traces nothing: each part is looked up by the dimensions that led to it."""

    def __init__(
        self, block: Callable[[], Region], origin: Origin, generalise: Generaliser | None = None
    ) -> None:
        """Without `generalise`, an extent of an input becomes symbolic when it first changes."""
        self._block = block
        self._origin = origin.moved((*origin.position, None), origin.way)
        self._generalise = generalise or self._origin.place.changing_extents
        self._first_parts: Specialisations[Part] = Specialisations()
        self._fixed: set[Signature] = set()
        self._always_breaks: bool | None = None
        self._subgraphs: Specialisations[tuple[Procedure, HostProgram]] = Specialisations()
        # The least recently used goes first, so a stream of new counts spares the parts above it.
        self._next_part = functools.lru_cache(MOST_CONTINUATIONS)(_continuation)

    def first_part(self, signature: Signature) -> Part:
        return self._first_parts.find(signature) or self._first_parts.make(
            signature, lambda: self._start(signature)
        )

    def has_graph_break(self, signature: Signature) -> bool:
        """Whether a run stops for a value, with these shapes or with the first that were met.

        The cache remembers the latter, since a part that is never run is never stored.
        """

        def stops() -> bool:
            return bool(self.first_part(signature).stop)

        if self._always_breaks is None:
            self._always_breaks = remembered(self._origin.store, "graph break", stops)
        return self._always_breaks or stops()

    def forget_programs(self) -> None:
        """The shapes that it was specialised on stay so."""
        self._origin.places.clear()
        self._first_parts, self._subgraphs = Specialisations(), Specialisations()
        self._next_part.cache_clear()

    def specialise(self, signature: Signature) -> None:
        """From now on, these shapes have a program of their own."""
        if signature not in self._fixed and any(self._generalise(signature)):
            self._fixed.add(signature)
            self._first_parts.forget(signature)

    def _start(self, signature: Signature) -> Part:
        dimensions, is_exact = dimensions_of(signature), signature in self._fixed
        symbols = [None] * len(dimensions) if is_exact else self._generalise(signature)
        block, options = self._block, self._origin.options

        def trace(request: TraceRequest) -> TracedPart:
            from foveal.runtime.compile.parts import first_part

            return first_part(block(), signature, options, request)

        origin = self._origin.then(_kinds_of(signature), self._origin.position)
        return Part(origin, dimensions, symbols, trace, is_exact=is_exact)

    def artifacts(self) -> Iterator[Artifact]:
        """All that it has compiled or loaded, for its subgraphs too."""
        places = list(self._origin.places.values())
        return (artifact for place in places for artifact in place.dispatcher.artifacts())

    def run(self, inputs: Sequence[Array], observe: Observer | None = None) -> list[Array]:
        """`observe` is shown each part that runs."""
        part = self.first_part(signature_of(inputs))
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
            if stop.procedure:
                results = self._run_apart(stop, *self._subgraph_of(part), needed, observe)
                arrays += results
                part = self._next_part(part, signature_of(results))
            else:
                part = self._next_part(part, Decision.of(np.asarray(needed[0])))

    def _subgraph_of(self, part: Part) -> tuple[Procedure, HostProgram]:
        onward = part.onward

        def make() -> tuple[Procedure, HostProgram]:
            assert part.stop
            assert part.stop.procedure
            traced = part.program.traced
            runner = HostProgram(lambda: traced().subgraph, onward.then("apart", onward.position))
            return Procedure.from_plain(*part.stop.procedure), runner

        return self._subgraphs.find(onward.way) or self._subgraphs.make(onward.way, make)

    def _run_apart(
        self,
        stop: Stop,
        procedure: Procedure,
        runner: HostProgram,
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


def _kinds_of(signature: Signature) -> tuple[tuple[int, str], ...]:
    return tuple([(len(shape), dtype.str) for shape, dtype in signature])


def _continuation(part: Part, outcome: Decision | Signature) -> Part:
    """`outcome` is the deciding value, or describes the results of the layer that ran apart."""
    origin, traced = part.onward, part.program.traced
    if isinstance(outcome, Decision):
        numbers = outcome.numbers
        kinds = range(len(numbers)) if outcome.are_sizes else [None] * len(numbers)
        own = symbols_for(numbers, kinds, numbers)
    else:
        origin = origin.then(_kinds_of(outcome), origin.position)
        numbers, own = dimensions_of(outcome), origin.place.changing_extents(outcome)
    first = len(part.dimensions)
    symbols = [*part.program.plan().symbols, *(s and Symbol(s.leader + first, s.hint) for s in own)]
    dimensions = (*part.dimensions, *numbers)
    return Part(origin, dimensions, symbols, lambda request: traced().continued(outcome, request))
