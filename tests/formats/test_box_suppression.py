"""TFLite's detection operator and ONNX's NonMaxSuppression, against their own runtimes."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from formats.onnx_models import graph_model, onnx_runtime
from formats.tflite_models import Result, Sketch, litert, outputs_of
from onnx import TensorProto, helper
from operator_checks import assert_same, on, on_backends, sample

import foveal as fv

BOXES, CLASSES = 300, 4
SETTINGS = {
    "max_detections": 12,
    "max_classes_per_detection": 1,
    "num_classes": CLASSES,
    "nms_score_threshold": 0.9,
    "nms_iou_threshold": 0.3,
    "y_scale": 10.0,
    "x_scale": 8.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
}
FORMS = {
    "fast": {},
    "two classes each": {"max_classes_per_detection": 2},
    "no background": {"num_classes": CLASSES + 1},
    "regular": {"use_regular_nms": True},
    "regular, few per class": {"use_regular_nms": True, "detections_per_class": 2},
}


def uniform(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def detector(offsets, scores, settings):
    sketch, anchors = Sketch(), uniform(BOXES, 4) + np.float32([0, 0, 0.2, 0.2])
    inputs = [sketch.input(offsets), sketch.input(scores), sketch.constant(anchors)]
    sketch.operator("CUSTOM", inputs, results=[Result()] * 4)
    sketch.model.operatorCodes[0].customCode = "TFLite_Detection_PostProcess"
    sketch.graph.operators[0].customOptions = list(flexbuffers.Dumps(settings))
    return sketch.content()


@on_backends(FORMS, opencl=["regular"])
def test_frames_with_many_detections_then_few_then_none(backend, case):
    settings = SETTINGS | case
    offsets, scores = sample((1, BOXES, 6)), uniform(1, BOXES, CLASSES + 1)
    content = detector(offsets, scores, settings)
    model = fv.load(content)
    for frame in (scores, scores * np.float32(0.905), scores * 0):
        *lists, count = model(offsets, frame)
        *expected, expected_count = outputs_of(litert(content, offsets, frame))
        assert_same(count, expected_count)
        used = int(count[0]) * settings["max_classes_per_detection"]
        for result, wanted in zip(lists, expected, strict=True):
            assert result.shape == wanted.shape
            np.testing.assert_allclose(result[:, :used], wanted[:, :used], atol=1e-6)
            assert not result[:, used:].any()


def onnx_suppression(is_centred):
    limits = {"most": np.int64([2**62]), "overlap": np.float32([0.2]), "least": np.float32([0.5])}
    node = helper.make_node(
        "NonMaxSuppression", ["boxes", "scores", *limits], ["kept"], center_point_box=is_centred
    )
    kept = helper.make_tensor_value_info("kept", TensorProto.INT64, [None, 3])
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 3)
        for name in ("boxes", "scores")
    ]
    return graph_model([node], inputs, [kept], limits).SerializeToString()


@on("reference", "cpu")
@pytest.mark.parametrize("is_centred", [0, 1])
def test_onnx_with_ties_and_with_nothing_found(backend, is_centred):
    boxes, scores = uniform(2, BOXES, 4), np.round(uniform(2, CLASSES, BOXES) * 16) / 16
    model = fv.load(content := onnx_suppression(is_centred))
    for frame in (scores, scores * 0):
        assert_same(model(boxes, frame), onnx_runtime(content, boxes, frame)[0])


@on("cpu", "opencl")
def test_other_numbers_of_boxes_and_classes_need_no_new_kernel(backend, schedules):
    model = fv.load(content := onnx_suppression(0))
    for number, shape in enumerate([(2, 3, 20), (3, 5, 31), (2, 7, 9), (4, 2, 70)]):
        schedules.clear()
        boxes, scores = uniform(shape[0], shape[2], 4), uniform(*shape)
        assert_same(model(boxes, scores), onnx_runtime(content, boxes, scores)[0])
        suppresses = ["suppress_boxes" in each.outlines[0].operators for each in schedules]
        assert any(suppresses) == (number == 0)
