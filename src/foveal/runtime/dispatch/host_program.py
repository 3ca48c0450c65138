"""Runs a model as a chain of programs, one for each partition between its graph breaks.

The graph breaks where a computed value decides a shape or a branch, and where the host runs a loop
over an outlined subgraph. A run needs only each partition's artifact and summary, so all of them
can come from the disk cache.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from foveal.backends.device_array import DeviceArray
from foveal.cache.keys import name_for
from foveal.core.dtypes import Array
from foveal.core.errors import InputError
from foveal.core.limits import ITERATIONS
from foveal.core.shape_functions import Dimensions
from foveal.core.symbols import History, Symbol, Symbols, symbols_for
from foveal.runtime.dispatch.bounded_cache import BoundedCache
from foveal.runtime.dispatch.dispatcher import Dispatcher, lazy_bodies
from foveal.runtime.execute.artifact import Artifact
from foveal.runtime.execute.break_sites import BreakSite, Decision
from foveal.runtime.execute.executor import (
    Executor,
    Finish,
    InputSignature,
    dimensions_of,
    signature_of,
)
from foveal.runtime.options import Options
from foveal.runtime.persist.program_cache import ProgramCache, remembered

if TYPE_CHECKING:
    from foveal.graph.fusion.bodies import Bodies
    from foveal.graph.trace.region import Region
    from foveal.ops.procedures import Procedure
    from foveal.runtime.compile.partitions import TracedPartition
    from foveal.runtime.compile.program import TraceRequest

MOST_CONTINUATIONS = 256
"""How many partitions after graph breaks a host program keeps at hand."""

PartitionVisitor: TypeAlias = Callable[["Partition"], object]
Generaliser: TypeAlias = Callable[[InputSignature], Symbols]
"""Gives a symbol for each extent of some arrays that is to be symbolic."""


class _EntryPoint:
    """A position in a model at which partitions start: their dispatcher, and the shapes seen."""

    def __init__(self, bodies: Callable[[], Bodies]) -> None:
        self.dispatcher, self._history = Dispatcher(bodies), History()

    def changing_extents(self, signature: InputSignature) -> Symbols:
        """A symbol for each extent that has varied here, in this call or an earlier one."""
        axes = [axis for shape, _ in signature for axis in range(len(shape))]
        return self._history.symbols_for(dimensions_of(signature), axes)


class Origin:
    """Where a partition starts, and the path of the run up to there.

    Together they identify what is traced there, whatever the shapes. The origins of one model share
    its options, cache and entry points.
    """

    def __init__(self, options: Options, cache: ProgramCache | None) -> None:
        self.options, self.cache = options, cache
        self.entry_points: dict[Hashable, _EntryPoint] = {}
        self.position: tuple[Hashable, ...] = ()
        """The latest graph break in each of the nested regions, or `None` at a region's start."""
        self.path = ""
        """A digest of the earlier partitions' guards, and of the ranks and types that arrived."""
        self._bodies = lazy_bodies()
        self._successors: BoundedCache[Origin] = BoundedCache()

    def moved(self, position: tuple[Hashable, ...], path: str) -> Origin:
        """A copy with another position and path."""
        other = copy.copy(self)
        other.position, other.path, other._successors = position, path, BoundedCache()
        return other

    def then(self, event: Hashable, position: tuple[Hashable, ...]) -> Origin:
        """The origin that follows an event, whose `repr` must be the same in every process."""
        return self._successors.find((event, position)) or self._successors.put(
            (event, position), self.moved(position, name_for(self.path, event))
        )

    def own_cache(self) -> ProgramCache | None:
        """The part of the disk cache for the programs that start here."""
        return self.cache and self.cache.including(self.path)

    @property
    def entry_point(self) -> _EntryPoint:
        entry_points, position = self.entry_points, self.position
        return entry_points.get(position) or entry_points.setdefault(
            position, _EntryPoint(self._bodies)
        )


