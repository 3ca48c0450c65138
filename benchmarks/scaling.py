"""Processor time to import and to compile, at a usual number of nodes and at ten times that."""

from __future__ import annotations

import argparse
import gc
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnxruntime

import foveal as fv
from benchmarks.long_models import INPUT, SHAPES, long_model
from benchmarks.report import Listing

FACTOR = 10


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shape", nargs="?", default="", help="part of the name of a graph's shape")
    parser.add_argument("--nodes", type=int, default=200, help="the usual number (%(default)s)")


def run(arguments: argparse.Namespace) -> dict[str, Listing]:
    counts = arguments.nodes, arguments.nodes * FACTOR
    stages = [f"{stage}, {count} nodes" for count in counts for stage in ("Import", "Compile")]
    table = [["Graph", "Back end", *stages, "Growth"]]
    # A process for each figure, so that none profits from what another has compiled.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as processes:
        for shape in (name for name in SHAPES if arguments.shape in name):
            for backend in arguments.backend:
                usual, long = (processes.submit(_time, shape, n, backend).result() for n in counts)
                times = (f"{seconds:.2f} s" for seconds in (*usual, *long))
                table.append([shape, backend, *times, f"{sum(long) / sum(usual):.1f}x"])
    note = f"Linear growth is {FACTOR}x. Importing includes tracing, the passes and placement."
    return {"Time to import and compile": Listing(table, note)}


def _time(shape: str, nodes: int, backend: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as os.environ["FOVEAL_CACHE_DIR"]:
        fv.load(long_model("outputs", 1), backends=backend)(INPUT)
        content = long_model(shape, nodes)
        gc.collect()
        start = time.process_time()
        model = fv.load(content, backends=backend)
        loaded = time.process_time()
        model.compile()
        compiled = time.process_time()
        results = model.run({"x": INPUT}).values()
    oracle = onnxruntime.InferenceSession(content)
    for result, expected in zip(results, oracle.run(None, {"x": INPUT}), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-2, atol=1e-3)
    return loaded - start, compiled - loaded
