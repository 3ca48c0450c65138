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
from benchmarks.cases import CASES, Case, Origin, chosen_by, declare_folders, locate
from benchmarks.report import Row, own_contenders
from benchmarks.workload import Workload
from foveal.backends.cpu.target import TARGET_VARIABLE
from foveal.tools.rivals import RIVALS, Inference, Rival, Tensors
from foveal.tools.turns import take_turns

ONNX_RIVALS = [rival for rival in RIVALS if ".onnx" in rival.suffixes]

_HELD_TO_AVX2 = "OpenVINO is held to AVX2 too; ONNX Runtime and LiteRT have no setting for that"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models", nargs="*", help="ONNX or TFLite files, or parts of the suite's names, to time"
    )
    parser.add_argument("--avx2", action="store_true", help="use no later instructions than AVX2")
    declare_folders(parser)


def run(arguments: argparse.Namespace) -> dict[str, list[Row]]:
    if arguments.avx2:
        os.environ.update({TARGET_VARIABLE: "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"})
    chosen = [case for word in arguments.models for case in chosen_by(word)] or CASES
    tables = time_cases(chosen, arguments, RIVALS)
    for rows in tables.values():
        rows[0].notes += [_HELD_TO_AVX2] * arguments.avx2
    return tables


def time_cases(
    cases: Sequence[Case], arguments: argparse.Namespace, rivals: Sequence[Rival]
) -> dict[str, list[Row]]:
    """The rows for the cases, under the titles of their tables."""
    tables: dict[str, list[Row]] = {}
    try:
        for case, path in {case: locate(case, arguments) for case in cases}.items():
            with tempfile.TemporaryDirectory() as folder:
                workload = Workload(case, path, Path(folder))
                for threads in arguments.threads:
                    print(f"{case.name}, threads: {threads}", file=sys.stderr)
                    row = _measure(workload, threads, rivals, arguments)
                    tables.setdefault(case.table, []).append(row)
    except fv.FovealError as error:
        raise SystemExit(str(error)) from None
    return tables


def time_models(models: Mapping[str, onnx.ModelProto], arguments: argparse.Namespace) -> list[Row]:
    """The rows for models that a suite has made, each under its name."""
    with tempfile.TemporaryDirectory() as folder:
        cases = [Case(str(Path(folder, f"{name}.onnx")), Origin.CALLER) for name in models]
        for case, model in zip(cases, models.values(), strict=True):
            onnx.save(model, case.file)
        (rows,) = time_cases(cases, arguments, ONNX_RIVALS).values()
    return rows


def _measure(
    workload: Workload, threads: int, rivals: Sequence[Rival], arguments: argparse.Namespace
) -> Row:
    own = own_contenders(arguments.backend)
    row = Row(workload.case.name, threads, list(own), [rival.name for rival in rivals])
    contenders = _prepared(rivals, workload, threads, row.notes)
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
        except fv.FovealError as error:
            row.notes.append(f"{row.case}: {name} cannot run it: {error}")
    times = take_turns(contenders, arguments.rounds)
    row.seconds = {name: seconds / workload.case.batch for name, seconds in times.items()}
    return row


def _prepared(
    rivals: Sequence[Rival], workload: Workload, threads: int, notes: list[str]
) -> dict[str, Inference]:
    """The rivals that run the model, ready to. It adds to `notes` why any other does not."""
    ready = {}
    for rival in rivals:
        path = workload.file_for(rival) if rival.version else None
        if obstacle := rival.obstacle(path):
            notes.append(obstacle)
            continue
        assert path
        if path != workload.path:
            notes.append(f"{rival.name} runs the float exports as translated to TFLite")
        try:
            with rival.reporting_failures():
                infer = rival.prepare(path, workload.inputs, threads)
                infer()
        except fv.UnsupportedError as error:
            notes.append(f"{workload.case.name}: {error}")
        else:
            ready[rival.name] = infer
    return ready
