"""The CPU templates on every instruction set: run where this machine can, and read where not."""

import re

import numpy as np
import pytest
from template_cases import LAYERS, assert_matches_reference, make

import foveal as fv
from foveal.backends.cpu import backend, target
from foveal.backends.cpu.native import compiler_for
from foveal.backends.registry import open_backend

RUNNABLE = [each.name for each in target.runnable_instruction_sets()]


@pytest.mark.parametrize("instruction_set", RUNNABLE)
@pytest.mark.parametrize("name", LAYERS)
def test_layers_match_the_reference(name, instruction_set):
    assert_matches_reference(name, backends=[f"cpu:{instruction_set}"])


@pytest.fixture
def assembly_for(monkeypatch):
    def assembly(function, x, instruction_set):
        chosen = target.generic_target(target.INSTRUCTION_SETS[instruction_set])
        monkeypatch.setattr(backend, "host_target", lambda _: chosen)
        open_backend.cache_clear()
        kernels = fv.jit(function, backends=["cpu"]).explain(x).kernels
        return "\n".join(compiler_for(chosen).assembly(kernel.source) for kernel in kernels)

    yield assembly
    open_backend.cache_clear()


def innermost_loops(assembly):
    return re.findall(
        r"^(\.LBB\w+):[^\n]*\n((?:\s[^\n]*\n)*?\s+[jbc][\w.]+\s[^\n]*\1)\b", assembly, re.M
    )


@pytest.mark.parametrize(
    ("instruction_set", "dtype", "instruction"),
    [
        ("avx512-vnni", np.int8, r"vpdpbusd\s.*zmm"),
        ("avx512", np.int8, r"vpmaddwd\s.*zmm"),
        ("avx512", np.float32, r"vfmadd\w+\s.*zmm"),
        ("avx2-vnni", np.int8, r"vpdpbusd\s.*ymm"),
        ("avx2", np.int8, r"vpmaddwd\s.*ymm"),
        ("avx2", np.float32, r"vfmadd\w+\s.*ymm"),
        ("neon-dot", np.int8, r"sdot\s"),
        ("neon", np.int8, r"smlal2?\s|mla\s"),
        ("neon", np.float32, r"fmla\s"),
    ],
)
def test_the_hot_loop_holds_the_best_instruction_and_no_spill(
    assembly_for, instruction_set, dtype, instruction
):
    rng = np.random.default_rng(0)
    x, weights = (rng.uniform(-128, 127, shape).astype(dtype) for shape in [(196, 384), (96, 384)])
    result = {}
    if dtype is np.int8:
        x, weights, result = fv.Quantized(x, 0.1, -5), fv.Quantized(weights, 0.1), {"scale": 9.0}
    assembly = assembly_for(lambda x: fv.nn.dense(x, weights, **result), x, instruction_set)
    hot = max(innermost_loops(assembly), key=lambda loop: len(re.findall(instruction, loop[1])))[1]
    assert len(re.findall(instruction, hot)) >= 8
    assert not re.search(r"%rsp|\[sp", hot)


@pytest.mark.parametrize("name", LAYERS)
def test_every_template_compiles_for_neon(assembly_for, name):
    assert re.search(r"\bv\d+\.(4s|8h|16b|2s)\b", assembly_for(*make(name), "neon-dot"))


def test_an_instruction_set_that_the_processor_lacks_is_refused():
    lacking = next(name for name in target.INSTRUCTION_SETS if name not in RUNNABLE)
    with pytest.raises(fv.InputError, match=RUNNABLE[0]):
        fv.jit(abs, backends=[f"cpu:{lacking}"])(np.ones(3))
