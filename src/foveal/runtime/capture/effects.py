"""Tells a jitted function's recording that its Python has itself changed a model's state."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextvars import ContextVar

state_watcher: ContextVar[Callable[[Hashable], None] | None] = ContextVar(
    "foveal state watcher", default=None
)


def note_new_state(model: Hashable) -> None:
    if watcher := state_watcher.get():
        watcher(model)
