"""The listings, and the pages that show them."""

import re
from pathlib import Path

import numpy as np
import pytest
from backends.template_cases import make

import foveal as fv
from foveal.backends.cpu.target import INSTRUCTION_SETS, runnable_instruction_sets
from foveal.tools import listing

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def has_in_order(lines, wanted):
    remaining = iter(lines)
    return all(each in remaining for each in wanted if each.strip() != "...")


def test_the_architecture_page_shows_what_its_example_prints(capsys):
    if INSTRUCTION_SETS["avx2"] not in runnable_instruction_sets():
        pytest.skip("the example is for AVX2")
    exec(blocks("docs/architecture.md", "python")[0], {})
    printed = capsys.readouterr().out.splitlines()
    _diagram, *shown = blocks("docs/architecture.md", "text")
    assert len(shown) == 3 and has_in_order(printed, "".join(shown).splitlines())
    mnemonics = re.findall(r"^ +(v\w+)", blocks("docs/architecture.md", "asm")[0], re.M)
    assert set(mnemonics) <= {line.split()[0] for line in printed if line.strip()}


def test_the_guide_looks_at_a_kernel(capsys):
    exec(blocks("CONTRIBUTING.md", "python")[0], {})
    printed = capsys.readouterr().out
    assert all(each in printed for each in ("= add(", "in range(first_task0", "add.sat", "kernel:"))


@pytest.mark.parametrize("backend", ["cpu", "opencl"], indirect=True)
def test_every_kind_of_statement_is_listed(backend):
    function = fv.jit(lambda x: fv.cv.histogram(fv.cv.canny(x, 50, 100)))
    text = listing.kernels(function, np.zeros((48, 64), np.uint8))
    starts = {line.split()[0] for line in text.splitlines() if line.strip()}
    assert {"for", "while", "if", "let", "var", "allocate"} <= starts


def test_a_back_end_without_kernels_lists_its_graph_alone():
    function, x = make("int8 swish")
    on_reference = fv.jit(function, backends="reference")
    assert "conv2d(" in listing.graph(on_reference, x)
    assert listing.kernels(on_reference, x) == listing.assembly(on_reference, x) == ""
