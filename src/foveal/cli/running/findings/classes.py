"""Classifiers: one output, with a score for each class."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from foveal.cli.running.findings.drawing import draw_legend
from foveal.cli.running.findings.evidence import Category, Evidence, are_probabilities
from foveal.core.dtypes import Array
from foveal.core.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

_DRAWN = 3


@dataclass(frozen=True)
class Classes:
    """The likeliest classes with their probabilities, and how many classes there are."""

    likeliest: list[tuple[Category, float]]
    count: int

    @staticmethod
    def of(evidence: Evidence) -> Classes | None:
        """The finding, or `None` if the outputs are not a classifier's."""
        if len(evidence.outputs) != 1:
            return None
        [(name, scores)] = evidence.outputs.items()
        is_row = scores.dtype.kind == "f" and scores.size and scores.squeeze().ndim <= 1
        is_meant = evidence.image or evidence.viewing.view or evidence.info.has_labels(name)
        if not (is_row and is_meant):
            return None
        names = evidence.info.score_names(name, scores.size)
        probabilities = _probabilities(scores.ravel().astype(np.float64))
        ranking = np.argsort(-probabilities, kind="stable")[: evidence.viewing.top]
        return Classes([(Category.of(n, names), probabilities[n]) for n in ranking], scores.size)

    def lines(self) -> list[str]:
        digits = len(str(self.count - 1))
        return [category.row(score, digits) for category, score in self.likeliest]

    def brief(self) -> str:
        category, score = self.likeliest[0]
        return category.caption(score)

    def record(self) -> dict[str, Any]:
        return {"classes": [{**each.record(), "score": score} for each, score in self.likeliest]}

    def draw(self, picture: Image) -> None:
        draw_legend(picture, [(c.caption(score), None) for c, score in self.likeliest[:_DRAWN]])


def _probabilities(scores: Array) -> Array:
    """The scores as probabilities. Those within 0 to 1 are so already, and others are logits."""
    if not np.all(np.isfinite(scores)):
        raise InputError("the model's scores are not finite; check the input, --mean and --scale")
    if are_probabilities(scores):
        return scores
    # A lone logit is the log-odds of yes against no.
    logits = np.append(scores, 0) if scores.size == 1 else scores
    probabilities: Array = np.exp(scores - np.logaddexp.reduce(logits))
    return probabilities
