"""`foveal bench`."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from foveal.cli.addresses import locate
from foveal.cli.flags import SWITCH, InputFiles, Json, LoadFlags, ModelAddress, Shapes
from foveal.cli.inputs.reading import inputs_for
from foveal.cli.terminal import say, say_json, say_table
from foveal.core.progress import progress_bar
from foveal.core.types import TensorSpec
from foveal.tools.benchmark import Benchmark, Timing, turn_off_caches
from foveal.tools.rivals import RIVALS

_TIMES = {
    "load_seconds": "load",
    "compile_seconds": "compile",
    "first_run_seconds": "first run",
    "median_seconds": "median",
    "fastest_seconds": "fastest",
    "p90_seconds": "90%",
}


def bench(
    address: ModelAddress,
    loading: LoadFlags,
    files: InputFiles = None,
    shapes: Shapes = None,
    rivals: Annotated[
        bool,
        typer.Option(
            "--rivals",
            metavar=SWITCH,
            help=f"Also time those installed of {', '.join(rival.name for rival in RIVALS)}.",
        ),
    ] = False,
    cold: Annotated[
        bool,
        typer.Option("--cold", metavar=SWITCH, help="Compile afresh, and leave the cache alone."),
    ] = False,
    seconds: Annotated[
        float, typer.Option(metavar="N", help="How long each engine runs in its steady state.")
    ] = 2,
    as_json: Json = False,
) -> None:
    """Time a model's load, compile, first run and steady state, each apart.

    Rivals run on the CPU, with the same inputs and threads, and take turns with Foveal.
    """
    if not 0 < seconds < math.inf:
        raise typer.BadParameter("it must be a positive number", param_hint="--seconds")
    if cold:
        turn_off_caches()
    source = locate(address)  # A download is no part of the load.
    benchmark = Benchmark(
        lambda: loading.load(str(source)), lambda model: inputs_for(model, address, files, shapes)
    )
    for rival in RIVALS if rivals else ():
        benchmark.enter(rival, source if isinstance(source, Path) else None)
    with progress_bar("Timing") as update:
        benchmark.run(seconds, update)
    record = {"model": address, **_record(benchmark)}
    if as_json:
        say_json(record)
    else:
        _show(record)


def _record(benchmark: Benchmark) -> dict[str, Any]:
    model, inputs = benchmark.model, benchmark.inputs
    return {
        "inputs": {name: str(TensorSpec(name, x.shape, x.dtype)) for name, x in inputs.items()},
        "kernels": model.explain(*inputs.values()).places,
        "threads": model.options.thread_count,
        "precision": model.options.precision,
        "cache": benchmark.cache,
        "kernels_compiled": benchmark.origins["compiled"],
        "engines": [_engine_record(each, benchmark.timings[0]) for each in benchmark.timings],
        "left_out": benchmark.left_out,
    }


def _engine_record(timing: Timing, own: Timing) -> dict[str, Any]:
    times = timing.load, timing.compile, timing.first_run, *map(timing.percentile, (50, 0, 90))
    return {
        "engine": timing.engine,
        **dict(zip(_TIMES, times, strict=True)),
        "runs": len(timing.runs),
        "ratio": timing.percentile(50) / own.percentile(50),
        "difference": timing.difference,
    }


def _show(record: dict[str, Any]) -> None:
    for name, tensor in record["inputs"].items():
        say(f"Input     {name!r}, {tensor}")
    for place, count in record["kernels"].items():
        say(f"Ran on    {place}, {count} kernel{'s' * (count != 1)}")
    compiled = record["kernels_compiled"]
    say(f"Cache     {record['cache']}, with {compiled} kernel{'s' * (compiled != 1)} compiled")
    say()
    has_rivals = len(record["engines"]) > 1
    rows = [[*_TIMES.values(), "runs", *["ratio", "difference"] * has_rivals, "engine"]]
    for engine in record["engines"]:
        times = ["-" if engine[key] is None else f"{engine[key] * 1000:.3f}" for key in _TIMES]
        gap = "-" if engine["difference"] is None else f"{engine['difference']:.2g}"
        contest = [f"{engine['ratio']:.2f}x", gap] * has_rivals
        rows.append([*times, str(engine["runs"]), *contest, engine["engine"]])
    say_table(rows, numeric=len(rows[0]) - 1)
    say()
    say("Times are in milliseconds.")
    if has_rivals:
        say("Above a ratio of 1, Foveal leads. A difference is from Foveal's outputs.")
    for reason in record["left_out"].values():
        say(reason)
