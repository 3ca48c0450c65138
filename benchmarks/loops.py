"""A Scan and a Loop of 4,000 small steps, against ONNX Runtime and OpenVINO."""

from __future__ import annotations

import argparse

import numpy as np
import onnx
from onnx import numpy_helper

from benchmarks import networks
from benchmarks.cases import declare_folders
from benchmarks.report import Row

STEPS, UNITS = 4000, 32

_STATE, _SEQUENCE = f"float[1, {UNITS}]", f"float[{STEPS}, 1, {UNITS}]"
_CELL = "product = MatMul(old, w)  sum = Add(product, given)  new = Tanh(sum)  row = Identity(new)"

LOOPS = {
    "Scan": f"""last, rows = Scan(first, x) <num_scan_inputs = 1,
        body = step ({_STATE} old, {_STATE} given) => ({_STATE} new, {_STATE} row) {{
            {_CELL}
        }}>""",
    "Loop": f"""last, rows = Loop(count, yes, first) <
        body = step (int64 i, bool go, {_STATE} old) => (bool on, {_STATE} new, {_STATE} row) {{
            given = Gather(x, i)  {_CELL}
            greatest = ReduceMax<keepdims = 0>(new)  on = Less(greatest, two)
        }}>""",
}


def declare(parser: argparse.ArgumentParser) -> None:
    declare_folders(parser)


def run(arguments: argparse.Namespace) -> dict[str, list[Row]]:
    models = {name: _model_of(node) for name, node in LOOPS.items()}
    return {"Loops": networks.time_models(models, arguments)}


def _model_of(node: str) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 17]>
        loop ({_STATE} first, {_SEQUENCE} x) => ({_SEQUENCE} rows, {_STATE} last)
        <int64 count = {{{STEPS}}}, bool yes = {{1}}, float two = {{2}}> {{ {node} }}""")
    weights = np.random.default_rng(0).uniform(-1, 1, (UNITS, UNITS)) / UNITS**0.5
    model.graph.initializer.append(numpy_helper.from_array(weights.astype(np.float32), "w"))
    return model
