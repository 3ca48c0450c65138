"""Letterboxing and its inverse, normalising for a model's input, and crops."""

import re

import cv2
import numpy as np
import pytest
from operator_checks import assert_same, on
from vision_checks import picture

import foveal as fv
from foveal import cv

IMAGE = picture(6, 8, 3)


@pytest.mark.parametrize("centered", [True, False])
@pytest.mark.parametrize("frame", [(271, 640), (500, 333), (44, 47), (3, 1000)])
def test_a_drawn_rectangle_maps_back_to_where_it_was(backend, frame, centered):
    """Margins are odd here, so half a pixel of them would show as several in the frame."""
    drawn = np.int32(np.multiply([0.34, 0.21, 0.67, 0.83], frame * 2))
    image = np.zeros(frame, np.float32)
    image[drawn[0] : drawn[2], drawn[1] : drawn[3]] = 1
    with fv.options(backends="cpu"):
        boxed = cv.letterbox(image, width=97, height=96, interpolation="area", centered=centered)

    def edges(profile):
        """To a fraction of a pixel, from how much of the end pixels is covered."""
        (covered,), profile = np.nonzero(profile > 1e-6), profile / profile.max()
        return covered[0] + 1 - profile[covered[0]], covered[-1] + profile[covered[-1]]

    (top, bottom), (left, right) = edges(boxed.sum(1)), edges(boxed.sum(0))
    found = np.array([top, left, bottom, right])
    box = cv.unletterbox_boxes(found, boxed.shape, frame, units="pixels", centered=centered)
    sides = [1, 3] if bottom - top < 2 else range(4)
    np.testing.assert_allclose(box[sides], drawn[sides], atol=0.01)
    fractions = found / (boxed.shape * 2)
    again = cv.unletterbox_boxes(fractions, boxed.shape, frame, centered=centered)
    np.testing.assert_allclose(again, box, atol=0.01)


@on("cpu")
def test_an_image_that_was_only_enlarged_comes_back_whole(backend):
    for rows, columns in np.random.default_rng(0).integers(1, 20, (20, 2)).tolist():
        image, options = picture(rows, columns), {"interpolation": "nearest"}
        boxed = cv.letterbox(image, width=3 * columns + 5, height=3 * rows, **options)
        assert_same(cv.unletterbox(boxed, width=columns, height=rows, **options), image)


def test_points_keep_their_shape_and_stay_in_the_frame(backend):
    points = np.float32([[[[0.5, 0.5], [0, -3], [1, 1], [0.25, 0.25]]]])
    found = cv.unletterbox_boxes(points, (100, 100, 3), (200, 400, 3))
    assert_same(found, np.float32([[[[100, 200], [0, 0], [200, 400], [0, 100]]]]))
    assert cv.unletterbox_boxes(np.zeros((0, 4)), (9, 9), (5, 7)).shape == (0, 4)


def spec(shape, dtype="float32", quantization=None):
    return fv.TensorSpec("x", shape, np.dtype(dtype), quantization)


REAL = (IMAGE - np.float32(127.5)) / np.float32(100)
GRAY, BATCH = IMAGE[..., 0], np.stack([IMAGE, IMAGE[::-1]])
INPUTS = {
    "NHWC": (IMAGE, spec((1, 6, 8, 3)), REAL[None]),
    "NCHW": (IMAGE, spec((None, 3, None, None)), REAL.transpose(2, 0, 1)[None]),
    "CHW float16": (IMAGE, spec((3, 6, 8), "f2"), REAL.transpose(2, 0, 1).astype("f2")),
    "gray NCHW": (GRAY, spec((1, 1, 6, 8)), REAL[None, None, ..., 0]),
    "gray NHW": (GRAY, spec((None, 6, 8)), REAL[None, ..., 0]),
    "batch": (BATCH, spec((2, 3, 6, 8)), np.stack([REAL, REAL[::-1]]).transpose(0, 3, 1, 2)),
    "int8": (
        IMAGE,
        spec((1, 6, 8, 3), "int8", fv.Quantization.of(0.007, -5)),
        np.clip(np.rint(REAL[None] / np.float32(0.007)) - 5, -128, 127).astype("int8"),
    ),
}


