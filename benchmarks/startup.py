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
from pathlib import Path

import numpy as np

import foveal as fv
from benchmarks.cases import CASES, chosen_by, declare_folders, locate
from benchmarks.report import Row, as_markdown
from benchmarks.workload import Workload

RIVAL = "ONNX Runtime"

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
"""A cold start finds the drivers' own caches empty too."""


def declare(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(suite=run)
    parser.add_argument("model", nargs="?", help="an ONNX file, or part of a name, in its place")
    declare_folders(parser)


def run(arguments: argparse.Namespace) -> dict[str, list[Row]]:
    case = chosen_by(arguments.model)[0] if arguments.model else CASES[0]
    if not case.file.lower().endswith(".onnx"):
        raise SystemExit(f"{RIVAL} cannot read {case.file}.")
    compileall.compile_dir(fv.__path__[0], quiet=2)  # As installing it would have.
    table = [["Engine", "Threads", "To the first result", f"Over {RIVAL}"]]
    with tempfile.TemporaryDirectory() as folder:
        starts = _Starts(Workload(case, locate(case, arguments), Path(folder)), Path(folder))
        for threads in arguments.threads:
            seconds = starts.medians(threads, arguments.backend, arguments.rounds)
            table += [
                [name, str(threads), f"{each * 1000:.0f} ms", f"{each / seconds[RIVAL]:.2f}x"]
                for name, each in seconds.items()
            ]
    print(f"\n## Start-up, {case.name}\n", *as_markdown(table), sep="\n")
    print("\nTimes are medians, and include starting Python and importing NumPy.")
    return {}


class _Starts:
    def __init__(self, workload: Workload, folder: Path) -> None:
        self._workload, self._folder, self._feeds = workload, folder, folder / "inputs.npz"
        np.savez(self._feeds, allow_pickle=False, **workload.inputs)
        self._expected = workload.reference_outputs()

    def medians(self, threads: int, backends: list[str], rounds: int) -> dict[str, float]:
        """Each round starts the rival, then Foveal in an empty folder, then again in that one."""
        samples: dict[str, list[float]] = {}
        self._seconds(_ONNX_RUNTIME, threads, "", self._folder)  # Reads its files into memory.
        for _ in range(rounds):
            times = {RIVAL: self._seconds(_ONNX_RUNTIME, threads, "", self._folder)}
            for backend in dict.fromkeys(backends):
                with tempfile.TemporaryDirectory(dir=self._folder) as cache:
                    for state in ("cold", "warm"):
                        seconds = self._seconds(_FOVEAL, threads, backend, Path(cache))
                        times[f"Foveal on {backend}, {state}"] = seconds
            for name, seconds in times.items():
                samples.setdefault(name, []).append(seconds)
        return {name: statistics.median(each) for name, each in samples.items()}

    def _seconds(self, engine: str, threads: int, backend: str, cache: Path) -> float:
        given = self._workload.path, self._feeds, threads, backend
        command = [sys.executable, "-c", _SCRIPT.format(engine), *map(str, given)]
        environment = os.environ | {name: str(cache / name) for name in _CACHES}
        environment |= {"FOVEAL_CACHE_LIMIT": "", "ORT_DISABLE_TELEMETRY": "1"}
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
