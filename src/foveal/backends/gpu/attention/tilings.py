"""The ways to cut attention between the work-items of a work-group, ranked by a cost model."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.gemm.costs import SUBGROUP_SIZE
from foveal.backends.lowering.loops.axes import ceil_divide, power_of_two_below
from foveal.core.dtypes import FLOAT16, INT32
from foveal.core.matrix_instructions import MMA_SYNC

MOST_CANDIDATES = 24

SUBGROUP_ROWS, SUBGROUP_COLUMNS = MMA_SYNC[FLOAT16].subgroup

RUN = 4
"""How many floats or words a work-item moves at once."""

_BANKS = 32

_MOST_SUMS, _MOST_SUMS_ON_A_SMALL_GPU = 64, 16
"""The accumulators that a work-item has registers for."""

_LOCAL_LOAD, _GLOBAL_LOAD, _COPY, _POWER, _MATRIX_PRODUCT = 4, 22, 35, 8, 11
"""The cost of each, in multiply-adds. These and the waits are fitted to an H200."""

_WAIT_PER_BLOCK = 280
"""The cycles for which a block waits on memory and barriers, unless others fill them."""

_WAIT_PER_STEP = 110
"""The same for a step of a product, if it reads an operand that is not staged."""

_SCHEDULERS, _LOCAL_BYTES_PER_UNIT, _ITEMS_PER_UNIT = 4, 200 * 1024, 512


class AttentionProblem(NamedTuple):
    """What the cost model needs to know of attention, at the size hints."""

    batch: int
    """The number of separate problems, in which each split of the keys counts as one."""
    queries: int
    keys: int
    depth: int
    columns: int
    size: int
    """The bytes of a score."""
    has_matrices: bool
    """Whether a matrix instruction takes its operands."""


class AttentionTiling(NamedTuple):
    """A work-group of `down` by `across` work-items, each with the scores of `rows` by `keys`.

    The work-items of a row also divide the result's columns between them.
    """

    rows: int
    keys: int
    down: int
    across: int
    staged: str
    """The initials of the operands that pass through local memory. The others are read as is."""
    is_matrix: bool = False

    def __str__(self) -> str:
        form = "matrices" if self.is_matrix else f"{self.staged or 'none'} staged"
        return f"{self.rows}x{self.keys} scores, {self.down}x{self.across} items, {form}"

    @property
    def size(self) -> int:
        return self.down * self.across

    @property
    def block_rows(self) -> int:
        return self.down * self.rows

    @property
    def block_keys(self) -> int:
        return self.across * self.keys

    def column_vectors(self, columns: int) -> tuple[int, int]:
        """How many vectors of a row of the result a work-item has, and their lanes."""
        own = ceil_divide(columns, self.across)
        lanes = RUN if self.is_matrix else min(RUN, power_of_two_below(2 * own - 1))
        return ceil_divide(own, lanes), lanes

    def local_tiles(self, depth: int, columns: int) -> dict[str, tuple[int, int, int]]:
        """The rows, width and pitch of each tile in local memory, in floats or words.

        The pitches put the rows that neighbouring work-items read in different banks.
        """
        vectors, lanes = self.column_vectors(columns)
        width, keys = vectors * lanes * self.across, self.block_keys
        tiles = {"peaks": (self.block_rows, self.across, self.across)}
        if self.is_matrix:
            words = _padded(ceil_divide(depth, 2), RUN * SUBGROUP_COLUMNS)
            return tiles | {
                "k": (keys, words, words | _BANKS // 2),
                "v": (keys // RUN, 2 * width, 2 * width + _BANKS // SUBGROUP_COLUMNS),
            }
        depth = _padded(depth, RUN)
        operands = {
            "q": (self.block_rows, depth, depth | RUN),
            "k": (keys, depth, depth | RUN),
            "v": (keys, width, width),
        }
        tiles["powers"] = self.block_rows, keys, keys + 2 * RUN
        return tiles | {name: operands[name] for name in self.staged}


def _padded(extent: int, unit: int) -> int:
    return ceil_divide(extent, unit) * unit


@functools.lru_cache(maxsize=256)
def ranked_tilings(problem: AttentionProblem, capabilities: Capabilities) -> list[AttentionTiling]:
    """The most promising tilings, the best first."""
    most_sums = _MOST_SUMS if capabilities.has_local_memory else _MOST_SUMS_ON_A_SMALL_GPU

    def rank(tiling: AttentionTiling) -> tuple[int, float]:
        vectors, lanes = tiling.column_vectors(problem.columns)
        spilled = max(tiling.rows * vectors * lanes - most_sums, 0)
        return spilled, _cycles(problem, tiling, capabilities.units)

    fitting = [
        each
        for each in _all_tilings(problem, capabilities)
        if each.size <= capabilities.largest_group
        and _local_bytes(problem, each) <= capabilities.local_bytes
    ]
    return sorted(fitting, key=rank)[:MOST_CANDIDATES]


def _all_tilings(
    problem: AttentionProblem, capabilities: Capabilities
) -> Iterator[AttentionTiling]:
    if problem.has_matrices:
        for rows, keys, subgroups in itertools.product((2, 4), (8, 16), (1, 2, 4, 8)):
            down = subgroups * SUBGROUP_ROWS
            yield AttentionTiling(rows, keys, down, SUBGROUP_COLUMNS, "kv", is_matrix=True)
    stagings = ("qkv", "qk", "") if capabilities.has_local_memory else ("",)
    smallest = min(SUBGROUP_SIZE, power_of_two_below(capabilities.largest_group))
    for size in (smallest << doubling for doubling in range(4)):
        widths = dict.fromkeys(min(across, size) for across in (8, 16, 32, 64))
        for across, rows, keys in itertools.product(widths, (1, 2, 4, 8), (1, 2, 4)):
            if rows * size // across < 2 * problem.queries and across * keys >= RUN:
                yield from (
                    AttentionTiling(rows, keys, size // across, across, s) for s in stagings
                )


def _local_bytes(problem: AttentionProblem, tiling: AttentionTiling) -> int:
    """The local memory that a work-group takes, with room for each array's alignment."""
    tiles = tiling.local_tiles(problem.depth, problem.columns).values()
    line = _BANKS * INT32.size
    return sum(_padded(rows * pitch * problem.size, line) for rows, _, pitch in tiles) + line


