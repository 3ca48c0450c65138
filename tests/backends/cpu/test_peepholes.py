"""Each peephole chooses its instruction, and changes no bit of the result."""

import numpy as np
import pytest

import foveal as fv
from foveal import cv
from foveal.backends.cpu import backend
from foveal.backends.cpu.target import INSTRUCTION_SETS, generic_target, runnable_instruction_sets
from foveal.backends.registry import open_backend

TABLE = np.random.default_rng(1).permutation(256).astype(np.uint8)


def blend(x):
    return x.astype("int32") * 3 + x[::-1].astype("int32") * 5


CASES = {
    "saturating sum": ("sse2", "llvm.uadd.sat", "uint8", lambda x: cv.add(x, x[::-1])),
    "saturating difference": ("neon", "llvm.ssub.sat", "int16", lambda x: cv.subtract(x, x[::-1])),
    "paired products": ("sse2", "sse2.pmadd.wd", "int16", blend),
    "factored weights": (
        "avx2",
        "pmadd.ub.sw",
        "uint8",
        lambda x: cv.convert_color(x, "rgb", "gray"),
    ),
    "packs": ("avx2", "avx2.packuswb", "uint8", lambda x: (blend(x) >> 3).astype("uint8")),
    "table in registers": ("avx2", "avx2.pshuf.b", "uint8", lambda x: cv.lookup(x, TABLE)),
}
"""An instruction set, what its LLVM IR must hold, and a function of an RGB image of some type."""


def image_of(dtype):
    """Every value of the type is as likely, and rows have both whole vectors and a margin."""
    return np.random.default_rng(0).integers(0, 2**32, (40, 203, 3)).astype(dtype)


@pytest.fixture
def source_for(monkeypatch):
    """A function that gives the kernels for an instruction set, which this machine need not run."""

    def source(function, x, instruction_set):
        target = generic_target(INSTRUCTION_SETS[instruction_set])
        monkeypatch.setattr(backend, "host_target", lambda _: target)
        open_backend.cache_clear()
        return "\n".join(k.source for k in fv.jit(function, backends="cpu").explain(x).kernels)

    yield source
    open_backend.cache_clear()


@pytest.mark.parametrize("name", CASES)
def test_the_instruction_is_chosen(name, source_for):
    instruction_set, instruction, dtype, function = CASES[name]
    assert instruction in source_for(function, image_of(dtype), instruction_set)


@pytest.mark.parametrize("name", CASES)
def test_the_result_has_the_bits_of_the_reference(name):
    """On the case's instruction set if this machine runs it, and otherwise on its best."""
    wanted, _, dtype, function = CASES[name]
    runs_it = INSTRUCTION_SETS[wanted] in runnable_instruction_sets()
    x, cpu = image_of(dtype), f"cpu:{wanted}" if runs_it else "cpu"
    found = fv.jit(function, backends=cpu, fallback=False)(x)
    np.testing.assert_array_equal(found, fv.jit(function, backends="reference")(x))
