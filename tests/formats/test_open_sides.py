"""Spatial operators with an open batch and open sides, over seeded sequences of shapes."""

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from formats.onnx_builder import Builder
from formats.onnx_models import declared, graph_model, node_model, onnx_runtime, with_open_axes
from formats.tflite_models import Result, Sketch, litert, operator_sketch, options, outputs_of
from onnx import helper
from operator_checks import assert_same, sample

import foveal as fv
from foveal.core.symbols import Symbol
from foveal.ir.shapes import ShapeSpace
from foveal.ir.shapes.floats import Float32
from foveal.ir.shapes.functions import shape_function
from foveal.ops.nn.coordinates import scaled_extent

CHANNELS = 4


def images(sides=2, least=1, multiple=1):
    """With channels first. The shortest sides and equal sides are among them."""
    random = np.random.default_rng(sides + least)
    shapes = [(2, 9, 14, 11), (1, least, least, least), (3, 12, 12, 12)]
    shapes += [(random.integers(1, 4), *random.integers(least, 24, 3)) for _ in range(5)]
    for batch, *extents in shapes:
        shape = (batch, CHANNELS, *(n * multiple for n in extents[:sides]))
        yield random.standard_normal(shape, np.float32)


def opened(model):
    """All but the channels."""
    return with_open_axes(model, [0, 2, 3, 4])


def assert_follows_onnx_runtime(content, calls):
    model = fv.load(content, threads=1)
    for inputs in calls:
        results = model.run({spec.name: x for spec, x in zip(model.inputs, inputs, strict=True)})
        for result, wanted in zip(results.values(), onnx_runtime(content, *inputs), strict=True):
            np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=3e-5, strict=True)


def resize(scales=None, sizes=None, rule="half_pixel", roi=None, least=1, **attributes):
    constants = [roi and np.float32(roi), scales and np.float32([1, 1, *scales]), sizes]
    axes = {"axes": [2, 3]} if sizes else {}
    how = {"coordinate_transformation_mode": rule, **axes, **attributes}
    return "Resize", constants, how, {"least": least}


STRIDED = {"kernel_shape": [3, 3], "strides": [2, 2]}
PADDED = {**STRIDED, "pads": [1, 1, 1, 1]}
FILTERS = sample((CHANNELS, CHANNELS, 3, 3))
ONNX = [
    resize([2, 3], rule="asymmetric", nearest_mode="floor"),
    resize([0.5, 4], least=2),
    resize([2, 0.25], rule="tf_half_pixel_for_nn", nearest_mode="ceil", least=4),
    resize([0.6, 1.7], rule="asymmetric", nearest_mode="floor", least=2),
    resize([2, 2], mode="linear", rule="pytorch_half_pixel"),
    resize([0.5, 1.5], mode="linear", rule="pytorch_half_pixel", least=2),
    resize([1.3, 2.5], mode="linear", rule="half_pixel_symmetric"),
    resize([0.5, 2], mode="linear", rule="align_corners", least=2),
    resize(sizes=[7, 16], mode="cubic", exclude_outside=1),
    resize(sizes=[5, 8], mode="linear", antialias=1),
    resize(sizes=[5, 9], mode="linear", rule="tf_crop_and_resize", roi=[0.1, 0, 0.8, 1.3], least=2),
    ("Upsample", [np.float32([1, 1, 2, 1.5])], {"opset": 9}, {}),
    ("AveragePool", [], PADDED, {}),
    ("AveragePool", [], {**PADDED, "ceil_mode": 1, "count_include_pad": 1}, {}),
    ("AveragePool", [], {**STRIDED, "auto_pad": "SAME_LOWER"}, {}),
    ("AveragePool", [], {"kernel_shape": [3, 2], "strides": [3, 2]}, {"least": 3}),
    ("MaxPool", [], {**STRIDED, "ceil_mode": 1}, {"least": 3}),
    ("MaxPool", [], {**PADDED, "outputs": 2}, {}),
    ("LpPool", [], PADDED, {}),
    ("GlobalLpPool", [], {}, {}),
    ("GlobalMaxPool", [], {}, {}),
    ("Conv", [FILTERS], {**STRIDED, "auto_pad": "SAME_UPPER"}, {}),
    ("Conv", [FILTERS[:, :1]], {**STRIDED, "auto_pad": "SAME_LOWER", "group": CHANNELS}, {}),
    ("Conv", [FILTERS[..., 0]], {"dilations": [27], "pads": [27, 27]}, {"sides": 1}),
    ("Conv", [sample((2, CHANNELS, 3, 1, 3))], {"pads": [1, 0, 1] * 2}, {"sides": 3}),
    ("ConvTranspose", [FILTERS], {**PADDED, "output_padding": [1, 0]}, {}),
    ("ConvTranspose", [FILTERS], {**STRIDED, "auto_pad": "SAME_UPPER"}, {}),
    ("ConvTranspose", [sample((4, 3, 16))], {"strides": [8], "pads": [4, 4]}, {"sides": 1}),
    ("DepthToSpace", [], {"blocksize": 2, "mode": "CRD"}, {}),
    ("SpaceToDepth", [], {"blocksize": 2}, {"multiple": 2}),
]


