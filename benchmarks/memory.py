"""Peak memory on ResNet-50, with each engine in a process of its own. It needs Linux."""

from __future__ import annotations

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.cases import RESNET_50, chosen_by, declare_folders, locate
from benchmarks.report import Listing
from benchmarks.workload import Workload
from foveal.tools.rivals import RIVALS


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", help="a file, or part of a name, in its place")
    declare_folders(parser)


def run(arguments: argparse.Namespace) -> dict[str, Listing]:
    case = chosen_by(arguments.model)[0] if arguments.model else RESNET_50
    table = [["Engine", "Threads", "Before loading", "Peak", "For the model"]]
    with tempfile.TemporaryDirectory() as folder:
        workload = Workload(case, locate(case, arguments), Path(folder))
        rivals = [rival for rival in RIVALS if rival.version]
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
    return {f"Peak resident memory, {case.name}": Listing(table, note)}
