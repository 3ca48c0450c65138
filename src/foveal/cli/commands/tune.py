"""`foveal tune`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

import foveal as fv
from foveal.cli.flags import Loading, ModelAddress, Shapes
from foveal.cli.inputs import generated, with_shapes
from foveal.cli.terminal import complain, progress_bar, say
from foveal.core.dtypes import Array
from foveal.runtime.tuning import LEVELS, Tuning


def tune(
    address: ModelAddress,
    loading: Loading,
    level: Annotated[
        str, typer.Option(metavar="|".join(LEVELS), help="How many candidates to try.")
    ] = "normal",
    seconds: Annotated[
        float | None, typer.Option(metavar="N", help="Start no candidate after this long.")
    ] = None,
    shapes: Shapes = None,
) -> None:
    """Find the fastest form of each kernel on an OpenCL device.

    The results are kept, and are then used for that kind of device without being asked for.
    """
    model = loading.load(address, usual_backend="opencl")
    specs = with_shapes(model.inputs, shapes)
    for spec in specs:
        if None in spec.shape[1:]:
            raise fv.InputError(f"input {spec.name!r} is {spec}, so give its --shape")
    tune_and_report(model, list(map(generated, specs)), level, seconds)


def tune_and_report(
    model: fv.Model, examples: Sequence[Array], level: str, seconds: float | None
) -> None:
    with progress_bar("Trying candidates") as update:

        def show(so_far: Tuning) -> None:
            done = len(so_far.trials)
            update(done, done + so_far.remaining)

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
