"""Scatters against NumPy, and against each other for the bits of long sums."""

import dataclasses

import numpy as np
import pytest
from backends.gpu.simulated_gpu import LARGE_GPU
from operator_checks import assert_close, assert_same, on, sample

import foveal as fv
from foveal import nn
from foveal.backends.registry import open_backend
from foveal.runtime.options import current_options

EVERYWHERE = on("reference", "cpu", "opencl")
UFUNCS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def in_order(x, places, updates, combine):
    result = x.copy()
    for place, update in zip(places, updates, strict=True):
        result[place] = UFUNCS.get(combine, lambda _, new: new)(result[place], update)
    return result


@EVERYWHERE
def test_each_axis_and_combination_has_kernels_of_its_own(backend):
    x, updates = sample((4, 4, 4), "int32"), sample((3, 3, 3), "int32")
    indices = np.random.default_rng(0).integers(-4, 4, updates.shape)
    for axis, combine in [(0, "replace"), (1, "replace"), (1, "max"), (1, "min"), (2, "mul")]:
        places = [(*at[:axis], indices[at], *at[axis + 1 :]) for at in np.ndindex(indices.shape)]
        found = nn.scatter_elements(x, indices, updates, axis, combine=combine)
        assert_same(found, in_order(x, places, updates.flat, combine))


@on("cpu", "opencl")
@pytest.mark.parametrize(
    ("dtype", "combine"),
    [("bool", "replace"), ("bool", "add"), ("float16", "replace"), ("int8", "add"), ("i8", "max")],
)
def test_rows_of_other_types(backend, dtype, combine):
    x, updates, rows = sample((5, 83), dtype), sample((4, 83), dtype), np.int32([3, 0, -2, 3])
    found = nn.scatter_nd(x, rows[:, None], updates, combine=combine)
    assert_same(found, in_order(x, rows, updates, combine))


@on("cpu", "opencl")
@pytest.mark.parametrize("width", [1, 2077])
def test_long_sums_have_the_bits_of_the_reference(backend, width):
    rng = np.random.default_rng(1)
    rows = rng.permutation(np.repeat(np.arange(5), [63, 64, 65, 66, 300]))
    x, updates = rng.random((6, width), "f"), rng.random((len(rows), width), "f")

    def summed(x, rows, updates):
        return nn.scatter_nd(x, rows[:, None], updates, combine="add")

    found = fv.jit(summed)(x, rows, updates)
    assert_same(found, fv.jit(summed, backends=["reference"])(x, rows, updates))
    assert_close(found, in_order(x.astype("d"), rows, updates, "add"), np.float32)


@EVERYWHERE
def test_sizes_that_change(backend):
    rng = np.random.default_rng(2)
    summed = fv.jit(lambda x, rows, new: nn.scatter_nd(x, rows, new, combine="add"))
    for length, count, width in [(5, 3, 2), (7, 9, 19), (3, 40, 2100), (1, 1, 1), (4, 0, 3)]:
        x, updates = sample((length, width)), sample((count, width))
        rows = rng.integers(0, length, count)
        assert_same(summed(x, rows[:, None], updates), in_order(x, rows, updates, "add"))


@EVERYWHERE
@pytest.mark.parametrize("combine", ["replace", "max"])
def test_constant_operands(backend, combine):
    x, updates, rows = sample((70, 6)).T, sample((4, 70)), np.int64([5, 0, 5, -4])
    scatter = fv.jit(lambda new: nn.scatter_nd(x, rows[:, None], new, combine=combine))
    assert_same(scatter(updates), in_order(x, rows, updates, combine))


@EVERYWHERE
def test_a_position_without_coordinates_is_the_whole_tensor(backend):
    x, updates = sample((3, 2)), sample((4, 3, 2))
    assert_same(nn.scatter_nd(x, np.zeros((4, 0), "i4"), updates), updates[-1])


def check_contended_rows(combine):
    rng = np.random.default_rng(3)
    for width in (1, 5003):
        x, updates = sample((30, width), "int32"), sample((200, width), "int32")
        rows = rng.integers(0, 20, len(updates))
        found = nn.scatter_nd(x, rows[:, None], updates, combine=combine)
        assert_same(found, in_order(x, rows, updates, combine))


@pytest.mark.parametrize("combine", ["replace", "add"])
def test_on_several_threads(combine):
    with fv.options(backends=["cpu"], threads=3, fallback=False):
        check_contended_rows(combine)


@pytest.mark.parametrize("combine", ["replace", "add"])
def test_with_the_capabilities_of_a_gpu(combine, opencl, monkeypatch):
    backend = open_backend(opencl, current_options().thread_count)
    changed = dataclasses.replace(backend.capabilities, **LARGE_GPU)
    monkeypatch.setattr(backend, "capabilities", changed)
    with fv.options(backends=[opencl], fallback=False):
        check_contended_rows(combine)
