"""A bidirectional LSTM of 2 layers, 256 units and 200 steps, against ONNX Runtime and OpenVINO."""

from __future__ import annotations

import argparse

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks import networks
from benchmarks.cases import declare_folders
from benchmarks.report import Row

LAYERS, UNITS, STEPS = 2, 256, 200
BATCHES = (1, 8, 32)


def declare(parser: argparse.ArgumentParser) -> None:
    declare_folders(parser)


def run(arguments: argparse.Namespace) -> dict[str, list[Row]]:
    models = {f"BiLSTM, batch {batch}": bilstm(batch) for batch in BATCHES}
    return {"Recurrent layers": networks.time_models(models, arguments)}


def bilstm(batch: int, steps: int | str = STEPS) -> onnx.ModelProto:
    """The model, laid out as PyTorch exports it, with weights in the range that it starts from."""
    random, gates = np.random.default_rng(0), 4 * UNITS
    nodes, constants = [], {"joined": np.array([0, 0, -1])}
    for n in range(LAYERS):
        inputs = 2 * UNITS if n else UNITS
        shapes = {f"w{n}": (2, gates, inputs), f"r{n}": (2, gates, UNITS), f"b{n}": (2, 2 * gates)}
        for name, shape in shapes.items():
            constants[name] = (random.uniform(-1, 1, shape) / UNITS**0.5).astype(np.float32)
        nodes += [
            helper.make_node(
                "LSTM", [f"x{n}", *shapes], [f"y{n}"], direction="bidirectional", hidden_size=UNITS
            ),
            helper.make_node("Transpose", [f"y{n}"], [f"sides{n}"], perm=[0, 2, 1, 3]),
            helper.make_node("Reshape", [f"sides{n}", "joined"], [f"x{n + 1}"]),
        ]
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [steps, batch, width])
        for name, width in (("x0", UNITS), (f"x{LAYERS}", 2 * UNITS))
    )
    weights = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "BiLSTM", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)
