"""What a new input shape costs, once a model knows which axes vary. It needs Linux."""

from __future__ import annotations

import argparse
import functools
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx

import foveal as fv
from benchmarks.cases import Case, Origin, declare_folders, locate
from benchmarks.report import Row, as_markdown
from foveal.core.dtypes import Array
from foveal.tools.differences import difference
from foveal.tools.turns import take_turns

SHAPES = 200
TOLERANCE = 0.05
"""In a dynamically quantized model, a float's last bit can tip a code, and those add up."""

_MINILM = "Xenova/all-MiniLM-L6-v2:onnx"
CASES = (
    Case(f"{_MINILM}/model.onnx", Origin.HUB, title="MiniLM"),
    Case(f"{_MINILM}/model_quantized.onnx", Origin.HUB, title="MiniLM, quantized"),
    Case("mobilenetv2_100.onnx", Origin.EXPORT),
    Case("resnet18.onnx", Origin.EXPORT),
    Case("mobilenetv2_100_qdq_int8.onnx", Origin.SHARED),
)


def declare(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(suite=run)
    declare_folders(parser)


def run(arguments: argparse.Namespace) -> dict[str, list[Row]]:
    costs = ["First", "Second", "Later, median", "Later, 95th percentile", "Later, most"]
    table = [["Model", *costs, "Memory at 100", "At 200", "A run, over a fixed shape's"]]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as processes:
        rows = processes.map(_measure, [locate(case, arguments) for case in CASES])
        table += [[case.name, *row] for case, row in zip(CASES, rows, strict=True)]
    print("\n## Changing shapes\n", *as_markdown(table), sep="\n")
    print("\nA shape's cost is the time of its first call less that of its second, on one thread.")
    return {}


def _measure(path: Path) -> list[str]:
    with tempfile.TemporaryDirectory() as os.environ["FOVEAL_CACHE_DIR"]:
        content = _with_open_sides(path)
        model, costs, resident = fv.load(content, threads=1), [], []
        for number in reversed(range(SHAPES)):  # Smaller ones need no more working memory.
            call = functools.partial(model, *_inputs(model, number))
            costs.append(_seconds(call) - _seconds(call))
            resident.append(int(Path("/proc/self/statm").read_text().split()[1]))
        inputs = _inputs(model, SHAPES // 2)
        fixed = fv.load(content, threads=1)
        calls = {"any": lambda: model(*inputs), "fixed": lambda: fixed(*inputs)}
        if not difference(calls["any"](), calls["fixed"]()).relative <= TOLERANCE:
            raise SystemExit(f"{path.name} gives another result for a shape that is not its first")
        seconds = take_turns(calls, rounds=3)
    first, second, *later = costs
    summary = (statistics.median(later), statistics.quantiles(later, n=20)[-1], max(later))
    return [
        *(f"{each:.2f} s" for each in (first, second, *summary)),
        *(f"{resident[n - 1] * resource.getpagesize() >> 20} MiB" for n in (SHAPES // 2, SHAPES)),
        f"{seconds['any'] / seconds['fixed']:.2f}x",
    ]


def _with_open_sides(path: Path) -> bytes:
    model = onnx.load(path)
    del model.graph.value_info[:]
    for number, axis in enumerate(model.graph.input[0].type.tensor_type.shape.dim[2:]):
        axis.dim_param = f"side{number}"
    content: bytes = model.SerializeToString()
    return content


def _inputs(model: fv.Model, number: int) -> list[Array]:
    """Sentences of 28 tokens and more, or images from 124x120 up."""
    shapes = {2: (1, 28 + number), 4: (1, 3, 124 + number, 120 + number + number % 7)}
    random = np.random.default_rng(number)
    return [random.uniform(0, 2, shapes[len(x.shape)]).astype(x.dtype) for x in model.inputs]


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
