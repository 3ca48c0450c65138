"""The host's half of the HOG detector: the scales to search, and boxes from the windows' scores.

The many overlapping hits on one object are merged as OpenCV merges them. Boxes are structured
arrays of type `DETECTION`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from foveal.core.dtypes import Array
from foveal.ops.arguments import number, require
from foveal.ops.cv.features.hog_settings import HogSettings

_GEOMETRY = ("x", "y", "width", "height")

DETECTION = np.dtype(
    [*((name, np.int32) for name in _GEOMETRY), ("score", np.float32), ("model", np.int32)]
)

FIRM_GROUP = 3
"""The fewest hits with which a group gives way only to a larger group around it, not to any."""


def search_scales(
    height: int, width: int, settings: HogSettings, step: float, levels: int
) -> tuple[float, ...]:
    """The factors by which the image is shrunk, from 1 up, for as long as it holds a window.

    As in OpenCV, padding does not count towards holding a window, except at full size.
    """
    require(1 < number("scale", step) < math.inf, f"scale must be above 1 and finite, not {step}")
    scales = [1.0] if settings.fits(height, width) else []
    while 0 < len(scales) < levels:
        shrink = scales[-1] * float(step)
        rows, columns = round(height / shrink), round(width / shrink)
        if rows < settings.down.window or columns < settings.across.window:
            break
        scales.append(shrink)
    return tuple(scales)


@dataclass(frozen=True)
class HogSearch:
    """The settings with which the host turns the score maps of all levels into boxes."""

    settings: HogSettings
    height: int
    width: int
    scales: tuple[float, ...]
    min_neighbors: int
    tolerance: float
    limit: int | None

    def finish(self, threshold: Array, *maps: Array) -> Array:
        """The detections, strongest first, from the score map of each scale."""
        levels = zip(maps, self.scales, strict=True)
        found = _joined(self._hits(scores, threshold, shrink) for scores, shrink in levels)
        if self.min_neighbors:
            found = _joined(
                grouped(found[found["model"] == model], self.min_neighbors, self.tolerance)
                for model in np.unique(found["model"])
            )
        return _strongest_first(_clipped(found, self.height, self.width))[: self.limit]

    def _hits(self, scores: Array, threshold: Array, shrink: float) -> Array:
        scores = np.atleast_3d(scores)
        rows, columns, models = at = np.nonzero(scores >= threshold)
        hits = np.empty(len(rows), DETECTION)
        hits["score"], hits["model"] = scores[at], models
        for corner, side, axis, places in (
            ("y", "height", self.settings.down, rows),
            ("x", "width", self.settings.across, columns),
        ):
            hits[corner] = np.rint((places * axis.window_stride - axis.padding) * shrink)
            hits[side] = round(axis.window * shrink)
        return hits


def _edges(boxes: Array) -> Array:
    """A row of left, top, right and bottom for each box."""
    x, y, width, height = (boxes[name].astype(np.int64) for name in _GEOMETRY)
    return np.stack([x, y, x + width, y + height], axis=1)


def _joined(lists: Iterable[Array]) -> Array:
    return np.concatenate([np.empty(0, DETECTION), *lists])


def grouped(hits: Array, min_neighbors: int, tolerance: float) -> Array:
    """The mean box and best score of each group of more than `min_neighbors` hits of one model."""
    hits = hits[np.argsort(hits["x"], kind="stable")]
    _, first, group, counts = np.unique(
        _connected(hits, tolerance), return_index=True, return_inverse=True, return_counts=True
    )
    boxes = hits[first]
    for name in _GEOMETRY:
        boxes[name] = np.rint(np.bincount(group, hits[name]) * (1 / counts))
    np.maximum.at(boxes["score"], group, hits["score"])
    enough = counts > min_neighbors
    return _without_nested(boxes[enough], counts[enough], tolerance)


def _connected(hits: Array, tolerance: float) -> Array:
    """A label for each hit, shared by those that a chain of neighbours joins. Hits are sorted by x.

    Neighbours have all four edges within `tolerance` times their mean side of each other.
    """
    edges, width, height = _edges(hits), hits["width"], hits["height"]
    reach = tolerance * (width + height) / 2
    starts = np.searchsorted(hits["x"], hits["x"] - reach, "left")
    stops = np.searchsorted(hits["x"], hits["x"] + reach, "right")
    labels = np.full(len(hits), -1)
    for seed in range(len(hits)):
        if labels[seed] >= 0:
            continue
        labels[seed], frontier = seed, [seed]
        while frontier:
            hit = frontier.pop()
            near = starts[hit] + np.flatnonzero(labels[starts[hit] : stops[hit]] < 0)
            sides = np.minimum(width[near], width[hit]) + np.minimum(height[near], height[hit])
            linked = near[np.abs(edges[near] - edges[hit]).max(axis=1) <= tolerance * sides / 2]
            labels[linked] = seed
            frontier += linked.tolist()
    return labels


def _without_nested(boxes: Array, counts: Array, tolerance: float) -> Array:
    """The boxes that do not give way to a group around them; see `FIRM_GROUP`."""
    edges = _edges(boxes)
    margins = np.rint(tolerance * (edges[:, 2:] - edges[:, :2]))
    low, high = edges[:, :2] - margins, edges[:, 2:] + margins
    stays = np.ones(len(boxes), bool)
    for box, count in enumerate(counts):
        around = ((low <= edges[box, :2]) & (edges[box, 2:] <= high)).all(axis=1)
        around[box] = False
        stays[box] = not (around & ((counts > count) | (count < FIRM_GROUP))).any()
    return boxes[stays]


def _clipped(boxes: Array, height: int, width: int) -> Array:
    """The part of each box that is in the image, if there is one."""
    left, top, right, bottom = np.clip(_edges(boxes), 0, (width, height) * 2).T
    parts = boxes.copy()
    for name, values in zip(_GEOMETRY, (left, top, right - left, bottom - top), strict=True):
        parts[name] = values
    inside: Array = parts[(left < right) & (top < bottom)]
    return inside


def _strongest_first(boxes: Array) -> Array:
    """The boxes by falling score. Ties go by model, then from the top left."""
    keys = (boxes[name] for name in ("height", "width", "x", "y", "model"))
    ordered: Array = boxes[np.lexsort((*keys, -boxes["score"]))]
    return ordered
