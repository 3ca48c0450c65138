"""Models from today's converters: transformer blocks, 16-bit codes and recent detectors."""

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from formats.onnx_builder import assert_within_steps
from formats.onnx_models import onnx_runtime
from formats.tflite_models import litert as litert_after
from formats.tflite_models import outputs_of
from models.layers import assert_each_layer_is_within_a_step
from models.photos import relative_error
from operator_checks import on
from PIL import Image

import foveal as fv
from foveal.interop import litert as drop_in

pytestmark = on("cpu", "opencl")


@pytest.fixture
def folder(shared):
    return shared / "more-models"


def sample(random, details):
    """Floats about zero, or else tokens and positions."""
    shape, dtype = details["shape"], details["dtype"]
    is_float = np.dtype(dtype).kind == "f"
    return (random.standard_normal(shape) if is_float else random.integers(0, 100, shape)).astype(
        dtype
    )


def results_of_every_signature(engine, path):
    resolver = engine.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = engine.Interpreter(str(path), experimental_op_resolver_type=resolver)
    random, results = np.random.default_rng(0), {}
    for key in interpreter.get_signature_list():
        runner = interpreter.get_signature_runner(key)
        details = sorted(runner.get_input_details().items())
        outputs = runner(**{name: sample(random, each) for name, each in details})
        results |= {(key, name): array for name, array in outputs.items()}
    return results


@pytest.mark.parametrize(
    ("name", "count"),
    [("sdpa_composite.tflite", 1), ("toy_model_with_kv_cache_multi_signature.tflite", 6)],
)
def test_every_signature(backend, folder, name, count):
    results, expected = (results_of_every_signature(e, folder / name) for e in (drop_in, litert))
    assert len(results) == len(expected) == count
    for key, wanted in expected.items():
        assert relative_error(results[key], wanted) < 1e-4


def test_int16_codes_times_int8_weights(backend, folder):
    """LiteRT's BATCH_MATMUL gives zeros for a scale in each column, so it only reads the file."""
    path = folder / "static_w8_a16_quantized_attn_vec_einsum.tflite"
    reader = litert.Interpreter(str(path))
    (given,), (made,) = reader.get_input_details(), reader.get_output_details()
    (weights,) = [each for each in reader.get_tensor_details() if each["dtype"] is np.int8]
    x = np.random.default_rng(0).integers(-(2**15), 2**15, given["shape"]).astype(np.int16)
    products = x.reshape(*made["shape"]).astype(float) @ reader.get_tensor(weights["index"])
    real = products * given["quantization"][0] * weights["quantization_parameters"]["scales"]
    expected = np.clip(np.rint(real / made["quantization"][0]), -(2**15), 2**15 - 1)
    assert_within_steps(fv.load(path)(x), expected.astype(np.int16), 1)


def test_a_keyword_spotter_with_int8_weights(backend, folder):
    """LiteRT rounds its activations to 8 bits, so a probability can move by a hundredth."""
    content = (folder / "kws_ref_model_float32.tflite").read_bytes()
    x = np.random.default_rng(0).standard_normal((3, 49, 10, 1)).astype(np.float32)
    (expected,) = outputs_of(litert_after(content, x))
    np.testing.assert_allclose(fv.load(content)(x), expected, rtol=0, atol=0.02, strict=True)


@pytest.fixture
def person(shared):
    photo = Image.fromarray(fv.imread(shared / "images" / "astronaut.png"))
    return np.array(photo.resize((256, 256)))[None, ..., :3]


def assert_finds_the_same_person(result, expected):
    """Steps add up over a hundred layers, so the boxes and scores agree closely and not exactly."""
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    assert np.corrcoef(result.ravel(), expected.ravel())[0, 1] > 0.998
    best, wanted = (each[0, :5, each[0, 4].argmax()].astype(float) for each in (result, expected))
    np.testing.assert_allclose(best, wanted, atol=0.1 * np.ptp(expected.astype(float)))


def test_a_detector_in_tflite_codes(backend, folder, person):
    content = (folder / "yolo11n_256_quant_pc_ii_seg_coco80-st.tflite").read_bytes()
    x = (person.astype(int) - 128).astype(np.int8)
    assert_finds_the_same_person(fv.load(content)(x), *outputs_of(litert_after(content, x)))
    if backend == "cpu":
        assert_each_layer_is_within_a_step(content, x)


def test_a_detector_in_quantize_and_dequantize_pairs(backend, folder, person):
    content = (folder / "yolo26_256_qdq_int8_od_coco-person-st.onnx").read_bytes()
    x = np.ascontiguousarray(person.transpose(0, 3, 1, 2) / np.float32(255))
    assert_finds_the_same_person(fv.load(content)(x), *onnx_runtime(content, x))
