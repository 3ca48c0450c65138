"""What `run` and `demo` print."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Any

from foveal.cli.running.findings.evidence import Finding
from foveal.cli.running.findings.tensors import RawOutputs
from foveal.cli.running.session import Setup
from foveal.cli.terminal import duration, say


def show_finding(finding: Finding) -> None:
    for place, line in enumerate(finding.lines()):
        say(line, "" if place or isinstance(finding, RawOutputs) else "bold")
    say()


def show_setup(setup: Setup, seconds: Sequence[float]) -> None:
    for description in setup.inputs:
        say(f"Input     {description}")
    for (backend, device), count in setup.operators.items():
        say(f"Ran on    {backend} ({device}), {count} operator{'s' * (count != 1)}")
    spread = f" ({duration(min(seconds))} to {duration(max(seconds))} in {len(seconds)} runs)"
    say(
        f"Time      {duration(statistics.median(seconds))} per run{spread * (len(seconds) > 1)}, "
        f"after {duration(setup.compile_seconds)} to compile "
        f"and a first run of {duration(setup.first_run_seconds)}"
    )


def setup_record(setup: Setup) -> dict[str, Any]:
    return {
        "inputs": setup.inputs,
        "backends": [
            {"backend": backend, "device": device, "operators": count}
            for (backend, device), count in setup.operators.items()
        ],
        "compile_seconds": setup.compile_seconds,
        "first_run_seconds": setup.first_run_seconds,
    }
