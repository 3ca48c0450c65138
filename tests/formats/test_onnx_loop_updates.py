"""Loops whose bodies scatter are one kernel, and update what they carry in place."""

import numpy as np
import pytest
from formats.onnx_models import onnx_runtime
from formats.test_onnx_control import parsed
from operator_checks import on_backends, sample

import foveal as fv
from foveal.backends.lowering.primitives.recurrence import StepStorage
from foveal.ir.recurrence import Recurrence

STEPS, WIDTH = 70, 19


def looping(body, rows):
    """`body` makes `next` from `table`, and any `seen` row, with this step's `at` and `new`."""
    return parsed(f"""
g (float[{rows},{WIDTH}] x, int64[{STEPS},3,1] places, float[{STEPS},3,{WIDTH}] news)
  => (float[{rows},{WIDTH}] y, float[{STEPS},{WIDTH}] z) {{
  count = Constant<value_int = {STEPS}>()
  y, z = Loop(count, , x) <body = step (int64 i, bool go, float[{rows},{WIDTH}] table)
    => (bool on, float[{rows},{WIDTH}] next, float[{WIDTH}] seen) {{
    on = Identity(go)
    two = Constant<value_int = 2>()
    at = Gather(places, i)
    new = Gather(news, i)
    {body}
  }}>
}}""")


NEWEST = "seen = Gather(next, two)"
BODIES = {
    "replace": (f"next = ScatterND(table, at, new) {NEWEST}", 1),
    "add": (f'next = ScatterND<reduction = "add">(table, at, new) {NEWEST}', 1),
    "elements": (
        f"""shape = Shape(new) all = Expand(at, shape)
        next = ScatterElements<reduction = "max">(table, all, new) {NEWEST}""",
        1,
    ),
    "old rows": (
        """held = GatherND(table, at) sum = Sub(new, held)
        next = ScatterND(table, at, sum) seen = Gather(table, two)""",
        1,
    ),
    "twice": (
        """first = ScatterND(table, at, new) seen = Gather(first, two)
        next = ScatterND<reduction = "mul">(first, at, new)""",
        2,
    ),
    "old and new": (
        """next = ScatterND<reduction = "add">(table, at, new)
        change = Sub(next, table) seen = Gather(change, two)""",
        0,
    ),
    "scaled": (f"less = Neg(table) next = ScatterND(less, at, new) {NEWEST}", 0),
    "invariant": ("made = ScatterND(x, at, new) next = Add(made, table) " + NEWEST, 0),
}


def inputs_for(rows):
    places = np.random.default_rng(0).integers(-5, 5, (STEPS, 3, 1))
    return sample((rows, WIDTH)), places, sample((STEPS, 3, WIDTH), seed=1)


def updates_in_place(model):
    (program,) = model.programs()
    tensors = [tensor for step in program.steps for tensor in step.group.body.tensors]
    (recurrence,) = [each for each in tensors if isinstance(each, Recurrence)]
    return len(StepStorage(recurrence).hosts)


@on_backends(BODIES, opencl=["add", "old rows", "old and new"])
def test_a_loop_that_scatters_is_one_recurrence(backend, case):
    content, inputs = looping(case[0], 5), inputs_for(5)
    model = fv.load(content)
    for result, wanted in zip(model(*inputs), onnx_runtime(content, *inputs), strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-6)
    assert updates_in_place(model) == case[1]


def test_a_large_table_costs_only_its_updates():
    content, (x, places, news) = looping(BODIES["add"][0], 50_000), inputs_for(50_000)
    model = fv.load(content)
    assert updates_in_place(model) == 1
    np.testing.assert_array_equal(
        model(x, places, news)[0], onnx_runtime(content, x, places, news)[0]
    )
    places[9, 1] = 50_000
    with pytest.raises(fv.InputError, match="not 50000"):
        model(x, places, news)


def test_a_loop_writes_its_results_into_a_cache(backend):
    content = parsed(
        """
g (float[2,40,19] x, float[2,1,19] first) => (float[2,40,19] y, float[2,1,19] last) {
  count = Constant<value_int = 40>()
  y, last = Loop(count, , x, first) <body = step (int64 i, bool go, float[2,40,19] cache,
      float[2,1,19] row) => (bool on, float[2,40,19] next, float[2,1,19] sum) {
    on = Identity(go)
    steps = Constant<value_ints = [1, 1]>()
    starts = Mul(steps, i)
    next = TensorScatter(cache, row, starts)
    sum = Add(row, first)
  }>
}""",
        opset=24,
    )
    model, first = fv.load(content), np.arange(38, dtype="f").reshape(2, 1, 19)
    expected = first * np.arange(1, 41, dtype="f")[:, None]
    np.testing.assert_array_equal(model(sample((2, 40, 19)), first)[0], expected)
    assert updates_in_place(model) == 1
