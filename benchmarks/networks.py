"""Whole networks, against ONNX Runtime, LiteRT and OpenVINO."""

from __future__ import annotations

import argparse
import functools
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import foveal as fv
from benchmarks.engines import RIVALS, Inference, Tensors
from benchmarks.report import Row
from benchmarks.timer import take_turns
from benchmarks.workload import Workload

_EXPORTS = ("mobilenetv2_100.onnx", "resnet18.onnx")
_SHARED_MODELS = ("tf2_mobilenet_v2_1.0_224_ptq.tflite", "mobilenet_v2_1.0_224_quant.tflite")


def declare(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(suite=run)
    parser.add_argument(
        "models", nargs="*", type=Path, help="ONNX or TFLite files, in place of the standard suite"
    )
    parser.add_argument(
        "--exports",
        type=Path,
        default="build/onnx",
        help="the folder of float ONNX exports (default: %(default)s)",
    )
    parser.add_argument(
        "--shared",
        type=Path,
        default="../shared",
        help="the folder of test data (default: %(default)s)",
    )


def run(arguments: argparse.Namespace) -> dict[str, list[Row]]:
    rows = []
    for path in arguments.models or _standard_suite(arguments.exports, arguments.shared):
        try:
            workload = Workload(path)
        except fv.FovealError as error:
            raise SystemExit(f"{path.name}: {error}") from None
        for threads in arguments.threads:
            print(f"{path.name}, threads: {threads}", file=sys.stderr)
            rows.append(_measure(workload, threads, arguments.backend, arguments.rounds))
    return {"Networks": rows}


def _standard_suite(exports: Path, shared: Path) -> list[Path]:
    if not (shared / "models").is_dir():
        raise SystemExit(f"No models in {shared}. Give --shared, or the paths of other models.")
    if not all((exports / name).is_file() for name in _EXPORTS):
        raise SystemExit(
            f"{exports} must hold {' and '.join(_EXPORTS)}. Give their folder with --exports, or "
            "make them where torch, torchvision, timm, onnx and onnxscript are installed:\n"
            f"    python {shared / 'tools' / 'export_timm.py'} {exports}"
        )
    return [exports / n for n in _EXPORTS] + [shared / "models" / n for n in _SHARED_MODELS]


def _measure(workload: Workload, threads: int, backends: Sequence[str], rounds: int) -> Row:
    own = {f"Foveal {backend}": backend for backend in backends}
    row = Row(workload.path.stem, threads, list(own), [rival.name for rival in RIVALS])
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
    row.seconds = take_turns(contenders, rounds)
    return row


def _rivals(workload: Workload, row: Row) -> dict[str, Inference]:
    """Those that run the model. The row's notes account for every one."""
    ready = {}
    for rival in RIVALS:
        try:
            row.notes.append(f"{rival.name} is version {metadata.version(rival.package)}")
        except metadata.PackageNotFoundError:
            row.notes.append(f"{rival.name} is not installed: pip install {rival.package}")
            continue
        if workload.path.suffix.lower() not in rival.suffixes:
            row.notes.append(f"{rival.name} reads only {' and '.join(rival.suffixes)} files")
            continue
        try:
            infer = rival.prepare(workload.path, workload.inputs, row.threads)
            infer()
        except Exception as error:  # Each engine has its own types of error.
            reason = " ".join(str(error).split())
            row.notes.append(f"{row.case}: {rival.name} cannot run it: {reason:.200}")
        else:
            ready[rival.name] = infer
    return ready
