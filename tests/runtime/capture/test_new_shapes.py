"""Jitted functions and direct calls on shapes that they have not met."""

from collections import Counter

import cv2
import numpy as np
import pytest
from cache.starts import EXPECTED, X, assert_right, dense_model, new_start
from operator_checks import assert_close, assert_same, sample

import foveal as fv
from foveal import cv, nn
from foveal.backends.binaries import origins
from foveal.runtime.capture.recording import Recording
from foveal.runtime.compile.program import Program

pytestmark = pytest.mark.usefixtures("entry_folder")

SIZES = [(20, 30), (33, 17), (24, 24), (7, 64), (19, 5)]
WEIGHTS = sample((6, 5))


def image(height, width, *channels):
    return np.random.default_rng(height).integers(0, 256, (height, width, *channels), np.uint8)


@pytest.fixture
def work(monkeypatch):
    """A function that says what was recorded, planned and compiled since its last call."""
    done, compiled = Counter(), [origins["compiled"]]

    def counting(stage, method):
        return lambda *args: done.update([stage]) or method(*args)

    def since_last():
        done.update(compile=origins["compiled"] - compiled[0])
        found, compiled[0] = set(+done), origins["compiled"]
        done.clear()
        return found

    monkeypatch.setattr(Recording, "__init__", counting("record", Recording.__init__))
    monkeypatch.setattr(Program, "__init__", counting("plan", Program.__init__))
    return since_last


