"""Learns from the profile hook which of the user's code runs, and where that calls Foveal.

Debuggers and coverage tools use the trace hook or `sys.monitoring`, so they are not disturbed.
"""

from __future__ import annotations

import inspect
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, NamedTuple

from foveal.runtime.guards.purity import is_trusted


class _Calls(NamedTuple):
    """The offsets from which one frame has made calls."""

    to_foveal: set[int]
    to_followed: set[int]
    to_builtins: set[int]


class Frames:
    """The frames that are followed during one run of a function, and the calls that they make.

    A frame is *followed* if a followed one calls it, or if its code is known to be the user's.

    So the standard library is followed where the user calls it, and not where Foveal does. Code
    goes by its identity here, since equal code may have other globals.
    """

    def __init__(self) -> None:
        self.is_complete = False
        """Whether the hook saw all that ran. It sees nothing that a debugger's prompt runs."""
        self._stack: list[tuple[FrameType, _Calls]] = []
        self._calls: defaultdict[int, list[_Calls]] = defaultdict(list)
        self._seen: dict[tuple[int, int], object] = {}
        self._known: set[int] = set()
        self._taken: defaultdict[tuple[int, int], Counter[int]] = defaultdict(Counter)

    @contextmanager
    def followed(
        self,
        is_users: Callable[[CodeType], bool],
        on_new_code: Callable[[CodeType, Mapping[str, Any]], None],
    ) -> Iterator[None]:
        """A context in which the profile hook follows frames.

        `on_new_code` is given each code and its globals, before that first runs.
        """
        stack, known = self._stack, self._known

        def hook(frame: FrameType, event: str, argument: object) -> None:
            if event == "call":
                caller = stack[-1] if stack and frame.f_back is stack[-1][0] else None
                if caller or id(frame.f_code) in known or is_users(frame.f_code):
                    self._enter(frame, caller, on_new_code)
            elif stack and frame is stack[-1][0]:
                if event == "return":
                    stack.pop()
                elif event == "c_call":
                    stack[-1][1].to_builtins.add(frame.f_lasti)

        previous: Any = sys.getprofile()
        # Before Python 3.12 cProfile takes this hook, and only its own method puts it back.
        restore = getattr(previous, "enable", None)
        if not (previous is None or restore or inspect.isroutine(previous)):
            yield
            return
        known.add(id(_probe.__code__))
        sys.setprofile(hook)
        try:
            _probe()
            yield
        finally:
            self.is_complete &= sys.getprofile() is hook
            sys.setprofile(None if restore else previous)
            if restore:
                restore()
            stack.clear()

    def _enter(
        self,
        frame: FrameType,
        caller: tuple[FrameType, _Calls] | None,
        on_new_code: Callable[[CodeType, Mapping[str, Any]], None],
    ) -> None:
        code, scope = frame.f_code, frame.f_globals
        self.is_complete |= code is _probe.__code__
        if is_trusted(module := scope.get("__name__")):
            if caller and str(module).startswith("foveal."):
                caller[1].to_foveal.add(caller[0].f_lasti)
            return
        if caller:
            caller[1].to_followed.add(caller[0].f_lasti)
        self._stack.append((frame, calls := _Calls(set(), set(), set())))
        self._calls[id(code)].append(calls)
        if (key := (id(code), id(scope))) not in self._seen:
            self._seen[key] = code, scope
            self._known.update(map(id, (code, *filter(inspect.iscode, code.co_consts))))
            on_new_code(code, scope)

    def note_taken(self, value: Any) -> None:
        """Notes that a value became a tensor at the innermost followed frame's instruction."""
        if self._stack:
            frame, _ = self._stack[-1]
            self._taken[id(frame.f_code), id(value)][frame.f_lasti] += 1

    def times_taken(self, code: int, site: range, value: Any) -> int:
        """How often a value became a tensor at a site.

        Zero, unless every frame called Foveal there.
        """
        if any(calls.to_foveal.isdisjoint(site) for calls in self._calls[code]):
            return 0
        return sum(n for offset, n in self._taken[code, id(value)].items() if offset in site)

    def is_followed(self, code: int, site: range) -> bool:
        """Whether some frame's call at a site went to Foveal, or to code that is followed."""
        return any(not (c.to_foveal | c.to_followed).isdisjoint(site) for c in self._calls[code])

    def has_called_a_builtin(self, code: int, site: range) -> bool:
        return any(not calls.to_builtins.isdisjoint(site) for calls in self._calls[code])


def _probe() -> None:
    """Shows that the hook is being called."""


@contextmanager
def unobserved() -> Iterator[None]:
    """A context without the profile hook, for long work of Foveal's own that it would slow down."""
    hook = sys.getprofile()
    is_ours = getattr(hook, "__module__", None) == __name__
    if is_ours:
        sys.setprofile(None)
    try:
        yield
    finally:
        if is_ours:
            sys.setprofile(hook)
