"""SSD detectors, with or without their own suppression of overlapping boxes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import foveal as fv
from foveal.cli.inputs.model_info import Names
from foveal.cli.running.findings.drawing import draw_box
from foveal.cli.running.findings.evidence import Category, Evidence, are_probabilities
from foveal.core.dtypes import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_MOST_OVERLAP = 0.45
_MOST_OBJECTS = 200


class _Detections(NamedTuple):
    """A detector's results, in one form whichever convention it follows."""

    boxes: Array
    """Left, top, right and bottom, as fractions of the picture."""
    classes: Array
    scores: Array
    names: Names


class _Object(NamedTuple):
    """One object that was found."""

    category: Category
    score: float
    box: list[float]
    """Its left, top, right and bottom, in the picture's pixels."""


@dataclass(frozen=True)
class Objects:
    """The objects that a detector has found."""

    found: list[_Object]
    """The likeliest first."""

    @staticmethod
    def of(evidence: Evidence) -> Objects | None:
        """The finding, or `None` if the outputs are not a detector's."""
        if not (candidates := _from_detections(evidence) or _from_anchors(evidence)):
            return None
        boxes, classes, scores, names = candidates
        pixels = np.clip(np.nan_to_num(boxes.astype(float)), 0, 1) * (evidence.size * 2)
        return Objects(
            [
                _Object(Category.of(classes[n], names), scores[n], pixels[n].round(2).tolist())
                for n in np.argsort(-scores, kind="stable")
            ]
        )

    def lines(self) -> list[str]:
        digits = max((len(str(each.category.number)) for each in self.found), default=0)
        rows = [category.row(score, digits) for category, score, _ in self.found]
        width = max(map(len, rows), default=0)
        return [
            "{:<{}}  from ({:.0f}, {:.0f}) to ({:.0f}, {:.0f})".format(row, width, *each.box)
            for row, each in zip(rows, self.found, strict=True)
        ] or ["No object has the least score; --min-score lowers it."]

    def brief(self) -> str:
        return ", ".join(category.caption(score) for category, score, _ in self.found) or "nothing"

    def record(self) -> dict[str, Any]:
        return {"objects": [{**c.record(), "score": s, "box": box} for c, s, box in self.found]}

    def draw(self, picture: Image) -> None:
        for category, score, box in reversed(self.found):
            draw_box(picture, box, category.caption(score), category.number)


def _from_detections(evidence: Evidence) -> _Detections | None:
    """TensorFlow's form: boxes as top, left, bottom and right; classes; scores; and a count."""
    outputs = evidence.outputs
    boxes, columns, count = ([n for n in outputs if outputs[n].ndim == rank] for rank in (3, 2, 1))
    if (len(outputs), len(boxes), len(columns), len(count)) != (4, 1, 2, 1):
        return None
    rows = outputs[boxes[0]].shape[1]
    shapes = [outputs[name].shape for name in (*boxes, *columns, *count)]
    if shapes != [(1, rows, 4), (1, rows), (1, rows), (1,)]:
        return None
    class_name, score_name = _classes_first(columns, evidence)
    classes, scores = outputs[class_name][0], outputs[score_name][0]
    is_kept = (np.arange(rows) < outputs[count[0]]) & (scores >= evidence.least_score(score_name))
    if not np.all(np.isfinite(classes[is_kept])):
        return None
    names = evidence.info.object_names(class_name)
    if class_name.startswith("detection_classes"):
        # The Object Detection API's own output, which counts from 1.
        names = _from_one(names)
    corners = outputs[boxes[0]][0, is_kept][:, [1, 0, 3, 2]]
    return _Detections(corners, classes[is_kept], scores[is_kept], names)


def _classes_first(columns: list[str], evidence: Evidence) -> list[str]:
    """The names of the classes and of the scores, in that order.

    Without telling names, TensorFlow 1 opens with the boxes and TensorFlow 2 with the scores.
    """
    is_score = [
        "score" in (name + evidence.info.about_output(name).name).lower() for name in columns
    ]
    opens_with_column = next(iter(evidence.outputs)) == columns[0]
    return columns[::-1] if (is_score[0] if sum(is_score) == 1 else opens_with_column) else columns


def _from_anchors(evidence: Evidence) -> _Detections | None:
    """PyTorch's form: for each anchor, a decoded box, and a softmax that opens with background."""
    if set(evidence.outputs) != {"boxes", "scores"}:
        return None
    boxes, scores = (evidence.outputs[name].astype(np.float32) for name in ("boxes", "scores"))
    if scores.ndim != 3 or boxes.shape != (1, scores.shape[1], 4) or scores.shape[2] < 2:
        return None
    if not (are_probabilities(scores) and np.allclose(scores.sum(2), 1, atol=0.05)):
        return None
    found = fv.nn.select_boxes(
        boxes,
        scores[..., 1:],
        threshold=evidence.least_score("scores"),
        overlap=_MOST_OVERLAP,
        limit=_MOST_OBJECTS,
        limit_per_class=_MOST_OBJECTS,
    )
    kept = 0, slice(int(found.count[0]))
    names = _from_one(evidence.info.object_names("scores", scores.shape[2] - 1))
    return _Detections(found.boxes[kept], found.classes[kept] + 1, found.scores[kept], names)


def _from_one(names: Names) -> Names:
    return {number + 1: name for number, name in names.items()}
