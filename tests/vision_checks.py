"""The form of a row in the vision operators' table of cases, and the images that rows run on."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from skimage import data

SIZES = [
    (1, 1),
    (1, 70),
    (70, 1),
    (2, 3),
    (5, 15),
    (9, 33),
    (20, 63),
    (7, 66),
    (31, 131),
    (97, 203),
]
"""One pixel, one line, smaller than a filter, and widths on either side of each vector size."""

EVEN_SIZES = [(2, 2), (2, 70), (70, 2), (6, 18), (10, 34), (20, 62), (8, 66), (98, 202)]


@functools.cache
def _photos():
    return data.astronaut(), data.chelsea(), data.coffee()


def picture(height, width, channels=None, dtype=np.uint8, seed=0):
    """Part of a real photo over the type's whole range, with extremes sprinkled in."""
    rng = np.random.default_rng([height, width, seed])
    photo = _photos()[seed % 3]
    rows = (rng.integers(100) + np.arange(height)) % photo.shape[0]
    columns = (rng.integers(100) + np.arange(width)) % photo.shape[1]
    part = photo[rows][:, columns][..., np.arange(channels or 1) % 3].astype(np.float64)
    sprinkled = rng.random(part.shape) < 0.03
    part = np.where(sprinkled, rng.choice([0, 255], part.shape), part) / 255
    if np.dtype(dtype).kind != "f":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        part = np.rint(low + part * (high - low))
    return np.ascontiguousarray((part if channels else part[..., 0]).astype(dtype))


@dataclass(frozen=True)
class Case:
    """A row of a table of cases: a call, and the oracle that its results must match.

    `call` and `oracle` both take what `inputs(height, width)` returns in a tuple.
    """

    name: str
    call: Callable
    oracle: Callable
    inputs: Callable = lambda height, width: (picture(height, width),)
    tolerance: float = 0
    """The greatest absolute difference from the oracle."""
    sizes: tuple = tuple(SIZES)
    on_opencl: bool = True
    """Whether it also runs on OpenCL. A kernel takes long to build there, so variants opt out."""


def images(count=1, channels=None, dtype=np.uint8):
    """A `Case.inputs` of so many different pictures."""
    return lambda h, w: tuple(picture(h, w, channels, dtype, seed) for seed in range(count))


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)
