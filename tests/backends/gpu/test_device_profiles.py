"""The OpenCL back end under the limits of small GPUs, and when a device fails."""

import ctypes
import dataclasses

import numpy as np
import pyopencl as cl
import pytest
from backends.gpu.device_profiles import (
    ADRENO,
    MALI_G610,
    PROFILES,
    assert_block_matches_reference,
    assert_chain_matches_reference,
    impose,
)
from backends.template_cases import assert_matches_reference, make

import foveal as fv
from foveal.backends.gpu import watchdog
from foveal.backends.opencl.dialect.codegen import OpenClDialect
from foveal.backends.opencl.driver import commands
from foveal.backends.registry import open_backend
from foveal.ir.intrinsics import DOT_S8_S8
from foveal.runtime.options import current_options

pytestmark = pytest.mark.usefixtures("opencl")

X = np.random.default_rng(0).standard_normal((40, 48), np.float32)


@pytest.fixture(params=PROFILES)
def capabilities(request, monkeypatch):
    return impose(PROFILES[request.param], monkeypatch)


@pytest.mark.parametrize(
    "name", ["stem", "uint8 padded", "int8 depthwise", "int8 divide", "causal attention"]
)
def test_layers(name, capabilities):
    assert_matches_reference(name, backends="opencl")


def test_fused_layers_in_float16(capabilities):
    assert_block_matches_reference("float16")


@pytest.mark.parametrize("name", ["stencils", "histogram"])
def test_images(name, capabilities):
    assert_chain_matches_reference(name)


def test_a_dot_product_is_used_only_where_it_gives_the_right_answer(monkeypatch):
    for name, profile in PROFILES.items():
        with monkeypatch.context() as patch:
            assert impose(profile, patch).has(DOT_S8_S8.name) == (name == "Mali-G610")


def test_saved_programs_keep_their_names(monkeypatch):
    """Released files hold this digest of the capabilities and of `arm_dot`'s definition."""
    impose(MALI_G610, monkeypatch)
    backend = open_backend("opencl", current_options().thread_count)
    assert backend._compiler._setting() == "740ae09715d7b9ab"


def test_fusion_stops_at_the_room_for_arguments(monkeypatch):
    impose(ADRENO, monkeypatch)
    terms = [X + number for number in range(70)]
    np.testing.assert_array_equal(fv.jit(sum, backends="opencl", fallback=False)(terms), sum(terms))


def test_an_epsilon_survives_float16_where_denormals_are_flushed(monkeypatch):
    impose(ADRENO, monkeypatch)
    weights = np.eye(48, dtype=np.float32)
    function = fv.jit(
        lambda x: fv.nn.layer_norm(x @ weights), backends="opencl", precision="float16"
    )
    np.testing.assert_array_equal(function(np.ones_like(X)), 0)


def test_kernels_that_get_too_few_work_items_are_made_again(monkeypatch):
    impose(dataclasses.replace(ADRENO, kernel_group_size=24), monkeypatch)
    assert_block_matches_reference("float32")
    assert_chain_matches_reference("stencils")
    assert_matches_reference("attention over a long cache", backends="opencl")


def test_scores_may_be_larger_than_any_buffer(monkeypatch):
    impose(dataclasses.replace(ADRENO, max_mem_alloc_size=2**17), monkeypatch)
    assert_matches_reference("causal attention", backends="opencl")


def test_a_long_launch_is_cut_into_slices(monkeypatch):
    impose(ADRENO, monkeypatch)
    monkeypatch.setattr(watchdog, "FEWEST_OPERATIONS", 1)
    monkeypatch.setattr(watchdog, "OPERATIONS_PER_BUSY_ITEM", 0)
    x = np.tile(X, (9, 1))
    function = fv.jit(lambda x: x @ X.T, backends="opencl")
    np.testing.assert_allclose(function(x), x @ X.T, atol=1e-4)
    [bound] = function.programs(x)[0].artifact().segments
    assert len(bound.executable._without(()).slices.launches) > len(function.explain(x).kernels)
    assert_chain_matches_reference("stencils")


def test_attention_is_cut_into_slices_though_a_merge_follows_it(monkeypatch):
    impose(ADRENO, monkeypatch)
    monkeypatch.setattr(watchdog, "FEWEST_OPERATIONS", 1)
    monkeypatch.setattr(watchdog, "OPERATIONS_PER_BUSY_ITEM", 0)
    function, x = make("attention over a long cache")
    [bound] = fv.jit(function, backends="opencl").programs(x)[0].artifact().segments
    assert np.count_nonzero(bound.executable._without(()).slices.launches == 0) > 1
    assert_matches_reference("attention over a long cache", backends="opencl")


def test_more_memory_than_the_device_has():
    memory = fv.to_device(X).memory
    with pytest.raises(fv.DeviceError, match=r"allocating 1125899906842624 bytes.*out of memory"):
        memory.allocate(2**50)


def test_a_failed_build_comes_with_the_compilers_log(monkeypatch):
    fv.to_device(X)
    monkeypatch.setattr(OpenClDialect, "prelude", lambda *_: "#error out of cheese")
    with pytest.raises(fv.DeviceError, match=r"(?s)could not build.*out of cheese"):
        fv.jit(lambda x: x * 0.8127, backends="opencl")(X[0])


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, "out of memory"),
        (cl.status_code.OUT_OF_RESOURCES, "device was lost"),
        (-9999, "device was lost"),
    ],
)
def test_a_launch_that_fails_stops_the_run_and_names_the_cause(status, cause, monkeypatch):
    statuses = [0, status]
    launch = ctypes.CFUNCTYPE(ctypes.c_int32)(lambda: statuses.pop(0))
    stand_ins = {"clEnqueueNDRangeKernel": ctypes.cast(launch, ctypes.c_void_p).value}
    real = commands._address_of
    monkeypatch.setattr(commands, "_address_of", lambda name: stand_ins.get(name) or real(name))
    function = fv.jit(lambda x: x @ X.T @ X @ X.T @ X, backends="opencl")
    with pytest.raises(fv.DeviceError, match=f"launching kernels: .*{cause}"):
        function(X)
    assert not statuses


def test_a_failure_after_the_call_has_returned_shows_when_a_result_is_read(monkeypatch):
    there = fv.to_device(X)

    def failed_copy(queue, *arguments, **options):
        event = cl.UserEvent(queue.context)
        event.set_status(cl.status_code.OUT_OF_RESOURCES)
        return event

    with monkeypatch.context() as patch:
        patch.setattr(cl, "enqueue_copy", failed_copy)
        with pytest.raises(fv.DeviceError, match=r"waiting for results: the device was lost"):
            np.asarray(there)
    for _ in range(20):
        np.testing.assert_array_equal(np.asarray(there), X)
