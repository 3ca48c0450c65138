"""Segmenters: one output, with a class or with scores for each pixel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from foveal.cli.inputs.image_input import ImageInput
from foveal.cli.inputs.labels import is_background
from foveal.cli.inputs.model_info import Names
from foveal.cli.running.findings.drawing import draw_legend, draw_mask
from foveal.cli.running.findings.evidence import Category, Evidence, are_probabilities
from foveal.core.dtypes import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_COARSEST = 8
"""The most by which a map may be smaller than the input. A coarser one holds features."""
_MOST_CLASSES = 256
_MENTIONED = 0.005
"""The least share of the picture that earns a place in a legend."""


@dataclass(frozen=True)
class Segmentation:
    """The class of each pixel, and the share of the picture that each class has."""

    classes: Array
    """The class of each pixel, at the model's size."""
    shares: list[tuple[Category, float]]
    """The largest first."""

    @staticmethod
    def of(evidence: Evidence) -> Segmentation | None:
        """The finding, or `None` if the outputs are not a segmenter's."""
        if len(evidence.outputs) != 1 or not evidence.image:
            return None
        [(name, output)] = evidence.outputs.items()
        if output.ndim not in (3, 4) or len(output) != 1 or not output.size:
            return None
        is_planar = output.ndim == 4 and evidence.image.layout == "NCHW"
        pixels = np.atleast_3d(np.moveaxis(output[0], 0, -1) if is_planar else output[0])
        is_meant = evidence.viewing.view or evidence.info.has_labels(name)
        if not (evidence.viewing.view or _covers_input(pixels, evidence.image)):
            return None
        if not (is_meant or _is_unlike_a_picture(pixels, evidence.image)):
            return None
        classes, names = _classes(pixels, name, evidence)
        numbers, counts = np.unique(classes, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return Segmentation(
            classes, [(Category.of(numbers[n], names), counts[n] / classes.size) for n in order]
        )

    def lines(self) -> list[str]:
        digits = len(str(self.classes.max()))
        return [category.row(share, digits) for category, share in self.shares]

    def brief(self) -> str:
        return ", ".join(category.caption(share) for category, share in self._mentioned)

    def record(self) -> dict[str, Any]:
        return {"segments": [{**each.record(), "share": share} for each, share in self.shares]}

    def draw(self, picture: Image) -> None:
        """Tints each class, but for class 0 if it has no name or that of the background."""
        tinted = [c for c, _ in self.shares if c.number or not is_background(c.label or "???")]
        for category in tinted:
            draw_mask(picture, self.classes == category.number, category.number)
        legend = [(c.caption(share), c.number) for c, share in self._mentioned if c in tinted]
        draw_legend(picture, legend)

    @property
    def _mentioned(self) -> list[tuple[Category, float]]:
        return [(category, share) for category, share in self.shares if share >= _MENTIONED]


def _covers_input(pixels: Array, image: ImageInput) -> bool:
    height, width, channels = pixels.shape
    step = round(image.height / height)
    is_scaled = all(
        abs(side * step - whole) < step
        for side, whole in ((height, image.height), (width, image.width))
    )
    return bool(is_scaled and step <= _COARSEST and channels <= _MOST_CLASSES)


def _is_unlike_a_picture(pixels: Array, image: ImageInput) -> bool:
    """Whether it is not a filter's or a depth estimator's output, which also covers the input."""
    channels = pixels.shape[2]
    if pixels.dtype.kind != "f":
        return channels == 1 and pixels.dtype.itemsize > 1
    if channels == 1:
        return image.channels == 3 and are_probabilities(pixels)
    return channels not in (image.channels, 3)


def _classes(pixels: Array, output: str, evidence: Evidence) -> tuple[Array, Names]:
    info, channels = evidence.info, pixels.shape[2]
    if channels > 1:
        return pixels.argmax(2), info.score_names(output, channels)
    if pixels.dtype.kind != "f":
        return pixels[..., 0].astype(np.int64), info.score_names(output, None)
    # One plane gives the chance, or the log-odds, that a pixel is not background.
    chances = pixels if are_probabilities(pixels) else (1 + np.tanh(pixels / 2)) / 2
    foreground = info.object_names(output, 1).get(0, "foreground")
    is_foreground = chances[..., 0] >= evidence.least_score(output)
    return is_foreground.astype(np.int64), {0: "background", 1: foreground}
