"""TFLite's integer LSTM: 8-bit weights and states, 16-bit gates and cell.

The sums of a gate count quanta of 2**-12, and an opened gate quanta of 2**-15. Unlike other
quantized operators, it rescales in fixed point as TFLite does, because a recurrence would magnify
a rounding that differed.
"""

from __future__ import annotations

import math

from foveal.core.dtypes import FLOAT32, INDEX, INT8, INT16, INT32, INT64, UINT8, Array, DType
from foveal.ir.arithmetic import cast, clamp, op, select
from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor, const_tensor
from foveal.ops.arguments import require
from foveal.ops.definition import operator
from foveal.ops.indexing import pointwise
from foveal.ops.nn import fixed_point_curves as curves
from foveal.ops.nn.recurrent import (
    TimeLoop,
    at_every_step,
    basic_gates,
    limited,
    linear,
    part_of,
    row_sums,
)

SUM_BITS, GATE_BITS = 12, 15
"""The bits after the binary point in a gate's sums, and in an opened gate."""

_NORM_BITS = 10
_MANTISSA_BITS = 31
_FAR_BEYOND_INT16 = 2**20


def _through(curve: Array, x: Tensor) -> Tensor:
    table = const_tensor(curve)
    return pointwise(lambda v: cast(table[cast(_saturated(v), INDEX) - curves.LOWEST], INT32), x)


def _saturated(value: Expr, dtype: DType = INT16) -> Expr:
    return clamp(value, *dtype.limits)


def _shifted(value: Expr, bits: int) -> Expr:
    """`value` over `2 ** bits`, rounded half away from zero."""
    return (value + (1 << bits - 1) - cast(value < 0, value.dtype)) >> bits if bits else value


def _scaled(value: Expr, factor: float) -> Expr:
    """`value * factor`, rounded twice: after the factor's mantissa, and after its exponent."""
    mantissa, exponent = math.frexp(factor)
    require(math.isfinite(factor) and exponent < _MANTISSA_BITS, "the scales are too far apart")
    point = _MANTISSA_BITS - max(exponent, 0)
    whole = (cast(value, INT64) * round(mantissa * 2**_MANTISSA_BITS) + (1 << point - 1)) >> point
    result = _shifted(whole, min(max(-exponent, 0), 2 * _MANTISSA_BITS))
    return cast(clamp(result, -_FAR_BEYOND_INT16, _FAR_BEYOND_INT16), INT32)


def _coded(sums: Tensor, factor: float, zero_point: int) -> Tensor:
    return pointwise(lambda v: cast(_saturated(_scaled(v, factor) + zero_point, INT8), INT8), sums)


def _centred(x: Tensor, zero_point: int = 0) -> Tensor:
    return pointwise(lambda code: cast(code, INT32) - zero_point, x)


@operator
def integer_lstm(
    shares: Tensor,
    hidden: Tensor,
    cell: Tensor,
    *,
    weights: Tensor,
    gates: str,
    share_factors: tuple[float, ...],
    state_factors: tuple[float, ...],
    state_zero_point: int,
    cell_bits: int,
    hidden_factor: float,
    hidden_zero_point: int,
    peepholes: Tensor | None = None,
    peephole_factors: tuple[float, ...] = (),
    norm_weights: Tensor | None = None,
    norm_bias: Tensor | None = None,
    norm_scales: tuple[float, ...] = (),
    projection: Tensor | None = None,
    projection_bias: Tensor | None = None,
    projection_factor: float = 1.0,
    cell_limit: int | None = None,
    projection_limit: int | None = None,
) -> tuple[Tensor, ...]:
    """The results of a forward `lstm` on plain codes.

    Each factor turns a product into quanta of its result.
    """
    width = cell.known_extent(-1)
    loop = TimeLoop(shares, [hidden.known_extent(-1), width], INT16)
    old_cell = _centred(loop.states[1])
    recalled = linear(_centred(loop.states[0], state_zero_point), weights)

    def gate(letter: str, seen: Tensor) -> Tensor:
        if letter not in gates:
            return pointwise(lambda forget: curves.ONE - forget, gate("f", seen))
        number = gates.index(letter)

        def own(vectors: Tensor) -> Tensor:
            return part_of(at_every_step(vectors), number, width)

        def plus(total: Tensor, term: Tensor, factors: tuple[float, ...]) -> Tensor:
            return pointwise(lambda a, b: _saturated(a + _scaled(b, factors[number])), total, term)

        total: Tensor = pointwise(
            lambda v: _saturated(_scaled(v, share_factors[number])),
            part_of(loop.shares, number, width),
        )
        total = plus(total, part_of(recalled, number, width), state_factors)
        if peepholes and letter != "c":
            glimpse = pointwise(lambda c, p: c * cast(p, INT32), seen, own(peepholes))
            total = plus(total, glimpse, peephole_factors)
        if norm_weights and norm_bias:
            total = _normalised(total, own(norm_weights), own(norm_bias), norm_scales[number])
        return _through((curves.tanh if letter == "c" else curves.logistic)(SUM_BITS), total)

    def mixed(i: Expr, f: Expr, g: Expr, c: Expr) -> Expr:
        added = _saturated(_shifted(i * g, 2 * GATE_BITS - cell_bits))
        return _saturated(_shifted(f * c, GATE_BITS) + added)

    opened = [gate(letter, old_cell) for letter in "ifc"]
    new_cell = limited(pointwise(mixed, *opened, old_cell), cell_limit)
    squashed = _through(curves.tanh(cell_bits), new_cell)
    shown = pointwise(lambda o, c: o * c, gate("o", new_cell), squashed)
    new = _coded(shown, hidden_factor, hidden_zero_point)
    if projection:
        totals = linear(_centred(new, hidden_zero_point), projection, projection_bias)
        new = limited(_coded(totals, projection_factor, state_zero_point), projection_limit)
    *shown_codes, last_cell = loop.results([hidden, cell], [new, new_cell])
    return *(pointwise(lambda code: cast(code, INT8), each) for each in shown_codes), last_cell


