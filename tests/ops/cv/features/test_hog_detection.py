"""The detector against OpenCV's, and what `hog` and its kin refuse."""

import runpy
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from ops.cv.features.hog_oracles import PEOPLE, descriptor
from vision_checks import picture

import foveal as fv
from foveal.cv import hog, hog_detect, hog_scores
from foveal.ops.cv.features import hog_search

GEOMETRY = ["x", "y", "width", "height"]


@pytest.fixture(scope="module")
def photo_path(shared):
    return shared / "images" / "kite_and_cold.jpg"


@pytest.fixture(scope="module")
def couple(photo_path):
    return fv.imread(photo_path)[560:, 40:320]


def opencv_people(x, **options):
    detector = descriptor()
    detector.setSVMDetector(PEOPLE)
    found, scores = detector.detectMultiScale(x, **options)
    order = np.argsort(-np.ravel(scores))
    return np.reshape(found, (-1, 4))[order], np.ravel(scores)[order]


def assert_same_boxes(found, expected, scores, pixels, tolerance):
    np.testing.assert_allclose(found[GEOMETRY].tolist(), expected, rtol=0, atol=pixels)
    np.testing.assert_allclose(found["score"], scores, rtol=0, atol=tolerance)


def test_finds_the_two_people_in_the_photo(photo_path):
    photo = fv.imread(photo_path)
    found = hog_detect(photo, PEOPLE)
    assert len(found) == 2
    assert_same_boxes(found, *opencv_people(photo), pixels=3, tolerance=0.1)


def test_every_back_end_finds_them(couple, backend):
    found = hog_detect(couple, PEOPLE, window_stride=4, scale=1.2)
    assert len(found) == 2
    expected = opencv_people(couple, winStride=(4, 4), scale=1.2)
    assert_same_boxes(found, *expected, pixels=3, tolerance=0.1)


@pytest.mark.parametrize("min_neighbors", [0, 1, 3])
def test_one_level_gives_opencvs_boxes(photo_path, min_neighbors):
    """Without resizing, nothing but the arctangent differs. Padding makes boxes to clip."""
    x = cv2.resize(fv.imread(photo_path), (900, 600))[300:]
    options = {"threshold": -1.5, "padding": 16, "min_neighbors": min_neighbors}
    found = hog_detect(x, PEOPLE, levels=1, **options)
    expected = opencv_people(
        x, hitThreshold=-1.5, padding=(16, 16), scale=1, groupThreshold=min_neighbors
    )
    assert len(found) >= 2
    assert sorted(found[GEOMETRY].tolist()) == sorted(map(tuple, expected[0]))
    np.testing.assert_allclose(found["score"], expected[1], rtol=0, atol=5e-3)


@pytest.mark.parametrize("seed", range(6))
def test_grouping_is_opencvs(seed):
    rng = np.random.default_rng(seed)
    objects = rng.integers((0, 0, 20, 20), (300, 300, 200, 200), (40, 4))
    rectangles = objects[rng.integers(40, size=150)] + rng.integers(-6, 7, (150, 4))
    hits = np.array([(*each, 0, 0) for each in rectangles], hog_search.DETECTION)
    min_neighbors, tolerance = 1 + seed % 3, (0.2, 0.35)[seed % 2]
    expected, _ = cv2.groupRectangles(rectangles.tolist(), min_neighbors, tolerance)
    found = hog_search.grouped(hits, min_neighbors, tolerance)[GEOMETRY].tolist()
    # That function averages in float32, which can round the other way.
    assert len(found) == len(expected)
    assert all(np.abs(expected - box).max(axis=1).min() <= 1 for box in found)


def test_models_do_not_suppress_each_other(couple):
    search = {"window_stride": 4, "scale": 1.2}
    found = hog_detect(couple, np.stack([PEOPLE, PEOPLE]), threshold=[0, 1], **search)
    for model in (0, 1):
        alone = hog_detect(couple, PEOPLE, threshold=model, **search)
        assert len(alone) == 2 - model
        own = found[found["model"] == model]
        assert_same_boxes(own, alone[GEOMETRY].tolist(), alone["score"], pixels=0, tolerance=1e-4)


def test_the_list_is_whole_and_ties_go_in_raster_order():
    flat, search = np.zeros((400, 600), np.uint8), {"levels": 1, "min_neighbors": 0}
    found = hog_detect(flat, np.zeros(3780), **search)
    corners = [(y, x) for y in range(0, 273, 8) for x in range(0, 537, 8)]
    assert found[["y", "x"]].tolist() == corners
    assert hog_detect(flat, np.zeros(3780), limit=5, **search).tolist() == found[:5].tolist()


@pytest.mark.parametrize("shape", [(1, 1), (127, 200), (200, 63), (130, 70)])
def test_nothing_found_is_an_empty_list(shape):
    found = hog_detect(np.zeros(shape, np.uint8), PEOPLE)
    assert (found.shape, found.dtype) == ((0,), hog_search.DETECTION)


