"""Classifiers against `torch.compile` in a CUDA graph. Needs torch, timm and onnx."""

from __future__ import annotations

import copy
import io
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import timm
import torch

import foveal as fv
from benchmarks.gpu.contest import Contest, is_wanted
from foveal.core.dtypes import Array

RIVAL = "torch.compile"
VERSIONS = {"PyTorch": str(torch.__version__)}

NETWORKS = {"MobileNetV2": "mobilenetv2_100", "ResNet-50": "resnet50"}
BATCHES = (1, 32)
PRECISIONS = ("float16", "float32")

_FLOAT32_TOLERANCE = 1e-3
_ERRORS_OF_THE_RIVAL = 2
"""Halves round differently in every engine, so Foveal may stray this many times as far."""

# Otherwise "float32" would round its operands to ten bits.
torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


def tables(names: Sequence[str]) -> dict[str, Iterable[Contest]]:
    cases = itertools.product(PRECISIONS, NETWORKS, BATCHES)
    named = {"{1}, batch {2}, {0}".format(*case): case for case in cases}
    contests = (_contest(name, *case) for name, case in named.items() if is_wanted(name, names))
    return {"Networks": contests}


def _network(name: str) -> Any:
    """A network with random weights, and norms fitted so that no layer's values die away."""
    torch.manual_seed(0)
    network = timm.create_model(NETWORKS[name]).cuda()
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
            torch.nn.init.uniform_(module.weight, 0.2, 0.6)
            torch.nn.init.uniform_(module.bias, 0, 0.6)
    with torch.no_grad():
        network.train()(torch.randn(8, 3, 224, 224).cuda())
    return network.eval().requires_grad_(False)


def _captured(network: Any, x: Any, precision: str) -> tuple[Any, Any]:
    """A CUDA graph, and the tensor that it fills."""
    form = {"dtype": getattr(torch, precision), "memory_format": torch.channels_last}
    compiled, x = torch.compile(copy.deepcopy(network).to(**form), dynamic=False), x.to(**form)
    for _ in range(3):
        compiled(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = compiled(x)
    graph.operands = compiled, x  # It holds only their addresses.
    graph.replay()
    return graph, result


def _contest(name: str, precision: str, network_name: str, batch: int) -> Contest:
    network, x = _network(network_name), torch.randn(batch, 3, 224, 224).cuda()
    expected = network(x).cpu().numpy()

    def error(found: Array) -> float:
        return float(np.abs(found - expected).max() / np.abs(expected).max())

    torch.onnx.export(network, (x,), exported := io.BytesIO(), dynamo=False)
    model = fv.load(exported.getvalue(), backends="opencl", precision=precision, fallback=False)
    given = fv.to_device(x.cpu().numpy(), "opencl")
    graph, result = _captured(network, x, precision)
    rival_error = error(result.cpu().numpy())
    return Contest(
        name,
        model,
        [given],
        graph.replay,
        torch.cuda.synchronize,
        error(np.asarray(model(given))),
        max(_FLOAT32_TOLERANCE, _ERRORS_OF_THE_RIVAL * rival_error),
        {"Rival's error": f"{rival_error:.2g}", "Launches": str(len(model.explain().kernels))},
    )
