"""Peak memory on ResNet-50 and on 4,096 tokens, with a process for each engine. It needs Linux."""

from __future__ import annotations

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.cases import CASES, RESNET_50, Case, Origin, chosen_by, declare_folders, locate
from benchmarks.networks import ONNX_RIVALS
from benchmarks.report import Listing
from benchmarks.workload import Workload
from foveal.tools.rivals import RIVALS

_LONG_ENCODER = Case("long_encoder.onnx", Origin.EXPORT, title="a BERT of 4,096 tokens")


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", help="a file, or part of a name, in their place")
    declare_folders(parser)


def run(arguments: argparse.Namespace) -> dict[str, Listing]:
    cases = [RESNET_50, _LONG_ENCODER]
    if arguments.model:
        cases = chosen_by(arguments.model, (*CASES, _LONG_ENCODER))[:1]
    return {f"Peak resident memory, {case.name}": _measure(case, arguments) for case in cases}


def _measure(case: Case, arguments: argparse.Namespace) -> Listing:
    table = [["Engine", "Threads", "Before loading", "Peak", "For the model"]]
    with tempfile.TemporaryDirectory() as folder:
        workload = Workload(case, locate(case, arguments), Path(folder))
        # Only convolutional networks are translated to TFLite.
        readers = ONNX_RIVALS if case is _LONG_ENCODER else RIVALS
        rivals = [rival for rival in readers if rival.version]
        files = {rival.name: path for rival in rivals if (path := workload.file_for(rival))}
        files["Foveal"] = workload.path
        answer, expected = Path(folder, "answer"), None
        for threads in arguments.threads:
            for name, path in files.items():
                command = [sys.executable, "-m", "benchmarks.footprint", str(answer)]
                request = pickle.dumps((name, path, workload.inputs, threads))
                # A first start, with nothing in the cache, needs the most.
                cold = os.environ | {"FOVEAL_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
                subprocess.run(command, input=request, env=cold, check=True)
                fixed, peak, outputs = pickle.loads(answer.read_bytes())
                expected = expected or outputs
                if not workload.error(outputs, expected) <= workload.tolerance:
                    raise SystemExit(f"{name} and {next(iter(files))} give different results.")
                sizes = (f"{size / 2**20:.0f} MiB" for size in (fixed, peak, peak - fixed))
                table.append([name, str(threads), *sizes])
    note = "Before loading, an engine's libraries are imported, and Foveal has started LLVM."
    return Listing(table, note)
