"""The ways to cut a contraction between work-items, ranked by a model of their time."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from foveal.backends.lowering.axes import ceil_divide, power_of_two_below
from foveal.backends.lowering.contraction import Contraction
from foveal.backends.opencl.capabilities import Capabilities
from foveal.backends.opencl.multipliers import MatrixMultiplier, Multiplier
from foveal.core.dtypes import INDEX
from foveal.ir.expr import Const, Load
from foveal.ir.index import known
from foveal.ir.traverse import find, walk

MOST_CANDIDATES = 32
WARP = 32
"""Work-items that issue their instructions together."""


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
    prefetches: bool

    def __str__(self) -> str:
        tile = f"{self.rows}x{self.vectors}x{self.lanes} tile"
        group = f"{self.down}x{self.across}x{self.shares} group"
        return f"{tile}, {group}, {self.unroll}x{self.run} steps{', prefetch' * self.prefetches}"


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
    left_loads: int
    left_work: int
    """What it takes to compute an element of the left operand."""
    width: int
    kind: type[Multiplier]


def problem_of(product: Contraction, multiplier: Multiplier) -> Problem:
    left = multiplier.left
    loads = find(Load, left)
    work = [n for n in walk(left) if n.dtype is not INDEX and not isinstance(n, Const | Load)]
    return Problem(
        batch=product.batch_count,
        rows=product.row_count,
        columns=product.column_count,
        depth=product.steps,
        consecutive=known(product.depth[-1].extent),
        left_size=min((each.dtype.size for each in loads), default=left.dtype.size),
        right_size=multiplier.right.dtype.size,
        left_loads=len(loads),
        left_work=len(work),
        width=multiplier.width,
        kind=type(multiplier),
    )


@functools.lru_cache(maxsize=1024)
def ranked_tilings(problem: Problem, capabilities: Capabilities) -> list[Tiling]:
    tilings = all_tilings(problem, capabilities)
    return sorted(tilings, key=lambda each: cycles(problem, each, capabilities))[:MOST_CANDIDATES]


@functools.lru_cache(maxsize=1024)
def tiling_within_a_group(problem: Problem, capabilities: Capabilities) -> Tiling:
    """For one work-group that computes every block in turn."""
    alone = dataclasses.replace(capabilities, units=1)
    return min(all_tilings(problem, capabilities), key=lambda each: cycles(problem, each, alone, 1))


def _powers_of_two(least: int, most: int) -> list[int]:
    return [least << shift for shift in range((max(most // least, 1)).bit_length())]


def _run(problem: Problem, capabilities: Capabilities) -> int:
    """The longest aligned load that the depth fills."""
    kind = problem.kind
    least, most = problem.width * kind.fewest_words, capabilities.load_bytes // problem.left_size
    aligned = problem.consecutive & -problem.consecutive
    filled = ceil_divide(problem.depth, kind.team_columns)
    return max(least, min(most, aligned, 1 << (filled - 1).bit_length(), 4 * max(problem.width, 2)))


def _register_tiles(problem: Problem, capabilities: Capabilities) -> Iterator[tuple[int, int, int]]:
    kind, columns = problem.kind, problem.columns
    if kind is MatrixMultiplier:
        most, widths = 128, _powers_of_two(2, min(8, columns))
    else:
        most, widths = 64, [min(capabilities.lanes, power_of_two_below(columns))]
    widths = [lanes for lanes in widths if not columns % lanes] or widths
    for lanes in widths:
        whole = ceil_divide(columns, lanes * kind.team_columns)
        for rows in _powers_of_two(kind.fewest_words, min(8, 2 * problem.rows // kind.team_rows)):
            for vectors in range(1, min(whole, 5) + 1):
                is_even = vectors <= 2 or not whole % vectors
                is_needless = vectors % 2 == 0 and lanes < widths[-1]
                if rows * vectors * lanes <= most and is_even and not is_needless:
                    yield rows, vectors, lanes


def all_tilings(problem: Problem, capabilities: Capabilities) -> Iterator[Tiling]:
    kind, run = problem.kind, _run(problem, capabilities)
    team, largest = kind.team_rows * kind.team_columns, capabilities.largest_group
    steps = ceil_divide(problem.depth, run * kind.team_columns)
    sizes = _powers_of_two(min(capabilities.group_size, largest), largest)
    most_shares = min(steps, 32) if capabilities.has_local_memory else 1
    hides_latency = capabilities.load_bytes > 4
    for rows, vectors, lanes in _register_tiles(problem, capabilities):
        row_tiles = ceil_divide(problem.rows, rows * kind.team_rows)
        column_tiles = ceil_divide(problem.columns, vectors * lanes * kind.team_columns)
        for size, shares in itertools.product(sizes, _powers_of_two(1, most_shares)):
            if shares > 1 and size * lanes * 4 > capabilities.local_bytes:
                continue
            own_steps, tiles = ceil_divide(steps, shares), size // team // shares
            for across in _powers_of_two(1, min(tiles, 2 * column_tiles - 1, 32)) if tiles else ():
                if tiles // across >= 2 * row_tiles and size > sizes[0]:
                    continue
                shape = (rows, vectors, lanes, tiles // across, across, shares, run)
                for unroll in range(1, min(own_steps, 4) + 1) if hides_latency else (1,):
                    if unroll == 1 or not own_steps % unroll:
                        yield Tiling(*shape, unroll, prefetches=False)
                        if hides_latency and own_steps > unroll and problem.left_loads == 1:
                            yield Tiling(*shape, unroll, prefetches=True)


def cycles(
    problem: Problem, tiling: Tiling, capabilities: Capabilities, most_resident: int = 32
) -> float:
    kind, (rows, vectors, lanes, down, across, shares, run, unroll, prefetches) = (
        problem.kind,
        tiling,
    )
    block_rows, block_columns = (
        rows * down * kind.team_rows,
        vectors * lanes * across * kind.team_columns,
    )
    groups = (
        problem.batch
        * ceil_divide(problem.rows, block_rows)
        * ceil_divide(problem.columns, block_columns)
    )
    warps = down * across * shares * kind.team_rows * kind.team_columns / WARP
    step = run * kind.team_columns
    turns = ceil_divide(problem.depth, step * unroll * shares)
    sums = rows * vectors * lanes
    left_bytes = rows * run * problem.left_size
    right_bytes = (
        vectors * lanes * run * problem.right_size / (2 if kind is MatrixMultiplier else 1)
    )
    registers = sums + (left_bytes + right_bytes) / 4 * unroll * (1 + prefetches) + 24 + 3 * rows
    resident = max(1, min(65536 // (registers * warps * WARP), 64 // warps, most_resident))
    per_unit = ceil_divide(groups, capabilities.units)
    math_ = sums * run / problem.width / (8 if kind is MatrixMultiplier else 4)
    issue = math_ + rows * (run * problem.left_work + 4) / 4
    cache = (left_bytes * problem.left_loads + right_bytes) / 4
    memory = (
        (block_rows * problem.left_size + block_columns * problem.right_size) * problem.depth / 48
    )
    busy = max(warps * (turns * unroll * max(issue, cache) + sums * (2 + (shares > 1))), memory)
    wait = turns * (400 if not prefetches else 250) + 1000 + 200 * (shares > 1)
    return (per_unit * busy + math.ceil(per_unit / resident) * wait) * (3 if registers > 250 else 1)
