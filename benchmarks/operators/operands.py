"""The sizes at which operators are timed, and seeded operands of those sizes."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from foveal.core.dtypes import Array


class Size(NamedTuple):
    """The extents from which a case takes its shapes."""

    channels: int
    side: int
    tokens: int
    width: int
    heads: int
    vocabulary: int
    boxes: int

    @property
    def nchw(self) -> tuple[int, ...]:
        return 1, self.channels, self.side, self.side

    @property
    def nhwc(self) -> tuple[int, ...]:
        return 1, self.side, self.side, self.channels

    @property
    def rows(self) -> tuple[int, ...]:
        return 1, self.tokens, self.width

    @property
    def by_head(self) -> tuple[int, ...]:
        return 1, self.heads, self.tokens, self.depth

    @property
    def scores(self) -> tuple[int, ...]:
        return 1, self.heads, self.tokens, self.tokens

    @property
    def depth(self) -> int:
        return self.width // self.heads


SIZES = {
    "small": Size(channels=8, side=8, tokens=8, width=32, heads=2, vocabulary=128, boxes=32),
    # ResNet's first stage, BERT-base on a paragraph, Llama's vocabulary and an SSD's anchors.
    "realistic": Size(64, side=56, tokens=128, width=768, heads=12, vocabulary=32000, boxes=3000),
}


class Fed(NamedTuple):
    """An operand that is given to each run. Any other is a constant of the model."""

    value: Any


class Draws:
    """A seeded source of operands. Each is `Fed`, apart from weights."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)

    def normal(self, *shape: int) -> Fed:
        return Fed(self._random.standard_normal(shape, np.float32))

    def uniform(self, low: float, high: float, *shape: int) -> Fed:
        return Fed(self._random.random(shape, np.float32) * (high - low) + low)

    def integers(self, low: int, end: int, *shape: int, dtype: str = "int64") -> Fed:
        return Fed(self._random.integers(low, end, shape).astype(dtype))

    def codes(self, dtype: str, *shape: int) -> Fed:
        return self.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, dtype=dtype)

    def mask(self, *shape: int) -> Fed:
        return Fed(self._random.random(shape, np.float32) < 0.5)

    def distinct(self, end: int, *shape: int) -> Fed:
        """Indices below `end`, none of which is twice in a row of the last axis."""
        return Fed(self._random.random((*shape[:-1], end)).argsort()[..., : shape[-1]].copy())

    def boxes(self, count: int, side: float = 1) -> Fed:
        """The corners of boxes in a square image, each a twentieth to a third as wide as it."""
        extents = self.uniform(0.05, 0.33, count, 2).value
        starts = self.uniform(0, 1, count, 2).value * (1 - extents)
        return Fed(np.hstack([starts, starts + extents]) * side)

    def weights(self, *shape: int) -> Array:
        """A constant, scaled so that sums over all but its first axis stay near 1."""
        scaled: Array = self.normal(*shape).value / math.sqrt(math.prod(shape[1:]))
        return scaled

    def weight_codes(self, *shape: int) -> Array:
        """Constant int8 codes. They have 7 bits, as ONNX Runtime saturates wider ones on AVX2."""
        return self._random.integers(-63, 64, shape, np.int8)
