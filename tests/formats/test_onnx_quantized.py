"""ONNX's quantized operators and ONNX Runtime's, against ONNX Runtime."""

import numpy as np
import pytest
from formats.onnx_builder import Builder, assert_within_steps, random_codes, traced_graph

import foveal as fv

f32, i8, u8 = np.float32, np.int8, np.uint8
RANDOM = np.random.default_rng(0)


def codes(dtype, *shape, bits=8):
    return random_codes(RANDOM, dtype, *shape, bits=bits)


def scales(*shape):
    return RANDOM.uniform(0.001, 0.1, shape).astype(f32)


def reals(*shape):
    return RANDOM.normal(size=shape).astype(f32)


def case(operator, *operands, steps=0, label="", **attributes):
    return pytest.param(operator, operands, attributes, steps, id=f"{operator} {label}".strip())


def qlinear_conv(label, x, w, zero_points=None, **attributes):
    count, zero = len(w), x.dtype.type(7)
    weights = w, scales(count), np.zeros(count, w.dtype) if zero_points is None else zero_points
    bias = RANDOM.integers(-999, 999, count, np.int32)
    operands = x, f32(0.02), zero, *weights, f32(0.3), zero, bias
    return case("QLinearConv", *operands, label=label, **attributes)


IMAGE, ROWS, COLUMNS = codes(u8, 2, 4, 6, 5), codes(u8, 5, 12), codes(i8, 12, 7, bits=7)
FILTERS, SIGNED = codes(i8, 6, 4, 3, 3, bits=7), codes(i8, 2, 4, 6, 5)
IN, OUT, PADS = (f32(0.05), u8(120)), (f32(0.07), u8(99)), [1, 2, 0, 1]
MS = "com.microsoft."
PRODUCT = ROWS, *IN, COLUMNS, scales(7), np.zeros(7, i8)

CASES = [
    qlinear_conv("padded", IMAGE, FILTERS, pads=PADS, strides=[2, 1]),
    qlinear_conv("depthwise", SIGNED, codes(i8, 8, 1, 3, 3), group=4, auto_pad="SAME_UPPER"),
    qlinear_conv("1-D", IMAGE[:, :, 0], codes(u8, 6, 2, 2), np.full(6, 130, u8), group=2),
    qlinear_conv("3-D", codes(u8, 1, 2, 4, 4, 4), codes(i8, 3, 2, 2, 2, 2, bits=7)),
    case("ConvInteger", IMAGE, codes(u8, 6, 4, 3, 3), u8(9), u8(140), pads=PADS),
    case("ConvInteger", IMAGE, codes(u8, 4, 2, 2, 2), label="plain", group=2, dilations=[2, 1]),
    case("MatMulInteger", ROWS, COLUMNS, u8(200), codes(i8, 7), label="per column"),
    case("MatMulInteger", IMAGE, codes(u8, 4, 5, 3), u8(3), u8(250), label="stacks"),
    case("MatMulInteger", ROWS[0], COLUMNS, u8(3), label="vector"),
    case("QLinearMatMul", *PRODUCT, f32(0.9), u8(128)),
    case(MS + "QGemm", *PRODUCT, np.arange(7, dtype="i4") * 99, f32(0.9), u8(128), alpha=0.5),
    case(MS + "QGemm", ROWS.T, *IN, COLUMNS.T, f32(0.1), i8(3), transA=1, transB=1, label="float"),
    case(MS + "MatMulIntegerToFloat", ROWS, COLUMNS, f32(0.1), scales(7), u8(9), None, reals(7)),
    case(MS + "DynamicQuantizeMatMul", reals(2, 3, 12), COLUMNS, f32(0.1), i8(5), reals(7)),
    case(MS + "QLinearAdd", IMAGE, *IN, codes(u8, 5), f32(0.013), u8(5), *OUT, steps=1),
    case(MS + "QLinearMul", IMAGE, *IN, codes(u8, 4, 1, 1), f32(0.01), u8(77), *OUT, steps=1),
    case(MS + "QLinearSigmoid", IMAGE, *IN, f32(1 / 256), u8(0), steps=1),
    case(MS + "QLinearLeakyRelu", IMAGE, *IN, *OUT, alpha=0.3),
    case(MS + "QLinearSoftmax", IMAGE, *IN, f32(1 / 256), u8(0), axis=1, opset=13, steps=1),
    case(MS + "QLinearSoftmax", IMAGE, *IN, f32(1 / 256), u8(0), axis=2, opset=11, steps=1),
    case(MS + "QLinearGlobalAveragePool", IMAGE, *IN, *OUT, steps=1),
    case(MS + "QLinearGlobalAveragePool", IMAGE, *IN, *OUT, channels_last=1, steps=1),
    case(MS + "QLinearAveragePool", IMAGE, *IN, *OUT, kernel_shape=[3, 3], pads=PADS, steps=1),
    case(
        MS + "QLinearAveragePool", IMAGE, *IN, *OUT, kernel_shape=[2, 3], channels_last=1, steps=1
    ),
    case(MS + "QLinearConcat", *OUT, IMAGE, *IN, IMAGE[:, :3], *OUT, axis=1),
    case("QuantizeLinear", reals(4, 5), scales(4), codes(i8, 4), axis=0, label="per axis"),
    case("QuantizeLinear", reals(4, 5) * 99, f32(0.003), np.uint16(30000), label="16 bits"),
    case("QuantizeLinear", reals(4, 5), scales(4, 3), codes(u8, 4, 3), block_size=2),
    case("DequantizeLinear", IMAGE, scales(6), codes(u8, 6), axis=-2, label="per axis"),
    case("DequantizeLinear", codes("i2", 9, bits=16), f32(-0.5), np.int16(-9), label="16 bits"),
    case("DequantizeLinear", ROWS, scales(2, 12), codes(u8, 2, 12), axis=0, block_size=3),
    case("DynamicQuantizeLinear", reals(3, 7), outputs=3),
    case("DynamicQuantizeLinear", -abs(reals(7)), outputs=3, label="negative"),
    case("DynamicQuantizeLinear", np.zeros(7, f32), outputs=3, label="zeros"),
]


