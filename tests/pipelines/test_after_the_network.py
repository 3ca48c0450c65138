"""Anchors, box decoding and the choice of objects, against OpenCV and ONNX Runtime."""

import dataclasses

import cv2
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from operator_checks import assert_close, assert_same, on, onnx_runtime, sample

import foveal as fv
from foveal import nn
from foveal.backends.registry import open_backend
from foveal.runtime.options import current_options

RANDOM = np.random.default_rng(0)
CORNERS = RANDOM.random((2, 333, 2), np.float32)
BOXES = np.concatenate([CORNERS, CORNERS + 0.3 * RANDOM.random((2, 333, 2), np.float32)], 2)
SCORES = RANDOM.random((2, 333, 3), np.float32)


def kept_by_opencv(boxes, scores, threshold, overlap):
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(float)
    return list(cv2.dnn.NMSBoxes(rectangles, scores, threshold, overlap))


def assert_lists(found, image, chosen):
    """`chosen` holds (box, class) for each object."""
    indices, classes = np.int32(chosen).reshape(-1, 2).T
    assert found.count[image] == len(chosen)
    expected = [BOXES[image, indices], classes, SCORES[image, indices, classes], indices]
    fields = [found.boxes, found.classes, found.scores, found.indices]
    for field, wanted, filler in zip(fields, expected, (0, 0, 0, -1), strict=True):
        assert_same(field[image, : len(chosen)], wanted)
        assert (field[image, len(chosen) :] == filler).all()


def test_each_box_competes_under_its_best_class(backend):
    for threshold in (0.1, 0.98, 2):
        found = nn.select_boxes(BOXES, SCORES, threshold=threshold, overlap=0.3, limit=40)
        for image, scores in enumerate(SCORES):
            kept = kept_by_opencv(BOXES[image], scores.max(1), threshold, 0.3)[:40]
            assert_lists(found, image, [(box, scores[box].argmax()) for box in kept])


@on("reference", "cpu")
@pytest.mark.parametrize("each", [4, 30])
def test_each_class_has_a_contest_of_its_own(backend, each):
    for threshold in (0.1, 0.99, 2):
        found = nn.select_boxes(BOXES, SCORES, threshold=threshold, limit=20, limit_per_class=each)
        for image, scores in enumerate(SCORES):
            chosen = [
                (box, kind)
                for kind in range(3)
                for box in kept_by_opencv(BOXES[image], scores[:, kind], threshold, 0.5)[:each]
            ]
            assert_lists(found, image, sorted(chosen, key=lambda at: -scores[at])[:20])


@on("reference", "cpu")
def test_nan_never_wins_and_codes_count_as_their_values(backend):
    boxes = np.float32([[[0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5]]])
    found = nn.select_boxes(boxes, np.float32([[[np.nan] * 2, [np.nan, 0.5], [0.4, 0.1]]]), limit=4)
    assert (found.indices.tolist(), found.classes[0, 0]) == ([[1, -1, -1, -1]], 1)
    codes = fv.Quantized(np.int8([[[-128, -1], [0, -9], [5, 127]]]), 1 / 256, -128)
    assert nn.select_boxes(boxes, codes, limit=3).scores.tolist() == [[255 / 256, 0.5, 0]]
    with pytest.raises(fv.InputError, match="scores must be floats, or codes in a Quantized"):
        nn.select_boxes(boxes, codes.codes)


@pytest.mark.parametrize("has_local_memory", [False, True])
def test_a_team_breaks_ties_as_onnx_runtime_does(has_local_memory, opencl, monkeypatch):
    backend = open_backend(opencl, current_options().thread_count)
    changed = dataclasses.replace(backend.capabilities, has_local_memory=has_local_memory)
    monkeypatch.setattr(backend, "capabilities", changed)
    scores = np.ascontiguousarray(np.round(SCORES * 4).transpose(0, 2, 1))
    suppress = fv.jit(nn.suppress_boxes, backends=opencl, fallback=False)
    kept = suppress(BOXES, scores, 0.1, 333)
    expected = onnx_runtime("NonMaxSuppression", BOXES, scores, np.int64([333]), np.float32([0.1]))
    assert kept[kept >= 0].tolist() == expected[:, 2].tolist()


def test_linear_offsets_with_x_first(backend):
    offsets, anchors = sample((1, 30, 6)), nn.grid_anchors(3, 5, [(1, 1), (0.2, 0.4)])
    centre = offsets[..., 1::-1] / np.float32([4, 2]) * anchors[:, 2:] + anchors[:, :2]
    half = offsets[..., 3:1:-1] / np.float32([16, 8]) * anchors[:, 2:] / 2
    found = nn.decode_boxes(offsets, anchors, (2, 4, 8, 16), order="xywh", sizes="linear")
    assert_close(found, np.concatenate([centre - half, centre + half], 2))


def test_without_anchors_offsets_are_the_centre_and_the_size():
    found = nn.decode_boxes(np.float32([[[10, 20, 4, 6]]]), order="xywh", sizes="linear")
    assert found.tolist() == [[[17, 8, 23, 12]]]


def test_anchors_are_those_in_the_ssd_models_file(shared):
    path = shared / "models/coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite"
    interpreter = Interpreter(str(path))
    (stored,) = (each for each in interpreter.get_tensor_details() if each["name"] == "anchors")
    scale, zero_point = stored["quantization"]
    expected = (interpreter.get_tensor(stored["index"]).astype(float) - zero_point) * scale
    short, long = 0.2 / 2**0.5, 0.2 * 2**0.5
    found = nn.grid_anchors(19, 19, [(0.1, 0.1), (short, long), (long, short)])
    np.testing.assert_allclose(found, expected[: 19 * 19 * 3], atol=scale)
