"""A model of a tiled contraction's time. It only has to rank tilings."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from foveal.backends.gpu.gemm.mma_atoms import MatrixMultiplier, Multiplier
from foveal.backends.gpu.gemm.operand_loads import Feed
from foveal.backends.lowering.loops.axes import ceil_divide

WARP = 32
"""Work-items that issue their instructions together."""

_REGISTERS_OF_A_UNIT, _MOST_REGISTERS, _MOST_WARPS = 2**16, 255, 64


class Tiling(NamedTuple):
    rows: int
    vectors: int
    lanes: int
    """A work-item holds `rows` x `vectors` x `lanes` results."""
    down: int
    across: int
    shares: int
    """A work-group has `down` x `across` tiles, and `shares` teams work on each."""
    run: int
    """The consecutive elements of a row that a work-item loads in one step."""
    unroll: int
    """The steps in one turn of the loop, whose loads are all in flight together."""
    feed: Feed

    def __str__(self) -> str:
        tile = f"{self.rows}x{self.vectors}x{self.lanes} tile"
        group = f"{self.down}x{self.across}x{self.shares} group"
        return f"{tile}, {group}, {self.unroll}x{self.run} steps, {self.feed.value}"


@dataclass(frozen=True)
class Problem:
    """All that the choice depends on, apart from the device."""

    batch: int
    rows: int
    columns: int
    depth: int
    consecutive: int
    """How many elements of depth lie side by side in the left operand."""
    left_size: int
    right_size: int
    """In bytes, of an element."""
    left_work: int
    """The operations that an element of the left operand takes, beyond its load."""
    width: int
    kind: type[Multiplier]


class Prices(NamedTuple):
    """In cycles of a compute unit, for a warp unless it says otherwise."""

    multiply_add: float = 0.13
    dot_product: float = 0.16
    matrix_product: float = 0.11
    left_operation: float = 0.19
    left_word: float = 0.24
    right_word: float = 0.45
    fragment_word: float = 0.55
    """Of the weights of a matrix product, which no two work-items of a warp share."""
    cache_line: float = 0.49
    """For each one that a load or store touches."""
    byte_from_afar: float = 0.0089
    """For each one that a work-group reads, however many of its work-items do."""
    result: float = 1.9
    shared_result: float = 1.6
    staged_word: float = 0.16
    """For each one that is read from local memory."""
    staged_vector: float = 3.0
    staged_line: float = 0.3
    barrier: float = 2.2
    start: float = 12.0
    wait: float = 120.0
    """Of a turn for its loads. Other warps run meanwhile."""
    prefetched_wait: float = 120.0
    staged_wait: float = 90.0
    group_wait: float = 340.0
    sharing_wait: float = 55.0
    """For each doubling of the shares."""
    held_share: float = 0.73
    """Of a turn's operands, how many a compiler keeps in registers at once."""
    address_registers: float = 0.27
    """For each row and step whose place is tested against padding."""
    stored_line: float = 1.2
    turn: float = 0.34
    alone: float = 7.0
    """How many times as long a warp's instructions take when nothing overlaps them."""


PRICES = Prices()
"""Fitted to timings of the layers of MobileNetV2 and ResNet-50 on NVIDIA's H200 and H100."""


def cycles(problem: Problem, tiling: Tiling, units: int, most_resident: int = 32) -> float:
    """Throughput and latency bound the time in turn, and overlap in part."""
    kind, price = problem.kind, PRICES
    rows, vectors, lanes, down, across, shares, run, unroll, feed = tiling
    prefetches = feed is Feed.PREFETCHED
    block_rows = min(rows * down * kind.team_rows, problem.rows)
    block_columns = min(vectors * lanes * across * kind.team_columns, problem.columns)
    groups = ceil_divide(problem.rows, block_rows) * ceil_divide(problem.columns, block_columns)
    groups = ceil_divide(groups * problem.batch, units)
    warps = down * across * shares * kind.team_rows * kind.team_columns / WARP
    turns = ceil_divide(problem.depth, run * kind.team_columns * unroll * shares)

    results, left_words = rows * vectors * lanes, rows * run * problem.left_size / 4
    right_words = vectors * lanes * run * problem.right_size / 4
    products = results * run / problem.width
    if kind is MatrixMultiplier:
        right_words, arithmetic = right_words / 2, products / 8 * price.matrix_product
        right_word = price.fragment_word
        row_lines = stored_lines = kind.team_rows
    else:
        arithmetic = products * (price.dot_product if problem.width > 1 else price.multiply_add)
        right_word = price.right_word
        row_lines = min(max(WARP // across, 1), down)
        stored_lines = max(WARP // across, 1)
    is_gathered = problem.consecutive % run != 0
    left_work = (problem.left_work + 3 * run * is_gathered) * price.left_operation
    if is_staged := feed is Feed.STAGED:
        lefts = ceil_divide(rows * unroll, across)
        fetched = lefts + ceil_divide(vectors * run * unroll, down * problem.width)
        step = arithmetic + (left_words + right_words) * price.staged_word
        turn = price.barrier + fetched * price.staged_vector + lefts * left_work
        turn += lefts * WARP / (unroll * shares) * price.staged_line
    else:
        step = arithmetic + rows * (left_work + row_lines * price.cache_line)
        step += left_words * price.left_word + right_words * right_word
        turn, fetched = rows * price.turn, 0
    finish = results * (price.result / shares + price.shared_result * (shares > 1))
    finish += rows * vectors * stored_lines * price.stored_line / shares
    work = price.start + turns * (unroll * step + turn) + finish

    steps_held = 1 if is_staged else unroll * (1 + prefetches)
    registers = results + (left_words + right_words) * steps_held * price.held_share
    registers += 24 + 3 * rows + 5 * fetched
    registers += rows * unroll * bool(problem.left_work) * price.address_registers
    fitting = _REGISTERS_OF_A_UNIT // (min(registers, _MOST_REGISTERS) * warps * WARP)
    resident = max(1, min(fitting, _MOST_WARPS // warps, most_resident))
    wait = price.staged_wait if is_staged else price.prefetched_wait if prefetches else price.wait
    waits = turns * wait + price.group_wait
    waits += math.log2(shares) * price.sharing_wait + work * price.alone
    far = (block_rows * problem.left_size + block_columns * problem.right_size) * problem.depth
    spilling = max(registers / _MOST_REGISTERS, 1) ** 4
    bounds = (
        groups * warps * work,
        groups * far * price.byte_from_afar,
        math.ceil(groups / resident) * waits,
    )
    return math.hypot(*bounds) * spilling