def assert_agrees(pairs, steps=0):
    for result, expected in pairs:
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5, strict=True)
        else:
            assert_within_steps(result, expected, steps)


@pytest.mark.parametrize(
    ("fed", "name"),
    [("first", "cpu"), ("all", "reference"), ("all", "cpu")],
)
@pytest.mark.parametrize(("operator", "operands", "attributes", "steps"), CASES)
def test_operator(operator, operands, attributes, steps, fed, name):
    build = Builder()
    given = [
        build.input(each) if each is not None and (fed == "all" or not place) else each
        for place, each in enumerate(operands)
    ]
    outputs = build(operator, *given, **attributes)
    with fv.options(backends=name, fallback=False):
        assert_agrees(build.results(*np.atleast_1d(outputs).tolist()), steps)


def test_zero_points_per_row_and_per_filter():
    """ONNX Runtime has neither, so it is given the centred numbers as floats."""
    rows, filters, weights = codes(u8, 5), codes(i8, 6), FILTERS.astype(f32)
    build = Builder()
    centred = build.input(ROWS - rows[:, None].astype(f32)), build.input(IMAGE - f32(9))
    product = build("MatMul", centred[0], COLUMNS - f32(4))
    image = build("Conv", centred[1], weights - filters.reshape(6, 1, 1, 1), pads=PADS)
    _, expected = build.finish(product, image)

    build = Builder()
    product = build("MatMulInteger", build.input(ROWS), COLUMNS, rows, i8(4))
    image = build("ConvInteger", build.input(IMAGE), FILTERS, u8(9), filters, pads=PADS)
    results = fv.load(
        build.model({product: expected[0].astype("i4"), image: expected[1].astype("i4")})
    )(*build.inputs)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted)


