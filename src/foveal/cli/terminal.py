"""Writing to the terminal. Labels, paths and tensor names come from files, and stay plain text."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any

import numpy as np
from rich.console import Console
from rich.text import Text


def printable(text: object) -> str:
    """One line, with line breaks, escape codes and what the terminal cannot encode spelled out."""
    if not (line := str(text)).isprintable():
        line = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
    return line.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)


def say(text: str = "", style: str = "") -> None:
    if style:
        Console().print(Text(printable(text), style), soft_wrap=True)
    else:
        print(printable(text), flush=True)


def say_table(rows: Iterable[Sequence[str]], numeric: int = 0) -> None:
    """The first `numeric` columns are aligned right."""
    from foveal.runtime.plan import as_table

    for line in as_table([list(map(printable, row)) for row in rows], numeric):
        say(line)


def complain(severity: str, message: object) -> None:
    heading = (f"foveal: {severity}: ", "bold red" if severity == "error" else "bold yellow")
    Console(stderr=True).print(Text.assemble(heading, printable(message)), soft_wrap=True)


def say_json(record: Mapping[str, Any]) -> None:
    """One line of strict JSON. Arrays and paths are converted, and NaN and infinity become null."""
    print(json.dumps(_plain(record)), flush=True)


def _plain(value: Any) -> Any:
    match value:
        case np.ndarray() | np.generic():
            return _plain(value.tolist())
        case Mapping():
            return {key: _plain(each) for key, each in value.items()}
        case list() | tuple():
            return [_plain(each) for each in value]
        case float() if not math.isfinite(value):
            return None
        case PurePath():
            return str(value)
    return value


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.1f} ms"


@contextmanager
def progress_bar(task: str) -> Iterator[Callable[[int, int | None], None]]:
    """Gives `update(done, total)`. The bar shows only on a terminal, and leaves nothing behind."""
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not console.is_terminal,
    ) as bar:
        row = bar.add_task(task, total=None)
        yield lambda done, total: bar.update(row, completed=done, total=total)
