"""Running totals along an axis, and the listing of the elements that are not zero."""

from __future__ import annotations

from foveal.core.dtypes import BOOL, INT32, UINT8, DType
from foveal.ir.arithmetic import cast, const, maximum, minimum, op, select
from foveal.ir.expr import Expr, Extent
from foveal.ir.primitives import Compaction
from foveal.ir.shapes import certainly_at_most, is_symbolic
from foveal.ir.tensor import Tensor, neutral, reduce, stage
from foveal.ops.arguments import axis_of, flag, require, require_plain, require_rank
from foveal.ops.definition import operator
from foveal.ops.indexing import padded, with_index
from foveal.ops.nn.reduction import combining_type

_BLOCK = 8
"""The length of a block, whose totals a kernel can unroll and share."""

_SYMBOLIC_BLOCK = 32

_SYMBOLIC_DEPTH = 2
"""The levels of blocks for a symbolic length. They serve up to 33 million elements."""

_FLAGS_PER_ROW = 1024
"""A vector is listed as an image of this width, whose rows threads and work-groups share out."""


def _running(kind: str, x: Tensor, axis: int, exclusive: bool, depth: int = 0) -> Tensor:
    """The running totals along `axis`, in blocks.

    Each element combines those before it in its block with the running total of whole blocks.
    """
    length, nothing = x.sizes[axis], neutral(kind, x.dtype)
    longest = _SYMBOLIC_BLOCK if is_symbolic([length]) else _BLOCK
    is_one_block = certainly_at_most(length, longest) or (
        is_symbolic([length]) and depth >= _SYMBOLIC_DEPTH and length <= longest ** (depth + 1)
    )
    size = length if is_one_block else longest
    blocks = 1 if is_one_block else (length + size - (not is_symbolic([length]))) // size
    widths = [(0, blocks * size - length if each == axis else 0) for each in range(x.rank)]
    whole = padded(x, widths, nothing)

    def member(position: tuple[Expr, ...], block: Extent, place: Expr) -> Expr:
        return whole[with_index(position, axis, block * size + place)]

    totals = stage(
        with_index(x.shape, axis, blocks),
        lambda *at: reduce(kind, [size], lambda place: member(at, at[axis], place)),
    )
    carried = None if is_one_block else _running(kind, totals, axis, True, depth + 1)

    def element(*position: Expr) -> Expr:
        index = position[axis]
        block, place = (0, index) if is_one_block else (index // size, index % size)
        end = place + (not exclusive)

        def term(i: Expr) -> Expr:
            if axis < x.rank - 1 or is_one_block:
                return select(i < end, member(position, block, i), nothing)
            # Counted back from the element, neighbouring lanes read neighbouring members.
            back = size - 1 + exclusive - i
            earlier = x[with_index(position, axis, maximum(index - back, 0))]
            return select(back <= place, earlier, nothing)

        own = reduce(kind, [size], term)
        return own if carried is None else op(kind, carried[with_index(position, axis, block)], own)

    return stage(x.shape, element)


def _scan(kind: str, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    require_plain("x", x)
    require(x.dtype is not BOOL, "x must hold numbers, not booleans")
    axis, reverse = axis_of(x, axis), flag("reverse", reverse)

    def turned(tensor: Tensor, dtype: DType) -> Tensor:
        def element(*position: Expr) -> Expr:
            index = x.shape[axis] - 1 - position[axis] if reverse else position[axis]
            return cast(tensor[with_index(position, axis, index)], dtype)

        return stage(x.shape, element)

    terms = turned(x, combining_type(kind, x, [axis]))
    return turned(_running(kind, terms, axis, flag("exclusive", exclusive)), x.dtype)


@operator
def cumsum(x: Tensor, axis: int = -1, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """Running sums, in the type of `x`. With `exclusive`, each leaves its own element out."""
    return _scan("add", x, axis, exclusive, reverse)


@operator
def cumprod(x: Tensor, axis: int = -1, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """Running products, in the type of `x`. With `exclusive`, each leaves its own element out."""
    return _scan("mul", x, axis, exclusive, reverse)


@operator
def true_places(flags: Tensor) -> Tensor:
    """The int32 indices of a vector's elements that are not zero, and then its length, repeated."""
    require_rank("flags", flags, "length")
    (length,) = flags.sizes
    if flags.is_empty:
        return stage(flags.shape, lambda _: const(0, INT32))

    def is_set(row: Expr, column: Expr) -> Expr:
        place = row * _FLAGS_PER_ROW + column
        return cast(cast(flags[minimum(place, length - 1)], BOOL) & (place < length), UINT8)

    rows = (length + _FLAGS_PER_ROW - 1) // _FLAGS_PER_ROW
    table = Compaction.of(stage((rows, _FLAGS_PER_ROW), is_set), length)

    def place(number: Expr) -> Expr:
        column, row = table[number + 1, 0], table[number + 1, 1]
        return select(cast(number, INT32) < table[0, 0], row * _FLAGS_PER_ROW + column, length)

    return stage(flags.shape, place)
