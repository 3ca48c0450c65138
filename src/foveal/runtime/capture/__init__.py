"""Captures the graph of a jitted function, and keeps its programs by signature."""

from collections.abc import Callable, Hashable
from contextvars import ContextVar

state_watcher: ContextVar[Callable[[Hashable], None] | None] = ContextVar(
    "foveal state watcher", default=None
)


def note_new_state(model: Hashable) -> None:
    if watcher := state_watcher.get():
        watcher(model)
