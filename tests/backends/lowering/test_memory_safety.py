"""No kernel needs padding: every access is proved to lie inside its tensor."""

import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from backends.template_cases import LAYERS, make
from fences import fenced
from kernel_checks import accesses, assert_within_tensor

import foveal as fv
from foveal.backends.cpu import codegen
from foveal.backends.cpu.target import host_target
from foveal.core.dtypes import FLOAT32
from foveal.ir.builder import Builder
from foveal.ir.expr import Ramp, Var
from foveal.ir.tensor import Tensor, load


@pytest.mark.parametrize("backend", ["cpu", "opencl"], indirect=True)
@pytest.mark.parametrize("name", LAYERS)
def test_the_range_of_every_offset_is_within_its_tensor(name, backend, schedules):
    function, x = make(name)
    fv.jit(function).explain(x)
    bodies = [launch.kernel.body for schedule in schedules for launch in schedule.launches]
    found = [each for body in bodies for each in accesses(body)]
    assert found
    for tensor, offset, width in found:
        assert_within_tensor(tensor, offset, width)


@pytest.mark.parametrize(("furthest", "leaves"), [(8, True), (9, False)])
def test_a_load_leaves_the_shortcut_that_guards_it_only_if_it_is_safe_anyway(furthest, leaves):
    source, result = Tensor((16,), FLOAT32), Tensor((64,), FLOAT32)
    builder, start = Builder(), Var("start", bounds=(0, furthest))
    with builder.loop(0, 8) as row, builder.if_(start + row < 9, is_fast_path=True):
        builder.store(result, row * 8 + Ramp(8), load(source, (start + Ramp(8),)))
    code = codegen.generate(builder.finish(), host_target())
    assert (code.index("load <8 x float>") < code.index("br i1")) == leaves


@pytest.mark.parametrize(
    "name", ["stem", "depthwise", "softmax", "concatenation", "causal attention"]
)
def test_nothing_is_read_before_it_is_written(name, monkeypatch):
    function, x = make(name)
    expected = fv.jit(function, backends=["reference"])(x)
    blank = np.empty

    def full_of_nan(*args, **kwargs):
        array = blank(*args, **kwargs)
        array.reshape(-1).view(np.uint8)[:] = 0xFF
        return array

    monkeypatch.setattr(np, "empty", full_of_nan)
    np.testing.assert_allclose(fv.jit(function)(x), expected, rtol=2e-5, atol=2e-5)


def test_programs_for_several_shapes_share_their_packed_weights():
    weights = np.ones((1024, 1024), np.float32)
    weights.flags.writeable = False
    layer = fv.jit(lambda x: fv.nn.dense(x, weights))
    layer(np.ones((2, 56, 1024), np.float32))
    tracemalloc.start()
    result = layer(np.ones((1, 112, 1024), np.float32))
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert (result == 1024).all()
    assert grown < weights.nbytes / 2


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on how Linux places mappings")
def test_a_kernel_reaches_its_constants_however_scattered_free_memory_is():
    command = [sys.executable, Path(__file__).with_name("scattered_memory.py")]
    error = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    assert float(error) < 1e-6


@pytest.mark.skipif(sys.platform == "win32", reason="its fences are made by mprotect")
@pytest.mark.parametrize("shape", [(1, 3), ()], ids=["result", "number"])
def test_a_gather_stays_within_an_array_that_is_smaller_than_a_word(shape):
    places = np.zeros((2, 64), np.float32)

    def function(x):
        image = ~x if shape else x.reshape(1, 1)
        return image, fv.cv.remap(image, places, places, border="replicate")

    x = np.full(shape, 7, np.uint8)
    expected = fv.jit(function, backends=["reference"])(x)
    [program] = fv.jit(function).programs(x)
    rooms = [fenced(np.zeros_like(each)) for each in expected]
    found = program.executor().run_into([fenced(x)], rooms)
    np.testing.assert_equal(found, list(expected))


@pytest.mark.skipif(sys.platform == "win32", reason="its fences are made by mprotect")
def test_attention_reads_nothing_beyond_its_operands():
    jitted, rng = fv.jit(fv.nn.attention, backends=["cpu"]), np.random.default_rng(0)
    for queries, keys in [(20, 30), (21, 40), (5, 16), (49, 97), (1, 3), (6, 15), (33, 111)]:
        given = [rng.standard_normal((n, 19), "f4") for n in (queries, keys, keys)]
        given.append(rng.random((queries, keys)) < 0.8)
        np.testing.assert_array_equal(jitted(*map(fenced, given)), jitted(*given))


@pytest.mark.skipif(sys.platform == "win32", reason="its fences are made by mprotect")
def test_a_reduction_reads_no_half_vector_that_its_length_does_not_leave():
    def peak(x):
        return fv.nn.max(x, (1, 2))

    jitted = fv.jit(peak, backends=["cpu"])
    for rows in (16, 20, 24, 32, 8, 4, 2, 1):
        x = np.arange(rows * 4, dtype=np.float32).reshape(1, rows, 4)
        assert jitted(fenced(x)) == x.max()
