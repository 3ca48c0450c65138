"""What a direct call promises: any layout, `out=`, no new compile, and no stray access."""

import ctypes
import mmap

import numpy as np
import pytest
from vision_checks import as_tuple, picture

import foveal as fv
from foveal import cv
from foveal.backends.llvm.compiler import Compiler
from foveal.backends.opencl.driver.session import OpenClSession

IMAGE = picture(37, 150, 3, np.uint16)


def unaligned(array):
    raw = np.empty(array.nbytes + 1, np.uint8)[1:]
    raw[:] = array.reshape(-1).view(np.uint8)
    return raw.view(array.dtype).reshape(array.shape)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


LAYOUTS = {
    "transposed": lambda x: x.transpose(1, 0, 2),
    "channels reversed": lambda x: x[..., ::-1],
    "upside down": lambda x: x[::-1],
    "cropped": lambda x: x[3:30, 5:140],
    "one row of a crop": lambda x: x[3:4, 5:140],
    "every other row": lambda x: x[::2],
    "stepped": lambda x: x[::3, ::2],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "read-only": read_only,
    "unaligned": unaligned,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_result_of_a_dense_copy(backend, layout):
    view = LAYOUTS[layout](IMAGE)
    expected = cv.gaussian_blur(np.array(view, np.uint16, order="C"), 3)
    np.testing.assert_array_equal(cv.gaussian_blur(view, 3), expected)


def test_a_crop_is_read_in_place(monkeypatch):
    crop, expected = IMAGE[3:30, 5:140], cv.dilate(IMAGE[3:30, 5:140].copy())
    monkeypatch.setattr(np, "array", lambda *_, **__: pytest.fail("the crop was copied"))
    found = cv.dilate(crop)
    monkeypatch.undo()
    np.testing.assert_array_equal(found, expected)


def test_out_receives_the_results(backend):
    gray = picture(20, 90)
    out = np.empty((2, 20, 90), np.int16)
    gx, gy = cv.sobel(gray, out=(out[0], out[1]))
    assert gx.base is out and gy.base is out
    np.testing.assert_array_equal(out, cv.sobel(gray))


@pytest.mark.parametrize(
    "destination",
    [lambda x: x[:20], lambda x: x[7:27], lambda x: x[:20, ::-1], lambda x: x[20:].T.T],
    ids=["the input", "overlapping", "mirrored", "adjacent"],
)
def test_out_may_overlap_the_input(backend, destination):
    buffer = picture(40, 90)
    expected, out = cv.median_blur(buffer[:20]), destination(buffer)
    assert cv.median_blur(buffer[:20], out=out) is out
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    "out",
    [np.empty((5, 5), np.uint8), np.empty((4, 6), np.int8), read_only(picture(4, 6)), [], "here"],
)
def test_an_unfit_out_is_refused(out):
    with pytest.raises(fv.InputError, match="out"):
        cv.erode(picture(4, 6), out=out)


def calls(size, number):
    image, colour = picture(*size), picture(*size, 3)
    matrix = np.array([[1, number / 9, 0], [0, 1, number]])
    cv.sobel(image)
    cv.threshold(image, number)
    cv.resize(colour, width=size[0] + number * 2, height=int(size[1] + number))
    cv.resize(image, width=32, height=32, interpolation="area")
    cv.warp_affine(image, matrix, width=size[0], height=size[1])
    fv.jit(lambda x: cv.threshold(cv.box_blur(x[..., 1]) * 0.5, number))(colour)


@pytest.mark.parametrize("backend", ["cpu", "opencl"], indirect=True)
def test_a_new_size_threshold_or_matrix_compiles_nothing(backend, monkeypatch):
    calls((20, 30), 5)
    for compiler, method in ((Compiler, "load"), (OpenClSession, "_build")):
        monkeypatch.setattr(compiler, method, lambda *_: pytest.fail("something was compiled"))
    for size, number in [
        ((21, 300), 7),
        ((1, 1), 100),
        ((64, 64), 0),
        ((99, 70), 1),
        ((40, 200), 2),
    ]:
        calls(size, number)


