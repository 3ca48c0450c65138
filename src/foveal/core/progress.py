"""A progress bar for work that turns out to be long, if somebody is watching."""

from __future__ import annotations

import itertools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from rich.progress import Progress

Update: TypeAlias = Callable[[int, int | None], None]
"""Takes the steps done, and how many there are in all if that is known."""

SECONDS_UNSEEN = 0.3

_on_screen: list[Progress] = []
"""Work within other work adds a row to the display that is there."""


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields what to call after each step."""
    steps = itertools.count(1)
    with progress_bar(description, owns_output=False) as update:
        yield lambda: update(next(steps), total)


@contextmanager
def progress_bar(description: str, *, owns_output: bool = True) -> Iterator[Update]:
    """The bar is erased at the end. With `owns_output`, what is printed goes above it."""
    start = time.monotonic()
    show: Update | None = None

    def update(done: int, total: int | None) -> None:
        nonlocal show
        is_long = done != total and time.monotonic() - start >= SECONDS_UNSEEN
        if not show and is_long and sys.stderr and sys.stderr.isatty():
            show = shown.enter_context(_row(description, owns_output))
        if show:
            show(done, total)

    with ExitStack() as shown:
        yield update


@contextmanager
def _row(description: str, owns_output: bool) -> Iterator[Update]:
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
