"""Calls that native code repeats give what the Python of their first call did."""

import contextlib
import os
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from vision_checks import picture

import foveal as fv
from foveal import cv
from foveal.runtime.api.jit import Jitted

A, B = picture(9, 40), picture(9, 40)[::-1].copy()


def learn(call):
    for _ in range(3):
        call()


@contextlib.contextmanager
def without_python():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Jitted, "_signature_of", lambda *_: pytest.fail("it missed the inline cache"))
        yield


def test_other_arrays_of_a_known_form_get_new_results():
    learn(lambda: cv.sobel(A))
    with without_python():
        first, second = cv.sobel(B), cv.sobel(A)
    np.testing.assert_array_equal(first, cv2.spatialGradient(B), strict=True)
    np.testing.assert_array_equal(second, cv2.spatialGradient(A), strict=True)
    assert type(first) is tuple and all(each.flags.owndata for each in first)


def test_arguments_keep_their_places():
    function = fv.jit(lambda a, b, c=None: a - b if c is None else a + c)
    for _ in range(3):
        np.testing.assert_array_equal(function(A, A), A - A)
        np.testing.assert_array_equal(function(A, B), A - B)
        np.testing.assert_array_equal(function(b=A, a=B), B - A)
        np.testing.assert_array_equal(function(a=A, b=B), A - B)
        np.testing.assert_array_equal(function(A, A * 0, B), A + B)


def test_one_array_given_twice_does_not_spoil_its_form():
    a, b = A[:5], B[:5]
    learn(lambda: cv.subtract(a, a))
    cv.subtract(a, b)
    with without_python():
        np.testing.assert_array_equal(cv.subtract(b, a), cv2.subtract(b, a))


def test_tuples_and_lists_are_taken_apart():
    function = fv.jit(lambda first, second: sum(first) - sum(second) + isinstance(first, list))
    calls = [((A, B), (1,)), ((A,), (B, 1)), ([A, B], (1,)), ((A, B), (2,)), ((B,), (A, 1))]
    learn(lambda: [function(*each) for each in calls])
    with without_python():
        for each in calls:
            np.testing.assert_array_equal(function(*each), function.__wrapped__(*each))


def test_each_plain_value_is_a_form_of_its_own():
    values = [0.0, -0.0, 0, False, None, 1, True, 1.0, -1, 2**64 - 1, 2**65 - 1, "0", (0,), (1,)]
    spellings = list(map(repr, values))
    function = fv.jit(lambda x, value: x + np.uint8(spellings.index(repr(value))))
    for _ in range(3):
        assert [function(A * 0, value)[0, 0] for value in values] == list(range(len(values)))


def test_numbers_that_become_arrays_are_remembered_by_value():
    learn(lambda: [cv.threshold(A, level) for level in (99.5, 130.5)])
    with without_python():
        for level in (99, 130):
            np.testing.assert_array_equal(cv.threshold(A, level + 0.5), (level < A) * 255)


def test_an_array_that_is_converted_is_not_remembered():
    for shift in range(4):
        moved = cv.warp_affine(A, np.array([[1.0, 0, shift], [0, 1, 0]]))
        np.testing.assert_array_equal(moved[:, shift:], A[:, : 40 - shift])


def test_types_and_layouts_are_told_apart():
    function, x = fv.jit(lambda x: x + 1), np.arange(36, dtype=np.uint16).reshape(6, 6)
    shifted = np.frombuffer(b"\0" + x.tobytes(), np.uint16, offset=1).reshape(6, 6)
    wide, deep = np.tile(x, 2)[:, 3:9], x.reshape(1, 1, 1, 6, 6)
    for _ in range(3):
        for each in (x, x.T, x.astype(">u2"), x.view(np.int16), shifted, wide, x.ravel(), deep):
            np.testing.assert_array_equal(function(each), each + 1)


def test_out_is_checked_at_every_call():
    out, buffer = np.empty_like(A), np.vstack([A, B])
    learn(lambda: (cv.add(A, B, out=out), cv.erode(A, out=out)))
    out[...] = A
    with without_python():
        assert cv.add(out, B, out=out) is out
    np.testing.assert_array_equal(out, cv2.add(A, B))
    np.testing.assert_array_equal(cv.add(buffer[:9], B, out=buffer[1:10]), cv2.add(A, B))
    np.testing.assert_array_equal(cv.erode(out := A.copy(), out=out), cv2.erode(A, None))
    out.flags.writeable = False
    with pytest.raises(fv.InputError, match="writable"):
        cv.add(A, B, out=out)


def test_options_and_tracing_are_part_of_the_form():
    learn(lambda: cv.add(A, B))
    with fv.options(backends="reference"), pytest.raises(pytest.fail.Exception), without_python():
        cv.add(A, B)
    kinds = []
    fv.jit(lambda x: kinds.append(type(cv.add(A, B))) or x + 1)(A)
    assert kinds != [np.ndarray]


def test_no_reference_is_lost_or_kept():
    out = np.empty_like(A)

    def calls():
        return cv.sobel(A), cv.erode(A, out=out), cv.erode(out, out=out), cv.erode(A[::2])

    def counts():
        return [sys.getrefcount(each) for each in (A, out, A.dtype, np.dtype(np.int16))]

    learn(calls)
    before = counts()
    tracemalloc.start()
    for _ in range(1000):
        calls()
    grown, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert counts() == before and grown < 20_000


def test_threads_use_the_cache_at_once():
    images = [np.roll(picture(200, 300), n) for n in range(8)] * 50
    with ThreadPoolExecutor(4) as threads:
        for image, found in zip(images, threads.map(cv.box_blur, images), strict=True):
            np.testing.assert_array_equal(found, cv2.blur(image, (3, 3)))


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core needs no workers")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_its_own_workers():
    image = picture(600, 800)
    learn(lambda: cv.box_blur(image))
    if not (child := os.fork()):
        cv.box_blur(image)
        os._exit(threading.active_count() < 2)
    assert os.waitpid(child, 0)[1] == 0