def against_a_guard(array, side):
    """A copy of `array` that touches, at its start or its end, a page that may not be accessed."""
    pages = -(-array.nbytes // mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
    for guard in (0, pages + 1):
        address = ctypes.c_void_p(memory.ctypes.data + guard * mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    start = mmap.PAGESIZE if side == "start" else (pages + 1) * mmap.PAGESIZE - array.nbytes
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


TURN = [[0.9, 0.3, -2], [-0.3, 0.9, 4]]


def warped(image):
    return cv.warp_affine(image, TURN, width=200, height=300)


def chain(function):
    """A jitted function has no `out=`, so only its input lies against the guard."""
    fused = fv.jit(function)
    return lambda image, out=None: fused(image) if out is None else np.copyto(*out, fused(image))


OVERHANGING = [[-5, -5, 40, 140], [0, 0, 1, 1]]
GUARDED = {
    "sobel": (None, lambda x, **out: cv.sobel(x, 5, **out)),
    "median": (3, cv.median_blur),
    "gray": (3, lambda x, **out: cv.convert_color(x, "rgb", "gray", **out)),
    "lookup": (None, lambda x, **out: cv.lookup(x, np.arange(256, dtype=np.uint8)[::-1], **out)),
    "resize": (3, lambda x, **out: cv.resize(x, width=70, height=9, **out)),
    "cubic": (
        None,
        lambda x, **out: cv.resize(x, width=70, height=9, interpolation="cubic", **out),
    ),
    "warp": (None, lambda x, **out: cv.warp_affine(x, TURN, width=200, height=30, **out)),
    "warp, then lookup": (None, chain(lambda x: cv.lookup(warped(x), np.arange(256, dtype="i2")))),
    "lookup, then warp": (None, chain(lambda x: warped(cv.lookup(x, np.arange(99, dtype="u1"))))),
    "letterbox": (3, lambda x, **out: cv.letterbox(x, width=70, height=40, **out)),
    "crops": (3, lambda x, **out: cv.crop_and_resize(x, OVERHANGING, width=70, height=9, **out)),
    "transpose": (None, cv.transpose),
    "canny": (None, lambda x, **out: cv.canny(x, 40, 90, **out)),
    "integral": (None, cv.integral),
}


@pytest.mark.parametrize("side", ["start", "end"])
@pytest.mark.parametrize("name", GUARDED)
def test_no_kernel_touches_memory_beyond_its_arrays(name, side):
    channels, call = GUARDED[name]
    for size in [(1, 1), (1, 3), (2, 9), (17, 65), (33, 131)]:
        image = picture(*size, channels)
        expected = as_tuple(call(image))
        out = tuple(against_a_guard(np.zeros_like(each), side) for each in expected)
        call(against_a_guard(image, side), out=out)
        np.testing.assert_array_equal(out, expected)


def test_a_threshold_next_to_a_whole_number_stays_on_its_side():
    image = np.full((2, 2), 100, np.uint8)
    assert cv.threshold(image, 99.999999).all()
    assert not cv.threshold(image, 100.000001).any()
    assert not cv.in_range(image, [100.000001], 200).any()


@pytest.mark.parametrize("use", [len, lambda corners: corners["x"], cv.sobel])
def test_inside_jit_a_list_can_only_be_returned(use):
    with pytest.raises(fv.InputError, match="can only return it"):
        fv.jit(lambda image: use(cv.fast_corners(image, 20)))(picture(9, 9))


def test_equal_numbers_of_different_sign_or_type_are_told_apart():
    ones = np.ones((3, 4), np.float32)
    signs = [np.signbit(cv.multiply(ones, zero)).all() for zero in (0.0, -0.0, 0, -0.0)]
    assert signs == [False, True, False, True]
    cv.box_blur(ones, 1)
    with pytest.raises(fv.InputError, match="size"):
        cv.box_blur(ones, 1.0)
