"""Fused chains against the same calls made one at a time, and what `explain` says of them."""

import random
import tracemalloc

import numpy as np
import pytest
from vision_checks import picture

import foveal as fv
from foveal import cv

BORDERS = ["reflect101", "replicate", "reflect", "wrap", "constant"]


def random_step(rng):
    """A function of two images of one shape, which gives a third."""
    edge = {"border": rng.choice(BORDERS), "border_value": rng.randrange(256)}
    size, level = rng.choice([3, 5]), rng.randrange(60, 200)
    return rng.choice(
        [
            lambda a, b: cv.gaussian_blur(a, size, **edge),
            lambda a, b: cv.box_blur(a, size, **edge),
            lambda a, b: cv.median_blur(a, 3, **edge),
            lambda a, b: cv.dilate(a, size, **edge),
            lambda a, b: cv.erode(a, 3, **edge),
            lambda a, b: cv.filter2d(a, [[0, -1, 2], [1, 3, 0]], scale=5, **edge),
            lambda a, b: cv.magnitude(*cv.sobel(a, **edge), dtype="uint8"),
            lambda a, b: cv.absdiff(a, b),
            lambda a, b: cv.add(a, b),
            lambda a, b: cv.bitwise_xor(cv.threshold(a, level), b),
            lambda a, b: a - (b >> 1),
            lambda a, b: ((a.astype("int16") * 3 + b) // 4).astype("uint8"),
            lambda a, b: cv.lookup(a, np.arange(level, dtype=np.uint8)[::-1]),
            lambda a, b: fv.nn.where(a > level * 2, a, b),
            lambda a, b: a[::-1],
            lambda a, b: a[:, ::-1],
        ]
    )


def random_resampling(rng):
    """A function that changes an image's size, whatever that was."""
    width, height = rng.randrange(1, 150), rng.randrange(1, 40)
    method = rng.choice(["nearest", "linear", "cubic", "area"])
    return rng.choice(
        [
            lambda a: cv.resize(a, width=width, height=height, interpolation=method),
            lambda a: cv.gaussian_pyramid(a, 2)[-1],
            lambda a: cv.fill_border(a, (1, 2, 3, 0), "reflect"),
            lambda a: cv.warp_affine(
                a, [[1.1, 0.2, -3], [-0.1, 0.9, 2]], width=width, height=height
            ),
            lambda a: a[len(a) // 3 :, ::2],
            cv.transpose,
        ]
    )


def random_chain(seed):
    rng = random.Random(seed)
    steps = [
        (random_resampling(rng), None) if rng.random() < 0.2 else (random_step(rng), rng.random())
        for _ in range(rng.randint(3, 7))
    ]
    also_returned = rng.sample(range(len(steps)), rng.choice([0, 0, 1, 2]))

    def chain(image):
        made, same_size = [], [image]
        for step, pick in steps:
            if pick is None:
                same_size = [step(same_size[-1])]
            else:
                same_size.append(step(same_size[-1], same_size[int(pick * len(same_size))]))
            made.append(same_size[-1])
        return made[-1], *(made[number] for number in also_returned)

    return chain, rng.choice([None, None, 3])


@pytest.mark.parametrize(
    ("backend", "seed"),
    [*(("cpu", seed) for seed in range(40)), *(("opencl", seed) for seed in range(8))],
    indirect=["backend"],
)
def test_a_random_chain_gives_the_same_bits_fused_and_unfused(backend, seed):
    chain, channels = random_chain(seed)
    for size in [(1, 1), (3, 2), (5, 70), (41, 139)]:
        image = picture(*size, channels, seed=seed)
        with fv.options(backends=["reference"]):
            expected = chain(image)
        for found, wanted in zip(fv.jit(chain, threads=2)(image), expected, strict=True):
            np.testing.assert_array_equal(found, wanted, err_msg=str(size))


def edges(rgb):
    blurred = cv.gaussian_blur(cv.convert_color(rgb, "rgb", "gray"), 5)
    return blurred, cv.threshold(cv.magnitude(*cv.sobel(blurred)), 100)


@pytest.mark.parametrize("backend", ["cpu", "opencl"], indirect=True)
def test_a_chain_with_two_results_is_one_kernel(backend):
    (kernel,) = fv.jit(edges).explain(picture(40, 50, 3)).kernels
    assert kernel.results.count("[40, 50]") == 2
    assert len(kernel.operators) >= 5
    assert kernel.cut is None


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_strips_meet_without_seams(threads):
    image = picture(700, 300, 3)
    with fv.options(backends=["reference"]):
        expected = edges(image)
    for found, wanted in zip(fv.jit(edges, threads=threads)(image), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_a_chain_holds_no_full_size_intermediate():
    function, image = fv.jit(edges, threads=2), np.zeros((2160, 3840, 3), np.uint8)
    function(image[:9, :9])
    tracemalloc.start()
    results = function(image)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - sum(each.nbytes for each in results) < 2160 * 3840 / 4


@pytest.mark.parametrize("backend", ["cpu", "opencl"], indirect=True)
def test_a_resize_converts_only_the_pixels_that_it_reads(backend):
    def thumbnail(frame):
        return cv.resize(cv.convert_color(frame, "nv12", "rgb"), width=16, height=12)[None] / 255

    (kernel,) = fv.jit(thumbnail).explain(picture(300, 200)).kernels
    assert kernel.results == "float32[12, 16, 3]"


MEAN = np.float32([0.4, 0.5, 0.6])


@pytest.mark.parametrize(
    "ending",
    [
        lambda x: x.transpose(2, 0, 1),
        lambda x: (x.transpose(2, 0, 1) / 255 - MEAN[:, None, None])[None],
        lambda x: x.transpose(2, 0, 1)[None] / 255 - MEAN.reshape(1, 3, 1, 1),
        lambda x: (x[None] / 255 - MEAN).transpose(0, 3, 1, 2),
    ],
)
def test_a_chain_writes_planes_itself_at_any_size(backend, ending):
    function = fv.jit(lambda x: ending(cv.gaussian_blur(x, 3)))
    images = picture(21, 70, 3), picture(3, 3, 3), picture(1, 9, 3)
    for image in images:
        np.testing.assert_allclose(function(image), ending(cv.gaussian_blur(image, 3)), atol=1e-6)
    plans = [function.explain(image).kernels for image in images[:2]]
    assert [len(kernels) for kernels in plans] == [1, 1]
    assert plans[0][0].source == plans[1][0].source


def test_planes_can_be_a_result_beside_pixels_and_be_filtered_again(backend):
    def function(x):
        blurred = cv.box_blur(x)
        planes = blurred.transpose(2, 0, 1)
        return blurred, planes, cv.dilate(planes), planes[::-1]

    image = picture(6, 5, 7)
    for found, expected in zip(fv.jit(function)(image), function(image), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("after_blur", "reason"),
    [
        (lambda x: cv.box_blur(x, border="wrap"), "wrapping border"),
        (lambda x: cv.warp_affine(x, np.eye(2, 3), width=9, height=9), "from all over"),
        (cv.integral, "whole image"),
        (lambda x: x[None, ..., None].T / 255, "reshape works on a tensor of one fixed shape"),
        (lambda x: fv.nn.softmax(x), "softmax works on a tensor of one fixed shape"),
    ],
)
def test_explain_says_why_a_chain_is_cut(after_blur, reason):
    plan = fv.jit(lambda x: after_blur(cv.median_blur(x))).explain(picture(20, 30))
    assert reason in plan.kernels[0].cut
    assert reason in str(plan)


def test_a_chain_longer_than_one_kernel_can_take_is_still_right():
    def many(image):
        for _ in range(60):
            image = cv.dilate(image - 1)
        return image

    image = picture(30, 70)
    np.testing.assert_array_equal(fv.jit(many)(image), many(image))


def test_a_step_that_ranges_make_needless_is_dropped(backend):
    def function(image):
        blurred = cv.gaussian_blur(image, 5)
        return fv.nn.where(blurred > 255, blurred, image)

    image = picture(9, 70)
    np.testing.assert_array_equal(fv.jit(function)(image), image)
