"""A progress bar for work that turns out to be long, if somebody is watching."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

SECONDS_UNSEEN = 0.3


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields what to call after each step. The bar is erased at the end."""
    start, done = time.monotonic(), 0
    show: Callable[[int], None] | None = None

    def advance() -> None:
        nonlocal done, show
        done += 1
        is_long = done < total and time.monotonic() - start >= SECONDS_UNSEEN
        if not show and is_long and sys.stderr and sys.stderr.isatty():
            show = shown.enter_context(_bar(description, total))
        if show:
            show(done)

    with ExitStack() as shown:
        yield advance


@contextmanager
def _bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(
        console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False
    ) as bar:
        task = bar.add_task(description, total=total)
        yield lambda done: bar.update(task, completed=done)