@pytest.mark.parametrize(
    ("operator", "constants", "attributes", "shapes"), ONNX, ids=[row[0] for row in ONNX]
)
def test_onnx_operators_are_traced_once(traces, operator, constants, attributes, shapes):
    model = node_model(operator, next(images(**shapes)), *constants, **attributes)
    for indices in model.graph.output[1:]:
        indices.type.tensor_type.elem_type = onnx.TensorProto.INT64
    assert_follows_onnx_runtime(opened(model), zip(images(**shapes)))
    assert len(traces) == 1


WIDE = {
    "stem": ((32, 3, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    "winograd": ((16, 16, 3, 3), {"pads": [1] * 4}),
    "depthwise": ((24, 1, 3, 3), {"pads": [1] * 4, "group": 24}),
    "strided depthwise": (
        (16, 1, 5, 5),
        {"strides": [2, 2], "auto_pad": "SAME_UPPER", "group": 16},
    ),
    "large depthwise": ((16, 1, 7, 7), {"pads": [3, 2, 3, 4], "group": 16}),
}


@pytest.mark.parametrize("first", [9, 64])
@pytest.mark.parametrize("name", WIDE)
def test_kernels_that_are_tiled_for_one_width_serve_all(traces, name, first):
    filters, attributes = WIDE[name]
    channels, random = filters[1] * attributes.get("group", 1), np.random.default_rng(first)
    shapes = [(1, channels, first, first)]
    shapes += [(random.integers(1, 3), channels, random.integers(1, 9), n) for n in range(1, 36)]
    calls = [(random.standard_normal(shape, np.float32),) for shape in shapes]
    weights = random.standard_normal(filters, np.float32) / 10
    assert_follows_onnx_runtime(opened(node_model("Conv", *calls[0], weights, **attributes)), calls)
    assert len(traces) == 1


def with_guides(nodes, channels=CHANNELS, **constants):
    """A model of `x` and `guide`, and calls in which only their batches agree."""
    calls = [(x, sample((len(x), channels, x.shape[3], x.shape[2] + 1))) for x in images()]
    inputs = list(map(declared, ("x", "guide"), calls[0]))
    return opened(graph_model(nodes, inputs, [onnx.ValueInfoProto(name="y")], constants)), calls


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing_to_the_shape_of_another_tensor(traces, mode):
    how = {"mode": mode, "coordinate_transformation_mode": "pytorch_half_pixel"}
    nodes = [
        helper.make_node("Shape", ["guide"], ["sizes"]),
        helper.make_node("Resize", ["x", "", "", "sizes"], ["y"], **how),
    ]
    assert_follows_onnx_runtime(*with_guides(nodes))
    assert len(traces) == 1


def floats_of_sides(g, x):
    return g("Cast", g("Slice", g("Shape", x), [2], [4]), to=onnx.TensorProto.FLOAT)


def by_scales(g, x, scales, **how):
    return g("Resize", x, *how.pop("roi", ()), g("Concat", np.ones(2, "f4"), scales, axis=0), **how)


def back_up(g, x, **how):
    """As PyTorch exports `interpolate(size=...)` before opset 11."""
    half = g("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    return by_scales(g, half, g("Div", floats_of_sides(g, x), floats_of_sides(g, half)), **how)


def recomputed(g, x, scale, rounding="Floor"):
    """As it exports `interpolate(scale_factor=..., recompute_scale_factor=True)`."""
    sides = g("Cast", g(rounding, g("Mul", floats_of_sides(g, x), scale)), to=7)
    return g("Resize", x, None, None, sides, axes=[2, 3], mode="linear")


def fitting_scale(g, x):
    """A detector's transform scales the short side to one length, unless the long one overflows."""
    short, long = (g(kind, floats_of_sides(g, x)) for kind in ("ReduceMin", "ReduceMax"))
    return g("Min", g("Div", np.float32(25), short), g("Div", np.float32(41), long))


COMPUTED_SCALES = {
    "nearest": (10, back_up),
    "linear": (10, lambda g, x: back_up(g, x, mode="linear")),
    "half pixels": (13, lambda g, x: back_up(g, x, roi=[None])),
    "cubic": (13, lambda g, x: back_up(g, x, roi=[None], mode="cubic")),
    "floor": (21, lambda g, x: recomputed(g, x, np.float32(0.7))),
    "ceiling": (21, lambda g, x: recomputed(g, x, np.float32(0.3), "Ceil")),
    "rounded": (21, lambda g, x: recomputed(g, x, np.float32(1.1), "Round")),
    "fitted": (21, lambda g, x: recomputed(g, x, fitting_scale(g, x))),
}


@pytest.mark.parametrize("name", COMPUTED_SCALES)
def test_scales_that_are_computed_from_shapes(traces, name):
    opset, build = COMPUTED_SCALES[name]
    g = Builder(opset)
    content, _ = g.finish(build(g, g.input(next(images()))))
    assert_follows_onnx_runtime(opened(content), zip(images(least=2)))
    assert len(traces) == 1


def test_computed_scales_inside_a_jitted_function(backend):
    g = Builder(13)
    content = opened(g.finish(back_up(g, g.input(next(images())), roi=[None]))[0])
    model = fv.load(content, backends=backend)
    function = fv.jit(lambda x: -model(x), backends=backend)
    for x in images(least=2):
        assert_same(function(x), -onnx_runtime(content, x)[0])


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("rule", ["half_pixel", "asymmetric", "align_corners"])
def test_the_nearest_element_at_a_tie_is_onnx_runtimes(rule, rounding):
    g, how = Builder(), {"coordinate_transformation_mode": rule, "nearest_mode": rounding}
    x, guide = (g.input(np.zeros(3, np.float32)) for _ in range(2))
    content, _ = g.finish(g("Resize", x, None, None, g("Shape", guide), **how))
    lengths = np.random.default_rng(0).integers(1, 90, (80, 2))
    calls = [[np.arange(n, dtype=np.float32) for n in pair] for pair in lengths]
    assert_follows_onnx_runtime(with_open_axes(content), calls)


@pytest.mark.parametrize("padding", ["zeros", "reflection"])
def test_sampling_on_a_grid(traces, padding):
    nodes = [
        helper.make_node("Transpose", ["guide"], ["grid"], perm=[0, 2, 3, 1]),
        helper.make_node("GridSample", ["x", "grid"], ["y"], padding_mode=padding),
    ]
    assert_follows_onnx_runtime(*with_guides(nodes, channels=2))
    assert len(traces) == 1


@pytest.mark.parametrize("how", [{"mode": "linear"}, {"mode": "cubic"}, {"mode": "nearest"}])
def test_resized_integers_have_the_bits_of_a_fixed_shape(backend, how):
    first = np.uint8(next(images()) > 0)
    model = node_model("Resize", first, None, None, [10, 21], axes=[2, 3], **how)
    model.graph.output[0].ClearField("type")
    content = opened(model)
    symbolic = fv.load(content, backends=backend)
    for x in (sample(each.shape, "uint8") for each in images()):
        model.graph.input[0].CopyFrom(declared("x", x))
        assert_same(symbolic(x), fv.load(model.SerializeToString(), backends="reference")(x))


@pytest.mark.parametrize("scale", np.float32([0.1, 1 / 3, 0.6, 0.7, 0.75, 1.7, 2, 2.3, 37.1]))
def test_a_scaled_extent_is_rounded_as_in_float32(scale):
    (extent,) = ShapeSpace().add([100], [Symbol(0, 100)])
    function = shape_function([scaled_extent(extent, Float32.nearest(float(scale)))])
    extents = [*range(400), *np.random.default_rng(0).integers(1, 10_000, 400).tolist()]
    extents += [n * 10 for n in extents]
    assert [function([n])[0] for n in extents] == [int(np.float32(n) * scale) for n in extents]


def assert_follows_litert(sketch, **shapes):
    for index in sketch.graph.inputs:
        sketch.graph.tensors[index].shapeSignature = [-1, -1, -1, CHANNELS]
    model = fv.load(content := sketch.content(), threads=1)
    for x in (np.moveaxis(each, 1, -1).copy() for each in images(**shapes)):
        (expected,) = outputs_of(litert(content, x))
        np.testing.assert_allclose(model(x), expected, rtol=1e-5, atol=3e-5, strict=True)


IMAGE = sample((1, 6, 6, CHANNELS))
SAME = {"padding": schema.Padding.SAME, "strideH": 2, "strideW": 3}
TFLITE = [
    ("RESIZE_BILINEAR", [[7, 12]], options("ResizeBilinear", halfPixelCenters=True), {}),
    ("RESIZE_NEAREST_NEIGHBOR", [[7, 12]], options("ResizeNearestNeighbor", alignCorners=True), {}),
    ("AVERAGE_POOL_2D", [], options("Pool2D", **SAME, filterHeight=3, filterWidth=4), {}),
    ("MAX_POOL_2D", [], options("Pool2D", **SAME, filterHeight=3, filterWidth=2), {}),
    ("CONV_2D", [sample((2, 3, 5, CHANNELS)), sample((2,))], options("Conv2D", **SAME), {}),
    ("SPACE_TO_BATCH_ND", [[2, 2], [[1, 1], [0, 2]]], None, {"multiple": 2}),
]


@pytest.mark.parametrize(
    ("name", "constants", "table", "shapes"), TFLITE, ids=[row[0] for row in TFLITE]
)
def test_tflite_operators_are_traced_once(traces, name, constants, table, shapes):
    assert_follows_litert(operator_sketch(name, IMAGE, *constants, table=table), **shapes)
    assert len(traces) == 1


def test_a_tflite_transposed_convolution_to_a_computed_shape(traces):
    sketch, integers = Sketch(), [Result("int32")]
    x = sketch.input(IMAGE)
    shape = sketch.operator(
        "SHAPE", [x], options("Shape", outType=schema.TensorType.INT32), integers
    )
    wanted = sketch.operator(
        "MUL", [shape, sketch.constant([1, 2, 3, 1])], options("Mul"), integers
    )
    weights = sketch.constant(sample((CHANNELS, 3, 4, CHANNELS)))
    sketch.operator("TRANSPOSE_CONV", [wanted, weights, x], options("TransposeConv", **SAME))
    assert_follows_litert(sketch)
    assert len(traces) == 1
