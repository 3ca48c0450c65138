"""`foveal demo`."""

from __future__ import annotations

import foveal as fv
from foveal.cli.flags import Json, LoadFlags
from foveal.cli.inputs.reading import UnfittedImage
from foveal.cli.running.report import setup_record, show_finding, show_setup
from foveal.cli.running.session import ModelSession, SessionRequest
from foveal.cli.terminal import say, say_json
from foveal.core.dtypes import Array


def demo(loading: LoadFlags, as_json: Json = False) -> None:
    """Name the animal in a photo with MobileNetV2. The first use downloads 14 MB of weights."""
    photo, session = _sample_photo(), ModelSession(SessionRequest("mobilenet_v2", loading))
    run = session.run({session.inputs[0].name: UnfittedImage(photo)})
    record = run.finding.record()
    if as_json:
        say_json({**record, "seconds": run.seconds, **setup_record(run.setup)})
        return
    animal = record["classes"][0]["label"]
    say(f"MobileNetV2 looks at scikit-image's sample photo, and sees: {animal}")
    say()
    show_finding(run.finding)
    show_setup(run.setup, [run.seconds])


def _sample_photo() -> Array:
    try:
        from skimage.data import chelsea
    except ModuleNotFoundError:
        raise fv.FovealError(
            "the demo's photo comes with scikit-image; run `pip install scikit-image`"
        ) from None
    photo: Array = chelsea()  # type: ignore[no-untyped-call]
    return photo
