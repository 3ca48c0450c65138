"""Programs that come from the cache, and are traced only where it has none or a graph is wanted.

Kernels grow more general as their network meets new shapes. So a stored program is keyed by all
those before it in its lineage, and they are traced after all if a later one is not stored. The same
kernels thus run with the cache as without.
"""

from __future__ import annotations

import functools
import threading
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from foveal.core.forks import delaying_forks
from foveal.runtime.executor import Executor
from foveal.runtime.store import MOST_STORED, Store

if TYPE_CHECKING:
    from foveal.graph.layers import Patterns
    from foveal.runtime.program import Program


class Tracing(Protocol):
    @property
    def program(self) -> Program: ...
    @property
    def summary(self) -> Any:
        """What else it takes to run the program, in plain values and arrays."""


OwnTracing = TypeVar("OwnTracing", bound=Tracing)


class WarmProgram(Generic[OwnTracing]):
    def __init__(
        self,
        traced: Callable[[], OwnTracing],
        summary: Any,
        restored: Executor | None,
        slot: Store | None,
    ) -> None:
        """`slot` is where it belongs in the cache. There, a summary's tuples become lists."""
        self.traced, self.summary, self._slot = traced, summary, slot
        self.ready = restored
        """Absent until it is restored or compiled."""

    @property
    def planned(self) -> Executor:
        return self.ready or self.traced().program

    def compile(self) -> Executor:
        """What it has to compile, it stores."""
        if not self.ready:
            program = self.traced().program
            program.compile()
            if self._slot and program.fits_the_cache:
                with delaying_forks():
                    self._slot.write_program(self.summary, program)
            self.ready = program
        return self.ready


class _Draft(Generic[OwnTracing]):
    """Once traced, it lets go of all that it was traced from."""

    def __init__(self, trace: Callable[[Patterns], OwnTracing]) -> None:
        self._trace: Callable[[Patterns], OwnTracing] | None = trace

    def traced(self, patterns: Patterns) -> OwnTracing:
        if self._trace:
            self._tracing, self._trace = self._trace(patterns), None
        return self._tracing


class Lineage:
    """Programs that share their patterns, such as a network's for each of its input shapes."""

    def __init__(self) -> None:
        self._patterns: Patterns | None = None
        self._history: list[str] = []
        self._untraced: deque[_Draft[Any]] = deque()
        self._changing = threading.RLock()

    @property
    def has_room(self) -> bool:
        return len(self._history) < MOST_STORED

    def meet(
        self, trace: Callable[[Patterns], OwnTracing], store: Store | None
    ) -> WarmProgram[OwnTracing]:
        """The digest of `store` must cover all that decides what `trace` gives."""
        draft = _Draft(trace)
        traced = functools.partial(self._traced, draft)
        if not (store and self.has_room):
            return WarmProgram(traced, traced().summary, None, None)
        with delaying_forks(), self._changing:
            is_new = store.digest not in self._history
            slot = store.including([*self._history, *[store.digest] * is_new])
            if stored := slot.read_program():
                summary, restored = stored
                self._untraced += [draft] * is_new
            else:
                summary, restored = traced().summary, None
                slot.write_program(summary)  # This much is known even if it never runs.
            self._history += [store.digest] * is_new
        return WarmProgram(traced, summary, restored, slot)

    def detach(self, met: WarmProgram[OwnTracing], trace: Callable[[Patterns], OwnTracing]) -> None:
        """Compiles it and lets go of its graph, which `trace` gives again if it is ever wanted."""
        if not met.ready:
            met.compile()
            met.ready = met.traced().program.detached()
            met.traced = functools.partial(self._traced, _Draft(trace))

    def _traced(self, draft: _Draft[OwnTracing]) -> OwnTracing:
        from foveal.graph.layers import Patterns

        with delaying_forks(), self._changing:
            patterns = self._patterns = self._patterns or Patterns()
            while self._untraced:
                self._untraced[0].traced(patterns)
                self._untraced.popleft()
            return draft.traced(patterns)