def _normalised(x: Tensor, gain: Tensor, bias: Tensor, scale: float) -> Tensor:
    """The layer normalisation of a gate's sums.

    The mean and variance are truncated, and a tiny variance replaced, as TFLite defines them.
    """
    count, one = x.known_extent(-1), 1 << _NORM_BITS
    wide = pointwise(lambda value: cast(value, INT64), x)
    mean = pointwise(lambda total: op("div", total * one, count), row_sums(wide))

    def deviation(squares: Expr, centre: Expr) -> Expr:
        variance = (squares * (one * one // count) - centre * centre) >> 2 * _NORM_BITS
        usable = select(variance < 1, max(int(10000 * scale), 1), variance)
        return op("sqrt", cast(cast(usable, INT32), FLOAT32))

    def element(value: Expr, centre: Expr, spread: Expr, w: Expr, b: Expr) -> Expr:
        # The spread is at least 1, so the quotient fits.
        standard = op("round", cast(value * one - cast(centre, INT32), FLOAT32) / spread)
        total = cast(cast(standard, INT32), INT64) * cast(w, INT64) + cast(b, INT64)
        return _scaled(_saturated(_shifted(total, _NORM_BITS), INT32), scale * 2**SUM_BITS)

    spreads = pointwise(deviation, row_sums(pointwise(lambda value: value * value, wide)), mean)
    return pointwise(element, x, mean, spreads, gain, bias)


def _times_gate(value: Expr, gate: Expr) -> Expr:
    """`value` times an opened gate, rounded half up."""
    return (value * gate + (1 << GATE_BITS - 1)) >> GATE_BITS


@operator
def integer_basic_lstm_cell(
    totals: Tensor, cell: Tensor, factor: float, cell_bits: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The results of `basic_lstm_cell` on plain codes. The hidden state is uint8, 128 for zero."""
    sums = pointwise(lambda total: cast(_saturated(_scaled(total, factor)), INT16), totals)
    admit, candidate, forget, show = (
        _through((curves.tanh if letter == "c" else curves.logistic)(SUM_BITS), gate)
        for letter, gate in zip("icfo", basic_gates(_centred(sums), cell), strict=True)
    )

    def mixed(i: Expr, g: Expr, f: Expr, c: Expr) -> Expr:
        added = _shifted(_times_gate(g, i), GATE_BITS - cell_bits)
        return cast(_saturated(added + _times_gate(c, f)), INT16)

    def shown(o: Expr, c: Expr) -> Expr:
        return cast(_saturated(_shifted(_times_gate(c, o), UINT8.bits) + 128, UINT8), UINT8)

    new_cell = pointwise(mixed, admit, candidate, forget, _centred(cell))
    as_sum = pointwise(lambda c: c << SUM_BITS - cell_bits, _centred(new_cell))
    return pointwise(shown, show, _through(curves.tanh(SUM_BITS), as_sum)), new_cell, sums
