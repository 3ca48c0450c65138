"""Shows how the generated kernels of some models and chains differ between two commits.

A refactoring that changes none of them has changed no kernel's result or speed.
"""

from __future__ import annotations

import argparse
import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import foveal as fv
from benchmarks.cases import declare_folders
from benchmarks.commits import ROOT, source_at
from benchmarks.vision import chains

_OPEN_EXTENTS = (64, 96)
"""A model whose file leaves axes open is planned with each of these in turn."""

_GRAY, _RGB = np.zeros((1080, 1920), np.uint8), np.zeros((1080, 1920, 3), np.uint8)
_CHAINS: dict[Any, list[Any]] = {
    chains.edges: [_RGB],
    chains.unsharp_mask: [_RGB],
    chains.morphological_gradient: [_GRAY],
    chains.harris_from_colour: [_RGB],
    chains.network_input: [np.zeros((1620, 1920), np.uint8)],
    chains.motion_mask: [_GRAY, _GRAY.copy()],
}


def _plan_of(path: Path) -> Any:
    model = fv.load(path)
    for extent in _OPEN_EXTENTS:
        shapes = [
            [n or (extent if axis else 1) for axis, n in enumerate(s.shape)] for s in model.inputs
        ]
        plan = model.explain(*map(np.zeros, shapes, (spec.dtype for spec in model.inputs)))
    return plan


def _cases(arguments: argparse.Namespace) -> Iterator[tuple[str, Callable[[], Any]]]:
    for chain, inputs in _CHAINS.items():
        yield chain.__wrapped__.__name__, functools.partial(chain.explain, *inputs)
    for folder in (arguments.shared / "models", arguments.exports):
        for path in sorted([*folder.glob("*.onnx"), *folder.glob("*.tflite")]):
            yield path.name, functools.partial(_plan_of, path)


def _write_kernels(arguments: argparse.Namespace) -> None:
    """Writes each case's kernels, through the public interface alone so that any commit works."""
    for backend in arguments.backend or ["cpu"]:
        for name, explain in _cases(arguments):
            if not any(word in name for word in arguments.only or [""]):
                continue
            try:
                with fv.options(backends=[backend], threads=2):
                    kernels = explain().kernels
                text = "".join(f"### {', '.join(k.operators)}\n{k.source}\n" for k in kernels)
            except fv.FovealError as error:
                text = f"{type(error).__name__}: {error}\n"
            (arguments.into / f"{name}.{backend}").write_text(text)


def _start_writing(commit: str | None, folder: Path) -> subprocess.Popen[bytes]:
    """Starts `_write_kernels` in a process that imports a commit's package, or the tree's."""
    folder.mkdir()
    source = source_at(commit, folder.with_suffix(".tree")) if commit else ROOT / "src"
    paths = os.pathsep.join(map(str, (source, ROOT)))
    settings = {"PYTHONPATH": paths, "FOVEAL_CACHE_DIR": str(folder.with_suffix(".cache"))}
    command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--into", str(folder)]
    return subprocess.Popen(command, env=os.environ | settings)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernel_diff", description=__doc__)
    parser.add_argument("old", nargs="?", default="HEAD", help="a commit (default: %(default)s)")
    parser.add_argument("new", nargs="?", help="a commit (default: the working tree)")
    parser.add_argument("--backend", action="append", help="may be repeated (default: cpu)")
    parser.add_argument("--only", action="append", help="part of a case's name; may be repeated")
    parser.add_argument("--stat", action="store_true", help="list the cases that differ, no more")
    parser.add_argument("--into", type=Path, help=argparse.SUPPRESS)
    declare_folders(parser)
    arguments = parser.parse_args()
    if arguments.into:
        _write_kernels(arguments)
        return
    with tempfile.TemporaryDirectory() as folder:
        sides = {"old": arguments.old, "new": arguments.new}
        writers = [_start_writing(commit, Path(folder, side)) for side, commit in sides.items()]
        if any([writer.wait() for writer in writers]):  # noqa: C419
            raise SystemExit("The kernels could not be generated; see above.")
        style = "--stat" if arguments.stat else "--patch"
        command = ["git", "--no-pager", "diff", "--no-index", style, *sides]
        if status := subprocess.call(command, cwd=folder):
            raise SystemExit(status)
        print(f"The kernels of {len(list(Path(folder, 'new').iterdir()))} cases are the same.")


if __name__ == "__main__":
    main()
