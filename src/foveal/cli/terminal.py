"""Writing to the terminal. Labels, paths and tensor names come from files, and stay plain text."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, TextIO

import numpy as np
from rich.console import Console
from rich.text import Text

from foveal.core.text import escaped


def printable(text: object) -> str:
    """One line, with line breaks, escape codes and what the terminal cannot encode spelled out."""
    encoding = sys.stdout.encoding or Console().encoding  # A progress bar's stand-in has none.
    return escaped(str(text)).encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "", style: str = "") -> None:
    """Prints one line of plain text, in a style of Rich's."""
    print(_styled(printable(text), style, sys.stdout), flush=True)


def say_table(rows: Iterable[Sequence[str]], numeric: int = 0) -> None:
    """Prints a table. The first `numeric` columns are aligned right."""
    from foveal.runtime.reports.plan import as_table

    for line in as_table([list(map(printable, row)) for row in rows], numeric):
        say(line)


def complain(severity: str, message: object) -> None:
    """Prints an error or a warning on standard error."""
    style = "bold red" if severity == "error" else "bold yellow"
    print(_styled(f"foveal: {severity}: ", style, sys.stderr) + printable(message), file=sys.stderr)


def _styled(line: str, style: str, stream: TextIO) -> str:
    """The line with its style's escape codes.

    A console's own printing would garble a progress bar.
    """
    if not style:
        return line
    with (console := Console(file=stream)).capture() as captured:
        console.print(Text(line, style), soft_wrap=True, end="")
    return captured.get()


def say_json(record: Mapping[str, Any]) -> None:
    """Prints one line of strict JSON. Arrays and paths are converted; NaN and infinity are null."""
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
