"""Reads the machine code for processors that this machine need not be."""

import dataclasses
import re

import numpy as np
import pytest
from backends.template_cases import LAYERS, make

import foveal as fv
from foveal import nn
from foveal.backends.cpu import backend, target
from foveal.backends.llvm.compiler import compiler_for
from foveal.backends.registry import open_backend

CORES = {
    "cascadelake": ("avx512-vnni", r"vfmadd\w+\s.*zmm", r"vpdpbusd\s.*zmm"),
    "skylake-avx512": ("avx512", r"vfmadd\w+\s.*zmm", r"vpmaddwd\s.*zmm"),
    "alderlake": ("avx2-vnni", r"vfmadd\w+\s.*ymm", r"vpdpbusd\s.*ymm"),
    "haswell": ("avx2", r"vfmadd\w+\s.*ymm", r"vpmaddwd\s.*ymm"),
    "x86-64": ("sse2", r"mulps\s", r"pmaddwd\s"),
    "cortex-a76": ("neon-dot", r"fmla\s.*\.4s", r"sdot\s"),
    "cortex-a72": ("neon", r"fmla\s.*\.4s", r"smull2?\s.*\.8h"),
}
"""The instruction set of each, and how it should multiply floats and bytes."""

CONVOLUTIONS = {
    "expand": ((1, 28, 28, 32), (192, 1, 1, 32), 1),
    "project": ((1, 14, 14, 384), (96, 1, 1, 384), 1),
    "strided": ((1, 29, 29, 64), (128, 3, 3, 64), 2),
}

INNERMOST_LOOP = r"^(\.LBB\w+):[^\n]*\n((?:\s[^\n]*\n)*?\s+[jbc][\w.]+\s[^\n]*\1)\b"
VECTOR_ON_THE_STACK = r"mm\d+.*\(%rsp\)|\(%rsp\).*mm\d|\b[qd]\d+, \[sp"

HIDDEN = {
    "neoverse-v1": ("neon-dot", r"\b[zp]\d+\b"),
    "neoverse-n2": ("neon", r"\b[zp]\d+\b|sdot"),
    "icelake-server": ("avx2", r"%zmm|%k\d|mm(1[6-9]|[23]\d)|vpternlog|vpdp|gf2p8"),
    "znver3": ("sse2", r"(?m)^\s+v\w+\s|shlx|pshufb|pmulld"),
}
"""Cores under a system that grants only a lesser instruction set, and what they must not get."""


@pytest.fixture
def assembly_for(monkeypatch):
    def assembly(function, x, core):
        generic = target.generic_target(target.INSTRUCTION_SETS[(CORES | HIDDEN)[core][0]])
        chosen = dataclasses.replace(generic, processor=core)
        monkeypatch.setattr(backend, "host_target", lambda _: chosen)
        open_backend.cache_clear()
        kernels = fv.jit(function, backends=["cpu"]).explain(x).kernels
        compiler = compiler_for(chosen.machine)
        return "\n".join(compiler.assembly(kernel.source) for kernel in kernels)

    yield assembly
    open_backend.cache_clear()


def assert_the_hot_loop_holds(instruction, assembly):
    loops = [body for _, body in re.findall(INNERMOST_LOOP, assembly, re.M)]
    hot = max(loops, key=lambda body: len(re.findall(instruction, body)))
    assert len(re.findall(instruction, hot)) >= 8
    assert not re.findall(VECTOR_ON_THE_STACK, hot), hot


def operand(shape, dtype, zero_point=0):
    values = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    return values if dtype == "float32" else fv.Quantized(values, 0.1, zero_point)


@pytest.mark.parametrize("core", ["haswell", "cortex-a76"])
def test_a_table_after_a_convolution_leaves_it_its_dot_products(assembly_for, core):
    assert_the_hot_loop_holds(CORES[core][2], assembly_for(*make("int8 swish"), core))


def test_patches_of_planes_reach_the_dot_products(assembly_for):
    weights, x = operand((32, 4, 4, 3), "int8"), operand((1, 3, 16, 24), "int8", 5)

    def embed(planes):
        return nn.conv2d(planes.transpose(0, 2, 3, 1), weights, stride=4, scale=9.0)

    found, expected = (fv.jit(embed, backends=name)(x).codes for name in ("cpu", "reference"))
    np.testing.assert_array_equal(found, expected)
    assert_the_hot_loop_holds(CORES["haswell"][2], assembly_for(embed, x, "haswell"))


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize(
    ("layer", "dtype"),
    [*((n, dtype) for n in CONVOLUTIONS for dtype in ("float32", "int8")), ("project", "uint8")],
)
def test_a_convolution_uses_the_best_multiply_and_spills_nothing(assembly_for, core, layer, dtype):
    shape, filters, stride = CONVOLUTIONS[layer]
    weights, is_float = operand(filters, dtype, 121 * (dtype == "uint8")), dtype == "float32"

    def convolve(x):
        return nn.relu(nn.conv2d(x, weights, stride=stride, **({} if is_float else {"scale": 9.0})))

    assembly = assembly_for(convolve, operand(shape, dtype, 5), core)
    assert_the_hot_loop_holds(CORES[core][1 if is_float else 2], assembly)


@pytest.mark.parametrize("core", ["cortex-a76", "cortex-a72"])
def test_a_depthwise_convolution_on_arm_spills_nothing(assembly_for, core):
    weights, x = operand((3, 3, 144), "float32"), operand((1, 56, 56, 144), "float32")
    assembly = assembly_for(lambda x: nn.depthwise_conv2d(x, weights, padding="same"), x, core)
    assert_the_hot_loop_holds(CORES[core][1], assembly)


@pytest.mark.parametrize("name", LAYERS)
def test_every_template_is_in_vectors_on_arm(assembly_for, name):
    assert re.search(r"\bv\d+\.(4s|8h|16b|2s)\b", assembly_for(*make(name), "cortex-a76"))


@pytest.mark.parametrize("core", HIDDEN)
def test_the_name_of_a_core_allows_no_instruction(assembly_for, core):
    def divide(x):
        return x // (x[::-1] | 1) * x

    for case in (make("int8 stem"), make("softmax"), (divide, np.ones(99, np.int32))):
        assert not re.findall(HIDDEN[core][1], assembly_for(*case, core))


@pytest.mark.parametrize("core", ["haswell", "cortex-a76"])
def test_the_name_of_a_core_steers_scheduling(assembly_for, core, monkeypatch):
    monkeypatch.setitem(CORES, "generic", CORES[core])
    assert assembly_for(*make("dilated"), core) != assembly_for(*make("dilated"), "generic")


@pytest.mark.parametrize("core", [core for core in CORES if CORES[core][0] != "sse2"])
def test_narrow_weights_leave_accumulators_in_registers(assembly_for, core):
    _, of_floats, of_codes = CORES[core]
    for name in ("float16 weights", "int4 weights"):
        assert_the_hot_loop_holds(of_floats, assembly_for(*make(name), core))
    of_nibbles = of_codes.replace("vpmaddwd", "vpmaddubsw")
    assert_the_hot_loop_holds(of_nibbles, assembly_for(*make("int4 weights, quantized rows"), core))
