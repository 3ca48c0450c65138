"""The subcommands and their flags."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import foveal as fv
from foveal import zoo
from foveal.cli.classifier import Classifier
from foveal.cli.labels import read_labels
from foveal.cli.normalisation import IMAGENET, Normalisation
from foveal.cli.report import show_ranking, show_run
from foveal.cli.terminal import say
from foveal.cli.tuning import examples_for, tune_and_report
from foveal.core.dtypes import Array
from foveal.runtime.tuning import LEVELS

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

Backends = Annotated[
    str,
    typer.Option(
        "-c",
        "--backends",
        metavar="NAMES",
        help="Back ends in order of preference: cpu, opencl, opencl:DEVICE, reference, auto.",
    ),
]
ModelName = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help=f"A TFLite or ONNX file, or one of {', '.join(zoo.NAMES)}."
    ),
]
Threads = Annotated[
    int | None, typer.Option(metavar="N", help="CPU threads. By default, one for each usable core.")
]


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"foveal {fv.__version__}")
        raise typer.Exit


@app.callback()
def foveal(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Runs neural networks as fused kernels, compiled for this machine's CPU or GPU."""


@app.command()
def run(
    model: ModelName,
    image: Annotated[Path, typer.Argument(metavar="IMAGE", help="The picture to classify.")],
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The names of the classes, one per line.")
    ] = None,
    backends: Backends = "cpu",
    mean: Annotated[
        str | None,
        typer.Option(metavar="N|R,G,B", help="Subtracted from the pixels, which are 0 to 255."),
    ] = None,
    scale: Annotated[
        str | None,
        typer.Option(metavar="N|R,G,B", help="Divides the pixels, once the mean is subtracted."),
    ] = None,
    threads: Threads = None,
) -> None:
    """Classify an image, and print the five likeliest classes.

    Without --mean and --scale, the normalisation is the usual one for the model's input type.
    """
    normalisation = Normalisation.from_flags(mean, scale)
    pixels = fv.imread(image)
    classifier = Classifier(fv.load(model, backends=backends, threads=threads))
    from_zoo = model in zoo.NAMES and not Path(model).is_file()
    result = classifier.classify(pixels, normalisation or (IMAGENET if from_zoo else None))
    if labels:
        show_ranking(result, read_labels(labels, len(result.probabilities)))
    else:
        show_ranking(result, zoo.labels() if from_zoo else None)
    show_run(result)


@app.command()
def demo(backends: Backends = "cpu", threads: Threads = None) -> None:
    """Name the animal in a photo with MobileNetV2. The first use downloads 14 MB of weights."""
    photo = _sample_photo()
    classifier = Classifier(zoo.mobilenet_v2(backends=backends, threads=threads))
    result, names = classifier.classify(photo, IMAGENET), zoo.labels()
    say(f"MobileNetV2 looks at scikit-image's sample photo, and sees: {names[result.ranking[0]]}")
    say()
    show_ranking(result, names)
    show_run(result)


@app.command()
def tune(
    model: ModelName,
    backends: Backends = "opencl",
    level: Annotated[
        str, typer.Option(metavar="|".join(LEVELS), help="How many candidates to try.")
    ] = "normal",
    seconds: Annotated[
        float | None, typer.Option(metavar="N", help="Start no candidate after this long.")
    ] = None,
    precision: Annotated[
        str, typer.Option(metavar="float32|float16", help="As the model will be loaded.")
    ] = "float32",
    shape: Annotated[
        list[str] | None,
        typer.Option(
            metavar="N,N,...", help="The shape of an input. Repeat it for each, in order."
        ),
    ] = None,
) -> None:
    """Find the fastest form of each kernel on an OpenCL device.

    The results are kept, and are then used for that kind of device without being asked for.
    """
    loaded = fv.load(model, backends=backends, precision=precision)
    tune_and_report(loaded, examples_for(loaded, shape or []), level, seconds)


def _sample_photo() -> Array:
    try:
        from skimage.data import chelsea
    except ModuleNotFoundError:
        raise fv.FovealError(
            "the demo's photo comes with scikit-image; run `pip install scikit-image`"
        ) from None
    photo: Array = chelsea()  # type: ignore[no-untyped-call]
    return photo
