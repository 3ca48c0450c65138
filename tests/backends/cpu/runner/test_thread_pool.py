import ctypes
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import foveal as fv
from foveal.backends.cpu.runner.abi import FIRST_ARRAY
from foveal.backends.cpu.runner.pool import NO_ARRAYS, pool_of
from foveal.backends.cpu.runner.step_tables import StepCall, assemble
from foveal.core.machine import usable_cores
from foveal.ir.shapes.functions import shape_function

RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((32, 3, 3, 32), np.float32) / 17
IMAGES = RNG.standard_normal((4, 1, 24, 24, 32), np.float32)


def chain(x):
    for _ in range(4):
        x = fv.nn.relu(fv.nn.conv2d(x, WEIGHTS, padding="same")) + x
    return x


@pytest.mark.parametrize("threads", [2, 3, 9])
def test_any_number_of_threads_gives_the_same_bits_every_time(threads):
    expected, function = fv.jit(chain, threads=1)(IMAGES[0]), fv.jit(chain, threads=threads)
    for turn in range(100):
        np.testing.assert_array_equal(function(IMAGES[0]), expected)
        if turn % 25 == 0:
            time.sleep(0.01)  # Lets the workers fall asleep.


def test_several_callers_share_one_function():
    function = fv.jit(chain, threads=2)
    expected = [function(image) for image in IMAGES]
    with ThreadPoolExecutor(4) as callers:
        found = list(callers.map(function, [*IMAGES] * 20))
    np.testing.assert_array_equal(found, expected * 20)


@pytest.mark.skipif(usable_cores() < 2, reason="there is no core for a worker")
def test_the_main_thread_sleeps_until_a_slow_worker_wakes_it():
    pool, has_begun, finished = pool_of(2), threading.Semaphore(0), []

    @ctypes.CFUNCTYPE(None, *[ctypes.c_size_t] * 5)
    def kernel(arguments, buffers, first, end, thread):
        if thread == 0:
            has_begun.acquire(timeout=1)  # Leaves the other chunk to the worker.
        else:
            has_begun.release()
            time.sleep(0.02)  # Far longer than the main thread spins.
        finished.append(thread)

    pool.start()
    table = assemble([StepCall(0, [])], shape_function([0, 2, 10_000]))  # Two tasks worth sharing.
    steps = table.linked([ctypes.cast(kernel, ctypes.c_void_p).value], [])
    buffers = np.zeros(FIRST_ARRAY, np.int64)
    for turn in range(1, 6):
        pool.run_function_of(steps)(buffers.ctypes.data, NO_ARRAYS)
        assert len(finished) == 2 * turn
    assert 1 in finished
