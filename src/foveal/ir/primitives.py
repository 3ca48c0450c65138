"""Primitives: the tensors whose elements are not independent, each with its NumPy meaning.

A back end has a template for each kind, or refuses it. Whatever can be done pixel by pixel is left
to the stages before and after, so that the kinds stay few.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foveal.core.dtypes import FLOAT32, INT32, INT64, UINT8, Array, DType, working_float
from foveal.ir.arithmetic import bitcast, cast, is_nan, maximum, minimum, select
from foveal.ir.evaluate import evaluate
from foveal.ir.expr import Expr, Extent
from foveal.ir.index import as_index, known, volume
from foveal.ir.tensor import Primitive, Tensor, load, stage


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ImagePrimitive(Primitive):
    """A primitive of one image, which its templates read as rows of samples."""

    @property
    def image(self) -> Tensor:
        (only,) = self.sources
        return only

    @property
    def height(self) -> Expr:
        return as_index(self.image.shape[0])

    @property
    def width(self) -> Expr:
        return as_index(self.image.shape[1])

    @property
    def channels(self) -> int:
        return known(volume(self.image.shape[2:]))

    @property
    def row_length(self) -> Expr:
        return self.width * self.channels

    def sample(self, y: Extent, along: Extent) -> Expr:
        """A kernel's load of the sample so far `along` row `y`, whose channels are interleaved."""
        pitch = self.row_length if self.image.pitch is None else self.image.pitch
        return load(self.image, (y * pitch + along,))


class Histogram(ImagePrimitive):
    """How often each index occurs, in each channel. Indices that are out of range do not count."""

    @classmethod
    def of(cls, indices: Tensor, bins: int) -> Histogram:
        return cls((bins, *indices.shape[2:]), INT32, sources=(indices,))

    @property
    def bins(self) -> int:
        return self.known_extent(0)

    def compute(self, shape: tuple[int, ...], *sources: Array) -> Array:
        planes = sources[0].reshape(-1, self.channels).T
        counted = (plane[(plane >= 0) & (plane < self.bins)] for plane in planes)
        counts = [np.bincount(indices, minlength=self.bins) for indices in counted]
        return np.stack(counts, axis=1).reshape(shape)


class IntegralImage(ImagePrimitive):
    """The sum of each sample and all those above it and to its left, in each channel."""

    @classmethod
    def of(cls, image: Tensor, dtype: DType) -> IntegralImage:
        return cls(image.shape, dtype, sources=(image,))

    def compute(self, shape: tuple[int, ...], *sources: Array) -> Array:
        return sources[0].cumsum(0, self.dtype.numpy).cumsum(1, self.dtype.numpy)


class Compaction(ImagePrimitive):
    """A list of the pixels that are not zero, in raster order.

    It is a table of int32. The first element is the count, even if that exceeds the capacity. Each
    later row is an entry: x, y and the value, a float32 as its bits. The rest is undefined.
    """

    FIELDS = 3

    @classmethod
    def of(cls, image: Tensor, capacity: Extent) -> Compaction:
        return cls((capacity + 1, cls.FIELDS), INT32, sources=(image,))

    @property
    def capacity(self) -> Expr:
        return as_index(self.shape[0] - 1)

    def entry(self, y: Expr, x: Expr) -> tuple[Expr, Expr, Expr]:
        """A kernel's values for the fields that list a pixel."""
        value = self.sample(y, x)
        return x, y, bitcast(value, INT32) if value.dtype.is_float else cast(value, INT32)

    def compute(self, shape: tuple[int, ...], *sources: Array) -> Array:
        rows, columns = np.nonzero(sources[0])
        values = sources[0][rows, columns]
        values = values.view(np.int32) if self.image.dtype.is_float else values
        entries = np.stack([columns, rows, values], axis=1)[: shape[0] - 1]
        table = np.zeros(shape, np.int32)
        table[0, 0], table[1 : len(entries) + 1] = len(rows), entries
        return table


