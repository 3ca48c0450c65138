"""Rotary position embeddings."""

from __future__ import annotations

from foveal.ir.arithmetic import clamp, equal, select
from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor, stage
from foveal.ops.arguments import require
from foveal.ops.definition import operator
from foveal.ops.indexing import broadcast_position, broadcast_shape


@operator
def rotate_pairs(x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False) -> Tensor:
    """`x` with pairs of the first elements along its last axis turned, each by its own angle.

    A pair is two neighbours if `interleaved`, and otherwise lies half of the turned elements apart.
    Along the other axes, the angles are broadcast.
    """
    require(x.dtype.is_float and x.dtype is cos.dtype is sin.dtype, "all must be one type of float")
    require(cos.shape == sin.shape, "the cosines and the sines must have one shape")
    pairs, depth = cos.known_extent(-1), x.sizes[-1]
    require(2 * pairs <= depth, f"{pairs} angles are too many for a head of {depth} elements")
    shape = (*broadcast_shape(x.shape[:-1], cos.shape[:-1]), depth)
    if not pairs:
        return x

    def element(*position: Expr) -> Expr:
        *line, index = position
        own, angles = (broadcast_position(each.shape[:-1], line) for each in (x, cos))

        def turned(pair: Expr) -> tuple[Expr, Expr]:
            pair = clamp(pair, 0, pairs - 1)
            places = (2 * pair, 2 * pair + 1) if interleaved else (pair, pair + pairs)
            first, second = (x[*own, place] for place in places)
            c, s = cos[*angles, pair], sin[*angles, pair]
            return c * first - s * second, s * first + c * second

        if interleaved:
            value = select(equal(index % 2, 0), *turned(index // 2))
        else:
            value = select(index < pairs, turned(index)[0], turned(index - pairs)[1])
        return select(index < 2 * pairs, value, x[*own, index])

    return stage(shape, element)
