"""What a user's function may do with samples, what it is told when it may not, and its docs."""

import itertools
import math
import operator
import re
from pathlib import Path

import numpy as np
import pytest
from vision_checks import picture

import foveal as fv

GRAY, RGB = picture(9, 70), picture(9, 70, 3)
INTEGERS = [
    -(2**31),
    -(2**31) + 1,
    -65536,
    -7,
    -2,
    -1,
    0,
    1,
    2,
    3,
    7,
    31,
    40,
    255,
    65535,
    2**31 - 1,
]

INTEGER_FORMULAS = [
    operator.add,
    operator.sub,
    operator.and_,
    operator.xor,
    lambda a, b: a * b >> 20,
    lambda a, b: abs(a) - ~b,
    lambda a, b: -a | b,
    lambda a, b: a**2 // 3 + b % 7,
    lambda a, b: a // 4 + b % 8 + a // 10,
    lambda a, b: a // -3 + b % -5,
    lambda a, b: a // (b + (b == 0)),
    lambda a, b: a % (b + (b == 0)),
    lambda a, b: (a << (b & 15)) + (a >> (b & 63)),
    lambda a, b: (a < b) + 2 * (a == b) + 4 * (a != 7) + 8 * ((a >= 3) & (b <= 3)),
    lambda a, b: sum([a, b, round(a), math.floor(b)]) + 2**33,
]


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.int32])
def test_integers_behave_as_pythons_do(backend, dtype):
    limits = np.iinfo(dtype)
    values = sorted({min(max(n, limits.min), limits.max) for n in INTEGERS})
    a, b = np.meshgrid(np.array(values, dtype), np.array(values, dtype))

    @fv.cv.pointwise(dtype="int32")
    def formulas(a, b):
        return [formula(a, b) for formula in INTEGER_FORMULAS]

    found = formulas(a, b)
    for (row, q), (column, p) in itertools.product(enumerate(values), repeat=2):
        expected = [min(max(f(p, q), -(2**31)), 2**31 - 1) for f in INTEGER_FORMULAS]
        assert found[row, column].tolist() == expected, (p, q)


def test_numpys_functions_mean_what_they_do_on_arrays(backend):
    def formulas(x, n):
        return [
            x / 3 + n,
            np.sqrt(abs(x)) + n**0.5,
            np.exp(x) + np.log(n + 1) + np.tanh(x),
            np.floor(x) + 10 * np.ceil(x) + 100 * np.round(x) + np.rint(n),
            np.where(np.logical_or(x > 1, np.logical_not(n)), np.square(n), x),
            np.minimum(x, n) + np.maximum(np.float32(0.5), x) + np.clip(n, 20, 99.5),
            x // 0.75 + x % -0.5,
            np.hypot(x, n) + (n + 1) ** -1.5 + 2**x + x**3,
            np.maximum(x > 0, n > 100) + 2 * ~np.isnan(x),
        ]

    x = (picture(9, 70, seed=1).astype(np.float32) - 128) / 32
    found = fv.cv.pointwise(formulas)(x, GRAY)
    expected = np.dstack(formulas(x.astype(float), GRAY.astype(float)))
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-4)


