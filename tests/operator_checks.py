"""What the tests of operators and graphs share: inputs, comparisons and ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from conftest import BACKENDS
from onnx import helper

import foveal as fv

TOLERANCES = {"float16": 1e-3, "float32": 1e-5, "float64": 1e-12}
"""The error allowed in each float type, relative to the largest finite element expected."""


def on_backends(cases, opencl=(), reference_only=()):
    """A mark that runs a test for each named `case` on each `backend`.

    An OpenCL kernel takes long to build, so only the cases named in `opencl` run there.
    """
    assert {*opencl, *reference_only} <= cases.keys()
    chosen = {"reference": cases, "cpu": cases.keys() - reference_only, "opencl": opencl}
    rows = [
        pytest.param(backend, case, id=f"{backend}-{name}")
        for backend in BACKENDS
        for name, case in cases.items()
        if name in chosen[backend]
    ]
    return pytest.mark.parametrize(("backend", "case"), rows, indirect=["backend"])


def on(*backends):
    """A mark that runs a test on these back ends alone."""
    return pytest.mark.parametrize("backend", backends, indirect=True)


def sample(shape, dtype="float32", seed=0):
    """Standard normal floats, or integers from the type's whole range."""
    random, kind = np.random.default_rng([seed, *shape]), np.dtype(dtype).kind
    if kind == "f":
        return np.asarray(random.standard_normal(shape), dtype)
    low, high = (0, 1) if kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(random.integers(low, high, shape, dtype, endpoint=True))


def every_code(dtype):
    return np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)


def saturate(values, dtype):
    return np.clip(values, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def with_constants(operator, x, *constants, **attributes):
    """The result of `operator` as a model calls it, with every tensor but `x` a constant."""
    return fv.jit(lambda traced: operator(traced, *constants, **attributes))(x)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def assert_close(actual, expected, dtype=None):
    """Asserts the same type, shape, NaNs and infinities, and floats within `TOLERANCES`."""
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, dtype or expected.dtype)
    if actual.dtype.kind != "f":
        assert_same(actual, expected.astype(actual.dtype))
        return
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    margin = TOLERANCES[actual.dtype.name] * largest
    np.testing.assert_allclose(actual.astype("f8"), expected.astype("f8"), rtol=0, atol=margin)


def onnx_runtime(operator, *inputs, **attributes):
    """The result of one ONNX operator."""
    feeds = {f"input{number}": np.asarray(array) for number, array in enumerate(inputs)}
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    node = helper.make_node(operator, list(feeds), ["result"], **attributes)
    result = helper.make_empty_tensor_value_info("result")
    graph = helper.make_graph([node], operator, declared, [result])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), settings, ["CPUExecutionProvider"]
    )
    return session.run(None, feeds)[0]


def to_nchw(x):
    return np.ascontiguousarray(x.transpose(0, 3, 1, 2))


def to_nhwc(x):
    return x.transpose(0, 2, 3, 1)


def onnx_window(stride=1, dilation=1, padding="valid"):
    """Foveal's window attributes under ONNX's names."""
    attributes = {
        "strides": np.broadcast_to(stride, 2).tolist(),
        "dilations": np.broadcast_to(dilation, 2).tolist(),
    }
    if isinstance(padding, str):
        modes = {"valid": "VALID", "same": "SAME_UPPER", "same_lower": "SAME_LOWER"}
        return {**attributes, "auto_pad": modes[padding]}
    ends = np.broadcast_to(np.transpose(padding), (2, 2))
    return {**attributes, "pads": ends.ravel().tolist()}
