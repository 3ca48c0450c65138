"""Which of a device's limits apply to a kernel, and how much it asks of each."""

import numpy as np
import pytest

import foveal as fv
from foveal import nn
from foveal.backends.cpu import peaks as cpu_peaks
from foveal.backends.cpu.target import runnable_instruction_sets
from foveal.backends.profiling.peaks import memory_levels
from foveal.backends.protocol import MemoryLevel, Peaks

KIB, MIB = 2**10, 2**20
RATES = {"float32 FMA": 1e11, "int8 dot": 4e11, "int16 dot": 2e11, "plain integer": 3e11}
LEVELS = [MemoryLevel(3e11, 64 * KIB), MemoryLevel(1e11, MIB), MemoryLevel(1e10, None)]
RANDOM = np.random.default_rng(0)

INTEGER_PRODUCTS = {
    "avx512-vnni": ("int8 dot", "int8 dot"),
    "avx2": ("int16 dot", "float32 FMA"),
    "neon-dot": ("int8 dot", "int8 dot"),
}
"""How each instruction set multiplies in a dense layer, and in a depthwise one."""


@pytest.fixture(autouse=True)
def known_peaks(monkeypatch):
    monkeypatch.setattr(cpu_peaks, "measure_peaks", lambda *_: Peaks(RATES, LEVELS))


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def codes(*shape):
    return fv.Quantized(RANDOM.integers(-127, 128, shape, np.int8), 0.1, 0)


def kernels_of(function, *examples, backend="cpu"):
    return fv.jit(function, backends=backend, threads=1).profile(*examples).kernels


def amounts(kernel):
    return {roof.name: roof.amount for roof in kernel.roofs}


def products_of(kernel):
    """The kind and count of the operations of which it has most."""
    roof = max((r for r in kernel.roofs if r.kind == "arithmetic"), key=lambda r: r.amount)
    assert roof.peak == kernel.peaks.arithmetic[roof.name]
    return roof.name, roof.amount


@pytest.mark.parametrize(
    "target", [each.name for each in runnable_instruction_sets() if each.name in INTEGER_PRODUCTS]
)
def test_integer_products_count_against_the_instruction_that_does_them(target):
    dense, depthwise = INTEGER_PRODUCTS[target]
    x, matrix, filters = codes(1, 10, 10, 32), codes(48, 1, 1, 32), codes(3, 3, 32)
    steps, backend = {"scale": 0.5, "zero_point": 0}, f"cpu:{target}"
    *_, kernel = kernels_of(lambda x: nn.conv2d(x, matrix, **steps), x, backend=backend)
    assert products_of(kernel) == (dense, 2 * 100 * 48 * 32)
    *_, kernel = kernels_of(lambda x: nn.depthwise_conv2d(x, filters, **steps), x, backend=backend)
    assert products_of(kernel) == (depthwise, pytest.approx(2 * 64 * 32 * 9, rel=0.15))


def test_opencl_counts_integer_products_against_what_the_device_has(opencl):
    x, matrix = codes(16, 64), codes(32, 64)
    *_, kernel = kernels_of(lambda x: nn.dense(x, matrix, scale=1, zero_point=0), x, backend=opencl)
    name, amount = products_of(kernel)
    assert kernel.peaks.arithmetic[name] == kernel.peaks.int8
    assert amount == pytest.approx(2 * 16 * 32 * 64, rel=0.05)


def test_winograd_is_charged_for_the_products_that_it_does():
    filters = floats(64, 3, 3, 64)
    (kernel,) = kernels_of(lambda x: nn.conv2d(x, filters), floats(1, 34, 34, 64))
    assert kernel.uses_winograd and kernel.flops == 2 * 32 * 32 * filters.size
    # F(4x4, 3x3) takes 36 products, and as many weights, for what is 144 and 9 by definition.
    assert amounts(kernel) == {
        "float32 FMA": kernel.flops // 4,
        "main memory": kernel.bytes + 3 * filters.nbytes,
    }


@pytest.mark.parametrize(
    ("elements", "name", "bandwidth"),
    [
        (KIB, "cache under 64 KiB", 3e11),
        (8 * KIB, "cache under 1 MiB", 1e11),
        (MIB, "main memory", 1e10),
    ],
)
def test_data_comes_from_the_first_level_that_holds_it(elements, name, bandwidth):
    (kernel,) = kernels_of(lambda x: x + 1, floats(elements))
    assert kernel.bound.name == name and kernel.bytes == pytest.approx(8 * elements, abs=4)
    assert kernel.memory_share == pytest.approx(kernel.bytes / bandwidth / kernel.seconds)


@pytest.mark.parametrize(
    ("distinct", "bound"), [(5, "main memory (weights)"), (1, "cache under 1 MiB")]
)
def test_weights_come_from_the_level_that_holds_them_all(distinct, bound):
    matrices = [floats(256, 256) / 16 for _ in range(distinct)]

    def network(x):
        held = [fv.nn.reshape(each, each.shape) for each in matrices]
        for number in range(5):
            x = nn.dense(x, held[number % distinct])
        return x

    assert [kernel.bound.name for kernel in kernels_of(network, floats(1, 256))] == [bound] * 5


def test_a_stage_that_is_only_sampled_is_not_counted_whole():
    image = RANDOM.integers(0, 256, (400, 400, 3), np.uint8)

    def thumbnail(x):
        return fv.cv.resize(fv.cv.convert_color(x, "rgb", "gray"), height=10, width=10)

    (kernel,) = kernels_of(thumbnail, image)
    assert 100 < kernel.bytes < image.nbytes / 100 and kernel.flops < image.size / 10


def test_the_work_belongs_to_the_version_that_ran():
    matrix = floats(64, 64)
    function = fv.jit(lambda x: x @ matrix, backends="cpu", threads=1)
    function(floats(30, 64)), function(floats(31, 64))
    for rows in (1, 40):
        kernels = function.profile(floats(rows, 64)).kernels
        assert [k.flops for k in kernels if k.seconds] == [2 * rows * matrix.size]
        assert not any(k.roofs for k in kernels if not k.seconds)


def test_the_work_of_a_histogram_belongs_to_the_slower_of_its_kernels():
    image = RANDOM.integers(0, 256, (400, 400), np.uint8)
    *others, slowest = sorted(kernels_of(fv.cv.histogram, image), key=lambda k: k.seconds)
    assert slowest.bytes >= image.nbytes and others and not any(k.roofs for k in others)


def test_levels_are_the_plateaus_of_bandwidth():
    # The smallest is slow for the cost of a launch, and the third for noise.
    measured = {1: 50, 2: 400, 4: 200, 8: 390, 16: 100, 32: 90, 64: 20, 128: 18}
    assert memory_levels(measured) == [(400, 16), (100, 64), (20, None)]
    assert memory_levels({1: 10, 2: 10}) == [(10, None)]
