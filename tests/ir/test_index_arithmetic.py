"""Simplified index expressions against Python's own integers."""

import itertools
import operator
import random

import pytest

from foveal.ir.arithmetic import maximum, minimum
from foveal.ir.expr import Axis, Var
from foveal.ir.index import as_index, is_multiple, ravel, stride, unravel
from foveal.ir.traverse import substitute


def random_index(rng, axes, depth):
    """An expression, and the function of the axes' values that it should equal."""
    if depth == 0:
        place = rng.randrange(len(axes))
        return as_index(axes[place]), lambda point: point[place]
    left, of_left = random_index(rng, axes, depth - 1)
    if rng.random() < 0.6:
        apply = rng.choice([operator.mul, operator.floordiv, operator.mod, operator.sub])
        number = rng.choice([1, 2, 3, 4, 6, 8, 12])
        return apply(left, number), lambda point: apply(of_left(point), number)
    right, of_right = random_index(rng, axes, depth - 1)
    symbolic, plain = rng.choice(
        [(each, each) for each in (operator.add, operator.add, operator.sub, operator.mul)]
        + [(minimum, min), (maximum, max)]
    )
    return symbolic(left, right), lambda point: plain(of_left(point), of_right(point))


@pytest.mark.parametrize("seed", range(6))
def test_simplifying_keeps_values_and_bounds(seed):
    rng = random.Random(seed)
    for _ in range(40):
        axes = [Axis(rng.randint(1, 5)), Axis(rng.choice([2, 3, 4, 12]))]
        index, expected = random_index(rng, axes, rng.randint(1, 5))
        for point in itertools.product(*(range(axis.extent) for axis in axes)):
            value = substitute(index, dict(zip(axes, point, strict=True)))
            assert value is as_index(expected(point)), index
            assert index.bounds[0] <= expected(point) <= index.bounds[1], index


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (1, 7, 7, 32), (6, 1, 4), (120,)])
def test_a_reshape_there_and_back_cancels(shape):
    offset = Axis(int(ravel([n - 1 for n in shape], shape).value) + 1)
    assert ravel(unravel(offset, shape), shape) is offset


def test_rows_of_a_tile_that_divides_the_width_are_evenly_spaced():
    tile, row = Axis(56 * 8), Axis(7)
    assert stride(ravel(unravel(tile * 7 + row, (56, 56)), (58, 58)), row) == 1


def test_a_run_time_pitch_distributes():
    y, x, pitch = Axis(9), Axis(9), Var("pitch", bounds=(1, 2**31))
    assert ((y + 1) * pitch + x) - (y * pitch + x) is pitch
    assert stride(y * pitch + x, x) == 1
    assert stride(y * pitch + x, y) is None
    assert is_multiple(y * pitch * 8 + 4, 4)