def test_inside_jit_the_host_finishes(couple, backend):
    def detect(x, threshold):
        green = x[..., 1]
        return hog_detect(green, PEOPLE, threshold=threshold, scale=1.5, levels=2, min_neighbors=0)

    jitted = fv.jit(detect)
    found, expected = jitted(couple, np.float32(-1)), detect(couple, -1)
    assert len(expected) > 2
    assert_same_boxes(found, expected[GEOMETRY].tolist(), expected["score"], 0, tolerance=1e-4)
    assert jitted.explain(couple, np.float32(-1)).kernels[-1].backend == "host"


def test_new_sizes_and_weights_share_the_kernels():
    def sources(height, width, weights):
        plan = hog_scores.explain(picture(height, width), weights)
        return [kernel.source for kernel in plan.kernels]

    assert sources(128, 64, PEOPLE) == sources(301, 517, -PEOPLE)


def test_a_nan_pixel_shows_in_its_blocks_alone(backend):
    x = picture(48, 48, dtype=np.float32)
    clean = hog(x)
    x[3, 3] = np.nan
    spoilt = hog(x)
    assert np.isnan(spoilt[0, 0]).all()
    spoilt[0, 0] = clean[0, 0]
    np.testing.assert_array_equal(spoilt, clean)


IMAGE = np.zeros((130, 70), np.uint8)
BAD_FOR_ALL = [
    ({"x": IMAGE.astype(np.int16)}, "x must be uint8"),
    ({"x": IMAGE[0]}, "x must be an image"),
    ({"x": np.zeros((130, 70, 5), np.uint8)}, "x must have"),
    ({"x": "photo.jpg"}, "x must hold"),
    ({"x": fv.Quantized(IMAGE, 0.1, 0)}, "x must"),
    ({"cell": 0}, "cell must be at least 1"),
    ({"cell": 5}, "block must be a multiple of cell"),
    ({"block": 128}, "block must be at most"),
    ({"stride": (8, 8, 8)}, "stride must be one number or two"),
    ({"window": (100, 64)}, "window must be block"),
    ({"window": 8}, "window must be block"),
    ({"window_stride": 0.5}, "window_stride must be a whole number"),
    ({"padding": -1}, "padding must be at least 0"),
    ({"padding": 2**30}, "padding must be at most"),
    ({"bins": 1}, "bins must be at least 2"),
    ({"bins": 1000}, "bins must be at most"),
    ({"signed": "yes"}, "signed must be one of"),
    ({"gamma": 0.5}, "gamma must be one of"),
    ({"sigma": 0}, "sigma must be above zero"),
    ({"clip": float("nan")}, "clip must be above zero"),
    ({"norm": "max"}, "norm must be one of"),
    ({"winStride": 8}, "an option must be one of"),
]
BAD_WEIGHTS = [
    ({"weights": weights}, "weights must")
    for weights in (PEOPLE[:-2], PEOPLE[None, None], np.zeros((0, 3781)), None, 1.0)
]
BAD_SEARCHES = [
    ({"threshold": [0, 1]}, "threshold must be one number"),
    ({"threshold": "high"}, "threshold must hold"),
    ({"scale": 1}, "scale must be above 1"),
    ({"levels": 0}, "levels must be at least 1"),
    ({"min_neighbors": -1}, "min_neighbors must be at least 0"),
    ({"tolerance": 2}, "tolerance must be from 0 to 1"),
    ({"limit": 1.5}, "limit must be a whole number"),
]
TOO_SMALL = [({"x": IMAGE[:15]}, "x must hold a window")]


@pytest.mark.parametrize(
    ("call", "arguments", "message"),
    [
        *((hog, *bad) for bad in BAD_FOR_ALL + TOO_SMALL),
        *((hog_scores, *bad) for bad in BAD_FOR_ALL + BAD_WEIGHTS + TOO_SMALL),
        *((hog_detect, *bad) for bad in BAD_FOR_ALL + BAD_WEIGHTS + BAD_SEARCHES),
    ],
)
def test_bad_arguments_are_named(call, arguments, message):
    valid = {"x": IMAGE} if call is hog else {"x": IMAGE, "weights": PEOPLE}
    with pytest.raises(fv.InputError, match=message):
        call(**(valid | arguments))


def test_the_example_draws_boxes(couple, tmp_path, monkeypatch, capsys):
    given, drawn = tmp_path / "couple.png", tmp_path / "people.png"
    cv2.imwrite(str(given), couple[..., ::-1])
    monkeypatch.setattr(sys, "argv", ["people.py", str(given), str(drawn)])
    runpy.run_path(str(Path(__file__).parents[4] / "examples" / "people.py"), run_name="__main__")
    found, changed = hog_detect(couple, PEOPLE), (fv.imread(drawn) != couple).any(axis=2)
    assert len(found) == capsys.readouterr().out.count("person") == 2
    assert changed[found["y"], found["x"]].all()
    assert changed.mean() < 0.1
