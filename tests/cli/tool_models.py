"""Small models for the tools to look into."""

import numpy as np
import onnx
from formats.onnx_models import declared, float_output, graph_model
from onnx.helper import make_node

from foveal.backends.protocol import Refused
from foveal.backends.reference import ReferenceBackend

X = np.zeros((4, 16), np.float32)


def save(path, nodes, constants=(), taken="x", given="y", example=X):
    onnx.save(
        graph_model(nodes, [declared(taken, example)], [float_output(given)], constants), path
    )
    return path


def residual_blocks(path, count, taken="x", given="y"):
    """Each block is three kernels, the last of which also reads the block's input."""
    weights = np.random.default_rng(0).standard_normal((16, 16), np.float32) / 8
    nodes, ends = [], [taken, *(f"end{n}" for n in range(1, count)), given]
    for n in range(count):
        steps = [
            ("MatMul", [ends[n], "w"], f"a{n}"),
            ("Relu", [f"a{n}"], f"b{n}"),
            ("MatMul", [f"b{n}", "w"], f"c{n}"),
            ("Sigmoid", [f"c{n}"], f"d{n}"),
            ("MatMul", [f"d{n}", "w"], f"e{n}"),
            ("Add", [f"e{n}", ends[n]], ends[n + 1]),
        ]
        nodes += [make_node(kind, read, [made], f"{kind}{made}") for kind, read, made in steps]
    return save(path, nodes, {"w": weights}, taken, given)


def make_reference_refuse(monkeypatch, operator, reason):
    plan = ReferenceBackend.plan

    def picky(self, group):
        return Refused(reason) if operator in group.operators else plan(self, group)

    monkeypatch.setattr(ReferenceBackend, "plan", picky)
