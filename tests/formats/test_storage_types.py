"""Weights of 16 bits and fewer: results against the formats' engines, and size in memory."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from formats.onnx_models import declared, float_output, graph_model, onnx_runtime
from formats.tflite_models import Sketch, options, outputs_of
from onnx import helper, numpy_helper

import foveal as fv
from foveal.backends.cpu.target import runnable_instruction_sets
from foveal.backends.lowering.memory.constants import ConstantPool

rng = np.random.default_rng(0)
CPUS = [f"cpu:{each.name}" for each in runnable_instruction_sets()]


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def scales(*shape):
    return rng.uniform(0.01, 0.05, shape).astype(np.float32)


def random_bytes(*shape):
    return rng.integers(0, 256, shape, np.uint8)


def content_of(nodes, x, shape, constants):
    model = graph_model(nodes, [declared("x", x, shape)], [float_output("y")], constants, opset=21)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model.SerializeToString()


def n_bits(depth=160, columns=112, rows="rows", zero_points=None, bias=False, **attributes):
    attributes = {"bits": 4, "block_size": 32, "K": depth, "N": columns, **attributes}
    bits, size = attributes["bits"], attributes["block_size"]
    blocks = -(-depth // size)
    constants = {
        "w": random_bytes(columns, blocks, size * bits // 8),
        "s": scales(columns * blocks),
    }
    if zero_points == "packed":
        constants["z"] = random_bytes(columns * -(-blocks * bits // 8))
    elif zero_points == "float":
        constants["z"] = rng.uniform(0, 15, columns * blocks).astype(np.float32)
    if bias:
        constants["b"] = floats(columns)
    names = ["x", "w", "s", *(name if name in constants else "" for name in "zgb")]
    node = helper.make_node("MatMulNBits", names, ["y"], domain="com.microsoft", **attributes)
    return content_of([node], floats(1), (rows, depth), constants)


def decoded(operator, weights, *parameters, rows="rows", **attributes):
    constants = {f"c{number}": each for number, each in enumerate((weights, *parameters))}
    nodes = [
        helper.make_node(operator, constants, ["w"], **attributes),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    return content_of(nodes, floats(1), (rows, len(weights)), constants)


def nibbles(dtype, *shape):
    return (random_bytes(*shape) % 16 - np.int8(8 * (dtype is ml_dtypes.int4))).astype(dtype)


def widened(dtype, **arguments):
    return decoded("Cast", floats(160, 112).astype(dtype), to=1, **arguments)


INT8 = random_bytes(160, 112).view(np.int8)
PRODUCTS = {
    "float16": (widened(np.float16), 16),
    "float16, 3 rows": (widened(np.float16, rows=3), 16),
    "bfloat16": (widened(ml_dtypes.bfloat16), 16),
    "int8": (decoded("DequantizeLinear", INT8, np.float32(0.01), np.int8(3)), 8),
    "int8 per channel": (decoded("DequantizeLinear", INT8, scales(112), INT8[0]), 8),
    "int8 in blocks": (decoded("DequantizeLinear", INT8, scales(4, 112), axis=0, block_size=48), 8),
    "int4": (decoded("DequantizeLinear", nibbles(ml_dtypes.int4, 165, 111), scales(111)), 4),
    "uint4 in blocks": (
        decoded(
            "DequantizeLinear",
            nibbles(ml_dtypes.uint4, 160, 112),
            scales(5, 112),
            nibbles(ml_dtypes.uint4, 5, 112),
            axis=0,
            block_size=32,
        ),
        4,
    ),
    "4 bits": (n_bits(), 4),
    "4 bits, 1 row": (n_bits(rows=1, zero_points="float"), 4),
    "4 bits, 2 rows": (n_bits(rows=2, zero_points="packed"), 4),
    "4 bits, ragged": (n_bits(171, 107, zero_points="packed", bias=True), 4),
    "2 bits": (n_bits(bits=2), 4),
    "8 bits": (n_bits(bits=8, zero_points="packed"), 8),
    "quantized x": (n_bits(accuracy_level=4), 4),
    "quantized x, ragged": (n_bits(171, 107, zero_points="packed", bias=True, accuracy_level=4), 4),
    "quantized x, 8 bits": (n_bits(bits=8, zero_points="packed", accuracy_level=4, rows=7), 8),
}
"""Each model, and the bits that a weight may take."""


def assert_near(result, expected, tolerance=1e-5):
    assert result.shape == expected.shape
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.fixture
def held(monkeypatch):
    """The bytes of each constant that kernels are given."""
    sizes, original = {}, ConstantPool.of

    def recorded(pool, tensor):
        packed = original(pool, tensor)
        sizes[packed] = tensor.nbytes
        return packed

    monkeypatch.setattr(ConstantPool, "of", recorded)
    return sizes


def assert_multiplies(name, backend, held):
    content, bits = PRODUCTS[name]
    model, random = fv.load(content, backends=[backend], fallback=False), np.random.default_rng(1)
    rows, depth = model.inputs[0].shape
    for count in [rows] if rows else [13, 1, 2, 3, 101]:
        x = random.standard_normal((count, depth), np.float32)
        (expected,) = onnx_runtime(content, x)
        assert_near(model.run({"x": x})["y"], expected)
    weights = depth * expected.shape[1]
    assert weights * bits / 8 <= sum(held.values()) < weights * (1.2 * bits + 2.5) / 8


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("place", ["cpu", "opencl"])
def test_products(name, place, held, request):
    assert_multiplies(name, request.getfixturevalue("opencl") if place == "opencl" else place, held)


@pytest.mark.parametrize("name", ["4 bits, ragged", "quantized x, ragged", "quantized x, 8 bits"])
@pytest.mark.parametrize("place", CPUS[1:])
def test_products_on_lesser_processors(name, place, held):
    assert_multiplies(name, place, held)


@pytest.mark.parametrize(("depth", "columns"), [(32, 40), (64, 1), (64, 3)])
def test_quantized_activations_of_one_block_or_few_columns(backend, depth, columns):
    content = n_bits(depth, columns, zero_points="packed", accuracy_level=4)
    x = floats(5, depth)
    assert_near(fv.load(content, backends=[backend]).run({"x": x})["y"], *onnx_runtime(content, x))


def test_an_extreme_activation_spoils_only_its_own_row():
    content, x = PRODUCTS["quantized x"][0], floats(4, 160)
    x[0], x[1, 5], x[2, 5] = 0, np.nan, np.inf
    result = fv.load(content, backends=["cpu"]).run({"x": x})["y"]
    assert not result[0].any() and not np.isfinite(result[1:3]).any()
    assert_near(result[3:], *onnx_runtime(content, x[3:]))


@pytest.mark.parametrize(
    ("data", "zero_points", "attributes"),
    [
        (random_bytes(200, 48), None, {}),
        (random_bytes(200, 48), random_bytes(200, 2), {}),
        (random_bytes(200, 96), random_bytes(200, 3), {"bits": 8}),
        (nibbles(ml_dtypes.uint4, 200, 96), None, {}),
        (nibbles(ml_dtypes.int4, 200, 96), nibbles(ml_dtypes.int4, 200, 3), {}),
    ],
)
def test_embeddings(backend, held, data, zero_points, attributes):
    constants = {"s": scales(200, 3)} | ({} if zero_points is None else {"z": zero_points})
    node = helper.make_node(
        "GatherBlockQuantized",
        ["w", "x", *constants],
        ["y"],
        domain="com.microsoft",
        block_size=32,
        **attributes,
    )
    x = rng.integers(-200, 200, (2, 5))
    content = content_of([node], x, (2, "length"), {"w": data, **constants})
    assert_near(fv.load(content, backends=[backend]).run({"x": x})["y"], *onnx_runtime(content, x))
    assert sum(held.values()) < 1.3 * 200 * 96


def test_weights_that_an_embedding_and_a_head_share_stay_narrow(held):
    nodes = [
        helper.make_node("Cast", ["w"], ["table"], to=1),
        helper.make_node("Gather", ["table", "x"], ["rows"]),
        helper.make_node("Gemm", ["rows", "table"], ["y"], transB=1),
    ]
    x, table = np.array([3, 0, 255]), floats(256, 64).astype(np.float16)
    content = content_of(nodes, x, None, {"w": table})
    assert_near(fv.load(content, backends=["cpu"]).run({"x": x})["y"], *onnx_runtime(content, x))
    assert sorted(held.values()) == [table.nbytes] * 2


def test_weights_that_arithmetic_also_reads_are_widened(backend):
    nodes = [
        helper.make_node("Cast", ["w"], ["wide"], to=1),
        helper.make_node("Transpose", ["wide"], ["turned"]),
        helper.make_node("Gemm", ["x", "turned"], ["first"], transB=1),
        helper.make_node("Gemm", ["first", "turned"], ["second"], transB=1),
        helper.make_node("Add", ["second", "wide"], ["y"]),
    ]
    x = floats(128, 128)
    content = content_of(nodes, x, None, {"w": floats(128, 128).astype(np.float16)})
    assert_near(fv.load(content, backends=[backend]).run({"x": x})["y"], *onnx_runtime(content, x))


@pytest.mark.parametrize("accuracy_level", [0, 4])
@pytest.mark.parametrize("kind", ["equal", "small", "fed"])
def test_unusual_codes(backend, kind, accuracy_level):
    model = onnx.load_from_string(n_bits(rows=5, bits=8, accuracy_level=accuracy_level))
    feed, codes = {"x": floats(5, 160)}, random_bytes(112, 5, 32)
    del model.graph.initializer[0]
    if kind == "fed":
        model.graph.input.append(declared("w", feed.setdefault("w", codes)))
    else:
        held = codes % 16 if kind == "small" else np.full_like(codes, 7)
        model.graph.initializer.append(numpy_helper.from_array(held, "w"))
    content = model.SerializeToString()
    (expected,) = onnx_runtime(content, *feed.values())
    # ONNX Runtime quantizes activations only for weights that it can pack.
    tolerance = 2e-2 if kind == "fed" else 1e-5
    assert_near(fv.load(content, backends=[backend]).run(feed)["y"], expected, tolerance)


def test_int4_weights_with_int8_activations(backend):
    constants = {"w": nibbles(ml_dtypes.int4, 160, 112), "s": scales(112), "q": np.float32(0.05)}
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "q"], ["codes"]),
        helper.make_node("DequantizeLinear", ["codes", "q"], ["real"]),
        helper.make_node("DequantizeLinear", ["w", "s"], ["weights"]),
        helper.make_node("MatMul", ["real", "weights"], ["y"]),
    ]
    content = content_of(nodes, x := floats(5, 160), None, constants)
    assert_near(fv.load(content, backends=[backend]).run({"x": x})["y"], *onnx_runtime(content, x))


def test_a_zero_point_of_4_bits_is_refused_for_quantizing():
    constants = {"s": np.float32(0.1), "z": np.zeros((), ml_dtypes.int4)}
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "s", "z"], ["q"]),
        helper.make_node("DequantizeLinear", ["q", "s", "z"], ["y"]),
    ]
    with pytest.raises(fv.UnsupportedError, match="type int4"):
        fv.load(content_of(nodes, floats(4), None, constants))


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [({"bits": 3}, "bits=3"), ({"block_size": 24}, "power of two"), ({"N": 7}, "shape")],
)
def test_bad_attributes(attributes, reason):
    with pytest.raises(fv.FovealError, match=reason):
        fv.load(n_bits(64, 8, **attributes)).run({"x": floats(1, 64)})


def fully_connected(x, bits, block_size=None):
    sketch, shape = Sketch(), (112, x.shape[1])
    weights = sketch.constant(fv.Quantized(random_bytes(*shape).view(np.int8) | 1, scales(112)))
    tensor = sketch.graph.tensors[weights]
    if bits == 4:
        tensor.type = schema.TensorType.INT4
        sketch.model.buffers[tensor.buffer].data = random_bytes(112 * x.shape[1] // 2)
    if block_size:
        # LiteRT rounds these to bfloat16.
        given = scales(112, x.shape[1] // block_size).astype(ml_dtypes.bfloat16).astype(np.float16)
        details = schema.BlockwiseQuantizationT(sketch.constant(given), -1, block_size)
        tensor.quantization = schema.QuantizationParametersT(detailsType=2, details=details)
    inputs = [sketch.input(x), weights, sketch.constant(floats(112))]
    result = sketch.operator("FULLY_CONNECTED", inputs, options("FullyConnected"))
    sketch.graph.tensors[result].shape = [len(x), 112]
    return sketch.content()


@pytest.mark.parametrize(("bits", "block_size", "rows"), [(8, None, 5), (4, None, 1), (4, 32, 9)])
def test_dynamic_range_layers_agree_with_litert(backend, held, bits, block_size, rows):
    x = floats(rows, 256) + 0.5
    content = fully_connected(x, bits, block_size)
    interpreter = Interpreter(model_content=content)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    model = fv.load(content, backends=[backend])
    (result,) = model.run({model.inputs[0].name: x}).values()
    assert_near(result, *outputs_of(interpreter), tolerance=1e-4)
    assert sum(held.values()) < 112 * 256 * (1.2 * bits + 1.5) / 8


def test_a_profile_counts_weights_at_their_stored_size():
    model = fv.load(n_bits(depth=256, columns=256, rows=1))
    weight_bytes = sum(k.work.weight_bytes for k in model.profile(floats(1, 256)).kernels)
    assert 256 * 256 / 2 <= weight_bytes < 256 * 256 * 0.7
