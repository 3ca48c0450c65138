import gc
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

import foveal as fv
from foveal.backends.opencl.driver import memory

pytestmark = pytest.mark.usefixtures("opencl")

RANDOM = np.random.default_rng(0)
GRAY = RANDOM.integers(0, 256, (37, 53), np.uint8)
X = RANDOM.standard_normal((6, 10), np.float32)
double = fv.jit(lambda x: x + x)


def fetched(result):
    assert isinstance(result, fv.DeviceArray)
    return np.asarray(result)


@pytest.mark.parametrize("is_shared", [False, True], ids=["copied", "mapped"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: X.T[::-1],
        lambda: X.astype(">f4"),
        lambda: np.int64(7),
        lambda: np.zeros((0, 3), bool),
        lambda: np.arange(memory.SMALL_BYTES, dtype=">i4")[::2],
    ],
    ids=["strided", "big-endian", "scalar", "empty", "large"],
)
def test_any_array_comes_back_as_it_went(make, is_shared, monkeypatch):
    monkeypatch.setattr(fv.to_device(X).memory, "_is_shared", is_shared)
    array = make()
    there = fv.to_device(array, "opencl")
    assert (there.shape, there.dtype) == (array.shape, array.dtype.newbyteorder("="))
    np.testing.assert_array_equal(fetched(there), array)
    np.testing.assert_array_equal(fetched(fv.to_device(fv.pinned(array))), array)


def test_the_device_has_its_own_copy():
    array = X.copy()
    there = fv.to_device(array)
    array[:] = 0
    np.testing.assert_array_equal(fetched(there), X)


def test_work_follows_its_data_and_results_stay_there():
    there = fv.to_device(GRAY)
    assert {kernel.backend for kernel in fv.cv.sobel.explain(there).kernels} == {"opencl"}
    for found, order in zip(fv.cv.sobel(there), [(1, 0), (0, 1)], strict=True):
        np.testing.assert_array_equal(fetched(found), cv2.Sobel(GRAY, cv2.CV_16S, *order))
    assert isinstance(fv.cv.sobel(GRAY)[0], np.ndarray)


def test_named_back_ends_are_obeyed_wherever_the_data_is():
    function, there = fv.jit(lambda x, y: x * y, backends="cpu"), fv.to_device(X)
    assert function.explain(there, X).kernels[0].backend == "cpu"
    np.testing.assert_array_equal(fetched(function(there, X)), X * X)


def test_nothing_is_read_until_a_result_is(monkeypatch):
    there = fv.to_device(X)
    with monkeypatch.context() as patch:
        for wait in ("read", "synchronize"):
            patch.setattr(there.memory, wait, lambda *_: pytest.fail("it waited"))
        results = [there := double(there) for _ in range(20)]
    fv.synchronize()
    for power, result in enumerate(results, 1):
        np.testing.assert_array_equal(fetched(result), X * 2**power)


def test_small_host_arrays_are_read_anew_at_each_call():
    add, there, term = fv.jit(lambda x, y: x + y), fv.to_device(X), np.zeros(10, np.float32)
    results = []
    for number in [*range(200), 0, 199]:
        term[:] = number
        results.append((number, add(there, term)))
    for number, result in results:
        np.testing.assert_array_equal(fetched(result), X + number)


def test_memory_is_used_again_only_when_no_array_has_it():
    kept = double(fv.to_device(X)).reshape(-1)
    gc.collect()
    handles = {double(fv.to_device(X + n)).block.handle for n in range(30)}
    assert len(handles) < 30 and kept.block.handle not in handles
    np.testing.assert_array_equal(fetched(kept), 2 * X.ravel())


def test_inputs_and_constants_that_are_returned_are_copies():
    there = fv.to_device(X)
    same, constant = fv.jit(lambda x: (x, X[0]))(there)
    fv.nn.abs(there, out=there)
    np.testing.assert_array_equal(fetched(there), abs(X))
    np.testing.assert_array_equal(fetched(same), X)
    np.testing.assert_array_equal(fetched(constant), X[0])


@pytest.mark.parametrize("source", ["cpu", "opencl"])
@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_out_may_be_anywhere(source, target):
    out = fv.to_device(np.zeros_like(X), target)
    assert fv.nn.abs(fv.to_device(X, source), out=out) is out
    np.testing.assert_array_equal(np.asarray(out), abs(X))


@pytest.mark.parametrize("rows", [6, 30_000])
def test_pinned_arrays_serve_call_after_call(rows):
    x, out = (fv.pinned(np.zeros((rows, 10), np.float32)) for _ in range(2))
    gc.collect()
    for number in (1, 2):
        x[:] = -number
        with fv.options(backends="opencl"):
            fv.nn.abs(x, out=out)
        assert (out == number).all()


def test_quantized_codes_stay_on_the_device():
    codes = fv.to_device(fv.Quantized(GRAY // 2, 0.5, 0))
    total = fv.nn.add(codes, codes, scale=0.5, zero_point=0)
    np.testing.assert_array_equal(fetched(total.codes), GRAY // 2 * 2)


def test_lists_are_finished_on_the_host():
    np.testing.assert_array_equal(
        fv.cv.fast_corners(fv.to_device(GRAY), 20), fv.cv.fast_corners(GRAY, 20)
    )


def test_threads_share_a_function():
    def work(number):
        return all(
            np.array_equal(fetched(double(fv.to_device(X + number))), 2 * (X + number))
            for _ in range(50)
        )

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(4)))


@pytest.mark.parametrize("name", ["kws_ref_model.tflite", "trained_lstm.tflite"])
def test_models_take_and_return_arrays_on_a_device(name, shared):
    models = [fv.load(shared / "models" / name, backends="cpu") for _ in range(2)]
    (spec,) = models[0].inputs
    x = RANDOM.uniform(0, 9, [n or 1 for n in spec.shape]).astype(spec.dtype)
    for _ in range(2):
        np.testing.assert_array_equal(fetched(models[0](fv.to_device(x))), models[1](x))


def test_wrong_arguments():
    with pytest.raises(fv.InputError, match="real numbers"):
        fv.to_device(["a"])
    with pytest.raises(fv.InputError, match="one back end"):
        fv.to_device(X, ["opencl"])
    with pytest.raises(fv.InputError, match="reshape"):
        fv.to_device(X).reshape(7)


def test_growing_shapes_seldom_allocate(monkeypatch):
    sizes, buffer = [], memory.OpenClMemory.buffer

    def noted(owner, size, **how):
        sizes.append(size)
        return buffer(owner, size, **how)

    monkeypatch.setattr(memory.OpenClMemory, "buffer", noted)
    function = fv.jit(lambda x: fv.nn.sum(fv.nn.softmax(x @ x.T) @ x, 1), backends="opencl")
    for rows in range(150, 200):
        x = np.full((rows, 128), 0.25, np.float32)
        np.testing.assert_allclose(function(x), np.full(rows, 32), rtol=1e-5)
    assert len(sizes) < 12
