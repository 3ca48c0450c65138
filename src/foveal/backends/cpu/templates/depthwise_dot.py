"""Depthwise sums of 8-bit codes, by an instruction that multiplies four bytes at a time.

A word holds one channel from several rows of one column, so neighbouring results share their words.
"""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.lowering.gemm.products import multiplicands, split_constant, top_bits
from foveal.backends.lowering.loops.axes import StripMining, strides_along
from foveal.backends.lowering.stages import flatten, materialised, reads_only_constants
from foveal.core.dtypes import BOOL, INT8, INT32
from foveal.ir.arithmetic import cast, clamp, const, minimum, select
from foveal.ir.expr import Axis, Const, Expr, Load, Op, Reduce
from foveal.ir.index import as_index, known
from foveal.ir.intrinsics import DotProduct, interleaved
from foveal.ir.tensor import reduce_over
from foveal.ir.traverse import find, rewrite, substitute

FEWEST_CHANNELS = 8
"""The narrowest pixel that this suits. Narrower ones are unrolled, with vectors along the row."""


def sum_by_columns(expr: Expr, axes: Sequence[Axis], dot: DotProduct) -> Expr:
    """The expression, with each depthwise sum in it done by `dot`."""

    def restated(node: Expr) -> Expr | None:
        factors = multiplicands(node) if node.dtype is INT32 else None
        if not factors or not isinstance(node, Reduce) or not _is_depthwise(node, factors, axes):
            return None
        (codes, constant), weights = split_constant(factors[0]), factors[1]
        # Signed and unsigned codes differ by a flipped bit, which the start of the sum makes good.
        constant -= int(dot.left.limits[0] - codes.dtype.limits[0])
        start = node.initial + constant * reduce_over("add", node.axes, weights)

        row, *columns = node.axes
        word = Axis(StripMining(row.extent, dot.width).count, "k")
        rows = [as_index(word) * dot.width + place for place in range(dot.width)]
        read = [{row: minimum(each, known(row.extent) - 1)} for each in rows]
        left = _word([substitute(codes, at) for at in read], dot)
        term: Expr | None = None
        for part in _parts_that_fit(weights):
            taps = [
                select(n < row.extent, substitute(part, at), 0)
                for n, at in zip(rows, read, strict=True)
            ]
            right = dot.word([cast(tap, INT8) for tap in taps])
            term = dot(left, materialised(right, [word, *columns, *axes]), term)
        assert term is not None
        return reduce_over("add", [word, *columns], term, materialised(start, axes))

    return rewrite(expr, restated)


def _is_depthwise(node: Reduce, factors: Sequence[Expr], axes: Sequence[Axis]) -> bool:
    codes, (low, high) = split_constant(factors[0])[0], factors[1].bounds
    return (
        all(isinstance(axis.extent, int) for axis in (*node.axes, *axes[-1:]))
        and known(axes[-1].extent if axes else 0) >= FEWEST_CHANNELS
        and codes.dtype.bits == 8
        and len(find(Load, codes)) == 1
        and strides_along(axes[-1], flatten(codes)) == {1}
        and INT8.holds(low / 2, high / 2)
        and all(map(reads_only_constants, (factors[1], node.initial)))
    )


def _parts_that_fit(weights: Expr) -> list[Expr]:
    """The weights as one or two terms that fit in bytes. Less a zero point, they need nine bits."""
    if INT8.holds(*weights.bounds):
        return [weights]
    first = clamp(weights, *INT8.limits)
    return [first, weights - first]


def _word(codes: Sequence[Expr], dot: DotProduct) -> Expr:
    """The codes of several rows, joined into the left operand of `dot`.

    Padding is put in after the bytes are joined, by masks that are the same for a whole row.
    """
    choices = [_as_choice(each) for each in codes]
    mask = dot.word([select(inside, const(-1, INT8), 0) for inside, _, _ in choices])
    filled = dot.word([select(inside, 0, fill) for inside, _, fill in choices])
    flip = 0 if codes[0].dtype is dot.left else top_bits(dot.left)
    return interleaved([value for _, value, _ in choices]) & mask ^ (filled ^ flip)


def _as_choice(code: Expr) -> tuple[Expr, Expr, Expr]:
    """The test of whether a code is a sample, that sample, and the padding otherwise."""
    if isinstance(code, Op) and code.name == "select" and isinstance(code.args[2], Const):
        inside, sample, fill = code.args
        return inside, sample, fill
    return const(True, BOOL), code, const(0, code.dtype)
