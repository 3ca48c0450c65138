"""Ranking and suppression on inputs that defeat their shortcuts, against NumPy and ONNX Runtime."""

import numpy as np
import pytest
from operator_checks import assert_same, on, on_backends, onnx_runtime, sample

import foveal as fv
from foveal import nn


def awkward_lines(length, dtype):
    """Lines that are random, sorted, tied, extreme, and periodic as the groups of a bound are."""
    x = sample((length,), dtype)
    rising, places = np.sort(x), np.arange(length)
    if x.dtype.kind == "f":
        extremes = np.array([np.nan, -np.inf, np.inf, -np.nan, 0, -0.0], dtype)
    else:
        extremes = np.array([np.iinfo(dtype).max, np.iinfo(dtype).min], dtype)
    lines = [x, rising, rising[::-1], x[places % 3], rising[places * 37 % length // 9]]
    lines += [np.full_like(x, each) for each in extremes[:2]]
    lines += [np.resize(extremes, length), np.where(places % 32, rising[0], x)]
    return np.stack(lines)


def assert_ranks(function, x, k):
    smallest, largest = function(x)
    assert_same(smallest, np.argsort(x, kind="stable")[:, :k].astype("i4"))
    falling = x.shape[1] - 1 - np.argsort(x[:, ::-1], kind="stable")[:, ::-1]
    assert_same(largest, falling[:, :k].astype("i4"))


def both_ends(k):
    return fv.jit(lambda x: [nn.top_k(x, k, largest=each)[1] for each in (False, True)])


RANKINGS = {
    "one of one": (1, "float32", 1),
    "less than a vector": (3, "int32", 2),
    "a few": (1001, "float32", 5),
    "many": (5003, "float32", 300),
    "all": (777, "uint32", 777),
    "narrow": (2000, "int8", 150),
    "wide": (2000, "int64", 150),
    "unsigned": (2000, "uint64", 3),
    "doubles": (300, "float64", 300),
}


@on_backends(RANKINGS, opencl=["one of one", "a few"])
def test_top_k_of_awkward_lines(backend, case):
    length, dtype, k = case
    assert_ranks(both_ends(k), awkward_lines(length, dtype), k)


@on("cpu")
def test_top_k_of_any_length(backend):
    function = both_ends(4)
    for length in [*range(4, 140), 255, 256, 257, 4099]:
        assert_ranks(function, awkward_lines(length, "float32"), 4)


@on("cpu")
@pytest.mark.parametrize("limit", [1, 9, 400])
def test_suppression_of_any_number_of_boxes(backend, limit):
    suppress = fv.jit(lambda *tensors: nn.suppress_boxes(*tensors, limit))
    for count in (1, 7, 8, 9, 64, 65, 333, 1500):
        corners = sample((2, count, 2))
        scores = np.stack([awkward_lines(count, "float32")] * 2)
        scores[1, :, ::2] = np.nan
        # Large boxes leave few survivors, so that every batch is needed. No overlap exceeds 1.
        for size, overlap in [(0.3, 0.2), (9, 0.1), (1, 1)]:
            boxes = np.concatenate([corners, corners + size], 2)
            kept = suppress(boxes, scores, np.float32(overlap))
            # ONNX Runtime leaves a box out by a threshold, which must be below every score.
            finite = np.nan_to_num(scores, nan=-99, posinf=9, neginf=-9)
            options = np.int64([limit]), np.float32([overlap]), np.float32([-50])
            expected = onnx_runtime("NonMaxSuppression", boxes, finite, *options)
            assert_same(np.argwhere(kept >= 0)[:, :2], expected[:, :2])
            assert kept[kept >= 0].tolist() == expected[:, 2].tolist()


@on("reference", "cpu")
def test_suppression_of_no_boxes(backend):
    kept = nn.suppress_boxes(np.zeros((1, 0, 4), "f4"), np.zeros((1, 2, 0), "f4"), 0.5, 3)
    assert_same(kept, np.full((1, 2, 3), -1, "i4"))
