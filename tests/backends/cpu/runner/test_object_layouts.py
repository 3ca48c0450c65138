"""The check of CPython's and NumPy's layouts, and the path that is taken when it fails."""

import pickle
import subprocess
import sys
import sysconfig
from enum import IntEnum
from pathlib import Path

import numpy as np
import pytest

import foveal as fv
from foveal import cv, nn
from foveal.core import abi

IS_USUAL_BUILD = not (sysconfig.get_config_var("Py_GIL_DISABLED") or hasattr(sys, "getobjects"))


def changed(fields, name, value):
    return IntEnum(fields.__name__, {**fields.__members__, name: value})


def test_the_layouts_match_on_a_usual_build_and_no_other():
    assert abi.layouts_match() == IS_USUAL_BUILD


@pytest.mark.parametrize("shift", [-8, 1, 8, 2**40])
@pytest.mark.parametrize(
    "name", ["HEADER_BYTES", "TUPLE_ITEMS", "BYTES_CONTENTS", "BYTE_ORDER", "NUMPY_ABI_VERSION"]
)
def test_a_wrong_offset_is_noticed(name, shift, monkeypatch):
    monkeypatch.setattr(abi, name, getattr(abi, name) + shift)
    assert not abi.layouts_match.__wrapped__()


@pytest.mark.parametrize(
    ("fields", "others"),
    [
        (abi.ObjectField, [*range(-3, 9), 2**40]),
        (abi.ArrayField, [*range(-3, 12), 2**40]),
        (abi.ArrayFlag, [1 << bit for bit in range(16)]),
    ],
)
def test_a_field_in_any_other_place_is_noticed(fields, others, monkeypatch):
    for name, place in fields.__members__.items():
        for other in set(others) - {place}:
            monkeypatch.setattr(abi, fields.__name__, changed(fields, name, other))
            assert not abi.layouts_match.__wrapped__(), (name, other)


def test_another_table_of_numpys_is_noticed(monkeypatch):
    monkeypatch.setattr(abi, "NumPySlot", changed(abi.NumPySlot, "ARRAY_TYPE", 3))
    assert not abi.layouts_match.__wrapped__()


def results(**options):
    """Each call is made three times, as later ones would use the inline cache."""
    rng = np.random.default_rng(0)
    image = rng.integers(0, 256, (300, 400), np.uint8)
    weights = fv.Quantized(rng.integers(-9, 9, (8, 3, 3, 4), np.int8), 0.1)
    codes = fv.Quantized(image.reshape(1, 150, 200, 4), 0.1, 128)
    double = fv.jit(lambda x: x + x)
    convolve = fv.jit(lambda x: nn.conv2d(x, weights, scale=0.5).codes)
    calls = [
        *(lambda x=x: cv.gaussian_blur(x, 5) for x in (image, image[3:, 5:90], image.T, image[:1])),
        *(lambda x=x: double(x) for x in (image.astype(">i4"), image[0, :2], image[:0])),
        lambda: cv.add(copy := image.copy(), image[::-1], out=copy),
        lambda: convolve(codes),
    ]
    with fv.options(**options):
        return [call() for call in calls for _ in range(3)]


WITH_OTHER_LAYOUTS = """
import pickle, sys
from foveal.core import abi
abi.HEADER_BYTES += 2**40  # Any read of an object would now crash.
abi.TUPLE_ITEMS += 2**40
from test_object_layouts import results
sys.stdout.buffer.write(pickle.dumps(results(backends="cpu", fallback=False, threads=2)))
"""


def test_python_gives_the_same_results_where_the_layouts_differ():
    script = f"import sys; sys.path += {[str(Path(__file__).parent)]}\n{WITH_OTHER_LAYOUTS}"
    done = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True)
    for found, expected in zip(
        pickle.loads(done.stdout), results(backends="reference"), strict=True
    ):
        np.testing.assert_array_equal(found, expected, strict=True)
