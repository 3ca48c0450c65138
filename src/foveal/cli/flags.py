"""The arguments and flags that several commands take."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

import foveal as fv
from foveal import zoo
from foveal.cli.addresses import locate

SWITCH = " "
"""The metavar of a flag that takes no value, for which the help would show a type."""
MODEL_HELP = f"A TFLite or ONNX file, hf://OWNER/NAME/FILE, or one of {', '.join(zoo.NAMES)}."

ModelAddress = Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP)]
InputFiles = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[INPUT]...",
        help="An image or .npy file for each input, or one .npz file. By default, generated data.",
    ),
]
Backends = Annotated[
    list[str] | None,
    typer.Option(
        "-c",
        "--backends",
        "--compute",
        metavar="NAMES",
        help="Back ends in order of preference: cpu, opencl, opencl:DEVICE, reference, auto.",
    ),
]
Threads = Annotated[
    int | None, typer.Option(metavar="N", help="CPU threads. By default, one for each usable core.")
]
Precision = Annotated[
    str,
    typer.Option(metavar="TYPE", help="float32, or float16 with sums in float32."),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "-s",
        "--shape",
        "--input-tensor-shape",
        metavar="N,N,...",
        help="The shape of an input. For several, repeat the flag or put colons between.",
    ),
]
Json = Annotated[
    bool, typer.Option("--json", metavar=SWITCH, help="Print JSON, for other programs to read.")
]


def listed(values: Iterable[str] | None, separator: str = ",") -> list[str]:
    """The items of a flag that may be repeated, and may hold a list each time."""
    return [item.strip() for value in values or () for item in value.split(separator)]


@dataclass(frozen=True)
class LoadFlags:
    """The flags that say how a model is loaded."""

    backends: Backends = None
    threads: Threads = None
    precision: Precision = "float32"
    programs: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Compiled kernels, saved by an earlier run.")
    ] = None

    def load(self, address: str, usual_backend: str = "cpu") -> fv.Model:
        return fv.load(
            locate(address),
            backends=listed(self.backends) or usual_backend,
            threads=self.threads,
            precision=self.precision,
            programs=self.programs,
        )
