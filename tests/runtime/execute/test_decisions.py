"""Models whose shapes depend on values, and models that keep state."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import foveal as fv
from foveal.graph.graph import constant
from foveal.graph.trace.decisions import contents
from foveal.graph.trace.network import Layer, Network, Variable
from foveal.graph.trace.traced import Traced
from foveal.runtime.dispatch import host_program
from foveal.runtime.options import current_options

X = np.array([3, -1, 2, -5, 4], np.float32)


def layer(inputs, output, function):
    return Layer(output, inputs, (output,), lambda *values: function(*map(Traced, values)).value)


def model_of(layers, outputs, state=None):
    spec = fv.TensorSpec("x", X.shape, X.dtype)
    results = [(name, fv.TensorSpec(name, (None,), X.dtype)) for name in outputs]
    return fv.Model(Network({"x": spec}, results, layers, {}, state or {}), current_options())


def counting_model(builds):
    """As many elements of tanh(x) squared as x has positive ones, after as many as exceed 2."""

    def leading(h):
        builds.append(h)
        squares = h * h
        stop = contents("the stop", fv.nn.sum((squares * h > 0).astype(np.int32)).value)
        start = contents("the start", fv.nn.sum((squares * h > 0.95).astype(np.int32)).value)
        return squares[int(start) : int(stop)]

    layers = [layer(("x",), "h", fv.nn.tanh), layer(("h",), "y", leading)]
    return model_of([*layers, layer(("h",), "z", lambda h: -h)], ["y", "z"])


def expected_counting(x):
    return np.tanh(x)[np.sum(x > 2.5) : np.sum(x > 0)] ** 2, -np.tanh(x)


def test_each_value_is_traced_once_and_gives_its_own_shape(backend):
    builds = []
    model = counting_model(builds)
    for _ in range(2):
        builds.clear()
        for x in (X, -X, -np.abs(X)):
            for result, wanted in zip(model(x), expected_counting(x), strict=True):
                np.testing.assert_allclose(result, wanted, rtol=1e-5, strict=True)
    assert not builds


def test_the_plan_covers_every_part_and_repeats_nothing():
    with fv.options(backends="reference"):
        model = counting_model([])
    operators = [name for kernel in model.explain(X).kernels for name in kernel.operators]
    assert [operators.count(name) for name in ("tanh", "sum", "negative")] == [1, 2, 1]
    assert operators.count("multiply") == 3
    with pytest.raises(fv.InputError, match=r"the stop depends on.*give example inputs"):
        model.explain()


def test_the_value_is_read_inside_jit_too():
    model = counting_model([])
    function = fv.jit(lambda x: model(-x)[0] * 2)
    for x in (X, -X, -np.abs(X), X):
        np.testing.assert_allclose(function(-x), expected_counting(x)[0] * 2, 1e-5, strict=True)


def test_old_specialisations_are_forgotten(monkeypatch):
    def parts():
        gc.collect()
        return sum(isinstance(each, host_program.Partition) for each in gc.get_objects())

    monkeypatch.setattr(host_program, "MOST_CONTINUATIONS", 4)
    with fv.options(backends="reference"):
        model = model_of([layer(("x",), "y", lambda x: x * contents("x", x.value)[0])], ["y"])
    before = parts()
    for step in range(12):
        np.testing.assert_array_equal(model(X + step), (X + step) * (X[0] + step))
    assert parts() - before == 4


def accumulator():
    layers = [layer(("x", "sum"), "next", lambda x, total: x + total)]
    return model_of(layers, ["next"], {"sum": Variable(constant(np.ones_like(X)), "next")})


def test_state_lasts_until_it_is_reset(backend):
    model = accumulator()
    model(X).fill(np.nan)
    model.explain(X)
    np.testing.assert_array_equal(model(X), 1 + 2 * X)
    model.reset_state()
    np.testing.assert_array_equal(model(X), 1 + X)


def test_threads_lose_no_update():
    model = accumulator()
    with ThreadPoolExecutor(4) as pool:
        sums = sorted(result[0] for result in pool.map(model, [X] * 200))
    np.testing.assert_array_equal(sums, 1 + X[0] * np.arange(1, 201))
