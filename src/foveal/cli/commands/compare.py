"""`foveal compare`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

import foveal as fv
from foveal.cli.flags import (
    SWITCH,
    InputFiles,
    Json,
    LoadFlags,
    ModelAddress,
    Shapes,
    Threads,
    listed,
)
from foveal.cli.inputs.reading import inputs_for
from foveal.cli.status import Status
from foveal.cli.terminal import complain, say, say_json, say_table
from foveal.core.dtypes import Array
from foveal.core.progress import progress_bar
from foveal.tools.differences import TOLERANCES

if TYPE_CHECKING:
    from foveal.tools.comparison import Comparison, TensorComparison

_SHOWN_BEFORE = 3


def compare(
    address: ModelAddress,
    files: InputFiles = None,
    backends: Annotated[
        list[str] | None,
        typer.Option(
            "-c",
            "--backends",
            metavar="ONE,OTHER",
            help="The two back ends. A single one is compared with reference, or across two "
            "precisions. By default, cpu.",
        ),
    ] = None,
    precision: Annotated[
        str, typer.Option(metavar="ONE,OTHER", help="The precision of each side, or of both.")
    ] = "float32",
    tolerance: Annotated[
        float | None,
        typer.Option(
            metavar="X",
            help="The difference to allow, as a share of a tensor's largest magnitude. By "
            "default {float32:g} for floats, {float16:g} with float16, and 0 for integers.".format(
                **TOLERANCES
            ),
        ),
    ] = None,
    shows_all: Annotated[
        bool, typer.Option("--all", metavar=SWITCH, help="List every layer.")
    ] = False,
    threads: Threads = None,
    shapes: Shapes = None,
    as_json: Json = False,
) -> None:
    """Name the first layer at which two back ends or precisions give different results.

    Try `-c opencl,cpu` or `--precision float16,float32`. The exit status is 4 if they part.
    """
    from foveal.tools import comparison

    if tolerance is not None and not tolerance >= 0:
        raise typer.BadParameter("it must be a number, 0 or more", param_hint="--tolerance")
    one, other = _sides(listed(backends) or ["cpu"], listed([precision]), threads)
    with fv.options(seed=0):  # Random operators must draw the same numbers on both sides.
        models = one.load(address), other.load(address)
    inputs = inputs_for(models[0], address, files, shapes)
    with progress_bar("Comparing") as update:
        found = comparison.compare(models, inputs, tolerance, update)
    sides = [_side_record(model, inputs) for model in models]
    if as_json:
        say_json({"model": address, "sides": sides, **_record(found)})
    else:
        _show(found, sides, shows_all)
    if sides[0]["kernels"] and all(sides[0][k] == sides[1][k] for k in ("kernels", "precision")):
        complain("warning", "both sides ran on the same devices, at the same precision")
    raise typer.Exit(Status.CHECK_FAILED if found.diverges else Status.SUCCESS)


def _sides(backends: list[str], precisions: list[str], threads: int | None) -> list[LoadFlags]:
    for flag, values in (("-c", backends), ("--precision", precisions)):
        if len(values) > 2:
            raise typer.BadParameter(f"it takes one or two, not {len(values)}", param_hint=flag)
    if len(backends) == len(precisions) == 1:
        backends = [*backends, "reference"]
    return [
        LoadFlags(backends=[backends[end]], threads=threads, precision=precisions[end])
        for end in (0, -1)
    ]


def _side_record(model: fv.Model, inputs: Sequence[Array]) -> dict[str, Any]:
    """One side's options, and where its kernels really ran, as what is refused runs elsewhere."""
    options, kernels = model.options, model.explain(*inputs).places
    return {"backend": options.backends[0], "precision": options.precision, "kernels": kernels}


def _record(found: Comparison) -> dict[str, Any]:
    def entry(check: TensorComparison) -> dict[str, Any]:
        relative, where, values = check.difference
        names = {"layer": check.layer, "tensor": check.tensor, "types": check.types}
        verdict = {"difference": relative, "tolerance": check.tolerance, "parts": check.diverges}
        return {**names, **verdict, "index": where, "values": values}

    return {
        "parts": found.diverges,
        "first": found.first and entry(found.first),
        "only_when_fused": found.only_when_fused,
        "outputs": list(map(entry, found.outputs)),
        "layers": list(map(entry, found.layers)),
    }


def _show(found: Comparison, sides: Sequence[dict[str, Any]], shows_all: bool) -> None:
    for title, side in zip(("One", "Other"), sides, strict=True):
        places = ", ".join(f"{count} on {place}" for place, count in side["kernels"].items())
        say(f"{title:<7}{side['backend']} in {side['precision']}. Kernels: {places or 'none'}")
    say()
    rows = [("difference", "", "layer", "tensor", "type")]
    for check in (*(found.layers if shows_all else _of_interest(found)), *found.outputs):
        verdict = f"{check.difference.relative:.2g}", "parts" if check.diverges else ""
        rows.append((*verdict, check.layer, check.tensor, " or ".join(dict.fromkeys(check.types))))
    say_table(rows, numeric=1)
    say()
    if found.first:
        _show_divergence(found.first, found)
    else:
        say(f"They agree on all {len(found.layers)} results of layers, and on the outputs.", "bold")


def _of_interest(found: Comparison) -> Sequence[TensorComparison]:
    """The layers up to the first that diverges, or else the one that came nearest."""
    for number, check in enumerate(found.layers):
        if check.diverges:
            return found.layers[max(0, number - _SHOWN_BEFORE) : number + 1]
    return sorted(found.layers, key=lambda check: check.difference.relative)[-1:]


def _show_divergence(first: TensorComparison, found: Comparison) -> None:
    tensor = f", in tensor {first.tensor!r}" if first.tensor else ""
    say(f"They part at {first.layer}{tensor}.", "bold")
    relative, where, values = first.difference
    if values:
        say(
            f"At {list(where or ())}, one has {values[0]:.7g} and the other {values[1]:.7g}: "
            f"{relative:.2g} of the largest magnitude, where {first.tolerance:g} is allowed."
        )
    else:
        say(f"One has {first.types[0]}, and the other {first.types[1]}.")
    if found.only_when_fused:
        say("It shows only when the layer is fused with those before it.")
    if not any(check.diverges for check in found.outputs):
        say("The model's outputs still agree.")
