"""Neither the names in a file nor the values in an input can steer generated code."""

import functools

import numpy as np
import pytest
from fences import fenced
from formats.onnx_builder import Builder
from formats.onnx_models import declared, float_output, graph_model
from formats.samples import floats
from formats.tflite_models import operator_sketch, options
from onnx import helper

import foveal as fv

NAME = 'intruder"\n*/ <script>\x1b[2J\\'
X = floats(1, 2, 5, 7)


def named_onnx():
    x, weights, y = (NAME + end for end in "xwy")
    node = helper.make_node("Add", [x, weights], [y], name=NAME, doc_string=NAME)
    inputs = [declared(x, X, [NAME, *X.shape[1:]])]
    return graph_model([node], inputs, [float_output(y)], {weights: X}).SerializeToString()


def named_tflite():
    sketch = operator_sketch("ADD", X, X, table=options("Add"))
    for each in (sketch.graph, *sketch.graph.tensors):
        each.name = NAME
    return sketch.content()


@pytest.mark.parametrize("make", [named_onnx, named_tflite])
def test_names_reach_no_kernel_and_are_quoted_in_text(make, backend):
    model = fv.load(make())
    np.testing.assert_array_equal(
        model.run({model.inputs[0].name: X})[model.outputs[0].name], X + X
    )
    plan = model.explain(X)
    assert plan.kernels
    assert not any("intruder" in kernel.source for kernel in plan.kernels)
    with pytest.raises(fv.InputError) as caught:
        model(X[0])
    assert all(text.isprintable() for text in (repr(model), str(caught.value)))


def extremes(dtype, *shape):
    if np.dtype(dtype).kind == "f":
        values = [np.nan, np.inf, -np.inf, 3e38, -3e38, 2**31, -(2**31), 0, 0.5, -1, 1]
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [least, most, -1, 0, 1, 7, -8, most // 2 + 1, min(2**32 + 1, most)]
    return np.random.default_rng(shape).choice(np.array(values, dtype), shape)


STEERED = {
    "Gather": ([X, extremes("i8", 33)], {"axis": 3}),
    "GatherElements": ([X, extremes("i4", *X.shape)], {"axis": 2}),
    "GatherND": ([X, extremes("i8", 19, 3)], {}),
    "ScatterElements": ([X, extremes("i8", *X.shape), -X], {"axis": 3, "reduction": "add"}),
    "ScatterND": ([X, extremes("i8", 9, 3), floats(9, 7)], {}),
    "GridSample": ([X, extremes("f4", 1, 5, 7, 2)], {"padding_mode": "reflection"}),
    "RoiAlign": ([X, extremes("f4", 19, 4), extremes("i8", 19)], {}),
    "MaxRoiPool": ([X, extremes("f4", 19, 5)], {"pooled_shape": [2, 2]}),
    "ReverseSequence": ([X[0, 0], extremes("i8", 7)], {}),
    "Div": ([extremes("i4", 99), extremes("i4", 1, 99)[:, ::-1].copy()], {}),
    "Mod": ([extremes("i8", 99), extremes("i8", 1, 99)[:, ::-1].copy()], {}),
    "NonMaxSuppression": ([extremes("f4", 1, 19, 4), extremes("f4", 1, 2, 19), np.int64([9])], {}),
}
WITHOUT_INDICES = {"GridSample", "Div", "Mod", "NonMaxSuppression"}


@pytest.mark.parametrize(
    ("backend", "operator"),
    [*(("cpu", name) for name in STEERED), *(("opencl", name) for name in ("Gather", "Div"))],
    indirect=["backend"],
)
def test_extreme_values_give_a_defined_result_or_an_error(operator, backend):
    (inputs, attributes), graph = STEERED[operator], Builder()
    content = graph.model({graph(operator, *map(graph.input, inputs), **attributes): X})
    reference, model = fv.load(content, backends="reference"), fv.load(content, fallback=True)
    for at_start in (False, True):
        given = [fenced(each, at_start=at_start) for each in inputs]
        if operator in WITHOUT_INDICES:
            np.testing.assert_allclose(model(*given), reference(*inputs), rtol=1e-4, atol=1e-5)
        else:  # The kernels have run between the fences by the time that this is raised.
            with pytest.raises(fv.InputError, match="an index is out of range"):
                model(*given)


IMAGE = np.random.default_rng(0).integers(0, 256, (37, 70), np.uint8)
SAMPLED = {
    "remap": (fv.cv.remap, extremes("f4", 9, 67), extremes("f4", 9, 67)[::-1]),
    "affine": (fv.cv.warp_affine, extremes("f4", 2, 3)),
    "perspective": (fv.cv.warp_perspective, extremes("f4", 3, 3)),
    "crops": (functools.partial(fv.cv.crop_and_resize, width=20, height=3), extremes("f4", 19, 4)),
}


@pytest.mark.parametrize("name", SAMPLED)
def test_extreme_positions_stay_inside_an_image(name):
    function, *positions = SAMPLED[name]
    expected = fv.jit(function, backends="reference")(IMAGE, *positions)
    for at_start in (False, True):
        result = fv.jit(function)(fenced(IMAGE, at_start=at_start), *positions)
        np.testing.assert_array_equal(result, expected)
