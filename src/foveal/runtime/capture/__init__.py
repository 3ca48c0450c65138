"""Records the graph of a jitted function, and keeps its programs by call signature.

Start at `recording.py`, which runs the Python once, and `signature_cache.py`, which turns the
recording into a guarded program. `dynamic_shapes.py` reuses it for other shapes, and `lifting.py`
for other constants.

This file holds only the hook by which a model, which must import none of those, tells a recording
of a side effect.
"""

from collections.abc import Callable, Hashable
from contextvars import ContextVar

state_watcher: ContextVar[Callable[[Hashable], None] | None] = ContextVar(
    "foveal state watcher", default=None
)
"""During a recording, the callback that takes each model whose state its Python changes."""


def note_new_state(model: Hashable) -> None:
    """Tells the current recording, if there is one, that this model's state has changed."""
    if watcher := state_watcher.get():
        watcher(model)
