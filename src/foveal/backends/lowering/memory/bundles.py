"""Several constants as one argument. A driver takes time over every buffer of every launch."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from foveal.core.dtypes import UINT8, Array
from foveal.ir.tensor import Primitive, Tensor

ALIGNMENT = 128
"""The alignment of each constant: the size of the widest vector, and of a GPU's cache line."""

MOST_BYTES = 2**24
"""The largest bundle. Larger constants stay apart, so that kernels can share one copy."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Bundle(Primitive):
    """The bytes of constant tensors, one after another."""

    offsets: tuple[int, ...]

    is_folded = True

    def compute(self, shape: tuple[int, ...], *sources: Array) -> Array:
        contents = np.zeros(shape, np.uint8)
        for source, offset in zip(sources, self.offsets, strict=True):
            np.ndarray(source.shape, source.dtype, contents, offset)[...] = source
        return contents


def bundle_of(constants: Iterable[Tensor]) -> Bundle | None:
    """A bundle of as many of the constants as fit, smallest first, if that is more than one."""
    by_size = sorted(constants, key=lambda tensor: tensor.nbytes)
    ends = itertools.accumulate(each.nbytes + -each.nbytes % ALIGNMENT for each in by_size)
    *offsets, size = 0, *(end for end in ends if end <= MOST_BYTES)
    sources = tuple(by_size[: len(offsets)])
    return Bundle((size,), UINT8, sources=sources, offsets=tuple(offsets)) if sources[1:] else None
