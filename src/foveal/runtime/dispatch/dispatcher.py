"""`Dispatcher`: finds a call's program in memory or in the disk cache, or else traces it."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar

from foveal.core.forks import delaying_forks
from foveal.core.shape_functions import Dimensions
from foveal.core.symbols import Symbols
from foveal.runtime.dispatch.bounded_cache import BoundedCache
from foveal.runtime.execute.artifact import Artifact, Domain
from foveal.runtime.execute.executor import Executor, IoBinding
from foveal.runtime.persist.program_cache import MOST_STORED, ProgramCache

if TYPE_CHECKING:
    from foveal.graph.fusion.bodies import Bodies
    from foveal.runtime.compile.program import Program, TraceRequest

MOST_ARTIFACTS = 64
"""The most symbolic artifacts of one source in memory. Each further one evicts the oldest."""


class Tracing(Protocol):
    """The result of a trace, as a dispatcher sees it."""

    @property
    def program(self) -> Program: ...
    @property
    def summary(self) -> Any:
        """What else it takes to run the program, in plain values and arrays."""


OwnTracing = TypeVar("OwnTracing", bound=Tracing)


class _Entry(NamedTuple):
    """An artifact, with the summary of the trace that it came from."""

    artifact: Artifact
    summary: Any


class _Once(Generic[OwnTracing]):
    """A function whose first result is kept. `functools.cache` takes far longer to apply."""

    def __init__(self, trace: Callable[[], OwnTracing]) -> None:
        self._trace = trace
        self._result: OwnTracing | None = None

    def __call__(self) -> OwnTracing:
        if self._result is None:
            self._result = self._trace()
        return self._result


class Specialised(Generic[OwnTracing]):
    """A program at one call's dimensions.

    It is traced only if no artifact serves them, or when `traced` is called for its graph.
    """

    def __init__(
        self,
        dimensions: Dimensions,
        trace: Callable[[], OwnTracing],
        found: _Entry | None,
        keep: Callable[[OwnTracing], Artifact],
    ) -> None:
        self._dimensions, self._keep = dimensions, keep
        self.traced = _Once(trace)
        self.summary = found.summary if found else self.traced().summary
        """The summary of its trace. If that comes from the disk cache, its tuples are lists."""
        self.artifact = found.artifact if found else None
        self.ready = self.artifact and self.artifact.executor_for(dimensions)
        """Its executor. This and `artifact` are `None` until it is compiled."""

    def plan(self) -> Domain:
        """Plans it, and gives the calls that it serves. This may raise, but compiles nothing."""
        return self.artifact.domain if self.artifact else self.traced().program.domain

    @property
    def io_binding(self) -> IoBinding:
        return self.ready.io_binding if self.ready else self.traced().program.io_binding

    def compile(self) -> Executor:
        """Its executor. The first call compiles it, unless an artifact was found."""
        if not self.ready:
            self.artifact = self._keep(self.traced())
            self.ready = self.artifact.executor_for(self._dimensions)
        return self.ready


def lazy_bodies() -> Callable[[], Bodies]:
    """Returns one `Bodies`, made at the first call, so that a warm start imports no compiler."""

    @functools.cache
    def bodies() -> Bodies:
        from foveal.graph.fusion.bodies import Bodies

        return Bodies()

    return bodies


class Dispatcher:
    """The artifacts that were traced from one source. Any whose guards pass serves a call."""

    def __init__(self, bodies: Callable[[], Bodies] | None = None) -> None:
        """Dispatchers that are given the same `bodies` lower each layer once between them."""
        self._entries: BoundedCache[list[_Entry]] = BoundedCache()
        self._bodies = bodies or lazy_bodies()
        self._stored = 0
        self._tracing = threading.RLock()

    def artifacts(self) -> Iterator[Artifact]:
        """All that it has compiled or restored."""
        return (entry.artifact for entries in self._entries.held() for entry in entries)

    def specialise(
        self,
        key: Hashable,
        dimensions: Dimensions,
        symbols: Callable[[], Symbols],
        trace: Callable[[TraceRequest], OwnTracing],
        cache: Callable[[], ProgramCache | None],
        *,
        is_exact: bool = False,
    ) -> Specialised[OwnTracing]:
        """The program for these dimensions: one that is known, or else what `trace` gives.

        `key` and the digest of `cache` must cover all else that the trace depends on. A new trace
        gets `symbols()`. With `is_exact`, no symbolic program will do.
        """
        dimensions = tuple(dimensions)
        found = self._find(key, dimensions, cache, is_exact=is_exact or not dimensions)

        def traced() -> OwnTracing:
            from foveal.runtime.compile.program import TraceRequest

            with delaying_forks(), self._tracing:
                own = found.artifact.domain.symbols if found else symbols()
                is_stored = not found and self._stored < MOST_STORED and bool(cache())
                return trace(TraceRequest(own, self._bodies(), is_stored))

        def keep(tracing: OwnTracing) -> Artifact:
            entry = _Entry(tracing.program.artifact(), tracing.summary)
            own = None if any(entry.artifact.domain.symbols) else dimensions
            if tracing.program.fits_the_cache and (opened := cache()):
                self._stored += 1
                with delaying_forks():
                    opened.write_program(own, *entry)
            self._remember((key, own), entry)
            return entry.artifact

        return Specialised(dimensions, traced, found, keep)

    def _find(
        self,
        key: Hashable,
        dimensions: Dimensions,
        cache: Callable[[], ProgramCache | None],
        *,
        is_exact: bool,
    ) -> _Entry | None:
        """An artifact from memory, or else from disk.

        In each, an exact one beats a symbolic one.
        """
        places = (dimensions,) if is_exact else (dimensions, None)
        for own in places:
            for entry in self._entries.find((key, own)) or ():
                if entry.artifact.domain.admits(dimensions):
                    return entry
        for own in places:
            with delaying_forks():
                stored = (opened := cache()) and opened.read_program(own, dimensions)
            if stored:
                return self._remember((key, own), _Entry(*stored))
        return None

    def _remember(self, place: Hashable, entry: _Entry) -> _Entry:
        entries = self._entries.make(place, list)
        entries[:] = [*entries, entry][-MOST_ARTIFACTS:]
        return entry
