"""A frame-to-boxes function is one program, whatever kind of model is in it."""

import functools

import numpy as np
import pyopencl as cl
import pytest
from formats.onnx_models import declared, graph_model, onnx_runtime
from formats.tflite_models import Result, litert, operator_sketch, options, outputs_of
from onnx import helper
from operator_checks import assert_close, on, sample
from vision_checks import picture

import foveal as fv
from foveal import cv, nn
from foveal.backends.cpu.runner.pool import ThreadPool
from foveal.backends.llvm.compiler import Compiler
from foveal.backends.opencl.driver.commands import Commands
from foveal.backends.opencl.driver.session import OpenClSession

SIDE, STRIDE, CHANNELS, STEP = 16, 4, 6, 1 / 32
ANCHORS = nn.grid_anchors(SIDE // STRIDE, SIDE // STRIDE, [(0.4, 0.4)])
FRAME = picture(90, 122)
# Powers of two make every sum exact, so that all engines choose the same boxes.
WEIGHTS = sample((CHANNELS, STRIDE, STRIDE, 3), "int8") // 16
WINDOW = options("Conv2D", strideH=STRIDE, strideW=STRIDE, padding=1)


def tflite_model(is_quantized):
    x, bias = np.zeros((1, SIDE, SIDE, 3), "f4"), np.zeros(CHANNELS, "f4")
    operands, result = [x, WEIGHTS * np.float32(STEP), bias], Result()
    if is_quantized:
        codes = [(x.astype("i1"), 1 / 128), (WEIGHTS, STEP), (bias.astype("i4"), STEP / 128)]
        operands, result = [fv.Quantized(*each) for each in codes], Result("int8", STEP)
    content = operator_sketch("CONV_2D", *operands, table=WINDOW, results=[result]).content()
    return content, lambda x: outputs_of(litert(content, x))[0]


def onnx_model(is_quantized):
    def through_codes(source, step, target):
        if not is_quantized:
            return [helper.make_node("Identity", [source], [target])]
        return [
            helper.make_node("QuantizeLinear", [source, step, "zero"], [f"{source} codes"]),
            helper.make_node("DequantizeLinear", [f"{source} codes", step, "zero"], [target]),
        ]

    nodes = [
        *through_codes("x", "fine", "pixels"),
        helper.make_node("DequantizeLinear", ["codes", "step", "zero"], ["weights"]),
        helper.make_node("Conv", ["pixels", "weights"], ["sums"], strides=[STRIDE] * 2),
        *through_codes("sums", "step", "planes"),
        helper.make_node("Transpose", ["planes"], ["y"], perm=[0, 2, 3, 1]),
    ]
    constants = {"codes": WEIGHTS.transpose(0, 3, 1, 2), "zero": np.int8(0)}
    constants |= {"step": np.float32(STEP), "fine": np.float32(1 / 128)}
    x, y = np.zeros((1, 3, SIDE, SIDE), "f4"), np.zeros((1, 4, 4, CHANNELS), "f4")
    model = graph_model(nodes, [declared("x", x)], [declared("y", y)], constants)
    content = model.SerializeToString()
    return content, lambda x: onnx_runtime(content, x)[0]


MODELS = {
    "float TFLite": functools.partial(tflite_model, False),
    "int8 TFLite": functools.partial(tflite_model, True),
    "float ONNX, NCHW": functools.partial(onnx_model, False),
    "int8 ONNX, NCHW": functools.partial(onnx_model, True),
}


def detect(model, infer, nv12):
    rgb = cv.convert_color(nv12, "nv12", "rgb")
    boxed = cv.letterbox(rgb, width=SIDE, height=SIDE)
    cells = infer(cv.normalize(boxed, 128, 128, like=model.inputs[0])).reshape(1, -1, CHANNELS)
    if held := model.outputs[0].quantization:
        cells = nn.dequantize(fv.Quantized(cells, held.scale, held.zero_point))
    boxes = nn.decode_boxes(cells, ANCHORS, (10, 10, 5, 5))
    found = nn.select_boxes(boxes, cells[..., 4:], threshold=0.1, overlap=0.2, limit=8)
    boxes = cv.unletterbox_boxes(found.boxes[0], boxed.shape, rgb.shape)
    return boxes, found.classes[0], found.scores[0], found.count


class Pipeline:
    def __init__(self, kind):
        content, self._engine = MODELS[kind]()
        self._model = fv.load(content)
        self.fused = fv.jit(functools.partial(detect, self._model, self._model))

    def check(self, frame, found):
        """Against the same steps one by one, around the format's own engine."""
        with fv.options(backends="reference"):
            expected = detect(self._model, self._engine, frame)
        assert expected[-1] > 1
        for result, wanted in zip(found, expected, strict=True):
            assert_close(result, wanted)


def noting(calls, name, function):
    def noted(*args, **kwargs):
        calls.append(name)
        return function(*args, **kwargs)

    return noted


@on("cpu")
@pytest.mark.parametrize("kind", MODELS)
def test_on_the_cpu_it_is_one_native_call(backend, kind, monkeypatch):
    calls, run_function_of = [], ThreadPool.run_function_of
    monkeypatch.setattr(
        ThreadPool, "run_function_of", lambda *job: noting(calls, "run", run_function_of(*job))
    )
    pipeline = Pipeline(kind)
    pipeline.fused(FRAME)
    calls.clear()
    found = pipeline.fused(FRAME)
    assert calls == ["run"]
    assert {kernel.backend for kernel in pipeline.fused.explain(FRAME).kernels} == {"cpu"}
    pipeline.check(FRAME, found)


@on("opencl")
@pytest.mark.parametrize("kind", MODELS)
def test_on_opencl_it_is_one_upload_and_one_download(backend, kind, monkeypatch):
    pipeline, calls = Pipeline(kind), []
    pipeline.fused(FRAME)
    copy = cl.enqueue_copy

    def noted_copy(queue, target, source, **details):
        is_download = isinstance(target, np.ndarray)
        calls.append(("down", target.nbytes < 1024) if is_download else ("up", source.nbytes))
        return copy(queue, target, source, **details)

    monkeypatch.setattr(cl, "enqueue_copy", noted_copy)
    monkeypatch.setattr(cl, "enqueue_map_buffer", noting(calls, "map", cl.enqueue_map_buffer))
    monkeypatch.setattr(Commands, "issue", noting(calls, "launches", Commands.issue))
    found = pipeline.fused(FRAME)
    assert calls == [("up", FRAME.nbytes), "launches", ("down", True)]
    pipeline.check(FRAME, found)


@on("cpu", "opencl")
def test_a_new_frame_size_compiles_nothing(backend, monkeypatch):
    pipeline = Pipeline("int8 TFLite")
    pipeline.fused(FRAME)
    for compiler, method in ((Compiler, "load"), (OpenClSession, "_build")):
        monkeypatch.setattr(compiler, method, lambda *_: pytest.fail("something was compiled"))
    for size in [(150, 42), (24, 16), (9, 10)]:
        pipeline.check(picture(*size), pipeline.fused(picture(*size)))
