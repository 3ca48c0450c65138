"""`foveal demo`."""

from __future__ import annotations

import foveal as fv
from foveal import zoo
from foveal.cli.classifier import Classifier
from foveal.cli.flags import Backends, Threads, listed
from foveal.cli.normalisation import IMAGENET
from foveal.cli.report import show_ranking, show_run
from foveal.cli.terminal import say
from foveal.core.dtypes import Array


def demo(backends: Backends = None, threads: Threads = None) -> None:
    """Name the animal in a photo with MobileNetV2. The first use downloads 14 MB of weights."""
    photo = _sample_photo()
    classifier = Classifier(zoo.mobilenet_v2(backends=listed(backends) or "cpu", threads=threads))
    result, names = classifier.classify(photo, IMAGENET), zoo.labels()
    say(f"MobileNetV2 looks at scikit-image's sample photo, and sees: {names[result.ranking[0]]}")
    say()
    show_ranking(result, names)
    show_run(result)


def _sample_photo() -> Array:
    try:
        from skimage.data import chelsea
    except ModuleNotFoundError:
        raise fv.FovealError(
            "the demo's photo comes with scikit-image; run `pip install scikit-image`"
        ) from None
    photo: Array = chelsea()  # type: ignore[no-untyped-call]
    return photo
