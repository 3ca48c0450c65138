"""From a 1080p NV12 frame to a detector's results, against OpenCV followed by LiteRT."""

from __future__ import annotations

import argparse
import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import cv2
import numpy as np
from skimage import data

import foveal as fv
from benchmarks.cases import Case, Origin, declare_folders, locate, matching
from benchmarks.report import Row, own_contenders
from benchmarks.vision.race import as_nv12
from foveal import cv
from foveal.core.dtypes import Array
from foveal.tools.rivals import RIVALS
from foveal.tools.turns import take_turns

HEIGHT, WIDTH = 1080, 1920

_RIVAL = "OpenCV + LiteRT"
_LITERT = next(rival for rival in RIVALS if rival.name == "LiteRT")

Results: TypeAlias = Sequence[Array]
Shrink: TypeAlias = Callable[[Array, Array], Callable[[], object]]
"""A function of a frame and an RGB image, which gives the call that fills the image from it."""


def _converting_first(frame: Array, small: Array) -> Callable[[], object]:
    rgb, size = np.empty((HEIGHT, WIDTH, 3), np.uint8), small.shape[1::-1]
    return lambda: cv2.resize(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12, rgb), size, small)


def _resizing_planes_first(frame: Array, small: Array) -> Callable[[], object]:
    """A far quicker shrink to a rougher picture, in which four pixels share each chroma sample."""
    height, width = (extent + extent % 2 for extent in small.shape[:2])
    planes = frame[:HEIGHT], frame[HEIGHT:].reshape(HEIGHT // 2, WIDTH // 2, 2)
    luma, chroma = (np.empty(s, np.uint8) for s in [(height, width), (height // 2, width // 2, 2)])
    rgb = np.empty((height, width, 3), np.uint8)

    def shrink() -> None:
        for plane, shrunk in zip(planes, (luma, chroma), strict=True):
            cv2.resize(plane, shrunk.shape[1::-1], shrunk)
        cv2.cvtColorTwoPlane(luma, chroma, cv2.COLOR_YUV2RGB_NV12, rgb)
        small[...] = rgb[: len(small), : small.shape[1]]

    return shrink


_TABLES: dict[str, Shrink] = {
    "Frame to results": _converting_first,
    "The same, where OpenCV resizes the planes before it converts them": _resizing_planes_first,
}


class _Glued:
    """OpenCV followed by LiteRT. Its buffers are allocated once, and the bars are drawn once."""

    def __init__(self, path: Path, frame: Array, shrink: Shrink, threads: int) -> None:
        (spec,) = fv.load(path).inputs
        self.side = side = spec.shape[1] or 0
        self.rows = round(HEIGHT * side / WIDTH)
        self.top = (side - self.rows) // 2
        self.canvas = np.zeros((1, side, side, 3), np.uint8)
        self.tensor = self.canvas.astype(spec.dtype, copy=False)
        self.shrink = shrink(frame, self.canvas[0, self.top : self.top + self.rows])
        self.infer = _LITERT.prepare(path, {spec.name: self.tensor}, threads)


def _faces(model: fv.Model, nv12: Any) -> Any:
    boxed = cv.letterbox(cv.convert_color(nv12, "nv12", "rgb"), width=128, height=128)
    return model(cv.normalize(boxed, 127.5, 127.5, like=model.inputs[0]))


def _rivals_faces(rival: _Glued) -> Results:
    rival.shrink()
    pixels = rival.canvas[0]
    cv2.addWeighted(pixels, 1 / 127.5, pixels, 0, -1, rival.tensor[0], cv2.CV_32F)
    return list(rival.infer().values())


def _faces_agree(found: Results, expected: Results) -> bool:
    """Whether the scores agree, and the offsets at faces. The inputs may be a level apart."""
    ours, theirs = (0.5 + 0.5 * np.tanh(logits / 2) for _, logits in (found, expected))
    at_faces = np.abs(found[0] - expected[0])[theirs[..., 0] > 0.5]
    return bool(at_faces.size and at_faces.max() < 0.5 and np.abs(ours - theirs).max() < 0.02)


def _objects(model: fv.Model, nv12: Any) -> Any:
    rgb = cv.convert_color(nv12, "nv12", "rgb")
    boxed = cv.letterbox(rgb, width=300, height=300)
    boxes, classes, scores, _ = model(boxed[None])
    return cv.unletterbox_boxes(boxes[0], boxed.shape, rgb.shape), classes[0], scores[0]


def _rivals_objects(rival: _Glued) -> Results:
    rival.shrink()
    boxes, classes, scores, _ = rival.infer().values()
    corners = boxes.reshape(-1, 2) * rival.side - (rival.top, 0)
    corners *= (HEIGHT / rival.rows, WIDTH / rival.side)
    return corners.clip(0, (HEIGHT, WIDTH)).reshape(-1, 4), classes[0], scores[0]


def _objects_agree(found: Results, expected: Results) -> bool:
    """Whether the best object agrees. Quantized layers drift too far apart to compare the rest."""
    box, kind, score = (np.abs(a[0] - b[0]).max() for a, b in zip(found, expected, strict=True))
    return bool(expected[2][0] > 0.5 and box < 0.02 * WIDTH and kind == 0 and score < 0.05)


@dataclass(frozen=True)
class _Pipeline:
    """A model's file, both ways from a frame to its results, and the check that they agree."""

    name: str
    file: str
    foveal: Callable[[fv.Model, Any], Any]
    rival: Callable[[_Glued], Results]
    agree: Callable[[Results, Results], bool]


PIPELINES = (
    _Pipeline(
        "Face detector's outputs",
        "face_detection_short_range.tflite",
        _faces,
        _rivals_faces,
        _faces_agree,
    ),
    _Pipeline(
        "SSD's boxes",
        "coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite",
        _objects,
        _rivals_objects,
        _objects_agree,
    ),
)


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", help="time only the cases whose name has one of these")
    declare_folders(parser)


def run(arguments: argparse.Namespace) -> dict[str, list[Row]]:
    chosen = matching(PIPELINES, arguments.names)
    portrait = data.astronaut()[: 512 * HEIGHT // WIDTH]  # type: ignore[no-untyped-call]
    frame = as_nv12(cv2.resize(portrait, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC))
    tables: dict[str, list[Row]] = {title: [] for title in _TABLES}
    for pipeline in chosen:
        for threads in arguments.threads:
            print(f"{pipeline.name}, threads: {threads}", file=sys.stderr)
            for title, row in _measure(pipeline, frame, threads, arguments).items():
                tables[title].append(row)
    return tables


def _measure(
    pipeline: _Pipeline, frame: Array, threads: int, arguments: argparse.Namespace
) -> dict[str, Row]:
    """A row for each table. Foveal is checked against the rival that computes the same picture."""
    cv2.setNumThreads(threads)
    path = locate(Case(pipeline.file, Origin.SHARED), arguments)
    contenders: dict[str, Callable[[], Results]] = {
        title: functools.partial(pipeline.rival, _Glued(path, frame, shrink, threads))
        for title, shrink in _TABLES.items()
    }
    expected = next(iter(contenders.values()))()
    notes = []
    own = own_contenders(arguments.backend)
    function = functools.partial(pipeline.foveal, fv.load(path))
    for name, backend in own.items():
        program = fv.jit(function, backends=backend, threads=threads, fallback=False)
        if pipeline.agree(program(frame), expected):
            contenders[name] = functools.partial(program, frame)
        else:
            notes.append(f"{pipeline.name}: {name} differs from {_RIVAL}")
    times = take_turns(contenders, arguments.rounds)
    ours = {name: times[name] for name in own if name in times}
    return {
        title: Row(
            pipeline.name, threads, list(own), [_RIVAL], ours | {_RIVAL: times[title]}, notes
        )
        for title in _TABLES
    }
