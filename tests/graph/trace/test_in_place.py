"""Augmented assignment and assignment to slices, against NumPy."""

import copy
import operator
import random

import numpy as np
import pytest
from operator_checks import assert_same, on, sample

import foveal as fv

PHOTO = sample((4, 6, 3), "uint8")


def normalise(image):
    image -= 127.5
    image /= 128


def in_a_helper(photo):
    normalise(x := photo.astype(np.float32))
    return x


def through_a_view(photo):
    x = photo.astype(np.float32)
    red, row = x[..., 0], x[1]
    red *= 0.5
    return x, row


def keeps_its_type(photo):
    x = photo.astype(np.float32)
    x -= np.array([1.0, 2.0, 3.0])
    return x


def in_slices(photo):
    x = photo.copy()
    x[1:3, ::2] += 200
    x[::-1, 0] = x[:, 1]
    x[0, 0, 0] ^= 5
    x[-1] = [1, 2, 3]
    return x


def row_by_row(photo):
    x = photo + 0
    for number, row in enumerate(x.transpose(2, 0, 1)):
        row >>= number
    return x


def on_copies(photo):
    x = photo + 0
    copies = [+x, x.astype(x.dtype), copy.copy(x), copy.deepcopy(x), x[0, 0, 0]]
    x += 1
    return x, *copies


def on_scalars(photo):
    first = total = photo[0, 0, 0]
    total += np.int16(300)
    return first, total


def after_a_reshape(photo):
    x = photo.astype(np.int32).reshape(-1, 3)
    x *= 3
    batch = x[None].reshape(24, 3, 1)
    batch -= 1
    return x


@pytest.mark.parametrize(
    "function",
    [
        in_a_helper,
        through_a_view,
        keeps_its_type,
        in_slices,
        row_by_row,
        on_copies,
        on_scalars,
        after_a_reshape,
    ],
)
def test_it_means_what_it_does_in_numpy(backend, function):
    found, expected = fv.jit(function)(PHOTO), function(PHOTO)
    for each, wanted in zip(found, expected, strict=True):
        assert_same(np.asarray(each), np.asarray(wanted))


def through_a_reshape(photo):
    flat = (x := photo + 0).reshape(-1)
    flat += 1
    return x


def under_a_reshape(photo):
    flat = (x := photo + 0).reshape(-1)
    x += 1
    return flat


@pytest.mark.parametrize(
    ("message", "function"),
    [
        ("an argument", lambda x: operator.isub(x, 1)),
        ("an argument", lambda x: operator.isub(x[0].T, 1)),
        ("an argument", lambda x: operator.isub(x.reshape(-1), 1)),
        ("an argument", lambda x: fv.jit(operator.iadd)(PHOTO, x)),
        ("float32 cannot be stored in place in uint8", lambda x: operator.itruediv(x + 0, 2)),
        (r"shape \(4, 6, 3\) cannot be stored", lambda x: operator.iadd(x[0] + 0, x)),
        ("nor store one in an array", lambda x: operator.iadd(PHOTO.copy(), x)),
        ("300 out of bounds", lambda x: operator.setitem(x + 0, 0, 300)),
        ("related to it by reshape", through_a_reshape),
        ("related to it by reshape", under_a_reshape),
    ],
)
def test_what_a_trace_cannot_do_is_refused(message, function):
    with pytest.raises(fv.InputError, match=message):
        fv.jit(function)(PHOTO)


@on("reference")
def test_a_nested_function_returns_new_arrays(backend):
    def function(photo):
        x = photo + 0
        for result in (fv.jit(lambda y: y)(x), fv.nn.reshape(x, x.shape)):
            result += 1
        return x

    assert_same(fv.jit(function)(PHOTO), PHOTO)


def random_writes(seed, photo):
    choose = random.Random(seed)

    def index(extent):
        if choose.random() < 0.2:
            return choose.randrange(extent)
        return slice(choose.choice([None, extent // 2]), None, choose.choice([1, 1, 2, -1, -2]))

    tensors = [photo.astype(np.int32)]
    for _ in range(10):
        x = choose.choice(tensors)
        key = (*map(index, x.shape[: choose.randint(0, x.ndim)]), ...)
        match choose.randrange(6):
            case 0 | 1:
                tensors.append(x[key])
            case 2:
                tensors.append(x.transpose(choose.sample(range(x.ndim), x.ndim))[None])
            case 3:
                x *= choose.randint(2, 5)
            case 4:
                x[key] -= x[key] // 3
            case 5:
                x[key] = choose.randrange(100)
    return tensors


@on("reference")
def test_random_writes_through_random_views(backend):
    for seed in range(60):
        found = fv.jit(random_writes)(seed, PHOTO)
        for each, expected in zip(found, random_writes(seed, PHOTO), strict=True):
            assert_same(each, expected)