class Partition:
    """A region's work up to its next graph break, or its end, at one call's dimensions."""

    def __init__(
        self,
        origin: Origin,
        dimensions: Dimensions,
        symbols: Callable[[], Symbols],
        trace: Callable[[TraceRequest], TracedPartition],
        *,
        is_exact: bool = False,
    ) -> None:
        self.origin, self.dimensions = origin, dimensions

        def traced(request: TraceRequest) -> TracedPartition:
            return trace(request._replace(symbols=origin.options.allowed(request.symbols)))

        self.program = origin.entry_point.dispatcher.specialise(
            origin.path, dimensions, symbols, traced, origin.own_cache, is_exact=is_exact
        )
        self.reads, site = self.program.summary
        self.break_site = BreakSite(*site) if site else None

    @property
    def onward(self) -> Origin:
        """The origin of what follows the break. It covers this program's symbols and guards."""
        assert self.break_site
        symbols, guards = self.program.plan()
        position = (*self.origin.position[:-1], (self.break_site.position, self.break_site.answers))
        return self.origin.then((tuple(symbols), guards), position)


class HostProgram:
    """Runs a region, partition by partition.

    Each partition is looked up by the dimensions that led to it, so a warm run traces nothing.
    """

    def __init__(
        self, region: Callable[[], Region], origin: Origin, generalise: Generaliser | None = None
    ) -> None:
        """Takes a function that gives the region, which is called only to trace it.

        Without `generalise`, an extent of an input becomes symbolic when it first changes.
        """
        self._region = region
        self._origin = origin.moved((*origin.position, None), origin.path)
        self._generalise = generalise
        self._symbols_for = generalise or self._origin.entry_point.changing_extents
        self._first_partitions: BoundedCache[Partition] = BoundedCache()
        self._fixed: set[InputSignature] = set()
        self._always_breaks: bool | None = None
        self._subgraphs: BoundedCache[tuple[Procedure, HostProgram]] = BoundedCache()
        # Evicts the least recently used, so a stream of new counts spares the earlier partitions.
        self._next_partition = functools.lru_cache(MOST_CONTINUATIONS)(_continuation)

    def first_partition(self, signature: InputSignature) -> Partition:
        """The partition that a run starts with, for inputs of these shapes and types."""
        return self._first_partitions.find(signature) or self._first_partitions.make(
            signature, lambda: self._start(signature)
        )

    def has_graph_break(self, signature: InputSignature) -> bool:
        """Whether the region has a graph break, with these shapes or the first that were met.

        The cache remembers the latter, since a partition that is never run is never stored.
        """

        def breaks() -> bool:
            return bool(self.first_partition(signature).break_site)

        if self._always_breaks is None:
            self._always_breaks = remembered(self._origin.cache, "graph break", breaks)
        return self._always_breaks or breaks()

    def forget_programs(self) -> None:
        """Drops all that was compiled. The shapes that it was specialised on stay so."""
        self._origin.entry_points.clear()
        self._first_partitions, self._subgraphs = BoundedCache(), BoundedCache()
        self._next_partition.cache_clear()

    def specialise(self, signature: InputSignature) -> None:
        """Gives these shapes a program of their own, from now on."""
        if signature not in self._fixed and any(self._symbols_for(signature)):
            self._fixed.add(signature)
            self._first_partitions.forget(signature)

    def _start(self, signature: InputSignature) -> Partition:
        dimensions, is_exact = dimensions_of(signature), signature in self._fixed
        region, options, generalise = self._region, self._origin.options, self._generalise
        # A history must see every call. A file's open axes matter only to a trace, which is rare.
        seen = None if generalise or is_exact else self._symbols_for(signature)

        def symbols() -> Symbols:
            if generalise and not is_exact:
                return generalise(signature)
            return seen or [None] * len(dimensions)

        def trace(request: TraceRequest) -> TracedPartition:
            from foveal.runtime.compile.partitions import first_partition

            return first_partition(region(), signature, options, request)

        origin = self._origin.then(_kinds_of(signature), self._origin.position)
        return Partition(origin, dimensions, symbols, trace, is_exact=is_exact)

    def artifacts(self) -> Iterator[Artifact]:
        """All that it has compiled or restored, for its subgraphs too."""
        entry_points = list(self._origin.entry_points.values())
        return (
            artifact
            for entry_point in entry_points
            for artifact in entry_point.dispatcher.artifacts()
        )

    def run(
        self,
        inputs: Sequence[Any],
        observe: PartitionVisitor | None = None,
        finish: Finish = Executor.run,
    ) -> list[Any]:
        """The region's results. `observe` is called with each partition before it runs.

        `finish` runs the last partition, given its executor and its inputs.
        """
        partition = self.first_partition(signature_of(inputs))
        if not (partition.break_site or observe):
            return finish(partition.program.ready or partition.program.compile(), inputs)
        arrays = list(inputs)
        while True:
            if observe:
                observe(partition)
            executor, read = partition.program.compile(), [arrays[slot] for slot in partition.reads]
            if not (site := partition.break_site):
                return finish(executor, read)
            if DeviceArray in map(type, read):
                read = executor.wiring.readable(read)
            arrays += executor.run(read)
            needed = [np.asarray(arrays[n] if isinstance(n, int) else n) for n in site.needed]
            if site.procedure:
                results = self._run_outlined(site, *self._subgraph_of(partition), needed, observe)
                arrays += results
                partition = self._next_partition(partition, signature_of(results))
            else:
                partition = self._next_partition(partition, Decision.of(needed[0]))

    def _subgraph_of(self, partition: Partition) -> tuple[Procedure, HostProgram]:
        """The procedure at a partition's break, and the host program of its subgraph."""
        onward = partition.onward

        def make() -> tuple[Procedure, HostProgram]:
            from foveal.ops.procedures import Procedure

            assert partition.break_site
            assert partition.break_site.procedure
            traced = partition.program.traced
            host_program = HostProgram(
                lambda: traced().subgraph, onward.then("outlined", onward.position)
            )
            return Procedure.from_plain(*partition.break_site.procedure), host_program

        return self._subgraphs.find(onward.path) or self._subgraphs.make(onward.path, make)

    def _run_outlined(
        self,
        site: BreakSite,
        procedure: Procedure,
        host_program: HostProgram,
        needed: Sequence[Array],
        observe: PartitionVisitor | None,
    ) -> list[Array]:
        """Runs a loop or a call on the host, with `host_program` as its body."""
        from foveal.ops.procedures import OutlinedCallee

        arguments, captured = (
            needed[: site.argument_count],
            needed[site.argument_count :],
        )
        body = OutlinedCallee(functools.partial(host_program.run, observe=observe), captured)
        try:
            with self._origin.options.limits.in_force(), ITERATIONS.counting():
                return list(map(np.asarray, procedure(body, arguments)))
        except InputError as error:
            raise InputError(f"{site.label}: {error}") from None


def _kinds_of(signature: InputSignature) -> tuple[tuple[int, str], ...]:
    """The rank and the element type of each array."""
    return tuple([(len(shape), dtype.str) for shape, dtype in signature])


def _continuation(partition: Partition, outcome: Decision | InputSignature) -> Partition:
    """The partition after a graph break.

    `outcome` is the deciding value, or the signature of the outlined subgraph's results. Its
    numbers are added to the call's dimensions.
    """
    origin, traced = partition.onward, partition.program.traced
    if isinstance(outcome, Decision):
        numbers = outcome.numbers
        kinds = range(len(numbers)) if outcome.are_sizes else [None] * len(numbers)
        own = symbols_for(numbers, kinds, numbers)
    else:
        origin = origin.then(_kinds_of(outcome), origin.position)
        numbers, own = dimensions_of(outcome), origin.entry_point.changing_extents(outcome)
    first = len(partition.dimensions)
    symbols = [
        *partition.program.plan().symbols,
        *(s and Symbol(s.leader + first, s.hint) for s in own),
    ]
    dimensions = (*partition.dimensions, *numbers)
    return Partition(
        origin, dimensions, lambda: symbols, lambda request: traced().continued(outcome, request)
    )