class FloodFill(ImagePrimitive):
    """A mask of each seed, and of each candidate that a chain of candidates joins to one.

    Pixels are neighbours if they share a side or a corner. The source holds a label for each.
    """

    BACKGROUND, CANDIDATE, SEED = range(3)
    REACHED = 255

    @classmethod
    def of(cls, labels: Tensor) -> FloodFill:
        return cls(labels.shape, UINT8, sources=(labels,))

    def compute(self, shape: tuple[int, ...], *sources: Array) -> Array:
        labels = np.pad(sources[0], 1)
        pitch, flat = labels.shape[1], labels.reshape(-1)
        members = np.flatnonzero(flat != self.BACKGROUND)
        later = members[:, None] + [1, pitch - 1, pitch, pitch + 1]
        own, which = np.nonzero(flat[later] != self.BACKGROUND)
        roots = _components(len(members), own, np.searchsorted(members, later[own, which]))
        marks = np.zeros(labels.size, np.uint8)
        marks[members[np.isin(roots, roots[flat[members] == self.SEED])]] = self.REACHED
        return marks.reshape(labels.shape)[1:-1, 1:-1]


def _components(count: int, starts: Array, ends: Array) -> Array:
    """For each node of a graph with these edges, the least node that it is connected to."""
    roots = np.arange(count)
    while np.any((left := roots[starts]) != (right := roots[ends])):
        np.minimum.at(roots, np.maximum(left, right), np.minimum(left, right))
        while np.any((higher := roots[roots]) != roots):
            roots = higher
    return roots


class Suppression(Primitive):
    """Greedy non-maximum suppression: for each image and class, the indices kept, then -1s.

    The sources are float32: boxes (image, box, 4), scores (image, class, box), and the most overlap
    that is allowed. The best score goes first, and of equals the earlier. NaN takes no part.
    """

    NONE = -1
    takes_any_extents = True

    @classmethod
    def of(cls, boxes: Tensor, scores: Tensor, overlap: Tensor, limit: int) -> Suppression:
        return cls((*scores.shape[:2], limit), INT32, sources=(boxes, scores, overlap))

    @staticmethod
    def clash(a: Sequence[Expr], b: Sequence[Expr], overlap: Expr) -> Expr:
        """Whether two boxes' intersection is more than the fraction `overlap` of their union."""
        height, width = (
            maximum(minimum(a[axis + 2], b[axis + 2]) - maximum(a[axis], b[axis]), 0)
            for axis in range(2)
        )
        first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
        common = height * width
        return (common > 0) & (common / (first + second - common) > overlap)

    def compute(self, shape: tuple[int, ...], *sources: Array) -> Array:
        boxes, scores, overlap = sources
        every, chosen = Tensor(boxes.shape[1:], FLOAT32), Tensor((4,), FLOAT32)
        limit = cast(float(overlap), FLOAT32)
        clashes = stage(
            every.shape[:1],
            lambda n: self.clash(
                [chosen[k] for k in range(4)], [every[n, k] for k in range(4)], limit
            ),
        )
        kept = np.full(shape, self.NONE, np.int32)
        for image, kind in np.ndindex(shape[:2]):
            own = scores[image, kind]
            left = np.argsort(-own, kind="stable")[: np.count_nonzero(~np.isnan(own))]
            for place in range(shape[2]):
                if not left.size:
                    break
                kept[image, kind, place], left = left[0], left[1:]
                arrays = {every: boxes[image], chosen: boxes[image, kept[image, kind, place]]}
                left = left[~evaluate(clashes, arrays)[left]]
        return kept


class ArgSort(Primitive):
    """The int32 indices of the least integers along the last axis, in stable ascending order."""

    takes_any_extents = True

    @classmethod
    def of(cls, keys: Tensor, count: int) -> ArgSort:
        return cls((*keys.shape[:-1], count), INT32, sources=(keys,))

    @staticmethod
    def key(value: Expr) -> Expr:
        """An integer that sorts as `value` does, with the two zeros equal and NaN above all."""
        if not value.dtype.is_float:
            return cast(value, INT32) if value.dtype.bits < INT32.bits else value
        value = cast(value, working_float(value.dtype))
        bits = bitcast(abs(value), INT32 if value.dtype.bits == INT32.bits else INT64)
        return select(is_nan(value), bits.dtype.limits[1], select(value < 0, -bits, bits))

    @property
    def lines(self) -> Extent:
        """How many independent sorts it takes."""
        return volume(self.shape[:-1])

    def compute(self, shape: tuple[int, ...], *sources: Array) -> Array:
        return np.argsort(sources[0], kind="stable")[..., : shape[-1]].astype(np.int32)
