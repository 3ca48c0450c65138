"""Every OpenCL template on Oclgrind's simulated device. `.ci/oclgrind` runs these."""

import dataclasses
import os
from pathlib import Path

import numpy as np
import pytest
from backends.gpu.device_profiles import (
    ADRENO,
    CHAINS,
    MALI_G610,
    assert_block_matches_reference,
    assert_bordered_blocks_match_reference,
    assert_chain_matches_reference,
    assert_softmax_matches_scipy,
    impose,
)
from backends.recurrent_cases import assert_follows_onnx_runtime
from backends.template_cases import (
    ATTENTION,
    LAYERS,
    assert_matches_reference,
    assert_products_of_any_extents_are_exact,
)

from foveal.backends.gpu.gemm import template
from foveal.backends.gpu.gemm.costs import GemmTiling
from foveal.backends.gpu.gemm.operand_loads import OperandLoad
from foveal.backends.gpu.primitives import recurrence
from foveal.backends.opencl.driver import launch_table, memory
from foveal.backends.registry import open_backend
from foveal.runtime.options import current_options

PROFILES = {
    "without local memory": MALI_G610,
    # With so many units to fill, sums are split.
    "with local memory": dataclasses.replace(ADRENO, max_compute_units=100, kernel_group_size=256),
}


@pytest.fixture(scope="module")
def log():
    """Oclgrind only logs an invalid access or a race, and lets the kernel go on."""
    with Path(os.environ["OCLGRIND_LOG"]).open() as file:
        yield file


@pytest.fixture(params=PROFILES)
def watched(request, log, monkeypatch):
    impose(PROFILES[request.param], monkeypatch)
    monkeypatch.setattr(memory, "size_class", int)  # Spare bytes would hide an access past the end.
    monkeypatch.setattr(launch_table, "size_class", int)
    yield
    reports = log.read()
    assert not reports, reports[:2000]


def test_oclgrind_is_watching(log):
    run_probe, cell = open_backend("opencl", 1)._session.run_probe, np.zeros(1, np.int32)
    run_probe("kernel void k(global int* x) { x[0] = get_local_id(0); x[1] = 0; }", cell, items=2)
    reports = log.read()
    assert "data race" in reports and "Invalid write" in reports


@pytest.mark.parametrize("name", [*LAYERS, *ATTENTION, "odd bottleneck, strided"])
def test_layers(name, watched):
    assert_matches_reference(name, backends="opencl")


@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 2100), 1), ((16_411,), 0), ((5, 48), 1), ((70, 9), 0)]
)
def test_norms(shape, axis, watched):
    assert_softmax_matches_scipy(shape, axis)


def test_products_of_any_extents(watched):
    assert_products_of_any_extents_are_exact("f4", backends="opencl")


@pytest.mark.parametrize("rank", [1, 5, -1])
@pytest.mark.parametrize("name", ["stem", "uint8 padded", "depthwise", "mean"])
def test_candidates_that_the_tuner_may_pick(name, rank, watched, monkeypatch):
    backend = open_backend("opencl", current_options().thread_count)

    def choose(candidates, dialect):
        return list(candidates.values())[rank % len(candidates)]().launch_in(dialect)

    monkeypatch.setattr(backend, "_choices", choose)
    assert_matches_reference(name, backends="opencl")


@pytest.mark.parametrize("splits", [1, 2])
@pytest.mark.parametrize("name", ["stem", "uint8 padded"])
def test_staged_operands(name, splits, watched, monkeypatch):
    def staged(problem, capabilities):
        return [GemmTiling(2, 1, 4, 4, 2, splits, 4, 1, OperandLoad.STAGED)]

    monkeypatch.setattr(template, "ranked_tilings", staged)
    assert_matches_reference(name, backends="opencl")


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_fused_layers(precision, watched):
    assert_block_matches_reference(precision)


@pytest.mark.parametrize("name", CHAINS)
def test_images(name, watched):
    assert_chain_matches_reference(name)


@pytest.mark.parametrize(("kind", "width"), [("LSTM", 70), ("GRU", 19)])
def test_recurrences(kind, width, watched):
    options = {"backends": "opencl", "fallback": False}
    shapes = [(3, 2), (2, 3)]
    assert_follows_onnx_runtime(kind, width, shapes, options=options, direction="bidirectional")


def test_a_recurrence_in_global_memory(watched, monkeypatch):
    monkeypatch.setattr(recurrence, "_fits_local_memory", lambda *_: False)
    assert_follows_onnx_runtime("GRU", 19, [(3, 2)], options={"backends": "opencl"})


def test_blocks_that_handle_borders(watched):
    assert_bordered_blocks_match_reference("reflect101")