def _instructions(problem: AttentionProblem, tiling: AttentionTiling) -> float:
    """The cost of one block of keys to one work-item, in multiply-adds."""
    rows, keys, block_keys = tiling.rows, tiling.keys, tiling.block_keys
    vectors, lanes = tiling.column_vectors(problem.columns)
    tiles = tiling.local_tiles(problem.depth, problem.columns)
    copied = sum(tiles[name][0] * tiles[name][1] for name in "kv" if name in tiles) / RUN
    softmax = rows * (keys * _POWER + tiling.across * (1 + _LOCAL_LOAD / RUN) + vectors * lanes)
    shared = softmax + copied / tiling.size * _COPY
    if tiling.is_matrix:
        return shared + copied / SUBGROUP_SIZE * (_LOCAL_LOAD + rows * _MATRIX_PRODUCT)
    q, k, v = (_LOCAL_LOAD if name in tiling.staged else _GLOBAL_LOAD for name in "qkv")
    k *= 1 if "k" in tiling.staged else ceil_divide(tiling.across, 8)  # A line for each key.
    scoring = ceil_divide(problem.depth, RUN) * (rows * keys * RUN + rows * q + keys * k)
    weighting = block_keys * (rows * vectors * lanes + rows * _LOCAL_LOAD / RUN + vectors * v)
    return shared + scoring + weighting


def _cycles(problem: AttentionProblem, tiling: AttentionTiling, units: int) -> float:
    """About how long the busiest compute unit takes."""
    groups = ceil_divide(problem.batch * ceil_divide(problem.queries, tiling.block_rows), units)
    room = _LOCAL_BYTES_PER_UNIT // _local_bytes(problem, tiling), _ITEMS_PER_UNIT // tiling.size
    subgroups, work = ceil_divide(tiling.size, SUBGROUP_SIZE), _instructions(problem, tiling)
    unstaged = {"k": problem.depth, "v": tiling.block_keys}
    steps = sum(count for name, count in unstaged.items() if name not in tiling.staged) / RUN
    per_block = ceil_divide(groups, min(room)) * (work + _WAIT_PER_BLOCK + steps * _WAIT_PER_STEP)
    per_block += groups * subgroups * work / _SCHEDULERS
    return ceil_divide(problem.keys, tiling.block_keys) * per_block
