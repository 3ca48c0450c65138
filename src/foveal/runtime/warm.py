"""Runs a network by programs from the cache, and traces it only where there are none.

A network's kernels grow more general as it meets new shapes. So a stored program is keyed by all
the signatures before its own, and those are traced after all if a later one is not stored. A model
thus runs the same kernels with the cache as without.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from foveal.core.dtypes import Array
from foveal.core.errors import InputError
from foveal.core.forks import delaying_forks
from foveal.runtime.executor import Executor, Signature, signature_of
from foveal.runtime.options import Options
from foveal.runtime.store import MOST_STORED, Store

if TYPE_CHECKING:
    from foveal.graph.network import Network
    from foveal.runtime.runner import Part, Runner


class WarmRunner:
    def __init__(
        self, network: Callable[[], Network], options: Options, store: Store | None
    ) -> None:
        self._network, self._options, self._store = network, options, store
        self._runner: Runner | None = None
        self._history: list[Signature] = []
        self._ready: dict[Signature, Executor] = {}
        self._untraced: deque[Signature] = deque()
        self._unstored: set[Signature] = set()
        self._changing = threading.RLock()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        signature = signature_of(inputs)
        program = self._ready.get(signature) or self.compiled(signature)
        return (program or self.traced()).run(inputs)

    def restored(self, signature: Signature, fault: type[Exception] = InputError) -> bool:
        """Whether the cache has its program. If it might have had, this traces one for it."""
        store, history = self._store, self._history
        if store and len(history) < MOST_STORED and signature not in history:
            with delaying_forks(), self._changing:
                if signature not in history:
                    self._meet(store, signature, fault)
        return signature in self._ready

    def _meet(self, store: Store, signature: Signature, fault: type[Exception]) -> None:
        if program := store.read_program([*self._history, signature]):
            if self._options.programs:
                self._options.programs.check_covers(program.code)
            self._ready[signature] = program
            self._untraced.append(signature)
        elif not self.traced().first_part(signature, fault).pause:
            self._unstored.add(signature)
        self._history.append(signature)

    def compiled(self, signature: Signature) -> Executor | None:
        """Its program, if that is one for the cache. What it has to compile, it stores."""
        if not self.restored(signature) and self._store and signature in self._unstored:
            with delaying_forks(), self._changing:
                if signature in self._unstored:
                    program = self.first_part(signature).program
                    program.compile()
                    history = self._history[: self._history.index(signature) + 1]
                    if program.fits_the_cache:
                        self._store.write_program(history, program)
                    self._ready[signature] = program
                    self._unstored.remove(signature)
        return self._ready.get(signature)

    def first_part(self, signature: Signature, fault: type[Exception] = InputError) -> Part:
        self.restored(signature, fault)
        return self.traced().first_part(signature, fault)

    def traced(self) -> Runner:
        if self._runner and not self._untraced:
            return self._runner
        from foveal.runtime.runner import Runner

        with delaying_forks(), self._changing:
            self._runner = self._runner or Runner(self._network().block, self._options)
            while self._untraced:
                self._runner.first_part(self._untraced[0])
                self._untraced.popleft()
            return self._runner

    def programs(self) -> Iterator[Executor]:
        """All that it holds, compiled or not."""
        yield from list(self._ready.values())
        if self._runner:
            yield from self._runner.programs()
