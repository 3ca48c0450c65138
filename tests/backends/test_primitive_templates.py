"""Each primitive's templates against its definition, on every kind of processor and device."""

from __future__ import annotations

import dataclasses

import numpy as np
import pytest
from scipy import ndimage

import foveal as fv
from foveal.backends.cpu.target import runnable_instruction_sets
from foveal.backends.registry import open_backend
from foveal.core.dtypes import INT32
from foveal.ir.expr import Extent
from foveal.ir.primitives import Compaction, FloodFill, Histogram, IntegralImage
from foveal.ops.definition import operator
from foveal.ops.roles import Image
from foveal.runtime.api.direct import Direct
from foveal.runtime.options import current_options

SIZES = [(1, 1), (1, 200), (200, 1), (3, 63), (5, 64), (70, 129), (401, 450)]


@operator
def tally(x: Image):
    return Histogram.of(x, 100)


@operator
def summed_area(x: Image):
    return IntegralImage.of(x, INT32)


@operator
def compaction(x: Image, capacity: Extent):
    return Compaction.of(x, capacity)


@operator
def flood(x: Image):
    return FloodFill.of(x)


def cropped(array):
    """The same samples, in rows that lie apart with junk between them."""
    margins = [(1, 1), (3, 4), (0, 0)][: array.ndim]
    return np.pad(array, margins, constant_values=2)[1:-1, 3:-4]


def labels(size):
    """Candidates about as dense as it takes to form long, branching chains, and a few seeds."""
    return np.random.default_rng(size).choice(3, size, p=[0.58, 0.418, 0.002]).astype(np.uint8)


def connected_to_seeds(x):
    regions, _ = ndimage.label(x, np.ones((3, 3)))
    return np.isin(regions, regions[x == FloodFill.SEED]) * 255


def check_tally(size):
    x = np.random.default_rng(size).integers(-5, 110, (*size, 3), np.int16)
    expected = (x[..., None, :] == np.arange(100)[:, None]).sum((0, 1))
    np.testing.assert_array_equal(Direct(tally)(cropped(x)), expected)


def check_summed_area(size):
    x = np.random.default_rng(size).integers(0, 256, (*size, 3), np.uint8)
    np.testing.assert_array_equal(Direct(summed_area)(cropped(x)), x.cumsum(0).cumsum(1))


def check_compaction(size):
    x = labels(size)
    expected = np.column_stack([np.argwhere(x)[:, ::-1], x[x > 0]])
    for capacity in (1, len(expected) // 2 + 1, len(expected) + 1):
        table = Direct(compaction)(cropped(x), capacity)
        assert table[0, 0] == len(expected)
        np.testing.assert_array_equal(table[1 : len(expected) + 1], expected[:capacity])


def check_flood(size):
    x = labels(size)
    np.testing.assert_array_equal(Direct(flood)(cropped(x)), connected_to_seeds(x))


every_primitive = pytest.mark.parametrize(
    "check", [check_tally, check_summed_area, check_compaction, check_flood]
)


@pytest.fixture(autouse=True)
def unwritten_memory_holds_junk(monkeypatch):
    uninitialised = np.empty

    def full_of_junk(*args, **kwargs):
        array = uninitialised(*args, **kwargs)
        if array.dtype.kind in "iu" and array.flags.c_contiguous:
            array.reshape(-1).view(np.uint8)[:] = 0x5B
        return array

    monkeypatch.setattr(np, "empty", full_of_junk)


@every_primitive
def test_the_definition(check):
    with fv.options(backends=["reference"]):
        for size in SIZES:
            check(size)


@every_primitive
@pytest.mark.parametrize("threads", [1, 5])
@pytest.mark.parametrize("instruction_set", [each.name for each in runnable_instruction_sets()])
def test_on_the_cpu(check, instruction_set, threads):
    with fv.options(backends=[f"cpu:{instruction_set}"], threads=threads, fallback=False):
        for size in SIZES:
            check(size)


@every_primitive
@pytest.mark.parametrize("has_local_memory", [False, True])
def test_on_opencl(check, has_local_memory, opencl, monkeypatch):
    backend = open_backend(opencl, current_options().thread_count)
    changed = dataclasses.replace(backend.capabilities, has_local_memory=has_local_memory)
    monkeypatch.setattr(backend, "capabilities", changed)
    with fv.options(backends=[opencl], fallback=False):
        for size in SIZES:
            check(size)


@pytest.mark.parametrize("orientation", [np.asarray, np.transpose, np.flip])
def test_a_flood_follows_one_chain_through_a_whole_frame(backend, orientation):
    x = np.zeros((1081, 1920), np.uint8)
    x[::2] = x[1::4, -1] = x[3::4, 0] = FloodFill.CANDIDATE
    x[-1, -1], x[4, 1000] = FloodFill.SEED, FloodFill.BACKGROUND
    x = orientation(x)
    np.testing.assert_array_equal(Direct(flood)(x), connected_to_seeds(x))
