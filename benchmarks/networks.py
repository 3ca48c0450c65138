"""Whole networks, against ONNX Runtime, LiteRT and OpenVINO."""

from __future__ import annotations

import argparse
import functools
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx

import foveal as fv
from benchmarks.cases import CASES, chosen_by, declare_folders, locate
from benchmarks.report import Row
from benchmarks.workload import Workload
from foveal.backends.cpu.target import TARGET_VARIABLE
from foveal.tools.rivals import RIVALS, Inference, Tensors
from foveal.tools.turns import take_turns

_HELD_TO_AVX2 = "OpenVINO is held to AVX2 too; ONNX Runtime and LiteRT have no setting for that"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(suite=run)
    parser.add_argument(
        "models", nargs="*", help="ONNX or TFLite files, or parts of the suite's names, to time"
    )
    parser.add_argument("--avx2", action="store_true", help="use no later instructions than AVX2")
    declare_folders(parser)


def run(arguments: argparse.Namespace) -> dict[str, list[Row]]:
    if arguments.avx2:
        os.environ.update({TARGET_VARIABLE: "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"})
    chosen = [case for word in arguments.models for case in chosen_by(word)] or CASES
    tables: dict[str, list[Row]] = {}
    try:
        for case, path in {case: locate(case, arguments) for case in chosen}.items():
            with tempfile.TemporaryDirectory() as folder:
                workload = Workload(case, path, Path(folder))
                for threads in arguments.threads:
                    print(f"{case.name}, threads: {threads}", file=sys.stderr)
                    row = _measure(workload, threads, arguments.backend, arguments.rounds)
                    row.notes += [_HELD_TO_AVX2] * arguments.avx2
                    tables.setdefault(case.table, []).append(row)
    except fv.FovealError as error:
        raise SystemExit(str(error)) from None
    return tables


def time_models(models: Mapping[str, onnx.ModelProto], arguments: argparse.Namespace) -> list[Row]:
    """The rows for models that a suite has made, each under its name."""
    with tempfile.TemporaryDirectory() as folder:
        arguments.models = [str(Path(folder, f"{name}.onnx")) for name in models]
        for path, model in zip(arguments.models, models.values(), strict=True):
            onnx.save(model, path)
        (rows,) = run(arguments).values()
    return rows


def _measure(workload: Workload, threads: int, backends: Sequence[str], rounds: int) -> Row:
    own = {f"Foveal {backend}": backend for backend in backends}
    row = Row(workload.case.name, threads, list(own), [rival.name for rival in RIVALS])
    contenders = _rivals(workload, row)
    oracle = next(iter(contenders), "Foveal reference")
    expected = contenders.get(oracle, workload.reference_outputs)()

    def agrees(name: str, outputs: Tensors) -> bool:
        error = workload.error(outputs, expected)
        if not error <= workload.tolerance:
            row.notes.append(f"{row.case}: {name} differs from {oracle} by {error:.2g}")
        return error <= workload.tolerance

    for name, infer in contenders.items():
        agrees(name, infer())  # A rival is timed either way: dropping it would flatter Foveal.
    for name, backend in own.items():
        try:
            model = fv.load(workload.path, backends=backend, fallback=False, threads=threads)
            if agrees(name, model.run(workload.inputs)):
                contenders[name] = functools.partial(model.run, workload.inputs)
            devices = {kernel.device for kernel in model.explain(workload.inputs).kernels}
            row.notes += [f"{name} ran on {device}" for device in devices]
        except fv.FovealError as error:
            row.notes.append(f"{row.case}: {name} cannot run it: {error}")
    times = take_turns(contenders, rounds)
    row.seconds = {name: seconds / workload.case.batch for name, seconds in times.items()}
    return row


def _rivals(workload: Workload, row: Row) -> dict[str, Inference]:
    """Those that run the model. The row's notes account for every one."""
    ready = {}
    for rival in RIVALS:
        if rival.version:
            row.notes.append(f"{rival.name} is version {rival.version}")
        path = workload.file_for(rival) if rival.version else None
        if obstacle := rival.obstacle(path):
            row.notes.append(obstacle)
            continue
        assert path
        if path != workload.path:
            row.notes.append(f"{rival.name} runs the float exports as translated to TFLite")
        try:
            with rival.reporting_failures():
                infer = rival.prepare(path, workload.inputs, row.threads)
                infer()
        except fv.UnsupportedError as error:
            row.notes.append(f"{row.case}: {error}")
        else:
            ready[rival.name] = infer
    return ready
