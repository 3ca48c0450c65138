"""The time from a process's start to its first result, with a warm cache and with none."""

from __future__ import annotations

import argparse
import compileall
import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import foveal as fv
from benchmarks.cases import CASES, MOBILENET_V2, Case, Origin, chosen_by, declare_folders, locate
from benchmarks.commits import source_at
from benchmarks.report import Row, own_contenders
from benchmarks.workload import Workload

RIVAL = "ONNX Runtime"

_DETECTOR = Case(
    "../more-models/yolo26_256_qdq_int8_od_coco-person-st.onnx",
    Origin.SHARED,
    photo="astronaut",
    title="YOLO26, quantized",
)
_COLD, _WARM = "Cold start", "Warm start"

# Each is the script that a user would write. They import nothing of the benchmark.
_SCRIPT = """
import io, sys
import numpy as np
path, feeds, threads, backend = sys.argv[1:]
inputs = dict(np.load(feeds))
{}
print(flush=True)
np.savez(file := io.BytesIO(), *outputs)
sys.stdout.buffer.write(file.getvalue())
"""
_FOVEAL = """
import foveal as fv
model = fv.load(path, backends=backend, threads=int(threads))
outputs = model.run(inputs).values()
"""
_ONNX_RUNTIME = """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(threads)
session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
outputs = session.run(None, inputs)
"""

_CACHES = ("FOVEAL_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH", "MESA_SHADER_CACHE_DIR")
"""The variables that name caches: a cold start finds the drivers' own empty too."""


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", help="an ONNX file, or part of a name, in its place")
    parser.add_argument("--since", metavar="COMMIT", help="also time that commit's cold start")
    declare_folders(parser)


def run(arguments: argparse.Namespace) -> dict[str, list[Row]]:
    named = arguments.model and chosen_by(arguments.model, (*CASES, _DETECTOR))[:1]
    cases = named or [MOBILENET_V2, _DETECTOR]
    compileall.compile_dir(fv.__path__[0], quiet=2)  # As installing it would have.
    tables: dict[str, list[Row]] = defaultdict(list)
    for case, path in {case: locate(case, arguments) for case in cases}.items():
        if path.suffix.lower() != ".onnx":
            raise SystemExit(f"{RIVAL} cannot read {case.file}.")
        with tempfile.TemporaryDirectory() as folder:
            starts = _Starts(Workload(case, path, Path(folder)), Path(folder), arguments.since)
            for threads in arguments.threads:
                for title, row in starts.rows(threads, arguments.backend, arguments.rounds).items():
                    tables[title].append(row)
    return tables


class _Starts:
    """Starts processes that each load one model, and run it once."""

    def __init__(self, workload: Workload, folder: Path, commit: str | None) -> None:
        self._workload, self._folder, self._feeds = workload, folder, folder / "inputs.npz"
        np.savez(self._feeds, allow_pickle=False, **workload.inputs)
        self._expected = workload.reference_outputs()
        self._earlier = {f"Foveal {commit}": source_at(commit, folder / "old")} if commit else {}
        for source in self._earlier.values():
            compileall.compile_dir(source, quiet=2)

    def rows(self, threads: int, backends: list[str], rounds: int) -> dict[str, Row]:
        """The cold row, the warm one, and any against an earlier commit, by their tables' titles.

        Each round starts the rivals, then Foveal with an empty cache, then Foveal with that cache.
        """
        own, samples = own_contenders(backends), defaultdict[tuple[str, str], list[float]](list)
        self._seconds(_ONNX_RUNTIME, threads, "", self._folder)  # Reads its files into memory.
        for _ in range(rounds):
            seconds = self._seconds(_ONNX_RUNTIME, threads, "", self._folder)
            for state in (_COLD, _WARM):
                samples[state, RIVAL].append(seconds)
            for name, source in self._earlier.items():
                with tempfile.TemporaryDirectory(dir=self._folder) as cache:
                    seconds = self._seconds(_FOVEAL, threads, backends[0], Path(cache), source)
                    samples[_COLD, name].append(seconds)
            for name, backend in own.items():
                with tempfile.TemporaryDirectory(dir=self._folder) as cache:
                    for state in (_COLD, _WARM):
                        seconds = self._seconds(_FOVEAL, threads, backend, Path(cache))
                        samples[state, name].append(seconds)

        def row(state: str, rival: str) -> Row:
            medians = {name: statistics.median(samples[state, name]) for name in (rival, *own)}
            return Row(self._workload.case.name, threads, list(own), [rival], medians)

        earlier = {f"{_COLD}, against {name}": row(_COLD, name) for name in self._earlier}
        return {state: row(state, RIVAL) for state in (_COLD, _WARM)} | earlier

    def _seconds(
        self, engine: str, threads: int, backend: str, cache: Path, source: Path | None = None
    ) -> float:
        given = self._workload.path, self._feeds, threads, backend
        command = [sys.executable, "-c", _SCRIPT.format(engine), *map(str, given)]
        environment = os.environ | {name: str(cache / name) for name in _CACHES}
        environment |= {"FOVEAL_CACHE_LIMIT": "", "ORT_DISABLE_TELEMETRY": "1"}
        environment |= {"PYTHONPATH": str(source)} if source else {}
        start = time.perf_counter()
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as child:
            assert child.stdout
            child.stdout.readline()
            seconds, answer = time.perf_counter() - start, child.stdout.read()
        if child.returncode:
            raise SystemExit(f"{backend or RIVAL} failed; see above.")
        outputs = dict(zip(self._expected, np.load(io.BytesIO(answer)).values(), strict=True))
        if not self._workload.error(outputs, self._expected) <= self._workload.tolerance:
            raise SystemExit(f"{backend or RIVAL} gave a wrong result.")
        return seconds
