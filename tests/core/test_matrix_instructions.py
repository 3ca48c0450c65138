"""The table of matrix instructions."""

import pytest

from foveal.backends.cpu.target import INSTRUCTION_SETS
from foveal.core.matrix_instructions import MATRIX_INSTRUCTIONS, instructions_with


@pytest.mark.parametrize("row", MATRIX_INSTRUCTIONS, ids=lambda row: row.mnemonic)
def test_threads_hold_each_element_of_each_matrix_once(row):
    rows, columns, depth = row.shape
    sizes = rows * depth, columns * depth, rows * columns
    for layout, size in zip(row.layouts, sizes, strict=True):
        assert sorted(each for held in layout.offsets for each in held) == list(range(size))


def test_rows_of_one_name_compute_alike():
    meanings = {row._replace(mnemonic="", feature="") for row in MATRIX_INSTRUCTIONS}
    assert len(meanings) == len({row.name for row in MATRIX_INSTRUCTIONS})


@pytest.mark.parametrize("name", INSTRUCTION_SETS)
def test_every_processor_has_a_dot_product_of_whole_bytes(name):
    rows = instructions_with(INSTRUCTION_SETS[name].features)
    assert any(row.is_dot_product and row.left_bits >= 8 for row in rows)
