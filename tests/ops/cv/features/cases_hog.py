"""HOG descriptors and window scores, against OpenCV and a plain scatter."""

from functools import partial

import numpy as np
from ops.cv.features.hog_oracles import PEOPLE, opencv_hog, opencv_scores, scattered_hog
from vision_checks import SIZES, Case, images, picture

from foveal import cv

BLOCK_SIZES = ((16, 16), (16, 70), (70, 16), (23, 31), (24, 33), (31, 131), (97, 203))
WINDOW_SIZES = ((32, 24), (39, 31), (33, 131), (97, 203))
# Between channels that tie, OpenCV chooses differently in the last width % 4 columns.
COLOUR_SIZES = ((16, 16), (23, 36), (97, 204))


def descriptors(name, sizes=BLOCK_SIZES, channels=None, on_opencl=False, **options):
    call, oracle = partial(cv.hog, **options), partial(opencv_hog, **options)
    return Case(name, call, oracle, images(channels=channels), 2e-3, sizes, on_opencl)


def scattered(name, channels=None, dtype=np.uint8, on_opencl=False, **options):
    call, oracle = partial(cv.hog, **options), partial(scattered_hog, **options)
    return Case(name, call, oracle, images(1, channels, dtype), 2e-5, BLOCK_SIZES, on_opencl)


def scores(name, weights, sizes=WINDOW_SIZES, on_opencl=False, **options):
    def inputs(height, width):
        return picture(height, width), weights

    call, oracle = partial(cv.hog_scores, **options), partial(opencv_scores, **options)
    return Case(name, call, oracle, inputs, 5e-3, sizes, on_opencl)


def models(*shape):
    return np.random.default_rng(0).normal(0, 0.2, shape)


CASES = [
    descriptors("blocks", on_opencl=True),
    descriptors("colour", COLOUR_SIZES, channels=3, on_opencl=True),
    descriptors("colour-no-gamma", COLOUR_SIZES, channels=3, gamma=False),
    descriptors("channel-axis", channels=1),
    descriptors("signed", signed=True, bins=18),
    descriptors("signed-odd-bins", signed=True, bins=7),
    descriptors("two-bins", bins=2),
    descriptors("sigma", sigma=9.5, bins=8),
    descriptors("one-cell", block=8, bins=4),
    descriptors("pixel-cells", cell=1, block=2, stride=1),
    descriptors("oblong", cell=(4, 5), block=(12, 10), stride=(4, 7), on_opencl=True),
    descriptors("gaps", cell=4, block=8, stride=11),
    descriptors("padded", tuple(SIZES), padding=(8, 16)),
    descriptors("windows", WINDOW_SIZES, window=(32, 24), on_opencl=True),
    descriptors("window-stride", WINDOW_SIZES, window=(32, 24), window_stride=(4, 12)),
    descriptors("sparse-blocks", window_stride=16),
    descriptors("person", ((128, 64), (150, 97)), window=(128, 64)),
    scattered("l2hys"),
    scattered("clip", clip=0.1),
    scattered("many-bins", bins=20),
    scattered("l2", norm="l2"),
    scattered("l1", norm="l1", on_opencl=True),
    scattered("uint16", dtype=np.uint16, gamma=False),
    scattered("float32", dtype=np.float32),
    scattered("four-channels", channels=4),
    scores("people", PEOPLE, ((128, 64), (135, 71), (170, 203)), on_opencl=True),
    scores("no-bias", models(216), window=(32, 24)),
    scores("one-row-of-models", models(1, 217), window=(32, 24)),
    scores("three-models", models(3, 217), window=(32, 24), on_opencl=True),
    scores("many-models", models(19, 216), window=(32, 24)),
    scores("dense-and-padded", models(217), window=(32, 24), window_stride=4, padding=8),
    scores("sparse", models(217), window=(32, 24), window_stride=(16, 24)),
]
