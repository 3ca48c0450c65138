"""Whole models whose shapes depend on their data, against ONNX Runtime."""

from __future__ import annotations

import argparse

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks import networks
from benchmarks.cases import Case, Origin, declare_folders, matching
from benchmarks.report import Row
from foveal.tools.rivals import RIVALS, Tensors

_TABLE = "Irregular models"


def _sentence() -> Tensors:
    """Kokoro's inputs: 30 phonemes between two pads, and a voice of seeded noise."""
    random = np.random.default_rng(0)
    return {
        "input_ids": np.pad(random.integers(43, 157, 30), 1)[None],
        "style": random.normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }


def _steady_phases(model: onnx.ModelProto) -> None:
    """Moves the results of Kokoro's STFT away from zero, by one more `Add`.

    The model takes their phases, which near zero are rounding noise. ONNX Runtime then differs
    from itself by half, with its optimisations on and off, and nothing could be checked.
    """
    nodes = model.graph.node
    (place,) = (place for place, node in enumerate(nodes) if node.op_type == "STFT")
    spectrum, nodes[place].output[0] = nodes[place].output[0], "unshifted"
    model.graph.initializer.append(numpy_helper.from_array(np.array(2, np.float32), "shift"))
    nodes.insert(place + 1, helper.make_node("Add", ["unshifted", "shift"], [spectrum]))


def _noise() -> Tensors:
    """An image like the one to which the detector's statistics were fitted, so it finds boxes."""
    return {"x": np.random.default_rng(0).random((1, 3, 320, 320), np.float32)}


CASES = (
    Case(
        "faster_rcnn.onnx",
        Origin.EXPORT,
        _TABLE,
        title="Faster R-CNN, 320x320",
        inputs=_noise,
        tolerance=1e-3,
    ),
    Case(
        "onnx-community/Kokoro-82M-v1.0-ONNX:onnx/model.onnx",
        Origin.HUB,
        _TABLE,
        title="Kokoro, 30 phonemes",
        inputs=_sentence,
        tolerance=0.05,  # Its sines are of phases that sum over the whole sentence.
        edit=_steady_phases,
    ),
)


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", help="time only the cases whose name has one of these")
    declare_folders(parser)


def run(arguments: argparse.Namespace) -> dict[str, list[Row]]:
    return networks.time_cases(matching(CASES, arguments.names), arguments, RIVALS[:1])
