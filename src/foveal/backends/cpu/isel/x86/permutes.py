"""Gathers of bytes from within 256 of each other, by loading them all and permuting registers.

That serves lookup tables, such as a quantized activation's, and the columns that a resize reads. A
permute needs a register full of codes to pay, so a table after a sum is looked up in a kernel of
its own; in a register tile each lane would be a load.
"""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.cpu.isel.gathers import span_of
from foveal.backends.cpu.isel.x86.in_lane_shuffles import HALF_BYTES, REGISTER_BYTES
from foveal.backends.cpu.isel.x86.instructions import X86Instructions
from foveal.backends.cpu.target import Target
from foveal.backends.llvm.instructions import type_of, typed
from foveal.backends.lowering.loops.borders import is_below
from foveal.backends.lowering.loops.vectors import consecutive_from, varying_part
from foveal.backends.lowering.loops.writes import Writes, expressions_of, transformed
from foveal.core.dtypes import UINT8, as_dtype
from foveal.ir.arithmetic import cast, equal, select, shuffle
from foveal.ir.expr import Cast, Expr, Load, Op, Packed, Ramp, Reduce
from foveal.ir.index import as_index, split
from foveal.ir.operations import INTEGER, Operation, declare
from foveal.ir.tensor import Tensor, load
from foveal.ir.traverse import find, replace, rewrite

LANES = 64
WINDOW = 4 * LANES

PERMUTE_BYTES = declare(Operation("permute_bytes", (INTEGER, INTEGER, UINT8), INTEGER))
"""Bytes picked from two vectors, laid end to end, by the low bits of a third."""

PERMUTE_HALVES = declare(Operation("permute_halves", (INTEGER, UINT8), INTEGER))
"""Bytes picked within each half of a vector of 32, by a second. A set top bit gives zero."""


@X86Instructions.renders(PERMUTE_BYTES)
def _vpermi2b(out: X86Instructions, node: Op, operands: list[str]) -> str:
    first, second, picks = typed(node, operands)
    result = type_of(node.dtype, node.lanes)
    return out.intrinsic("x86.avx512.vpermi2var.qi.512", result, [first, picks, second])


@X86Instructions.renders(PERMUTE_HALVES)
def _vpshufb(out: X86Instructions, node: Op, operands: list[str]) -> str:
    return out.intrinsic("x86.avx2.pshuf.b", type_of(node.dtype, node.lanes), typed(node, operands))


def _is_byte_gather(access: Load) -> bool:
    is_byte = access.dtype.is_integer and access.dtype.size == 1
    return is_byte and access.lanes in (8, 16, 32, 64) and consecutive_from(access.args[0]) is None


def is_table_lookup(access: Load) -> bool:
    """Whether the load reads a table of 256 bytes at an index that comes from data."""
    is_byte_table = access.tensor.size == WINDOW and access.dtype.size == 1
    return is_byte_table and isinstance(access.args[0], Cast)


def is_better_looked_up_apart(element: Expr, target: Target) -> bool:
    """Whether a sum indexes a lookup table that the target could permute in a separate kernel."""
    lookups = filter(is_table_lookup, find(Load, element))
    return target.has_permutes and any(find(Reduce, each) for each in lookups)


def _picked(tensor: Tensor, origin: Expr, places: Sequence[Expr]) -> list[Expr]:
    """The bytes at each vector of `places` after `origin`. Short vectors share their permutes."""
    quarters = [load(tensor, (origin + start + Ramp(LANES),)) for start in range(0, WINDOW, LANES)]
    lanes, results = places[0].lanes, list[Expr]()
    count = LANES // lanes
    for first in range(0, len(places), count):
        # Side by side in one word per lane, from which a shift takes each without a shuffle.
        batch = tuple(places[first : first + count])
        picks = tuple(n // count + n % count % len(batch) * lanes for n in range(LANES))
        codes = shuffle(batch, picks)
        low, high = (Op(PERMUTE_BYTES, (*quarters[n : n + 2], codes), tensor.dtype) for n in (0, 2))
        picked = select(codes < WINDOW // 2, low, high)
        words = Packed(picked, count, as_dtype(f"uint{8 * count}"))
        results += [cast(words >> 8 * n, tensor.dtype) for n in range(len(batch))]
    return results


def _picked_by_halves(table: Tensor, codes: Expr) -> Expr:
    """A table's entries by AVX2: four bits pick within each row of 16, and the rest pick a row."""

    def row(start: int, picks: Expr) -> Expr:
        entries = load(table, (start + Ramp(HALF_BYTES),))
        twice = shuffle((entries,), tuple(range(HALF_BYTES)) * 2)
        return Op(PERMUTE_HALVES, (twice, picks), table.dtype)

    top = WINDOW // 2
    rows = [row(at, codes) | row(at + top, codes ^ top) for at in range(0, top, HALF_BYTES)]
    for bit in (16, 32, 64):
        is_even = equal(codes & bit, 0)
        rows = [select(is_even, *pair) for pair in zip(rows[::2], rows[1::2], strict=True)]
    return rows[0]


def with_tables_in_registers(root: Expr, target: Target) -> Expr:
    """Does each lookup in a table of 256 bytes by permutes, where the target has them."""

    def permuted(node: Expr) -> Expr | None:
        if not (isinstance(node, Load) and _is_byte_gather(node) and is_table_lookup(node)):
            return None
        codes = cast(node.args[0], UINT8)
        if target.permutes_bytes:
            return _picked(node.tensor, as_index(0), [codes])[0]
        fills_a_register = target.permutes_halves and node.lanes == REGISTER_BYTES
        return _picked_by_halves(node.tensor, codes) if fills_a_register else None

    return rewrite(root, permuted)


def with_nearby_columns(writes: Writes) -> tuple[Writes, list[Expr]]:
    """A fast path for when each gather spans few bytes, and its conditions.

    They hold in most resizes, and in warps that keep rows nearly level.
    """
    groups: dict[tuple[Tensor, Expr, Expr], dict[Load, int]] = {}
    for access in filter(_is_byte_gather, find(Load, *expressions_of(writes))):
        columns, constant = varying_part(access.args[0]), split(access.args[0])[1]
        if any(map(_is_byte_gather, find(Load, columns))):
            return writes, []
        key = (access.tensor, access.args[0] - columns - constant, columns)
        groups.setdefault(key, {})[access] = constant
    conditions: list[Expr] = []
    permuted: dict[Load, Expr] = {}
    for (tensor, row, columns), constants in groups.items():
        least, leftmost = min(constants.values()), shuffle((columns,), (0,))
        origin, beyond = row + leftmost + least, columns - leftmost
        conditions.append(is_below(beyond, max(WINDOW - max(constants.values()) + least, 0)))
        conditions.append(origin + WINDOW <= span_of(tensor))
        places = [cast(beyond, UINT8) + (constant - least) for constant in constants.values()]
        permuted.update(zip(constants, _picked(tensor, origin, places), strict=True))
    return transformed(writes, lambda expr: replace(expr, permuted)), conditions