def test_no_value_stops_a_kernel(backend):
    @fv.cv.pointwise(dtype="int32")
    def hazards(a, b, table):
        return [a // b, a % b, a // 0, a / b, a << b, a >> b, table[a], (a / b).astype("uint8")]

    a, b = np.int32([[5, 0, -(2**31)]]), np.int32([[0, 0, -1]])
    most = 2**31 - 1
    assert hazards(a, b, [10, 20, 30]).tolist() == [
        [
            [0, 0, 0, most, 5, 5, 30, 255],
            [0, 0, 0, 0, 0, 0, 10, 0],
            [most, 0, 0, most, -(2**31), -(2**31), 10, 255],
        ]
    ]


def test_numbers_are_run_time_values_and_the_rest_is_compiled_in():
    traces = []

    @fv.cv.pointwise
    def adjust(p, gain, offset, *, invert=False):
        traces.append(invert)
        return 255 - p if invert else p * gain + offset

    assert (adjust(GRAY, 0.5, 3) == np.rint(GRAY * 0.5 + 3)).all()
    before = len(traces)
    assert (adjust(GRAY, np.float64(0.25), -900) == 0).all()
    assert (adjust(GRAY, np.float32(0), np.int16(7)) == 7).all()
    assert len(traces) == before
    assert adjust(GRAY, 0, 2**24 + 1, dtype="int32")[0, 0] == 2**24 + 1
    assert (adjust(GRAY, 0, 0, invert=True) == ~GRAY).all()
    assert adjust.explain(GRAY, 1.0, 2).kernels[0].source == (
        adjust.explain(GRAY[:5, :9], 3.0, 4).kernels[0].source
    )


def test_conditions_are_masks_in_and_out():
    @fv.cv.pointwise
    def both(bright, p):
        return bright & (sum(p[:2]) > 300)

    expected = (GRAY > 50) & (RGB[..., :2].sum(axis=2) > 300)
    assert both(GRAY > 50, RGB).tolist() == (255 * expected).tolist()


def test_any_number_of_images_and_a_buffer_for_the_result():
    @fv.cv.pointwise
    def mean(*frames):
        return sum(frames) // len(frames)

    frames, out = [picture(9, 70, seed=seed) for seed in range(3)], np.empty_like(GRAY)
    assert mean(*frames, out=out) is out
    assert (out == np.sum(frames, axis=0) // 3).all()


def test_it_fuses_under_its_own_name(backend):
    @fv.cv.stencil(border="constant", border_value=200)
    def emboss(p, depth):
        """Light from the top left."""
        return 128 + depth * (p[1, 1] - p[-1, -1])

    def chain(x):
        return fv.cv.threshold(emboss(emboss(fv.cv.convert_color(x, "rgb", "gray"), 2), 1), 128)

    assert (emboss.__name__, emboss.__doc__) == ("emboss", "Light from the top left.")
    assert (fv.jit(chain)(RGB) == chain(RGB)).all()
    (kernel,) = fv.jit(chain).explain(RGB).kernels
    assert kernel.operators == ("convert_color", "emboss", "emboss", "threshold")


@pytest.mark.parametrize("heading", ["", "from __future__ import annotations\n"])
def test_annotations_change_nothing(heading):
    module = {"fv": fv, "Scalar": int, "Image": str}
    source = """
@fv.cv.pointwise
def shifted(p: fv.cv.Sample, count: Scalar, mode: Image) -> fv.cv.Sample:
    return p >> count if mode == "right" else p << count
"""
    exec(compile(heading + source, "user.py", "exec", dont_inherit=True), module)
    assert (module["shifted"](GRAY, 2, "right") == GRAY >> 2).all()


def test_the_code_in_the_docs_runs():
    page = (Path(__file__).parents[4] / "docs" / "vision" / "custom.md").read_text()
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    assert (names["edges"](names["photo"]) == names["edges"].__wrapped__(names["photo"])).all()
    assert len(names["plan"].kernels) == 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda p: 1 if p[0, 0] > 3 else 0, "use np.where for `if`"),
        (lambda p: max(p), "np.minimum and np.maximum"),
        (lambda p: math.sqrt(p[0, 0]), "np.sqrt and its kin"),
        (lambda p: p[0, 2], r"\[0, 2\] is outside the window, .* \[-1, -1\] to \[1, 1\]"),
        (lambda p: p[0], r"a window takes \[down, right\]"),
        (lambda p: p[0, p[0, 0]], "whole numbers known when tracing"),
        (lambda p: p * 2, "a window is not a number"),
        (lambda p: p, "a window is not a number"),
        (lambda p: p[0, 0, 3], "there is no channel 3 among 3"),
        (lambda p: p[0, 0, 0][0], "this sample has no channels"),
        (lambda p: p[0, 0][p[0, 0] / 2], "an index must be an integer"),
        (lambda p: p[0, 0] * [1, 2], "samples of 2 and 3 channels"),
        (lambda p: [p[0, 0], 1], "a list of channels must hold"),
        (lambda p: p[0, 0] / 2 >> 1, ">> takes integers"),
        (lambda p: p[0, 0] + "1", "a value must be a number"),
        (lambda p: np.sin(p[0, 0]), "np.sin does not take samples; these do: absolute, add"),
        (lambda p: np.add.reduce(p[0, 0]), "np.add.reduce does not take samples"),
        (lambda p: np.round(p[0, 0], 1), r"np.round takes 1 argument"),
        (lambda p: round(p[0, 0], 1), "whole numbers only"),
        (lambda p: p[0, 0].astype("complex64"), "dtype must be"),
        (lambda p: None, "must return a value"),
    ],
)
def test_mistakes_in_the_function(function, message):
    with pytest.raises(fv.InputError, match=f"<lambda>: .*{message}"):
        fv.cv.stencil(function)(RGB)


@fv.cv.stencil
def pair(a, b):
    return a[0, 0], b


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pair(GRAY), "pair: missing a required argument: 'b'"),
        (lambda: pair(1, 2), "at least one argument must be an image"),
        (lambda: pair(GRAY, GRAY[1:]), "b must have the height and width of a"),
        (lambda: pair(GRAY / 2, 1), "a must be uint8, .* not float64"),
        (lambda: pair(RGB[None], 1), "a must be an image"),
        (lambda: pair(GRAY, b=print), "b must be an image, a number"),
        (lambda: pair(GRAY, b=["x"]), "'b' must hold real numbers"),
        (lambda: pair(GRAY, []), "b must not be empty"),
        (lambda: pair(GRAY, [GRAY, GRAY]), "must be a flat list of numbers"),
        (lambda: pair(GRAY, 10**30), "too large"),
        (lambda: pair(GRAY, 1, border="mirror"), "border must be one of"),
        (lambda: pair(GRAY[:2], 1, border="valid"), "at least 3 x 3"),
        (lambda: pair(GRAY, 1, border_value="x"), "border_value must be a number"),
        (lambda: pair(GRAY, 1, overflow="clip"), "overflow must be one of"),
        (lambda: pair(GRAY, 1, dtype=["uint8"] * 3), "one for each of 2 result"),
        (lambda: fv.cv.stencil(size=0), "size must be at least 1"),
        (lambda: fv.cv.stencil(3), "made from a function, not 3"),
        (lambda: fv.cv.pointwise(max), "wrap it in a lambda"),
        (lambda: fv.cv.pointwise(lambda p, dtype: p), "takes dtype= itself"),
    ],
)
def test_wrong_arguments(call, message):
    with pytest.raises(fv.InputError, match=message):
        call()