@pytest.mark.parametrize("spelling", ["QDQ", "QOperator"])
def test_sums_on_and_beside_ties_round_to_even_before_the_zero_point(spelling, backend):
    x, w = np.arange(-128, 128, dtype=i8).reshape(1, 1, 16, 16), i8([1, -1, 3]).reshape(3, 1, 1, 1)
    build, unit, result = Builder(), (f32(1), i8(0)), (f32(4), i8(3))
    if spelling == "QDQ":
        real = [build("DequantizeLinear", each, *unit) for each in (build.input(x), w)]
        y = build("QuantizeLinear", build("Conv", *real), *result)
    else:
        y = build("QLinearConv", build.input(x), *unit, w, *unit, *result)
    ((ours, theirs),) = build.results(y)
    np.testing.assert_array_equal(ours, np.rint(x * w.reshape(3, 1, 1).astype(int) / 4) + 3)
    np.testing.assert_array_equal(ours, theirs)


def test_an_imported_add_keeps_the_rounding_of_onnx(backend):
    """`nn.add` rounds after adding the zero point, which breaks ties the other way if it is odd."""
    build, x = Builder(), np.arange(-128, 128, dtype=i8)
    a, b = (build("DequantizeLinear", build.input(each), f32(1)) for each in (x, x * 0))
    assert_agrees(build.results(build("QuantizeLinear", build("Add", a, b), f32(2), i8(1))))


def test_the_mean_of_five_codes(backend):
    build, x = Builder(), codes(i8, 64, 5)
    real = build("DequantizeLinear", build.input(x), f32(0.5), i8(-3))
    mean = build("ReduceMean", real, np.array([1]))
    assert_agrees(build.results(build("QuantizeLinear", mean, f32(0.5), i8(-3))))


def test_a_run_time_zero_point_stays_out_of_the_integer_sum(backend):
    build = Builder()
    x, _, zero_point = build("DynamicQuantizeLinear", build.input(reals(1, 4, 6, 5)), outputs=3)
    assert_agrees(
        build.results(build("ConvInteger", x, codes(u8, 6, 4, 3, 3), zero_point, pads=PADS))
    )


@pytest.mark.parametrize(
    ("x", "w", "travel"),
    [
        (codes(u8, 1, 4, 300), codes(u8, 6, 4, 3), {"pads": [5, 4], "dilations": [5]}),
        (codes(u8, 2, 4, 21, 20), FILTERS, {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
        (codes(u8, 1, 4, 20, 20), codes(u8, 4, 1, 3, 2), {"pads": PADS, "group": 4}),
        (codes(u8, 1, 2, 7, 8, 9), codes(u8, 3, 2, 1, 2, 3), {"pads": [0, 1, 2, 1, 0, 1]}),
    ],
)
def test_a_run_time_zero_point_needs_no_constant_of_the_size_of_the_image(x, w, travel):
    build = Builder()
    y = build("ConvInteger", build.input(x), w, build.input(u8(201)), w.dtype.type(3), **travel)
    ((ours, theirs),) = build.results(y)
    np.testing.assert_array_equal(ours, theirs)
    nodes = traced_graph(build.model({y: theirs}), *build.inputs).nodes
    sizes = [value.type.size for node in nodes for value in node.inputs if value.is_constant]
    assert max(sizes) == w.size


@pytest.mark.parametrize(
    ("operator", "operands", "attributes", "complaint"),
    [
        ("QuantizeLinear", (reals(4, 5), scales(4, 2)), {"block_size": 2}, "blocks"),
        ("MatMulInteger", (ROWS, COLUMNS, i8(1)), {}, "their type"),
        ("MatMulInteger", (ROWS[:1], COLUMNS, u8([1, 2])), {}, "do not fit"),
        (MS + "QLinearAdd", (IMAGE, *IN), {}, "absent"),
        (MS + "QLinearConcat", (*OUT, IMAGE, f32(1)), {"axis": 0}, "needs a scale"),
    ],
)
def test_parameters_that_do_not_fit(operator, operands, attributes, complaint):
    build = Builder()
    y = build(operator, build.input(operands[0]), *operands[1:], **attributes)
    with pytest.raises(fv.ModelError, match=complaint):
        fv.load(build.model({y: IMAGE}), backends="reference")(*build.inputs)
