"""Keeps wide lanes in the order in which AVX2 widens and narrows them.

Both work within each 128-bit half of a register. So 32 bytes widen into one register with bytes 0-7
and 16-23, and another with 8-15 and 24-31. Narrowing undoes what widening did, so the lane-wise
work between the two can stay lane-permuted, and needs no shuffle to put it right.
"""

from __future__ import annotations

import functools

import numpy as np

from foveal.backends.cpu.isel.instructions import a_register_at_a_time
from foveal.backends.cpu.isel.saturating import without_clamp
from foveal.backends.cpu.isel.x86.in_lane_shuffles import HALF_BYTES, REGISTER_BYTES
from foveal.backends.cpu.isel.x86.instructions import X86Instructions
from foveal.backends.llvm.instructions import type_of
from foveal.backends.lowering.loops.vectors import is_gather
from foveal.core.dtypes import BOOL, INDEX, INT8, INT16, INT32, Array, DType
from foveal.ir.arithmetic import cast, clamp, const, select, splat
from foveal.ir.expr import Cast, Expr, Load, Op, Packed, Shuffle
from foveal.ir.operations import COMPARISONS, INTEGER, OTHER, Operation, declare
from foveal.ir.traverse import is_op, postorder, rebuild, walk

_SIGNED = {1: INT8, 2: INT16, 4: INT32}

PACK_HALVES = declare(
    Operation(
        "pack_halves", (INTEGER,), OTHER, constraint=lambda old, new: old.size == 2 * new.size
    )
)
"""Signed lanes, narrowed to half their size with saturation.

It takes two registers at a time, and gives the first halves of both, and then their second halves.
"""


