"""The parameters of a GEMM kernel, and a model of its time that only has to rank them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from foveal.backends.gpu.gemm.mma_atoms import MatrixAtom, MmaAtom
from foveal.backends.gpu.gemm.operand_loads import OperandLoad
from foveal.backends.lowering.loops.axes import ceil_divide

SUBGROUP_SIZE = 32
"""The work-items that issue their instructions together, as on NVIDIA's GPUs."""

_REGISTERS_OF_A_UNIT, _MOST_REGISTERS, _MOST_SUBGROUPS = 2**16, 255, 64


class GemmTiling(NamedTuple):
    """How a GEMM is cut between work-items. Its `str` is its label in tuning files."""

    rows: int
    vectors: int
    lanes: int
    """A work-item's register tile holds `rows` x `vectors` x `lanes` results."""
    down: int
    across: int
    splits: int
    """A work-group has `down` x `across` tiles, and splits each one's depth this many ways."""
    run: int
    """The consecutive elements of a row that a work-item loads in one step."""
    unroll: int
    """The steps in one iteration of the K loop, whose loads are all in flight together."""
    operand_load: OperandLoad

    def __str__(self) -> str:
        tile = f"{self.rows}x{self.vectors}x{self.lanes} tile"
        group = f"{self.down}x{self.across}x{self.splits} group"
        return f"{tile}, {group}, {self.unroll}x{self.run} steps, {self.operand_load.value}"


@dataclass(frozen=True)
class GemmProblem:
    """The sizes and types of a GEMM: all that its tiling depends on, apart from the device."""

    batch: int
    rows: int
    columns: int
    depth: int
    consecutive: int
    """How many elements of depth lie side by side in the left operand."""
    left_size: int
    right_size: int
    """The bytes of an element of each operand."""
    left_work: int
    """The operations that an element of the left operand takes, beyond its load."""
    width: int
    """How many elements the atom takes in one word."""
    atom: type[MmaAtom]


class Prices(NamedTuple):
    """The cost of each event, in cycles of a compute unit. Most are for a whole subgroup."""

    multiply_add: float = 0.13
    dot_product: float = 0.16
    matrix_product: float = 0.11
    left_operation: float = 0.19
    left_word: float = 0.24
    right_word: float = 0.45
    fragment_word: float = 0.55
    """Loading a word of a matrix instruction's weights, which no two work-items share."""
    cache_line: float = 0.49
    """Each cache line that a load or store touches."""
    global_byte: float = 0.0089
    """Each byte that a work-group reads, however many of its work-items do."""
    result: float = 1.9
    split_result: float = 1.6
    staged_word: float = 0.16
    """Reading a word from local memory."""
    staged_vector: float = 3.0
    staged_line: float = 0.3
    barrier: float = 2.2
    start: float = 12.0
    wait: float = 120.0
    """An iteration's wait for its loads. Other subgroups run meanwhile."""
    prefetched_wait: float = 120.0
    staged_wait: float = 90.0
    group_wait: float = 340.0
    split_wait: float = 55.0
    """The further wait for each doubling of the split-K factor."""
    held_fraction: float = 0.73
    """The fraction of an iteration's operands that a compiler keeps in registers at once."""
    address_registers: float = 0.27
    """The registers for each row and step whose place is tested against padding."""
    stored_line: float = 1.2
    iteration: float = 0.34
    alone: float = 7.0
    """How many times as long a subgroup's instructions take when nothing overlaps them."""


PRICES = Prices()
"""The prices, as fitted to the layers of MobileNetV2 and ResNet-50 on an H200 and an H100."""


def cycles(problem: GemmProblem, tiling: GemmTiling, units: int, most_resident: int = 32) -> float:
    """The estimated time of a GEMM on so many compute units.

    Instruction throughput, memory bandwidth and latency each bound it, and overlap in part. A unit
    holds at most `most_resident` work-groups at once.
    """
    atom, price = problem.atom, PRICES
    rows, vectors, lanes, down, across, splits, run, unroll, operand_load = tiling
    prefetches = operand_load is OperandLoad.PREFETCHED
    block_rows = min(rows * down * atom.subgroup_rows, problem.rows)
    block_columns = min(vectors * lanes * across * atom.subgroup_columns, problem.columns)
    groups = ceil_divide(problem.rows, block_rows) * ceil_divide(problem.columns, block_columns)
    groups = ceil_divide(groups * problem.batch, units)
    subgroups = down * across * splits * atom.subgroup_rows * atom.subgroup_columns / SUBGROUP_SIZE
    iterations = ceil_divide(problem.depth, run * atom.subgroup_columns * unroll * splits)

    results, left_words = rows * vectors * lanes, rows * run * problem.left_size / 4
    right_words = vectors * lanes * run * problem.right_size / 4
    products = results * run / problem.width
    if atom is MatrixAtom:
        right_words, arithmetic = right_words / 2, products / 8 * price.matrix_product
        right_word = price.fragment_word
        row_lines = stored_lines = atom.subgroup_rows
    else:
        arithmetic = products * (price.dot_product if problem.width > 1 else price.multiply_add)
        right_word = price.right_word
        row_lines = min(max(SUBGROUP_SIZE // across, 1), down)
        stored_lines = max(SUBGROUP_SIZE // across, 1)
    is_gathered = problem.consecutive % run != 0
    left_work = (problem.left_work + 3 * run * is_gathered) * price.left_operation
    if is_staged := operand_load is OperandLoad.STAGED:
        lefts = ceil_divide(rows * unroll, across)
        fetched = lefts + ceil_divide(vectors * run * unroll, down * problem.width)
        step = arithmetic + (left_words + right_words) * price.staged_word
        iteration = price.barrier + fetched * price.staged_vector + lefts * left_work
        iteration += lefts * SUBGROUP_SIZE / (unroll * splits) * price.staged_line
    else:
        step = arithmetic + rows * (left_work + row_lines * price.cache_line)
        step += left_words * price.left_word + right_words * right_word
        iteration, fetched = rows * price.iteration, 0
    finish = results * (price.result / splits + price.split_result * (splits > 1))
    finish += rows * vectors * stored_lines * price.stored_line / splits
    work = price.start + iterations * (unroll * step + iteration) + finish

    steps_held = 1 if is_staged else unroll * (1 + prefetches)
    registers = results + (left_words + right_words) * steps_held * price.held_fraction
    registers += 24 + 3 * rows + 5 * fetched
    registers += rows * unroll * bool(problem.left_work) * price.address_registers
    fitting = _REGISTERS_OF_A_UNIT // (min(registers, _MOST_REGISTERS) * subgroups * SUBGROUP_SIZE)
    resident = max(1, min(fitting, _MOST_SUBGROUPS // subgroups, most_resident))
    wait = price.staged_wait if is_staged else price.prefetched_wait if prefetches else price.wait
    waits = iterations * wait + price.group_wait
    waits += math.log2(splits) * price.split_wait + work * price.alone
    bytes_per_depth = block_rows * problem.left_size + block_columns * problem.right_size
    global_bytes = bytes_per_depth * problem.depth
    spilling = max(registers / _MOST_REGISTERS, 1) ** 4
    bounds = (
        groups * subgroups * work,
        groups * global_bytes * price.global_byte,
        math.ceil(groups / resident) * waits,
    )
    return math.hypot(*bounds) * spilling
