import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import foveal as fv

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
