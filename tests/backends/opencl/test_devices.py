"""The OpenCL templates under the capabilities of other devices, and machines without a driver."""

import dataclasses
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from backends.template_cases import LAYERS, assert_matches_reference
from packaging.requirements import Requirement

import foveal as fv
from foveal.backends.registry import open_backend
from foveal.runtime.options import current_options


@pytest.fixture
def impose(opencl, monkeypatch):
    def change(**limits):
        backend = open_backend(opencl, current_options().thread_count)
        changed = dataclasses.replace(backend.capabilities, **limits)
        monkeypatch.setattr(backend, "capabilities", changed)

    return change


@pytest.mark.parametrize("name", LAYERS)
def test_layers_as_on_a_large_gpu_with_inexact_division(name, impose):
    impose(lanes=4, busy_items=60_000, has_local_memory=True, divides_exactly=False)
    assert_matches_reference(name, backends=["opencl"])


def test_float64_falls_back_where_the_device_lacks_it(impose):
    impose(has_float64=False)
    function = fv.jit(lambda x: (x @ x).astype(np.float64) / 3, backends=["opencl"])
    x = np.ones((400, 400), np.float32)
    plan = function.explain(x)
    assert [plan.kernels[0].backend, plan.kernels[-1].backend] == ["opencl", "cpu"]
    assert all("no float64" in refusal.reason for refusal in plan.refusals)
    np.testing.assert_array_equal(function(x), np.full(x.shape, 400 / 3))


def test_a_tensor_beyond_the_largest_buffer_is_refused(impose):
    impose(largest_buffer=1000)
    with pytest.raises(fv.UnsupportedError, match="one buffer"):
        fv.jit(abs, backends=["opencl"], fallback=False)(np.ones(300, np.float32))


def test_an_arena_beyond_the_largest_buffer_is_split(impose):
    impose(largest_buffer=4096)
    x = np.random.default_rng(0).standard_normal((32, 32), np.float32)
    found = fv.jit(lambda x: (x @ x) @ (x.T @ x), backends=["opencl"], fallback=False)(x)
    np.testing.assert_allclose(found, (x @ x) @ (x.T @ x), atol=1e-2)


def test_an_unknown_device_is_answered_with_those_there_are(opencl):
    with pytest.raises(fv.DeviceError, match=r"there are 0 \("):
        fv.jit(abs, backends=["opencl:no such device"])(np.ones(3))


WITHOUT_A_DRIVER = """
import numpy as np, foveal as fv
x = -np.ones(3, np.float32)
print(fv.nn.abs(x))
print(fv.jit(abs, backends=["opencl", "cpu"]).explain(x).refusals[0].backend)
try:
    fv.jit(abs, backends=["opencl"])(x)
except fv.DeviceError as error:
    print(error)
"""


def lines_of(*arguments, **environment):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("OCL_ICD")}
    command, given = [sys.executable, *arguments], inherited | environment
    done = subprocess.run(command, env=given, capture_output=True, text=True, check=True)
    return done.stdout.splitlines()


def test_without_a_driver_cpu_works_and_opencl_says_what_to_install(tmp_path):
    result, refuser, advice = lines_of("-c", WITHOUT_A_DRIVER, OCL_ICD_VENDORS=str(tmp_path))
    assert (result, refuser) == ("[1. 1. 1.]", "opencl")
    assert "pocl-opencl-icd" in advice


def test_without_pyopencl_cpu_works_and_opencl_says_what_to_install(tmp_path):
    (tmp_path / "pyopencl.py").write_text("raise ImportError('DLL load failed')")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    others = "print(fv.jit(abs, backends='auto')(x))"
    result, refuser, advice, timed = lines_of("-c", WITHOUT_A_DRIVER + others, PYTHONPATH=path)
    assert (result, refuser, timed) == ("[1. 1. 1.]", "opencl", result)
    assert "DLL load failed" in advice and "pip install pyopencl" in advice
    assert any(advice in line for line in lines_of("-m", "foveal", "doctor", PYTHONPATH=path))


@pytest.mark.parametrize(
    ("system", "machine", "has_wheel"),
    [
        *(("linux", machine, True) for machine in ("x86_64", "aarch64")),
        *(("darwin", machine, True) for machine in ("x86_64", "arm64")),
        ("win32", "AMD64", True),
        ("win32", "ARM64", False),
        ("linux", "ppc64le", False),
        ("freebsd14", "amd64", False),
    ],
)
def test_pyopencl_is_required_only_where_it_has_a_wheel(system, machine, has_wheel):
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    (required,) = (Requirement(each) for each in project["dependencies"] if "pyopencl" in each)
    platform = {"sys_platform": system, "platform_machine": machine}
    assert required.marker.evaluate(platform) == has_wheel


@pytest.mark.parametrize(
    "forced", [{}, {"miscompiles_conditionals": True}], ids=["found", "forced"]
)
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8", "uint16", "int64"])
def test_each_row_makes_its_own_choice_within_a_reduction(dtype, forced, impose):
    impose(**forced)
    x = np.random.default_rng(0).integers(1, 11, (1, 301)).astype(dtype)

    def largest(x):
        return fv.nn.max(fv.nn.concatenate([x * x, x], 0), 1)

    found = fv.jit(largest, backends="opencl", fallback=False)(x)
    np.testing.assert_array_equal(found, [100, 10])
