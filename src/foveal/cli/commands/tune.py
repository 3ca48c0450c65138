"""`foveal tune`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import foveal as fv
from foveal.cli.flags import Json, LoadFlags, ModelAddress, Shapes
from foveal.cli.inputs.reading import generated, with_shapes
from foveal.cli.terminal import say, say_json
from foveal.cli.tuning import tuned
from foveal.runtime.api.tuning import LEVELS


def tune(
    address: ModelAddress,
    loading: LoadFlags,
    level: Annotated[
        str, typer.Option(metavar="|".join(LEVELS), help="How many candidates to try.")
    ] = "normal",
    seconds: Annotated[
        float | None, typer.Option(metavar="N", help="Start no candidate after this long.")
    ] = None,
    shapes: Shapes = None,
    as_json: Json = False,
) -> None:
    """Find the fastest form of each kernel on an OpenCL device.

    The results are kept, and are then used for that kind of device without being asked for.
    """
    model = loading.load(address, usual_backend="opencl")
    specs = with_shapes(model.inputs, shapes)
    for spec in specs:
        if None in spec.shape[1:]:
            raise fv.InputError(f"input {spec.name!r} is {spec}, so give its --shape")
    examples = list(map(generated, specs))
    before = model.profile(*examples).seconds
    tuning = tuned(model, examples, level, seconds)
    after = model.profile(*examples).seconds if tuning.improved else before
    files = list(filter(Path.exists, tuning.files))
    if as_json:
        counts = {"tried": len(tuning.trials), "improved": tuning.improved}
        times = {"seconds_before": before, "seconds": after}
        say_json({**counts, "remaining": tuning.remaining, **times, "files": files})
        return
    say(f"Tried     {len(tuning.trials)} candidates, and {tuning.improved} kernels got faster")
    say(f"Kernels   {before * 1000:.3f} ms before, {after * 1000:.3f} ms now")
    for path in files:
        say(f"Results   {path}")
    if tuning.remaining:
        say(f"Time ran out with {tuning.remaining} candidates left; run it again to go on.")
