"""One stored program serves every thread count for which the same kernels would be chosen."""

import numpy as np
import pytest
from cache.starts import MODEL, X, assert_right, new_start
from formats.onnx_builder import Builder

import foveal as fv
from foveal.backends.cpu.thread_counts import ANY_THREAD_COUNT, chosen_for

pytestmark = pytest.mark.usefixtures("entry_folder")


@pytest.mark.parametrize("threads", range(1, 12))
def test_the_range_is_that_in_which_the_choice_stays_the_same(threads):
    def choose(count):
        return 0 if count == 1 else 1 + (count * 10 > 35) + (count * 6 // 2 >= 24)

    chosen, (fewest, most) = chosen_for(threads, choose)
    assert [fewest <= n <= most for n in range(1, 99)] == [
        choose(n) == chosen for n in range(1, 99)
    ]
    assert chosen_for(threads, lambda _: None)[1] == ANY_THREAD_COUNT


def test_another_thread_count_starts_warm():
    fv.load(MODEL, threads=1)(X)
    with new_start() as done:
        assert_right(fv.load(MODEL, threads=5)(X))
    assert not done


def test_a_warm_model_names_its_own_thread_count():
    fv.load(MODEL, threads=1)(X)
    [(_, device)] = fv.load(MODEL, threads=5).shares(X)
    assert device.endswith("5 threads")


def test_kernels_that_were_chosen_for_few_threads_are_kept_beside_those_for_many():
    random, g = np.random.default_rng(0), Builder()
    x = random.standard_normal((1, 8, 64, 64), np.float32)
    first, taps, last = (
        random.standard_normal(shape, np.float32) / 4
        for shape in [(48, 8, 1, 1), (48, 1, 3, 3), (8, 48, 1, 1)]
    )
    wide = g("Conv", g("Relu", g("Conv", g.input(x), first)), taps, group=48, pads=[1] * 4)
    content, (expected,) = g.finish(g("Conv", g("Relu", wide), last))
    for threads, is_cold in [(1, True), (32, True), (1, False), (32, False)]:
        with new_start() as done:
            assert_right(fv.load(content, threads=threads)(x), expected)
        assert ("lower" in done) == is_cold
