"""Quantized model files against the `cpu` back end, whose results they must equal."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

import foveal as fv
from benchmarks.gpu.contest import Contest

RIVAL = "Foveal cpu"
VERSIONS: dict[str, str] = {}


def tables(names: Sequence[str]) -> dict[str, Iterable[Contest]]:
    return {"Quantized models": (_contest(Path(name)) for name in names)}


def _contest(path: Path) -> Contest:
    model, on_cpu = (fv.load(path, backends=name, fallback=False) for name in ("opencl", "cpu"))
    (spec,) = model.inputs
    shape = [extent or 1 for extent in spec.shape]
    x = np.random.default_rng(0).integers(0, 256, shape).astype(spec.dtype)
    given, kernels = fv.to_device(x, "opencl"), model.explain(x).kernels
    return Contest(
        path.name,
        model,
        [given],
        lambda: on_cpu(x),
        lambda: None,
        float(np.abs(np.asarray(model(given)).astype(np.float64) - on_cpu(x)).max()),
        0,
        {"Launches": str(len(kernels))},
    )
