"""A progress bar for work that turns out to be long, if somebody is watching."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from rich.progress import Progress

Update: TypeAlias = Callable[[int, int | None], None]
"""A function that takes the steps done, and how many there are in all if that is known."""

SECONDS_UNSEEN = 0.3

_on_screen: list[Progress] = []
"""The display that is showing, if any. Work within other work adds a row to it."""


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields what to call after each step. Short work shows nothing."""
    start, done = time.monotonic(), 0
    update: Update | None = None

    def advance() -> None:
        nonlocal done, update
        done += 1
        if not update and done < total and time.monotonic() - start >= SECONDS_UNSEEN:
            update = shown.enter_context(progress_bar(description, owns_output=False))
        if update:
            update(done, total)

    with ExitStack() as shown:
        yield advance


@contextmanager
def progress_bar(description: str, *, owns_output: bool = True) -> Iterator[Update]:
    """Shows a bar at once, and erases it at the end. With `owns_output`, prints go above it."""
    if not (sys.stderr and sys.stderr.isatty()) and not _on_screen:
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    with ExitStack() as stack:
        if not (display := next(iter(_on_screen), None)):
            display = Progress(
                *Progress.get_default_columns(),
                MofNCompleteColumn(),
                console=Console(stderr=True, soft_wrap=True),
                transient=True,
                redirect_stdout=owns_output and sys.stdout.isatty(),
                redirect_stderr=owns_output,
            )
            _on_screen.append(stack.enter_context(display))
            stack.callback(_on_screen.remove, display)
        task = display.add_task(description, total=None)
        stack.callback(display.remove_task, task)
        yield lambda done, total: display.update(task, completed=done, total=total)