@X86Instructions.legalizes(PACK_HALVES)
def _legal_pack(out: X86Instructions, pack: Op) -> Expr | None:
    if pack.lanes == 1:  # Its operand has turned out to be the same in every lane.
        return cast(clamp(pack.args[0], *pack.dtype.limits), pack.dtype)
    return a_register_at_a_time(pack, REGISTER_BYTES // pack.dtype.size)


@X86Instructions.renders(PACK_HALVES)
def _vpack(out: X86Instructions, node: Op, operands: list[str]) -> str:
    wide, lanes = node.args[0].dtype, node.lanes
    parts = range(lanes // 2), range(lanes // 2, lanes)
    picked = (out.pick(type_of(wide), lanes, operands[0], "poison", part) for part in parts)
    registers = [f"{type_of(wide, lanes // 2)} {each}" for each in picked]
    name = f"pack{'ss' if node.dtype.is_signed else 'us'}{'dw' if wide.size == 4 else 'wb'}"
    return out.intrinsic(f"x86.avx2.{name}", type_of(node.dtype, lanes), registers)


def with_packs_by_halves(root: Expr) -> Expr:
    """Narrows integers by AVX2's packs, wherever their wide forms can be computed lane-permuted."""
    natural: dict[Expr, Expr] = {}
    permuters = {size: _LanePermuter(size, natural) for size in (1, 2)}
    for node in walk(root):
        natural[node] = rebuild(node, tuple(natural[arg] for arg in node.args))
        if (wide := _narrowed_by(node)) is None:
            continue
        for size, permuter in permuters.items():
            suits = node.dtype.size <= size < _size_of(wide)
            fills_registers = node.lanes * size % REGISTER_BYTES == 0
            if suits and fills_registers and (packed := permuter.narrowing(node)) is not None:
                natural[node] = packed
                break
    return natural[root]


@functools.cache
def lane_order(lanes: int, wide: int, narrow: int) -> tuple[int, ...]:
    """Which lane lies at each place, once elements of `narrow` bytes have been widened."""
    if wide <= narrow:
        return tuple(range(lanes))
    quarters = np.reshape(lane_order(lanes, wide // 2, narrow), (-1, 2, 2, HALF_BYTES // wide))
    return tuple(quarters.swapaxes(1, 2).ravel().tolist())


def _size_of(node: Expr) -> int:
    """The bytes of a lane, or 0 for a type that is not handled. A mask has its operands' size."""
    if isinstance(node, Op) and node.name in COMPARISONS:
        node = node.args[0]
    is_plain = node.dtype not in (BOOL, INDEX) and node.dtype.size <= INT32.size
    return node.dtype.size if is_plain and (node.dtype.is_integer or node.dtype.size == 4) else 0


def _narrowed_by(node: Expr) -> Expr | None:
    """The wider integer or mask that the node narrows, if a pack can do that."""
    if not (isinstance(node, Cast) or is_op(node, "select")) or not node.dtype.is_integer:
        return None
    source = node.args[0]
    is_wider = source.lanes > 1 and _size_of(source) > node.dtype.size
    if not is_wider or source.dtype.is_float:
        return None
    is_upper_half = is_op(source, "shr") and is_op(source.args[0], "mul")  # One instruction.
    fits = source.dtype is BOOL or node.dtype.holds(*source.bounds)
    return source if fits and not is_upper_half else None


class _LanePermuter:
    """A rewriter of wide values into their `lane_order`.

    Values of up to `narrow` bytes stay in their `natural` order.
    """

    def __init__(self, narrow: int, natural: dict[Expr, Expr]) -> None:
        self._narrow, self._natural = narrow, natural
        self._permuted: dict[Expr, Expr | None] = {}

    def narrowing(self, node: Expr) -> Expr | None:
        """The node by packs, or `None` if a wide value that it needs comes in natural order."""
        for each in postorder([node.args[0]], self._awaited):
            if each not in self._permuted:
                is_permuted = self._is_permuted(each)
                self._permuted[each] = self._permute(each) if is_permuted else self._natural[each]
        if (wide := self._permuted[node.args[0]]) is None:
            return None
        return self._narrowed(node, [wide, *(self._natural[arg] for arg in node.args[1:])])

    def _is_permuted(self, node: Expr) -> bool:
        return node.lanes > 1 and not 0 < _size_of(node) <= self._narrow

    def _awaited(self, node: Expr) -> tuple[Expr, ...]:
        """The operands that must be permuted before the node can be."""
        is_new = node not in self._permuted and self._is_permuted(node)
        return node.args if is_new and isinstance(node, Op | Cast) else ()

    def _permute(self, node: Expr) -> Expr | None:
        """The node in its `lane_order`, or `None` if that would take a further shuffle."""
        if not (size := _size_of(node)):
            return None
        if isinstance(node, Packed):
            return self._repicked(node)
        if _is_uniform(node):
            return self._natural[node]
        if not isinstance(node, Op | Cast):
            return None
        args = [each for arg in node.args if (each := self._permuted[arg]) is not None]
        sizes = {_size_of(arg) for arg in node.args if arg.lanes > 1}
        if len(args) < len(node.args):
            return None
        if sizes == {size}:
            return rebuild(node, tuple(args))
        if isinstance(node, Cast) and node.args[0].dtype.is_integer and max(sizes) < size:
            return None if is_gather(args[0]) else self._widened(args[0], node.dtype)
        return None if _narrowed_by(node) is None else self._narrowed(node, args)

    def _repicked(self, words: Packed) -> Expr | None:
        """The words in their `lane_order`, if the shuffle that makes them can pick that freely."""
        (parts,), lanes = words.args, words.lanes
        if not isinstance(parts, Shuffle):
            return None
        sources = [each for each in parts.args if not _is_uniform(each)]
        is_loaded = all(isinstance(each, Load) and not is_gather(each) for each in sources)
        is_natural = parts.dtype.size == self._narrow and all(x.lanes == lanes for x in sources)
        if not (is_loaded or is_natural):
            return None
        picks = np.reshape(parts.picks, (lanes, -1))[[*self._order(lanes, words.dtype.size)]]
        repicked = Shuffle(tuple(map(self._natural.__getitem__, parts.args)), _flat(picks))
        return Packed(repicked, words.count, words.dtype)

    def _order(self, lanes: int, size: int) -> tuple[int, ...]:
        return lane_order(lanes, size, self._narrow)

    def _widened(self, value: Expr, dtype: DType) -> Expr:
        """The value in a wider type: beside zeros, or put atop each lane and shifted down."""
        lanes, count = value.lanes, dtype.size // value.dtype.size
        places = np.argsort(self._order(lanes, value.dtype.size))[[*self._order(lanes, dtype.size)]]
        is_natural, picks = value.bounds[0] >= 0, np.full((lanes, count), lanes)
        picks[:, 0 if is_natural else -1] = places
        beside = Shuffle((value, splat(const(0, value.dtype), lanes)), _flat(picks))
        words = Packed(beside, count, _SIGNED[dtype.size])
        return cast(words if is_natural else words >> dtype.bits - value.dtype.bits, dtype)

    def _narrowed(self, node: Expr, args: list[Expr]) -> Expr:
        """A narrowing cast, or a selection by a wide mask, by packs of its permuted operands."""
        value, size = args[0], _size_of(node.args[0])
        least = max(node.dtype.size, self._narrow)
        if is_mask := value.dtype is BOOL:
            value = select(value, const(-1, _SIGNED[size]), 0)
        elif value.dtype.is_signed:
            value = without_clamp(value, node.dtype)  # A pack saturates.
        while size > least:
            size //= 2
            is_last = size == node.dtype.size and not is_mask
            dtype = node.dtype if is_last else _SIGNED[size]
            value = Op(PACK_HALVES, (value,), dtype)
        if is_mask:
            return rebuild(node, (value < 0, *args[1:]))
        return (
            value
            if value.dtype is node.dtype
            else cast(clamp(value, *node.dtype.limits), node.dtype)
        )


def _is_uniform(node: Expr) -> bool:
    return isinstance(node, Shuffle) and [arg.lanes for arg in node.args] == [1]


def _flat(picks: Array) -> tuple[int, ...]:
    return tuple(picks.ravel().tolist())
