"""Each peephole chooses its instruction, and changes no bit of the result."""

import numpy as np
import pytest

import foveal as fv
from foveal import cv
from foveal.backends.cpu import backend
from foveal.backends.cpu.target import INSTRUCTION_SETS, generic_target, runnable_instruction_sets
from foveal.backends.registry import open_backend
from foveal.tools import listing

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


def image_of(dtype, size=(40, 203)):
    """An RGB image in which every value of the type is as likely."""
    return np.random.default_rng(0).integers(0, 2**32, (*size, 3)).astype(dtype)


@pytest.fixture
def jit_for(monkeypatch):
    """A `jit` that lowers for an instruction set, which this machine need not run."""

    def jit(function, instruction_set):
        target = generic_target(INSTRUCTION_SETS[instruction_set])
        monkeypatch.setattr(backend, "host_target", lambda _: target)
        open_backend.cache_clear()
        return fv.jit(function, backends="cpu")

    yield jit
    open_backend.cache_clear()


@pytest.mark.parametrize("name", CASES)
def test_the_instruction_is_chosen(name, jit_for):
    """`pytest -rP` shows the assembly, even that of another architecture."""
    instruction_set, instruction, dtype, function = CASES[name]
    jitted, x = jit_for(function, instruction_set), image_of(dtype)
    print(listing.assembly(jitted, x))
    assert instruction in "\n".join(kernel.source for kernel in jitted.explain(x).kernels)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("size", [(3, 1), (40, 203)], ids=["narrow", "wide"])
@pytest.mark.parametrize("in_chain", [False, True], ids=["alone", "in a chain"])
def test_the_result_has_the_bits_of_the_reference(name, size, in_chain):
    """On the case's instruction set if this machine runs it, and otherwise on its best.

    A narrow image has fewer lanes than a register, and a chain's margins have one.
    """
    wanted, _, dtype, alone = CASES[name]
    function = (lambda x: alone(cv.fill_border(x, 1))) if in_chain else alone
    runs_it = INSTRUCTION_SETS[wanted] in runnable_instruction_sets()
    x, cpu = image_of(dtype, size), f"cpu:{wanted}" if runs_it else "cpu"
    found = fv.jit(function, backends=cpu, fallback=False)(x)
    np.testing.assert_array_equal(found, fv.jit(function, backends="reference")(x))
