"""Writing to the terminal. Labels, paths and tensor names come from files, and stay plain text."""

from __future__ import annotations

import sys

from rich.console import Console
from rich.text import Text


def printable(text: object) -> str:
    """One line, with line breaks, escape codes and what the terminal cannot encode spelled out."""
    line = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))
    return line.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)


def say(text: str = "", style: str = "") -> None:
    Console().print(Text(printable(text), style), soft_wrap=True)


def complain(severity: str, message: object) -> None:
    heading = (f"foveal: {severity}: ", "bold red" if severity == "error" else "bold yellow")
    Console(stderr=True).print(Text.assemble(heading, printable(message)), soft_wrap=True)
