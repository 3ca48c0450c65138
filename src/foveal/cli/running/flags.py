"""The flags of `run`, in the groups that `--help` shows. The short ones are ExecuteNetwork's."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from foveal.cli.flags import SWITCH, LoadFlags, listed


class OutputView(StrEnum):
    """A way of showing outputs, which `--show` chooses."""

    CLASSES = "classes"
    OBJECTS = "objects"
    SEGMENTS = "segments"
    SUMMARY = "summary"
    VALUES = "values"


def _flag(panel: str, names: str, metavar: str, meaning: str, **more: Any) -> Any:
    return typer.Option(
        *names.split(), metavar=metavar, help=meaning, rich_help_panel=panel, **more
    )


@dataclass(frozen=True)
class InputFlags:
    """The flags that say how files become the model's inputs."""

    mean: Annotated[
        str | None,
        _flag("Inputs", "--mean", "N|R,G,B", "Subtracted from the pixels, which are 0 to 255."),
    ] = None
    scale: Annotated[
        str | None,
        _flag("Inputs", "--scale", "N|R,G,B", "Divides the pixels, once the mean is subtracted."),
    ] = None
    input_names: Annotated[
        list[str] | None,
        _flag("Inputs", "-i --input-name", "NAMES", "The order of the inputs' files and shapes."),
    ] = None
    quantize: Annotated[
        bool,
        _flag("Inputs", "-q --quantize-input", SWITCH, "Tensor files hold real values, not codes."),
    ] = False


@dataclass(frozen=True)
class ViewFlags:
    """The flags that say what is made of the model's outputs."""

    view: Annotated[
        OutputView | None,
        _flag(
            "Results", "--show", "KIND", f"One of {', '.join(OutputView)}. By default, recognised."
        ),
    ] = None
    labels: Annotated[
        Path | None, _flag("Results", "--labels", "FILE", "The names of the classes, one per line.")
    ] = None
    top: Annotated[int, _flag("Results", "--top", "N", "How many classes to list.", min=1)] = 5
    least_score: Annotated[
        float | None,
        _flag("Results", "--min-score", "P", "Of an object, or a mask's pixel. By default, 0.5."),
    ] = None
    output_names: Annotated[
        list[str] | None,
        _flag("Results", "-o --output-name", "NAMES", "Only these outputs, in this order."),
    ] = None
    dequantize: Annotated[
        bool,
        _flag(
            "Results", "-l --dequantize-output", SWITCH, "Print and save real values, not codes."
        ),
    ] = False
    is_quiet: Annotated[
        bool, _flag("Results", "-N --do-not-print-output", SWITCH, "Print only the times.")
    ] = False


@dataclass(frozen=True)
class WriteFlags:
    """The flags that say where results are kept."""

    draw: Annotated[
        Path | None,
        _flag("Results", "--draw", "FILE", "Draw on a copy of the input. A folder, for many."),
    ] = None
    save: Annotated[
        Path | None,
        _flag("Results", "--save", "FILE", "Save the outputs as .npz or .npy. A folder, for many."),
    ] = None

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.draw, self.save) if path]


_ARM_NN = "From Arm NN's ExecuteNetwork"


@dataclass(frozen=True)
class SingleRunFlags:
    """The flags that apply only to inputs that are given one by one."""

    data: Annotated[
        list[str] | None,
        _flag(_ARM_NN, "-d --input-tensor-data", "FILES", "A file of numbers for each input."),
    ] = None
    text_files: Annotated[
        list[str] | None,
        _flag(_ARM_NN, "-w --write-outputs-to-file", "FILES", "A text file for each output."),
    ] = None
    iterations: Annotated[
        int | None,
        _flag(_ARM_NN, "-I --iterations", "N", "Run so often, on each set of -d in turn.", min=1),
    ] = None
    most_milliseconds: Annotated[
        float,
        _flag(_ARM_NN, "-r --threshold-time", "MS", "Exit with 4 if a run takes longer.", min=0),
    ] = 0
    shows_layers: Annotated[
        bool,
        _flag(_ARM_NN, "-p --print-intermediate-layers", SWITCH, "Print every layer's values."),
    ] = False
    shows_profile: Annotated[
        bool, _flag(_ARM_NN, "-e --event-based-profiling", SWITCH, "Print each kernel's time.")
    ] = False
    tuning_level: Annotated[
        int,
        _flag(_ARM_NN, "--tuning-level", "N", "Tune first: 1 rapid to 3 exhaustive.", min=0, max=3),
    ] = 0

    @property
    def data_files(self) -> list[Path]:
        return [Path(name) for name in listed(self.data) if name]

    @property
    def output_files(self) -> list[Path]:
        return [Path(name) for name in listed(self.text_files) if name]


@dataclass(frozen=True)
class AliasFlags:
    """ExecuteNetwork's names for how a model is loaded."""

    model_path: Annotated[
        str | None,
        _flag(_ARM_NN, "-m --model-path", "MODEL", "With no INPUT, it implies --show values."),
    ] = None
    thread_count: Annotated[
        int, _flag(_ARM_NN, "--number-of-threads", "N", "As --threads; 0 is the default.", min=0)
    ] = 0
    is_float16: Annotated[
        bool, _flag(_ARM_NN, "--fp16-turbo-mode", SWITCH, "As --precision float16.")
    ] = False
    tuning_path: Annotated[
        Path | None,
        _flag(_ARM_NN, "--tuning-path", "FILE", "The tuning results to use, and to add to."),
    ] = None
    programs_path: Annotated[
        Path | None, _flag(_ARM_NN, "--cached-network-filepath", "FILE", "As --programs.")
    ] = None
    saves_programs: Annotated[
        bool, _flag(_ARM_NN, "--save-cached-network", SWITCH, "Write that file, and not read it.")
    ] = False

    def applied_to(self, loading: LoadFlags) -> tuple[LoadFlags, Path | None]:
        """The load flags with these applied, and the file to save the programs in, if any."""
        programs = self.programs_path or loading.programs
        if self.saves_programs and not programs:
            raise typer.BadParameter("--save-cached-network needs --cached-network-filepath")
        loading = dataclasses.replace(
            loading,
            threads=self.thread_count or loading.threads,
            precision="float16" if self.is_float16 else loading.precision,
            programs=None if self.saves_programs else programs,
        )
        return loading, programs if self.saves_programs else None
