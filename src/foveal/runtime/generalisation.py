"""Makes one program of what a function records for several shapes.

The function's Python only ever sees plain numbers. Its recordings are compared: each extent and
integer attribute that has changed becomes a symbol, and each constant that has changed an input.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from foveal.core.dtypes import Array
from foveal.core.symbols import History
from foveal.graph.graph import Value
from foveal.runtime.dispatcher import Dispatcher, Request, Specialised
from foveal.runtime.options import Options
from foveal.runtime.recorded import Recorded, still_holds
from foveal.runtime.specialisations import Specialisations
from foveal.runtime.store import Store, open_entries
from foveal.runtime.trace import Planned, program_of


class _Constants(NamedTuple):
    """Those of the latest recording of one skeleton."""

    contents: list[Array]
    changed: frozenset[int]
    """The places of those that have ever differed from one recording to the next."""
    generation: object
    """A new object whenever one differs."""


class Generalisation:
    """The programs for one function's calls that differ only in their shapes."""

    def __init__(self, *, is_stored: bool = True) -> None:
        self._is_stored = is_stored
        self._dispatcher, self._history = Dispatcher(), History()
        self._recorded: Specialisations[_Constants] = Specialisations()
        self._planned: Specialisations[_Constants] = Specialisations()

    def changing_constants(self, recorded: Recorded) -> set[Value]:
        """Those that are better as inputs, such as a table that is made for each size."""
        changed = _compared(self._recorded, recorded.skeleton, recorded.constants).changed
        return {recorded.constants[place] for place in changed} - recorded.weights

    def plan(self, recorded: Recorded, options: Options) -> Specialised[Planned]:
        """The cache knows the program by the recorded graph, apart from its numbers."""
        constants = _compared(self._planned, recorded.skeleton, recorded.constants)
        numbers, axes = recorded.numbers
        symbols = self._history.symbols_for(numbers, axes)

        def trace(request: Request) -> Planned:
            return Planned(program_of(recorded, options, request))

        @functools.cache
        def store() -> Store | None:
            is_stored = self._is_stored and open_entries(options)
            return Store.of(recorded.fingerprint(), options) if is_stored else None

        key = options.key, constants.generation
        return self._dispatcher.specialise(key, numbers, options.allowed(symbols), trace, store)


def _compared(
    known: Specialisations[_Constants], skeleton: Hashable, constants: Sequence[Value]
) -> _Constants:
    contents = [value.data for value in constants]
    if not (earlier := known.find(skeleton)):
        return known.put(skeleton, _Constants(contents, frozenset(), object()))
    pairs = enumerate(zip(earlier.contents, constants, strict=True))
    if changed := {place for place, pair in pairs if not still_holds(*pair)}:
        return known.put(skeleton, _Constants(contents, earlier.changed | changed, object()))
    return earlier
