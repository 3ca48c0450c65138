"""What a new input shape costs, and how kernels for any shape compare with those for one."""

from __future__ import annotations

import argparse
import functools
import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import foveal as fv
from benchmarks.cases import Case, Origin, declare_folders, locate
from benchmarks.report import Listing
from benchmarks.streams.client import sentence
from benchmarks.streams.suite import VOICE
from foveal.backends.binaries import origins
from foveal.backends.profiling.timing import duration_of
from foveal.core.dtypes import Array
from foveal.tools.differences import difference
from foveal.tools.turns import take_turns
from foveal.zoo.hub import fetch

SHAPES = 100
OTHER_SHAPES = (1, 3, 5)
TOLERANCE = 0.05
"""In a dynamically quantized model, a float's last bit can tip a code, and those add up."""


def _sentences(number: int) -> Sequence[int]:
    return 1 + number % 3, 1 + (63 + 5 * number) % 256


def _images(number: int) -> Sequence[int]:
    return 1, 3, 224 + number, 224 + 41 * number % 100


def _batches(number: int) -> Sequence[int]:
    return 1 + number, 3, 224, 224


class Varied(NamedTuple):
    """A network, and the shapes that it is given in turn."""

    case: Case
    shape: Callable[[int], Sequence[int]]
    """The shape of every input, given the number of the call."""


_MINILM = "Xenova/all-MiniLM-L6-v2:onnx"
CASES = (
    Varied(Case(f"{_MINILM}/model.onnx", Origin.HUB, title="MiniLM"), _sentences),
    Varied(Case(f"{_MINILM}/model_quantized.onnx", Origin.HUB, title="MiniLM, int8"), _sentences),
    Varied(Case("mobilenetv2_100.onnx", Origin.EXPORT), _images),
    Varied(Case("resnet18.onnx", Origin.EXPORT), _images),
    Varied(Case("mobilenetv2_100_qdq_int8.onnx", Origin.SHARED), _images),
    Varied(Case("swin.onnx", Origin.EXPORT), _batches),
)


def declare(parser: argparse.ArgumentParser) -> None:
    declare_folders(parser)


def run(arguments: argparse.Namespace) -> dict[str, Listing]:
    later = ["A new shape, median", "Most", "Kernels compiled"]
    table = [["Model", "Compiling", *later, "Over fixed, first shape", "Three others"]]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as processes:
        paths = [locate(case, arguments) for case, _ in CASES]
        rows = processes.map(_measure, paths, [shape for _, shape in CASES])
        table += [[case.name, *row] for (case, _), row in zip(CASES, rows, strict=True)]
        broken = processes.submit(_measure_with_graph_breaks).result()
    note = (
        "On one thread. The last two are a run's time over that of kernels for that one shape, and "
        "the geometric mean of three such ratios."
    )
    return {"What a shape costs": Listing(table, note), "With graph breaks": broken}


def _measure(path: Path, shape: Callable[[int], Sequence[int]]) -> list[str]:
    with tempfile.TemporaryDirectory() as os.environ["FOVEAL_CACHE_DIR"]:
        content = _with_open_sides(path) if shape is _images else path.read_bytes()
        model = fv.load(content, threads=1)

        def preparing(number: int) -> float:
            """The seconds of all that a run does for a shape before its kernels."""
            zeros = [np.zeros(shape(number), x.dtype) for x in model.inputs]
            return duration_of(functools.partial(model.compile, *zeros, any_shape=True))

        first, compiled = preparing(0), origins["compiled"]
        later = list(map(preparing, range(1, SHAPES)))
        compiled = origins["compiled"] - compiled
        at_first, *at_others = (_over_fixed(model, content, shape(n)) for n in (0, *OTHER_SHAPES))
    ratios = at_first, statistics.geometric_mean(at_others)
    costs = [f"{each * 1000:.2f} ms" for each in (statistics.median(later), max(later))]
    return [f"{first:.2f} s", *costs, str(compiled), *(f"{each:.2f}x" for each in ratios)]


def _measure_with_graph_breaks() -> Listing:
    """Piper's later shapes come from data, so whole runs are timed, on short sentences."""
    with tempfile.TemporaryDirectory() as os.environ["FOVEAL_CACHE_DIR"]:
        model, random = fv.load(fetch(*VOICE.split(":")), threads=1), np.random.default_rng(0)
        model.run(sentence(41, random))
        added, compiled = [], origins["compiled"]
        for length in range(40, 1, -1):
            run = functools.partial(model.run, sentence(length, random))
            added.append(duration_of(run) - duration_of(run))
        compiled = origins["compiled"] - compiled
    cells = [
        ["Model", "A new shape, median", "Kernels compiled"],
        ["Piper", f"{statistics.median(added) * 1000:.2f} ms", str(compiled)],
    ]
    return Listing(cells, "On one thread: the first run at a length, less the second.")


def _over_fixed(model: fv.Model, content: bytes, shape: Sequence[int]) -> float:
    random, fixed = np.random.default_rng(0), fv.load(content, threads=1)
    inputs: list[Array] = [random.uniform(0, 2, shape).astype(x.dtype) for x in model.inputs]
    fixed.compile(*inputs)
    calls = {"any": lambda: model(*inputs), "fixed": lambda: fixed(*inputs)}
    if not difference(calls["any"](), calls["fixed"]()).relative <= TOLERANCE:
        raise SystemExit(f"kernels for any shape give another result for {shape}")
    seconds = take_turns(calls, rounds=7)
    return seconds["any"] / seconds["fixed"]


def _with_open_sides(path: Path) -> bytes:
    model = onnx.load(path)
    del model.graph.value_info[:]
    for number, axis in enumerate(model.graph.input[0].type.tensor_type.shape.dim[2:]):
        axis.dim_param = f"side{number}"
    content: bytes = model.SerializeToString()
    return content
