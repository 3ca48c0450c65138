"""The networks that are timed, and where their files come from."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Protocol, TypeVar

import onnx
from onnx import numpy_helper

from foveal.tools.rivals import Tensors
from foveal.zoo.hub import fetch

SUITE, OTHERS, BATCHES = "Networks", "Other networks", "Batches, in time per image"


class Origin(Enum):
    """Where a model's file is: among the exports or the test data, on the Hub, or at a path."""

    EXPORT = auto()
    SHARED = auto()
    HUB = auto()
    CALLER = auto()


@dataclass(frozen=True)
class Case:
    """A network to time, and how to feed it."""

    file: str
    origin: Origin
    table: str = SUITE
    photo: str = "chelsea"
    """The name of a photo of scikit-image's, with something in it for the network to find."""
    batch: int = 1
    tokens: int = 1
    """The extent of any other axis that the file leaves open."""
    title: str = ""
    in_float16: bool = False
    """Whether the file is converted first, as ONNX Runtime's tools do it."""
    finds_keypoints: bool = False
    """Whether its output is rows of y, x and a score."""
    inputs: Callable[[], Tensors] | None = None
    """What makes its inputs, where a photo or noise would not do."""
    tolerance: float | None = None
    """The relative difference that is allowed, if not the usual one for its types."""
    edit: Callable[[onnx.ModelProto], None] | None = None
    """What changes the model first, for every engine."""

    @property
    def name(self) -> str:
        return (self.title or Path(self.file).stem) + f", batch {self.batch}" * (self.batch > 1)


class _Named(Protocol):
    @property
    def name(self) -> str: ...


_AnyCase = TypeVar("_AnyCase", bound=_Named)

MOBILENET_V2 = Case("mobilenetv2_100.onnx", Origin.EXPORT)
RESNET_50 = Case("resnet50.onnx", Origin.EXPORT)

CASES = (
    MOBILENET_V2,
    Case("resnet18.onnx", Origin.EXPORT),
    RESNET_50,
    Case("tf2_mobilenet_v2_1.0_224_ptq.tflite", Origin.SHARED),
    Case("mobilenet_v2_1.0_224_quant.tflite", Origin.SHARED),
    Case("deeplabv3.tflite", Origin.SHARED),
    Case("face_detection_short_range.tflite", Origin.SHARED, photo="astronaut"),
    Case(
        "movenet_single_pose_lightning_ptq.tflite",
        Origin.SHARED,
        photo="astronaut",
        finds_keypoints=True,
    ),
    Case("version-RFB-320.onnx", Origin.SHARED, photo="astronaut"),
    Case("vww_96_int8.tflite", Origin.SHARED, photo="astronaut"),
    Case(
        "Xenova/all-MiniLM-L6-v2:onnx/model.onnx",
        Origin.HUB,
        OTHERS,
        tokens=128,
        title="MiniLM, 128 tokens",
    ),
    Case(
        "Xenova/all-MiniLM-L6-v2:onnx/model.onnx",
        Origin.HUB,
        OTHERS,
        tokens=128,
        title="MiniLM, float16",
        in_float16=True,
    ),
    Case(
        "Xenova/all-MiniLM-L6-v2:onnx/model_quantized.onnx",
        Origin.HUB,
        OTHERS,
        tokens=128,
        title="MiniLM, quantized",
    ),
    Case("mobilenetv2_100_qdq_int8.onnx", Origin.SHARED, OTHERS),
    Case("mobilenetv2_100.onnx", Origin.EXPORT, BATCHES, batch=10),
    Case("resnet18.onnx", Origin.EXPORT, BATCHES, batch=10),
    Case("mobilenetv2_100_qdq_int8.onnx", Origin.SHARED, BATCHES, batch=10),
)


def declare_folders(parser: argparse.ArgumentParser) -> None:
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


def matching(cases: Sequence[_AnyCase], words: Sequence[str]) -> list[_AnyCase]:
    """The cases with any of the words in their name, or all of them if there are no words."""
    words = [word.lower() for word in words] or [""]
    if chosen := [case for case in cases if any(word in case.name.lower() for word in words)]:
        return chosen
    names = "; ".join(case.name for case in cases)
    raise SystemExit(f"{' or '.join(words)} is part of none of these names: {names}")


def chosen_by(word: str, cases: Sequence[Case] = CASES) -> list[Case]:
    """The case for a file at this path, or else the cases with this in their name."""
    return [Case(word, Origin.CALLER)] if Path(word).is_file() else matching(cases, [word])


def locate(case: Case, folders: argparse.Namespace) -> Path:
    """The path of a case's file. If it is missing, this exits and says how to get it."""
    if case.origin is Origin.HUB:
        return fetch(*case.file.split(":"))
    places = {Origin.EXPORT: folders.exports, Origin.SHARED: folders.shared / "models"}
    path: Path = places.get(case.origin, Path()) / case.file
    if path.is_file():
        return path
    if case.origin is Origin.SHARED:
        raise SystemExit(f"{path} is missing. Give --shared, or the paths of other models.")
    raise SystemExit(
        f"{folders.exports} must hold {case.file}. Give its folder with --exports, or make it "
        "where the packages that docs/performance.md lists are installed:\n"
        f"    python -m benchmarks.export {folders.exports} {case.file}"
    )


def converted_to_float16(path: Path, folder: Path) -> Path:
    """A copy of an ONNX file, whose inputs and outputs keep their types."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = convert_float_to_float16(onnx.load(path), keep_io_types=True)
    onnx.save(model, copy := folder / f"{path.stem}_float16.onnx")
    return copy


def edited(path: Path, edit: Callable[[onnx.ModelProto], None], folder: Path) -> Path:
    """A copy of an ONNX file, as `edit` has changed it."""
    edit(model := onnx.load(path))
    onnx.save(model, copy := folder / path.name)
    return copy


def open_batch(model: onnx.ModelProto) -> None:
    """Makes a model take any batch, though it was exported for one image."""
    graph = model.graph
    del graph.value_info[:]
    for end in (*graph.input, *graph.output):
        end.type.tensor_type.shape.dim[0].dim_param = "batch"
    shapes = {node.input[1] for node in graph.node if node.op_type == "Reshape"}
    for tensor in graph.initializer:
        if tensor.name in shapes and (shape := numpy_helper.to_array(tensor).copy()).min() == 1:
            shape[0] = -1
            tensor.CopyFrom(numpy_helper.from_array(shape, tensor.name))
