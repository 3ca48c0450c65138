"""The ways to cut a contraction between work-items, and which of them are the likeliest."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.gemm.costs import WARP, Problem, Tiling, cycles
from foveal.backends.gpu.gemm.mma_atoms import MatrixMultiplier, Multiplier
from foveal.backends.gpu.gemm.operand_loads import Feed, staged_bytes
from foveal.backends.lowering.gemm.contraction import Contraction
from foveal.backends.lowering.loops.axes import ceil_divide, power_of_two_below
from foveal.core.dtypes import INDEX, INT32
from foveal.ir.expr import Const, Load
from foveal.ir.traverse import find, likely, walk

MOST_CANDIDATES = 32

_FEWEST_RESULTS_TO_STAGE = 32


def problem_of(product: Contraction, multiplier: Multiplier) -> Problem:
    left = multiplier.left
    loads = find(Load, left)
    work = [n for n in walk(left) if n.dtype is not INDEX and not isinstance(n, Const | Load)]
    return Problem(
        batch=product.batch_count,
        rows=product.row_count,
        columns=product.column_count,
        depth=product.steps,
        consecutive=likely(product.depth[-1].extent),
        left_size=min((each.dtype.size for each in loads), default=left.dtype.size),
        right_size=multiplier.right.dtype.size,
        left_work=len(work),
        width=multiplier.width,
        kind=type(multiplier),
    )


@functools.lru_cache(maxsize=1024)
def ranked_tilings(problem: Problem, capabilities: Capabilities) -> list[Tiling]:
    largest = capabilities.largest_group
    sizes = _powers_of_two(min(2 * WARP, largest), largest)
    tilings = list(all_tilings(problem, capabilities, sizes))
    tilings += _staged(problem, tilings, capabilities)
    return sorted(tilings, key=lambda each: cycles(problem, each, capabilities.units))[
        :MOST_CANDIDATES
    ]


@functools.lru_cache(maxsize=1024)
def tiling_within_a_group(problem: Problem, capabilities: Capabilities) -> Tiling:
    """For one work-group that computes every block in turn."""
    tilings = all_tilings(problem, capabilities, [capabilities.group_size])
    return min(tilings, key=lambda each: cycles(problem, each, units=1, most_resident=1))


def _staged(
    problem: Problem, tilings: Sequence[Tiling], capabilities: Capabilities
) -> list[Tiling]:
    """The staged forms of those that would gain by it, and have the room."""
    is_on_a_gpu = capabilities.has_local_memory and capabilities.loads_vectors
    # The teams of a matrix instruction share their loads already, and staging only slows them.
    if problem.kind is MatrixMultiplier or not is_on_a_gpu:
        return []

    def fits(tiling: Tiling) -> bool:
        rows, vectors, lanes, down, across, shares, run, unroll, _ = tiling
        left = rows * down * run * INT32.size // problem.width
        right = vectors * lanes * across * run * problem.right_size
        sums = down * across * shares * lanes * INT32.size * (shares > 1)
        shelves = sum(staged_bytes(shares * unroll, each) for each in (left, right))
        return shelves + sums <= capabilities.local_bytes

    def pays(tiling: Tiling) -> bool:
        """A small tile, or a sum in many shares, has too little work between two barriers."""
        is_large = tiling.rows * tiling.vectors * tiling.lanes >= _FEWEST_RESULTS_TO_STAGE
        return is_large and tiling.shares <= 2 and tiling.down * tiling.across > 1

    direct = (each for each in tilings if each.feed is Feed.DIRECT)
    return [each._replace(feed=Feed.STAGED) for each in direct if pays(each) and fits(each)]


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


def all_tilings(
    problem: Problem, capabilities: Capabilities, sizes: Sequence[int]
) -> Iterator[Tiling]:
    kind, run = problem.kind, _run(problem, capabilities)
    team = kind.team_rows * kind.team_columns
    steps = ceil_divide(problem.depth, run * kind.team_columns)
    most_shares = min(steps, 32) if capabilities.has_local_memory else 1
    hides_latency = capabilities.loads_vectors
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
                        yield Tiling(*shape, unroll, Feed.DIRECT)
                        if hides_latency and own_steps > unroll:
                            yield Tiling(*shape, unroll, Feed.PREFETCHED)
