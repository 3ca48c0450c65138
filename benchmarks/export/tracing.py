"""Writes a PyTorch module as an ONNX file."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

TRACED: dict[str, Any] = {"dynamo": False, "opset_version": 17}
"""The options of the older exporter, which also takes recurrent layers and detectors whole."""


class Function(torch.nn.Module):  # type: ignore[misc]
    """A module whose forward pass is `function(network, *inputs)`."""

    def __init__(self, network: Any, function: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self.function = network, function

    def forward(self, *inputs: Any) -> Any:
        return self.function(self.network, *inputs)


def export(network: Any, example: Any, path: Path, **options: Any) -> None:
    options |= {"input_names": ["x"], "external_data": False, "verbose": False}
    torch.onnx.export(network.eval(), (example,), path, **options)


def export_with_random_weights(network: Any, example: Any, path: Path, **options: Any) -> None:
    """Exports a network in which every layer bears on the result, so that checking it means much.

    A new network's biases are zero and many of its scales nearly so, which an exporter would drop.
    """
    for name, parameter in network.named_parameters():
        if parameter.ndim == 1:
            parameter.uniform_(*((-0.1, 0.1) if name.endswith("bias") else (0.2, 0.6)))
    norms = [each for each in network.modules() if isinstance(each, torch.nn.BatchNorm2d)]
    network.eval()
    for norm in norms:
        norm.train().momentum = 1
    if norms:
        network(example)  # Fits their statistics, so that no layer's values die away.
    export(network, example, path, **options)


def first_output(network: Any) -> Any:
    return Function(network, lambda network, x: network(x)[0])
