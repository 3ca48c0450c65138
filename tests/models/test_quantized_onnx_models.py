"""Public QDQ, QOperator and dynamically quantized models, against ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import missing, require_backend
from formats.onnx_builder import traced_graph
from formats.onnx_models import declared, onnx_runtime
from huggingface_hub import hf_hub_download
from models.photos import CATS, cat_for, relative_error

import foveal as fv
from foveal.graph.passes import optimise

FILES = ["mobilenetv2_100_qdq_int8.onnx", "shufflenet-v2-12-int8.onnx"]
PRODUCTS = {"conv2d", "depthwise_conv2d", "dense"}


def opened(shared, name):
    content = (shared / "models" / name).read_bytes()
    return content, cat_for(fv.TensorSpec("x", (1, 3, 224, 224), np.dtype("f4")), shared)


def oracle(content, *inputs):
    """ONNX Runtime, on unsigned weights: without VNNI, its products with signed ones saturate."""
    model = onnx.load_from_string(content)
    convolutions = [node for node in model.graph.node if node.op_type == "QLinearConv"]
    weights_and_zero_points = {node.input[place] for node in convolutions for place in (3, 5)}
    for tensor in model.graph.initializer:
        if tensor.name in weights_and_zero_points and tensor.data_type == onnx.TensorProto.INT8:
            shifted = onnx.numpy_helper.to_array(tensor).view(np.uint8) ^ np.uint8(128)
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(shifted), tensor.name))
    return onnx_runtime(model.SerializeToString(), *inputs)


def cut_at_codes(content, *inputs):
    """The model with each layer fed ONNX Runtime's own codes, its inputs, and the right outputs."""
    model = onnx.load_from_string(content)
    graph = model.graph
    makers = ("QuantizeLinear", "QLinear", "DynamicQuantizeLinear")
    names = [node.output[0] for node in graph.node if node.op_type.startswith(makers)]
    graph.ClearField("output")
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    seen = dict(zip(names, oracle(model.SerializeToString(), *inputs), strict=True))
    for node in graph.node:
        node.input[:] = [f"fed {name}" if name in seen else name for name in node.input]
    graph.input.extend(declared(f"fed {name}", codes) for name, codes in seen.items())
    for output in graph.output:
        output.CopyFrom(declared(output.name, seen[output.name]))
    return model.SerializeToString(), [*inputs, *seen.values()], seen


def assert_each_layer_is_within_a_step(content, *inputs):
    apart, fed, expected = cut_at_codes(content, *inputs)
    results = fv.load(apart, backends="cpu", fallback=False)(*fed)
    for (name, wanted), result in zip(expected.items(), results, strict=True):
        steps = np.abs(result.astype(int) - wanted)
        assert steps.max() <= 1 and steps.mean() < 0.01, name


@pytest.mark.parametrize("name", FILES)
def test_each_layer_is_within_a_step_of_onnx_runtime(name, shared):
    assert_each_layer_is_within_a_step(*opened(shared, name))


@pytest.mark.parametrize("name", FILES)
def test_every_sum_is_of_integers_and_the_image_stays_nhwc(name, shared):
    nodes = optimise(traced_graph(*opened(shared, name))).nodes
    products = [node for node in nodes if node.operator.name in PRODUCTS]
    assert len(products) > 50
    assert all(node.arguments["x"].quantization for node in products)
    transposes = [node.output for node in nodes if node.operator.name == "transpose"]
    images = [value.shape for value in transposes if value.rank == 4 and value.shape[2] > 1]
    assert images == [(1, 224, 224, 3)]


@pytest.mark.parametrize("backend_name", ["cpu", "opencl"])
def test_shufflenet_sees_a_cat(shared, backend_name):
    content, x = opened(shared, "shufflenet-v2-12-int8.onnx")
    scores = fv.load(content, backends=require_backend(backend_name), fallback=False)(x)
    assert scores.argmax() in CATS
    assert np.corrcoef(scores, oracle(content, x)[0])[0, 1] > 0.98


def minilm(name):
    try:
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
    except OSError as error:
        missing(f"all-MiniLM-L6-v2 cannot be downloaded: {error}")
    tokens = np.array([[101, 1996, 4937, 2938, 2006, 1996, 13523, 102, 0]])
    return Path(path).read_bytes(), (tokens, (tokens > 0).astype(np.int64), np.zeros_like(tokens))


@pytest.mark.parametrize("backend_name", ["cpu", "opencl"])
@pytest.mark.parametrize(("name", "tolerance"), [("model", 1e-4), ("model_quantized", 0.05)])
def test_minilm(name, tolerance, backend_name):
    """Quantized, a float beside a tie can round to the next code, and such steps add up."""
    content, inputs = minilm(name)
    model = fv.load(content, backends=require_backend(backend_name), fallback=False)
    assert relative_error(model(*inputs), onnx_runtime(content, *inputs)[0]) < tolerance


def test_each_layer_of_quantized_minilm_is_within_a_step():
    content, inputs = minilm("model_quantized")
    assert_each_layer_is_within_a_step(content, *inputs)
