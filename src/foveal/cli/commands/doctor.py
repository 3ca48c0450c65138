"""`foveal doctor`."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Annotated

import typer

from foveal.cli.flags import Json, listed
from foveal.cli.status import Status
from foveal.cli.terminal import say, say_json
from foveal.core.progress import progress_bar

if TYPE_CHECKING:
    from foveal.tools.checkup.diagnosis import Diagnosis

_STYLES = {"ok": "", "missing": "yellow", "fault": "bold red"}


def doctor(
    backends: Annotated[
        list[str] | None,
        typer.Option(
            "-c",
            "--backends",
            metavar="NAMES",
            help="Try only these back ends, and count an absent one as a fault.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the CPU's features and the OpenCL devices, run kernels on each, and say what to mend.

    The exit status is 4 after a fault. What is merely missing, such as a GPU, is not one.
    """
    from foveal.tools import checkup

    diagnoses = []
    with progress_bar("Checking") as update:
        for diagnosis in checkup.diagnoses(listed(backends)):
            diagnoses.append(diagnosis)
            update(len(diagnoses), None)
    faults = sum(diagnosis.is_fault for diagnosis in diagnoses)
    if as_json:
        say_json({"faults": faults, "findings": list(map(dataclasses.asdict, diagnoses))})
    else:
        width = max(len(diagnosis.subject) for diagnosis in diagnoses)
        for diagnosis in diagnoses:
            _show(diagnosis, width)
        say()
        say(f"{faults or 'No'} fault{'s' * (faults != 1)}.", "bold")
    raise typer.Exit(Status.CHECK_FAILED if faults else Status.SUCCESS)


def _show(diagnosis: Diagnosis, width: int) -> None:
    heading = f"{diagnosis.state:<8} {diagnosis.subject:<{width}}  "
    say(heading + diagnosis.summary, _STYLES[diagnosis.state])
    for name, detail in diagnosis.details.items():
        say(f"{'':{len(heading)}}{name}: {detail}")
    if diagnosis.remedy:
        say(f"{'':{len(heading)}}To mend it: {diagnosis.remedy}", "bold")
