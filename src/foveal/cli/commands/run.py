"""`foveal run`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import foveal as fv
from foveal import zoo
from foveal.cli.addresses import is_in_zoo
from foveal.cli.classifier import Classifier
from foveal.cli.flags import Loading, ModelAddress
from foveal.cli.labels import read_labels
from foveal.cli.normalisation import IMAGENET, Normalisation
from foveal.cli.report import show_ranking, show_run


def run(
    model: ModelAddress,
    image: Annotated[Path, typer.Argument(metavar="IMAGE", help="The picture to classify.")],
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The names of the classes, one per line.")
    ] = None,
    mean: Annotated[
        str | None,
        typer.Option(metavar="N|R,G,B", help="Subtracted from the pixels, which are 0 to 255."),
    ] = None,
    scale: Annotated[
        str | None,
        typer.Option(metavar="N|R,G,B", help="Divides the pixels, once the mean is subtracted."),
    ] = None,
    *,
    loading: Loading,
) -> None:
    """Classify an image, and print the five likeliest classes.

    Without --mean and --scale, the normalisation is the usual one for the model's input type.
    """
    normalisation = Normalisation.from_flags(mean, scale)
    pixels = fv.imread(image)
    classifier = Classifier(loading.load(model))
    from_zoo = is_in_zoo(model)
    result = classifier.classify(pixels, normalisation or (IMAGENET if from_zoo else None))
    if labels:
        show_ranking(result, read_labels(labels, len(result.probabilities)))
    else:
        show_ranking(result, zoo.labels() if from_zoo else None)
    show_run(result)
