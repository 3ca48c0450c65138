"""The ways to cut a GEMM between work-items, ranked by the cost model."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.gemm.costs import SUBGROUP_SIZE, GemmProblem, GemmTiling, cycles
from foveal.backends.gpu.gemm.mma_atoms import MatrixAtom, MmaAtom
from foveal.backends.gpu.gemm.operand_loads import OperandLoad, staged_bytes
from foveal.backends.lowering.gemm.contraction import Contraction
from foveal.backends.lowering.loops.axes import ceil_divide, power_of_two_below
from foveal.core.dtypes import INDEX, INT32
from foveal.ir.expr import Const, Load
from foveal.ir.traverse import find, hinted, walk

MOST_CANDIDATES = 32

_FEWEST_RESULTS_TO_STAGE = 32


def problem_of(contraction: Contraction, atom: MmaAtom) -> GemmProblem:
    """What the cost model needs to know of a contraction that this atom multiplies."""
    left = atom.left
    loads = find(Load, left)
    work = [n for n in walk(left) if n.dtype is not INDEX and not isinstance(n, Const | Load)]
    return GemmProblem(
        batch=contraction.batch_count,
        rows=contraction.row_count,
        columns=contraction.column_count,
        depth=contraction.steps,
        consecutive=hinted(contraction.depth[-1].extent),
        left_size=min((each.dtype.size for each in loads), default=left.dtype.size),
        right_size=atom.right.dtype.size,
        left_work=len(work),
        width=atom.width,
        atom=type(atom),
    )


@functools.lru_cache(maxsize=1024)
def ranked_tilings(problem: GemmProblem, capabilities: Capabilities) -> list[GemmTiling]:
    """The most promising tilings for a kernel of its own, the best first."""
    largest = capabilities.largest_group
    sizes = _powers_of_two(min(2 * SUBGROUP_SIZE, largest), largest)
    tilings = list(all_tilings(problem, capabilities, sizes))
    tilings += _staged(problem, tilings, capabilities)
    return sorted(tilings, key=lambda each: cycles(problem, each, capabilities.units))[
        :MOST_CANDIDATES
    ]


@functools.lru_cache(maxsize=1024)
def tiling_within_a_group(problem: GemmProblem, capabilities: Capabilities) -> GemmTiling:
    """The best tiling for one work-group that computes all of a GEMM, as in a fused block."""
    tilings = all_tilings(problem, capabilities, [capabilities.group_size])
    return min(tilings, key=lambda each: cycles(problem, each, units=1, most_resident=1))


def _staged(
    problem: GemmProblem, tilings: Sequence[GemmTiling], capabilities: Capabilities
) -> list[GemmTiling]:
    """The staged forms of the direct tilings that would gain by staging, and have the room."""
    is_on_a_gpu = capabilities.has_local_memory and capabilities.loads_vectors
    # A matrix instruction's subgroup shares its loads already, and staging only slows it.
    if problem.atom is MatrixAtom or not is_on_a_gpu:
        return []

    def fits(tiling: GemmTiling) -> bool:
        rows, vectors, lanes, down, across, splits, run, unroll, _ = tiling
        left = rows * down * run * _word_size(problem) // problem.width
        right = vectors * lanes * across * run * problem.right_size
        sums = down * across * splits * lanes * _word_size(problem) * (splits > 1)
        buffers = sum(staged_bytes(splits * unroll, each) for each in (left, right))
        return buffers + sums <= capabilities.local_bytes

    def pays(tiling: GemmTiling) -> bool:
        """Whether there is enough work between two barriers: a large tile, in few splits."""
        is_large = tiling.rows * tiling.vectors * tiling.lanes >= _FEWEST_RESULTS_TO_STAGE
        return is_large and tiling.splits <= 2 and tiling.down * tiling.across > 1

    direct = (each for each in tilings if each.operand_load is OperandLoad.DIRECT)
    return [
        each._replace(operand_load=OperandLoad.STAGED)
        for each in direct
        if pays(each) and fits(each)
    ]


def _word_size(problem: GemmProblem) -> int:
    """The bytes of a sum, and of a word of the left operand."""
    return max(INT32.size, problem.right_size)


def _powers_of_two(least: int, most: int) -> list[int]:
    return [least << shift for shift in range((max(most // least, 1)).bit_length())]


def _run(problem: GemmProblem, capabilities: Capabilities) -> int:
    """The elements of depth to load at once: the longest aligned load that the depth fills."""
    atom = problem.atom
    least, most = problem.width * atom.fewest_words, capabilities.load_bytes // problem.left_size
    aligned = problem.consecutive & -problem.consecutive
    filled = ceil_divide(problem.depth, atom.subgroup_columns)
    return max(least, min(most, aligned, 1 << (filled - 1).bit_length(), 4 * max(problem.width, 2)))


def _register_tiles(
    problem: GemmProblem, capabilities: Capabilities
) -> Iterator[tuple[int, int, int]]:
    """The rows, vectors and lanes of each register tile that is worth a try."""
    atom, columns = problem.atom, problem.columns
    if atom is MatrixAtom:
        most, widths = 128, _powers_of_two(2, min(8, columns))
    else:
        most, widths = 64, [min(capabilities.lanes, power_of_two_below(columns))]
    widths = [lanes for lanes in widths if not columns % lanes] or widths
    for lanes in widths:
        whole = ceil_divide(columns, lanes * atom.subgroup_columns)
        for rows in _powers_of_two(
            atom.fewest_words, min(8, 2 * problem.rows // atom.subgroup_rows)
        ):
            for vectors in range(1, min(whole, 5) + 1):
                is_even = vectors <= 2 or not whole % vectors
                is_needless = vectors % 2 == 0 and lanes < widths[-1]
                if rows * vectors * lanes <= most and is_even and not is_needless:
                    yield rows, vectors, lanes


def all_tilings(
    problem: GemmProblem, capabilities: Capabilities, sizes: Sequence[int]
) -> Iterator[GemmTiling]:
    """Every tiling for work-groups of these sizes, with direct or prefetched loads."""
    atom, run = problem.atom, _run(problem, capabilities)
    subgroup = atom.subgroup_rows * atom.subgroup_columns
    steps = ceil_divide(problem.depth, run * atom.subgroup_columns)
    most_splits = min(steps, 32) if capabilities.has_local_memory else 1
    hides_latency = capabilities.loads_vectors
    for rows, vectors, lanes in _register_tiles(problem, capabilities):
        row_tiles = ceil_divide(problem.rows, rows * atom.subgroup_rows)
        column_tiles = ceil_divide(problem.columns, vectors * lanes * atom.subgroup_columns)
        for size, splits in itertools.product(sizes, _powers_of_two(1, most_splits)):
            if splits > 1 and size * lanes * _word_size(problem) > capabilities.local_bytes:
                continue
            own_steps, tiles = ceil_divide(steps, splits), size // subgroup // splits
            for across in _powers_of_two(1, min(tiles, 2 * column_tiles - 1, 32)) if tiles else ():
                if tiles // across >= 2 * row_tiles and size > sizes[0]:
                    continue
                shape = (rows, vectors, lanes, tiles // across, across, splits, run)
                for unroll in range(1, min(own_steps, 4) + 1) if hides_latency else (1,):
                    if unroll == 1 or not own_steps % unroll:
                        yield GemmTiling(*shape, unroll, OperandLoad.DIRECT)
                        if hides_latency and own_steps > unroll:
                            yield GemmTiling(*shape, unroll, OperandLoad.PREFETCHED)
