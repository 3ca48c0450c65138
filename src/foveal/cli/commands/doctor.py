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
    from foveal.tools.checkup.findings import Finding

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

    findings = []
    with progress_bar("Checking") as update:
        for finding in checkup.findings(listed(backends)):
            findings.append(finding)
            update(len(findings), None)
    faults = sum(finding.is_fault for finding in findings)
    if as_json:
        say_json({"faults": faults, "findings": list(map(dataclasses.asdict, findings))})
    else:
        width = max(len(finding.subject) for finding in findings)
        for finding in findings:
            _show(finding, width)
        say()
        say(f"{faults or 'No'} fault{'s' * (faults != 1)}.", "bold")
    raise typer.Exit(Status.CHECK_FAILED if faults else Status.SUCCESS)


def _show(finding: Finding, width: int) -> None:
    heading = f"{finding.state:<8} {finding.subject:<{width}}  "
    say(heading + finding.summary, _STYLES[finding.state])
    for name, detail in finding.details.items():
        say(f"{'':{len(heading)}}{name}: {detail}")
    if finding.remedy:
        say(f"{'':{len(heading)}}To mend it: {finding.remedy}", "bold")