def _halved(x):
    return {"width": x.shape[1] // 2, "height": x.shape[0] // 2}


VISION = {
    "blur": (lambda x: cv.box_blur(x, 3), lambda x: cv2.blur(x, (3, 3))),
    "resize": (
        lambda x: cv.resize(x, width=16, height=9),
        lambda x: cv2.resize(x, (16, 9)),
    ),
    "resize to each size": (
        lambda x: cv.resize(x, **_halved(x), interpolation="nearest"),
        lambda x: cv2.resize(x, tuple(_halved(x).values()), interpolation=cv2.INTER_NEAREST),
    ),
    "pyramid": (lambda x: cv.gaussian_pyramid(x, 3)[2], lambda x: cv2.pyrDown(cv2.pyrDown(x))),
    "jitted": (
        fv.jit(lambda x: (cv.median_blur(x, 3)[1:-1, 2:, ::-1] / 2).transpose(2, 0, 1)[None]),
        lambda x: (cv2.medianBlur(x, 3)[1:-1, 2:, ::-1] / 2).transpose(2, 0, 1)[None],
    ),
}


@pytest.mark.parametrize("name", VISION)
def test_the_first_image_size_serves_all(work, name):
    function, oracle = VISION[name]
    with new_start():
        for number, x in enumerate(image(*size, 3) for size in SIZES):
            np.testing.assert_allclose(function(x).astype(float), oracle(x), atol=1, strict=False)
            assert bool(work()) == (number == 0)


@pytest.mark.parametrize("name", VISION)
def test_a_warm_start_plans_for_no_image_size(name):
    def run(sizes):
        function, oracle = VISION[name]
        getattr(function, "forget_programs", list)()
        with new_start() as done:
            for x in (image(*size, 3) for size in sizes):
                np.testing.assert_allclose(function(x).astype(float), oracle(x), atol=1)
        return done

    assert "plan" in run(SIZES[:1])
    assert run(SIZES[::-1]) <= {"trace"}


@pytest.mark.parametrize("make", [lambda f: f, fv.jit], ids=["direct", "jitted"])
def test_a_batch_is_symbolic_once_it_has_changed(work, make):
    def run(batches):
        layer, found = make(lambda x: nn.dense(x, WEIGHTS)), []
        with new_start():
            for x in (sample((batch, 5)) for batch in batches):
                assert_close(layer(x), x @ WEIGHTS.T)
                found.append(work() - {"compile"})
        return found

    assert run([3, 4, 9, 1, 2]) == [{"record", "plan"}, {"plan"}, set(), set(), set()]
    assert set().union(*run([7, 1, 3, 40])) == {"record"}


def test_a_last_axis_is_symbolic_once_it_has_changed(work):
    function, found = fv.jit(lambda x: nn.sum(x[..., 1:] * 2, 1)), []
    for x in (sample((2, 3, length)) for length in [5, 8, 40, 2, 17]):
        assert_close(function(x), (x[..., 1:] * 2).sum(axis=1))
        found.append(work() - {"compile"})
    assert found == [{"record", "plan"}, {"plan"}, set(), set(), set()]


def test_each_count_of_channels_has_a_program_for_every_size(work):
    function = fv.jit(lambda x: cv.box_blur(~x[..., ::-1], 3) // 2)
    for number, size in enumerate(SIZES):
        for x in (image(*size, channels) for channels in (3, 4, 2)):
            assert_same(function(x), cv2.blur(~x[..., ::-1], (3, 3)) // 2)
            assert bool(work()) == (number == 0)


def test_a_batch_passes_through_a_model(work):
    model = fv.load(dense_model(free_axes=[0])[0])
    function = fv.jit(lambda x: model(x * 2) + 1)
    for number, copies in enumerate([1, 2, 5, 3]):
        assert_right(function(np.tile(X, (copies, 1)) / 2), np.tile(EXPECTED, (copies, 1)) + 1)
        assert bool(work()) == (number < 2)


def test_python_that_reads_a_shape_gets_integers_and_runs_for_each(work):
    @fv.jit
    def flattened(x):
        height, width = x.shape
        assert {type(n) for n in (height, width, x.size, len(x))} == {int}
        return (x + 1).reshape(height * width), f"{height} x {width}"

    for number, x in enumerate(map(sample, SIZES)):
        flat, label = flattened(x)
        assert_same(flat, x.ravel() + 1)
        assert label == "{} x {}".format(*x.shape)
        assert work() == {"record"} or number < 2


def test_a_constant_that_follows_the_shape_takes_one_more_plan(work):
    ramped = fv.jit(lambda x: x * len(x) + np.arange(x.shape[1], dtype=np.float32))
    for number, x in enumerate(map(sample, [(3, 5), (4, 7), (6, 9), (8, 2)])):
        assert_same(ramped(x), x * len(x) + np.arange(x.shape[1], dtype=np.float32))
        assert work() == {"record"} or number < 2


def test_a_new_shape_sees_the_present_state():
    gain, function = 2.0, fv.jit(lambda x: x * gain)
    for gain, size in zip([2.0, 2.0, 3.0, 2.0, 5.0], SIZES, strict=True):
        assert_same(function(x := sample(size)), x * np.float32(gain))


@pytest.mark.parametrize(
    ("function", "good", "bad", "message"),
    [
        (cv.absdiff, [(8, 9), (8, 9)], [(8, 9), (8, 7)], "must have the shape"),
        (lambda x: cv.box_blur(x, 5, border="valid"), [(8, 9)], [(8, 4)], "at least 5 x 5"),
        (lambda x: cv.convert_color(x, "nv12", "rgb"), [(9, 8)], [(10, 8)], "1.5 x height"),
        (lambda *levels: cv.reconstruct(levels), [(9, 8), (5, 4)], [(9, 8), (4, 4)], "followed by"),
        (lambda x: cv.resize(x, width=len(x) - 3, height=2), [(9, 8)], [(3, 8)], "at least 1"),
        (cv.box_blur, [(8, 9)], [(0, 9)], "its shape is"),
    ],
)
def test_a_size_that_an_operator_refuses_is_refused_after_a_good_one(function, good, bad, message):
    with fv.options(backends="reference"):
        function(*(image(*size) for size in good))
        with pytest.raises(fv.InputError, match=message):
            function(*(image(*size) for size in bad))


def test_letterbox_rounds_its_inner_size_as_python_does():
    with fv.options(backends="reference"):
        for height in range(1, 40):
            boxed = cv.letterbox(np.ones((height, 16), np.uint8), width=8, height=24)
            assert boxed[:, 4].sum() == max(round(height / 2), 1)


STEPS = [
    lambda x: x[1:],
    lambda x: x[:, ::2],
    lambda x: x[-3:, :4],
    lambda x: x[::-1] + x,
    lambda x: x.T,
    lambda x: x - x[:1],
    lambda x: x * x[:, -1:],
    lambda x: x.reshape(-1, 1),
    lambda x: x[..., None][..., 0] * 3,
    lambda x: x + len(x),
]


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("rank", [2, 3])
def test_random_functions_over_random_shapes(rank, seed):
    random = np.random.default_rng(seed)
    steps = [STEPS[number] for number in random.integers(len(STEPS), size=4)]

    def function(x):
        for step in steps:
            x = step(x)
        return x

    jitted = fv.jit(function, backends="reference" if seed % 4 else "cpu")
    for shape in random.integers(0, 7, (8, rank)).tolist():
        x = random.integers(-9, 9, shape, np.int32)
        assert_same(jitted(x), function(x))
