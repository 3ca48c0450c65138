"""A model compiles once for its open axes, and a function once an axis has changed."""

import gc

import numpy as np
import pytest
from backends.template_cases import LAYERS, make
from conftest import require_backend
from formats.onnx_builder import Builder
from formats.onnx_models import onnx_runtime, with_open_axes

import foveal as fv
from foveal.backends.cpu.runner.workspaces import Workspace
from foveal.backends.lowering.memory.constants import PackedConstant
from foveal.graph.definition.definitions import Definition
from foveal.graph.graph import Node
from foveal.ops.definition import Operator

rng = np.random.default_rng(4)


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def convolutional():
    g = Builder()
    x = g("Conv", g.input(floats(1, 3, 8, 8)), floats(24, 3, 3, 3), pads=[1] * 4, strides=[2, 2])
    x = g("Relu", g("BatchNormalization", x, floats(24), floats(24), floats(24), floats(24) ** 2))
    wide = g("Conv", x, floats(24, 1, 3, 3), group=24, pads=[1] * 4)
    x = g("Add", x, g("Conv", wide, floats(24, 24, 1, 1), floats(24)))
    x = g("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    x = g("Resize", x, None, np.float32([1, 1, 2, 2]), mode="linear")
    return with_open_axes(g.finish(g("Sub", x, g("GlobalAveragePool", x)))[0], [0, 2, 3])


def attention():
    g = Builder()
    x = g.input(floats(1, 5, 32))
    heads = [g("Reshape", g("MatMul", x, floats(32, 32) / 6), [0, 0, 2, 16]) for _ in "qkv"]
    orders = [0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]
    q, k, v = (g("Transpose", h, perm=order) for h, order in zip(heads, orders, strict=True))
    mixed = g("Transpose", g("MatMul", g("Softmax", g("MatMul", q, k)), v), perm=[0, 2, 1, 3])
    x = g("Add", x, g("Reshape", mixed, [0, 0, 32]))
    return with_open_axes(g.finish(g("LayerNormalization", x, floats(32), floats(32)))[0], [0, 1])


NETWORKS = {
    convolutional: [(1, 3, 32, 32), (2, 3, 48, 48), (3, 3, 21, 150), (2, 3, 67, 13), (5, 3, 9, 10)],
    attention: [(1, 7, 32), (2, 20, 32), (3, 2, 32), (2, 15, 32), (2, 16, 32), (4, 131, 32)],
}


def assert_right_for(shape, model, content):
    x = floats(*shape)
    (expected,) = onnx_runtime(content, x)
    np.testing.assert_allclose(model(x), expected, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("network", NETWORKS)
def test_shapes_after_the_first_need_no_new_kernel(network, backend, schedules):
    content, shapes = network(), NETWORKS[network]
    model = fv.load(content)
    for number, shape in enumerate(shapes):
        schedules.clear()
        assert_right_for(shape, model, content)
        assert number == 0 or not schedules


@pytest.mark.parametrize("shape", [(1, 3, 1, 1), (2, 3, 2, 40), (1, 3, 40, 3), (0, 3, 8, 8)])
def test_the_smallest_extents_are_right(shape):
    model = fv.load(content := convolutional())
    for each in [(2, 3, 16, 16), (3, 3, 20, 24)]:
        model(floats(*each))
    if shape[0]:
        assert_right_for(shape, model, content)
    else:
        assert model(floats(*shape)).shape == (0, 24, 4, 4)


def test_a_first_batch_of_one_with_equal_sides_serves_all_others(schedules):
    model = fv.load(content := convolutional())
    model(floats(1, 3, 32, 32))
    schedules.clear()
    for shape in [(1, 3, 21, 50), (4, 3, 18, 11), (1, 3, 40, 13)]:
        assert_right_for(shape, model, content)
    assert not schedules


def repeated(count):
    g = Builder()
    x = g.input(floats(1, 32, 8, 8))
    for _ in range(count):
        x = g("Tanh", g("Conv", x, floats(32, 32, 3, 3) / 17, floats(32), pads=[1] * 4))
    return with_open_axes(g.finish(x)[0], [2, 3])


def test_layers_that_differ_only_in_weights_are_lowered_once(backend, schedules):
    counts = []
    for content in (repeated(3), repeated(6)):
        schedules.clear()
        model = fv.load(content)
        for sides in [(16, 16), (20, 27), (9, 30)]:
            assert_right_for((1, 32, *sides), model, content)
        counts.append(len(schedules))
    assert counts[0] == counts[1]


def quantized_in_pairs():
    g = Builder()

    def through_codes(x, scale):
        parameters = np.float32(scale), np.uint8(128)
        return g("DequantizeLinear", g("QuantizeLinear", x, *parameters), *parameters)

    x = through_codes(g.input(floats(1, 8, 8, 8)), 1 / 32)
    for number in range(3):
        codes = rng.integers(-60, 60, (8, 8, 3, 3), np.int8)
        weights = g("DequantizeLinear", codes, np.float32(np.arange(1, 9) / 2048), axis=0)
        x = through_codes(g("Conv", x, weights, pads=[1] * 4), (number + 1) / 16)
    return with_open_axes(g.finish(x)[0], [0, 2, 3])


def test_a_later_shape_traces_no_definition(monkeypatch):
    model, traced, define = fv.load(content := quantized_in_pairs()), [], Operator.define
    model(floats(2, 8, 16, 16))
    monkeypatch.setattr(Operator, "define", lambda o, a: traced.append(o) or define(o, a))
    x = floats(5, 8, 11, 37)
    np.testing.assert_allclose(model(x), onnx_runtime(content, x)[0], atol=0.19)  # One step.
    assert not traced


def alive(*kinds):
    gc.collect()
    return sum(isinstance(each, kinds) for each in gc.get_objects())


def test_weights_and_workspaces_are_shared_between_shapes():
    model = fv.load(attention())
    for length in (40, 41, 70):
        model(floats(2, length, 32))
    constants, workspaces = alive(PackedConstant), alive(Workspace)
    for length in range(42, 70):
        model(floats(2, length, 32))
    assert alive(PackedConstant) <= constants and alive(Workspace) <= workspaces + 1


@pytest.mark.parametrize("compiled", ["cpu", "opencl"])
def test_later_shapes_keep_no_graph_and_can_still_be_explained(compiled):
    model = fv.load(content := attention(), backends=require_backend(compiled))
    for length in (40, 41):
        model(floats(2, length, 32))
    before = alive(Node, Definition)
    for length in range(42, 52):
        model(floats(2, length, 32))
    assert alive(Node, Definition) <= before
    x = floats(2, 45, 32)
    kernels = model.explain(x).kernels
    assert "45" in kernels[-1].results and len(model.profile(x).kernels) == len(kernels)
    assert_right_for(x.shape, model, content)


def test_compile_gives_one_shape_kernels_of_its_own(backend, schedules):
    model = fv.load(content := attention())
    model.compile(x := floats(2, 9, 32), any_shape=True)
    general = [kernel.source for kernel in model.explain(x).kernels]
    model.compile(x)
    assert backend == "reference" or [k.source for k in model.explain(x).kernels] != general
    schedules.clear()
    for shape in [(2, 9, 32), (3, 5, 32)]:
        assert_right_for(shape, model, content)
    assert not schedules


def decoder_step():
    g = Builder()
    x, past = g.input(floats(1, 3, 64)), g.input(floats(1, 2, 3, 32))
    heads = (g("Reshape", g("MatMul", x, floats(64, 64) / 8), [1, -1, 2, 32]) for _ in "qk")
    queries, new = (g("Transpose", each, perm=[0, 2, 1, 3]) for each in heads)
    keys = g("Concat", past, new, axis=2)
    scores = g("MatMul", queries, g("Transpose", keys, perm=[0, 1, 3, 2]))
    content, _ = g.finish(g("MatMul", g("Softmax", scores), keys), keys)
    return with_open_axes(content, {0: [1], 1: [2]})


def test_a_prompt_and_single_tokens_share_one_program(backend, schedules):
    model, past = fv.load(content := decoder_step()), floats(1, 2, 0, 32)
    for number, tokens in enumerate([9, 1, 1, 2, 3, 4, 1, 30]):
        schedules.clear()
        expected = onnx_runtime(content, x := floats(1, tokens, 64), past)
        mixed, past = model(x, past)
        np.testing.assert_allclose(mixed, expected[0], atol=1e-4)
        np.testing.assert_allclose(past, expected[1], atol=1e-5)
        assert number == 0 or not schedules
    assert ("transpose",) not in [kernel.operators for kernel in model.explain(x, past).kernels]


def test_shapes_take_turns_in_one_arena(backend):
    model = fv.load(content := attention())
    for length in (3, 90, 3, 17, 90, 1, 17):
        assert_right_for((2, length, 32), model, content)


def resized(x, extents):
    codes = x.codes if isinstance(x, fv.Quantized) else x
    free = range(codes.ndim - (codes.ndim > 2))
    shape = [extents[axis] if axis in free else n for axis, n in enumerate(codes.shape)]
    codes = np.resize(rng.permutation(codes.ravel()), shape)
    return fv.Quantized(codes, x.scale, x.zero_point) if isinstance(x, fv.Quantized) else codes


@pytest.mark.parametrize(
    ("name", "compiled"),
    [(name, "cpu") for name in LAYERS]
    + [(name, "opencl") for name in ("uint8 padded", "int8 depthwise", "mean")],
)
def test_templates_serve_any_extents(name, compiled):
    function, x = make(name)
    jitted = fv.jit(function, backends=require_backend(compiled), fallback=False)
    for extents in [(2, 9, 11), (3, 14, 40), (5, 6, 71), (2, 35, 5), (4, 7, 6)]:
        given = resized(x, extents)
        found, expected = jitted(given), fv.jit(function, backends="reference")(given)
        if isinstance(expected, fv.Quantized):
            np.testing.assert_array_equal(found.codes, expected.codes)
        else:
            np.testing.assert_allclose(found, expected, rtol=2e-5, atol=2e-5)


def test_a_new_frame_size_leaves_the_network_behind_a_resize_alone(schedules):
    weights = floats(8, 3, 3, 3)

    @fv.jit
    def features(frame):
        return fv.nn.conv2d(fv.cv.resize(frame, width=16, height=16)[None], weights)

    features(floats(30, 40, 3))
    schedules.clear()
    features(floats(50, 45, 3))
    assert not schedules
