"""What `tune` does, and shows while it works."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

import foveal as fv
from foveal.cli.terminal import complain, say
from foveal.core.dtypes import Array
from foveal.runtime.tuning import Tuning


def examples_for(model: fv.Model, shapes: Sequence[str]) -> list[Array]:
    """Zeros of the shapes given, for the inputs in order. An open batch is otherwise one."""
    if len(shapes) > len(model.inputs):
        raise fv.InputError(f"{len(shapes)} shapes are given for {len(model.inputs)} input(s)")
    examples = []
    for number, spec in enumerate(model.inputs):
        if number < len(shapes):
            shape = _parsed(shapes[number])
        elif None in spec.shape[1:]:
            raise fv.InputError(f"input {spec.name!r} is {spec}, so give its --shape")
        else:
            shape = [1 if extent is None else extent for extent in spec.shape]
        examples.append(np.zeros(shape, spec.dtype))
    return examples


def _parsed(shape: str) -> list[int]:
    extents = [each.strip() for each in shape.replace("x", ",").split(",")] if shape else []
    if not all(map(str.isdecimal, extents)):
        raise fv.InputError(f"--shape takes whole numbers, such as 1,3,224,224, not {shape!r}")
    return list(map(int, extents))


def tune_and_report(
    model: fv.Model, examples: Sequence[Array], level: str, seconds: float | None
) -> None:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Trying candidates", total=None)

        def show(so_far: Tuning) -> None:
            done = len(so_far.trials)
            bar.update(task, completed=done, total=done + so_far.remaining)

        before = model.profile(*examples).seconds
        tuning = fv.tune(model, *examples, level=level, seconds=seconds, progress=show)
    for fault, count in Counter(trial.fault for trial in tuning.trials if trial.fault).items():
        complain("warning", f"{count} candidate(s) left out: {fault:.200}")
    after = model.profile(*examples).seconds if tuning.improved else before
    say(f"Tried     {len(tuning.trials)} candidates, and {tuning.improved} kernels got faster")
    say(f"Kernels   {before * 1000:.3f} ms before, {after * 1000:.3f} ms now")
    for path in filter(Path.exists, tuning.files):
        say(f"Results   {path}")
    if tuning.remaining:
        say(f"Time ran out with {tuning.remaining} candidates left; run it again to go on.")
