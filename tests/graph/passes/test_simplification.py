"""Idle moves go, equal nodes are shared, and a group norm is found within its reshapes."""

import numpy as np
from formats.onnx_models import assert_agrees_with_onnx_runtime, node_model
from operator_checks import assert_close, sample

import foveal as fv
from foveal import nn
from foveal.tools import listing

X = sample((2, 6, 5, 12))


def operators_of(function, *given):
    """Those of the graph after the passes, once its result agrees with that of separate calls."""
    jitted = fv.jit(function, backends="cpu")
    assert_close(jitted(*given), function(*given), np.float32)
    lines = listing.graph(jitted, *given).splitlines()
    return sorted(line.split(" = ")[1].split("(")[0] for line in lines if " = " in line)


def test_moves_that_change_nothing_are_dropped():
    def function(x):
        return nn.pad(nn.tanh(x).reshape(12, 60).reshape(-1).reshape(X.shape), [(0, 0)] * 4) * 2

    assert operators_of(function, X) == ["multiply", "tanh"]


def test_concatenations_along_one_axis_become_one():
    def function(x):
        inner = nn.concatenate([x, nn.concatenate([x[:1], x[1:] * 2], 0)], -1)
        return nn.concatenate([inner, x], 3)

    assert operators_of(function, X).count("concatenate") == 2


def test_equal_nodes_are_computed_once():
    def function(x):
        return nn.exp(x[:, 1:] * 2) + nn.exp(x[:, 1:] * 2) + nn.exp(x[:, 1:] * 3)

    assert operators_of(function, X).count("exp") == 2


def test_constants_with_the_same_bytes_may_differ():
    def function(x):
        rows, columns = np.arange(2, dtype="f4").reshape(2, 1), np.arange(2, dtype="f4")
        return (x + rows) * (x + columns)

    assert operators_of(function, sample((2, 2))).count("add") == 2


def test_a_spelled_out_group_norm_stays_channels_last():
    gamma, beta = sample((4,), seed=1), sample((4,), seed=2)

    def function(x):
        planes = x.transpose(0, 3, 1, 2)
        normal = nn.group_norm(planes.reshape(2, 4, -1), gamma, beta, axis=1)
        return normal.reshape(planes.shape).transpose(0, 2, 3, 1)

    assert operators_of(function, X) == ["group_norm"]


def test_an_image_is_transposed_before_it_is_enlarged():
    model = node_model("Resize", X, np.float32([]), np.float32([1, 1, 4, 3]), mode="linear")
    assert_agrees_with_onnx_runtime(model, X)
    assert "transpose" not in listing.graph(fv.load(model.SerializeToString()), X)
