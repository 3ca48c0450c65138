"""Weights that stay in their storage type when they are packed, and are decoded in the tile.

A product's right operand is arithmetic on *leaves*: codes or halves, which change at every step of
the depth, and parameters such as scales, which change once in a block of steps or never. Each leaf
is packed by itself, and the arithmetic stays in the kernel. Codes of 4 bits are packed as words.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from foveal.backends.lowering.gemm.contraction import Contraction
from foveal.backends.lowering.loops.axes import ceil_divide
from foveal.backends.lowering.stages import flatten, materialised, reads_only_constants
from foveal.core.dtypes import FLOAT16, FLOAT32, INT8, INT16, INT32, UINT8, UINT16, DType
from foveal.ir.arithmetic import bitcast, cast, const, minimum
from foveal.ir.bit_fields import field, in_every_field, word_of
from foveal.ir.expr import Axis, Cast, Const, Expr, Load, Op
from foveal.ir.index import as_index, division_parts, known
from foveal.ir.intrinsics import MANTISSA_BITS
from foveal.ir.tensor import load
from foveal.ir.traverse import find, is_op, replace, rewrite, substitute

FEWEST_STORED_WEIGHTS = 2**14
"""The number from which a product decodes its weights. Fewer are widened when they are packed."""

NIBBLE = 4

_DECODING = frozenset({"add", "sub", "mul", "shl", "bitcast"})
_STORAGE_TYPES = (UINT8, INT8, UINT16, INT16)


class StoredWeights(NamedTuple):
    """A contraction's right operand, as arithmetic on the leaves that memory holds."""

    value: Expr
    depth: Axis
    blocks: dict[Expr, int]
    """For each leaf, over how many steps it stays the same."""

    @property
    def bits(self) -> int:
        """The bits that each weight takes, not counting parameters."""
        return sum(bits_of(leaf) for leaf, block in self.blocks.items() if block == 1)

    @property
    def block(self) -> int:
        """The longest run of steps that divides the depth, and has the same parameters."""
        return math.gcd(known(self.depth.extent), *(n for n in self.blocks.values() if n > 1))

    def substituted(self, column: Axis, place: Expr) -> StoredWeights:
        """The same weights, with another index for their column."""
        value = substitute(self.value, {column: place})
        blocks = {substitute(leaf, {column: place}): n for leaf, n in self.blocks.items()}
        return StoredWeights(value, self.depth, blocks)

    def packed(self, order: Sequence[Axis]) -> Expr:
        """The operand from copies of its leaves, whose axes lie in this order."""
        leaves = {leaf: self._packed(leaf, block, order) for leaf, block in self.blocks.items()}
        return rewrite(replace(self.value, leaves), _float_of_field)

    def _packed(self, leaf: Expr, block: int, order: Sequence[Axis]) -> Expr:
        depth, has_words = self.depth, block == 1 and bits_of(leaf) == NIBBLE
        steps = INT32.bits // NIBBLE if has_words else block
        group = Axis(ceil_divide(known(depth.extent), steps))
        own_order = [group if axis is depth else axis for axis in order]
        if has_words:
            words = materialised(words_of(leaf, depth, group, NIBBLE), own_order)
            stored = field(words, depth % steps, NIBBLE)
        else:
            stored = packed_narrow(substitute(leaf, {depth: group * steps}), own_order)
        return cast(flatten(substitute(stored, {group: depth // steps})), leaf.dtype)


def stored_weights(contraction: Contraction) -> StoredWeights | None:
    """The weights of a float32 matrix product, if they are many, constant and narrow."""
    right, depth, columns = contraction.right, contraction.depth, contraction.column.extent
    if right.dtype is not FLOAT32 or isinstance(right, Load) or len(depth) != 1:
        return None
    if not (isinstance(columns, int) and isinstance(depth[0].extent, int)):
        return None
    if columns * depth[0].extent < FEWEST_STORED_WEIGHTS or not reads_only_constants(right):
        return None
    weights = StoredWeights(right, depth[0], dict(_leaves(right, depth[0])))
    return weights if 0 < weights.bits < FLOAT32.bits else None


def _leaves(node: Expr, depth: Axis) -> Iterator[tuple[Expr, int]]:
    """The parts of an operand that are worth storing, each with the length of its blocks."""
    if not find(Load, node):
        return
    is_decoding = isinstance(node, Cast) or (isinstance(node, Op) and node.name in _DECODING)
    is_rounding = isinstance(node, Cast) and node.dtype is FLOAT16
    if (block := _block_of(node, depth)) > 1 or is_rounding or not is_decoding:
        yield node, block
        return
    for arg in node.args:
        yield from _leaves(arg, depth)


def _block_of(value: Expr, depth: Axis) -> int:
    """The length of the aligned runs of steps over which a value stays the same."""
    extent = known(depth.extent)
    divisors = {parts[1] for node in find(Op, value) if (parts := division_parts(node, "div"))}
    for size in sorted({extent, *divisors}, reverse=True):
        block, within = Axis(ceil_divide(extent, size)), Axis(size)
        if within not in substitute(value, {depth: block * size + within}).free:
            return size
    return 1


def _storage_type(value: Expr) -> DType:
    """The narrowest type that holds a value exactly."""
    if value.dtype.is_integer:
        return next((each for each in _STORAGE_TYPES if each.holds(*value.bounds)), value.dtype)
    return FLOAT16 if isinstance(value, Cast) and value.args[0].dtype is FLOAT16 else value.dtype


def bits_of(leaf: Expr) -> int:
    """The bits in which a leaf is stored."""
    low, high = leaf.bounds
    return NIBBLE if low >= 0 and high < 1 << NIBBLE else _storage_type(leaf).bits


def packed_narrow(value: Expr, order: Sequence[Axis]) -> Expr:
    """The value from a packed copy in its narrowest type."""
    dtype = _storage_type(value)
    is_widened = isinstance(value, Cast) and value.args[0].dtype is dtype
    stored = value.args[0] if is_widened else cast(value, dtype)
    return cast(materialised(stored, order), value.dtype)


def words_of(codes: Expr, depth: Axis, word: Axis, bits: int) -> Expr:
    """The int32 whose fields are the codes of consecutive steps, for each `word` of the depth.

    Where a tensor has those side by side already, it is one load, and packing is one copy.
    """
    if is_op(codes, "xor") and isinstance(flipped := codes.args[1], Const):
        return words_of(codes.args[0], depth, word, bits) ^ in_every_field(int(flipped.value), bits)
    count, last = INT32.bits // bits, known(depth.extent) - 1
    steps = [minimum(as_index(word) * count + number, last) for number in range(count)]
    fields = [flatten(substitute(codes, {depth: step})) for step in steps]
    for first in find(Load, fields[0]):
        source, (offset,), per_byte = first.tensor, first.args, UINT8.bits // bits
        held = [load(source, (offset + number // per_byte,)) for number in range(count)]
        if per_byte > 1:
            held = [field(byte, number % per_byte, bits) for number, byte in enumerate(held)]
        pairs = zip(fields, held, strict=True)
        if source.dtype.size == 1 and all(cast(a, INT32) is cast(b, INT32) for a, b in pairs):
            return load(source, (offset,), INT32)
    return word_of(fields, bits)


def _float_of_field(node: Expr) -> Expr | None:
    """A field less a constant as a float, by writing it into the last bits of 2 ** 23.

    That joins the conversion with the mask, where one instruction has both `and` and `or`.
    """
    if not (isinstance(node, Cast) and node.dtype is FLOAT32 and is_op(node.args[0], "add")):
        return None
    code, addend = node.args[0].args
    if not (is_op(code, "and") and code.dtype is INT32 and isinstance(addend, Const)):
        return None
    if bits_of(code) != NIBBLE or abs(addend.value) >= 2**MANTISSA_BITS:
        return None
    base = const(2**MANTISSA_BITS, FLOAT32)
    return bitcast(code | bitcast(base, INT32), FLOAT32) - (base - addend.value)