@on("reference", "cpu")
@pytest.mark.parametrize("name", INPUTS)
def test_normalize_gives_what_a_models_input_takes(backend, name):
    image, like, expected = INPUTS[name]
    assert_same(cv.normalize(image, 127.5, 100, like=like), expected)


@on("cpu", "opencl")
def test_a_frame_becomes_a_quantized_input_in_one_kernel(backend):
    like = spec((1, 32, 32, 3), "int8", fv.Quantization.of(1 / 255, -128))

    def prepare(nv12):
        boxed = cv.letterbox(cv.convert_color(nv12, "nv12", "rgb"), width=32, height=32)
        return cv.normalize(boxed, 0, 255, like=like)

    fused = fv.jit(prepare)
    for frame in (picture(90, 122), picture(150, 42)):
        (kernel,) = fused.explain(frame).kernels
        assert kernel.operators == ("convert_color", "resize", "letterbox", "normalize")
        with fv.options(backends="reference"):
            expected = prepare(frame)
        assert_same(fused(frame), expected)


@on("cpu")
def test_crops_at_computed_boxes_store_no_converted_frame(backend):
    def crops(nv12):
        rgb = cv.convert_color(nv12, "nv12", "rgb")
        level = fv.nn.mean(cv.resize(rgb, width=8, height=8))
        boxes = level * np.float32([[0, 0, 0.2, 0.3], [0.1, 0.1, 0.4, 0.5]])
        return cv.normalize(cv.crop_and_resize(rgb, boxes, width=9, height=7), 128, 64)

    frame, fused = picture(90, 122), fv.jit(crops)
    chains = [k.operators for k in fused.explain(frame).kernels if "convert_color" in k.operators]
    assert chains == [
        ("convert_color", "resize"),
        ("convert_color", "crop_and_resize", "normalize"),
    ]
    with fv.options(backends="reference"):
        expected = crops(frame)
    assert_same(fused(frame), expected)


def test_any_number_of_any_boxes_is_safe_to_crop(backend):
    wild = np.float32([[np.nan] * 4, [-np.inf, -1e30, np.inf, 1e30], [0, 0, 6, 8]])
    crops = cv.crop_and_resize(IMAGE, wild, width=8, height=6)
    assert np.isin(crops, IMAGE).all()
    assert_same(crops[2], IMAGE)
    assert cv.crop_and_resize(IMAGE, wild[:0], width=8, height=6).shape == (0, 6, 8, 3)
    assert cv.normalize(crops[:0], like=spec((None, 3, 6, 8))).shape == (0, 3, 6, 8)


@on("cpu")
def test_a_crop_of_whole_pixels_is_a_resize_of_the_slice(backend):
    image = picture(60, 80, 3)
    (crop,) = cv.crop_and_resize(image, [[10, 20, 50, 70]], width=23, height=17)
    np.testing.assert_allclose(crop, cv2.resize(image[10:50, 20:70], (23, 17)), atol=1)


SIZE = {"width": 4, "height": 4}
MISTAKES = {
    "letterbox: width must be at least 1": lambda: cv.letterbox(IMAGE, width=0, height=4),
    "letterbox: x must be an image": lambda: cv.letterbox(BATCH, **SIZE),
    "letterbox: border_value must be": lambda: cv.letterbox(IMAGE, **SIZE, border_value=[1, 2]),
    "unletterbox: centered must be": lambda: cv.unletterbox(IMAGE, **SIZE, centered="top"),
    "boxes must have (y, x) pairs": lambda: cv.unletterbox_boxes([1, 2, 3], (4, 4), (4, 4)),
    "boxed_shape must be (height": lambda: cv.unletterbox_boxes([1, 2], (1, 4, 4, 3), (4, 4)),
    "units must be one of": lambda: cv.unletterbox_boxes([1, 2], (4, 4), (4, 4), units="mm"),
    "boxes must be N x 4": lambda: cv.crop_and_resize(IMAGE, [0, 0, 1, 1], **SIZE),
    "mean must be one number, or one for each of 3": lambda: cv.normalize(IMAGE, [1, 2]),
    "like must be one of model.inputs": lambda: cv.normalize(IMAGE, like="NCHW"),
    "resize or letterbox first": lambda: cv.normalize(IMAGE, like=spec((1, 4, 4, 3))),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_the_message_says_what_is_wrong(message):
    with pytest.raises(fv.InputError, match=re.escape(message)):
        MISTAKES[message]()
