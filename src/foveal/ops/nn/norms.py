"""Batch, layer, group and other normalisations. Statistics are summed in float32 or better."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from foveal.core.dtypes import FLOAT32, INT64
from foveal.core.quantization import Quantization
from foveal.ir.arithmetic import cast, equal, maximum, minimum, op, select
from foveal.ir.expr import Expr, Extent
from foveal.ir.tensor import Tensor, reduce, stage
from foveal.ops import codes
from foveal.ops.arguments import Axes, axes_of, axis_of, integer, number, require, require_plain
from foveal.ops.codes import float_result
from foveal.ops.definition import operator
from foveal.ops.indexing import padded, pointwise
from foveal.ops.nn import reduction
from foveal.ops.nn.movement import reshape
from foveal.ops.nn.windows import positive


def magnitude_power(value: Expr, p: int) -> Expr:
    """`|value| ** p`."""
    return abs(value) if p == 1 else value * value if p == 2 else op("pow", abs(value), p)


def root(value: Expr, p: int) -> Expr:
    """The `p`th root of `value`."""
    return value if p == 1 else op("sqrt", value) if p == 2 else op("pow", value, 1 / p)


def _floats(x: Tensor) -> Tensor:
    require_plain("x", x)
    working = codes.real(x)
    return x if working.dtype is x.dtype else working


def _squares(x: Tensor) -> Tensor:
    return pointwise(lambda value: value * value, x)


def _inverse_root_mean_square(x: Tensor, axes: Axes, epsilon: float) -> Tensor:
    floor, means = number("epsilon", epsilon), reduction.mean(_squares(x), axes, keepdims=True)
    return pointwise(lambda mean: 1 / op("sqrt", mean + floor), means)


def _scaled_and_shifted(
    x: Tensor, normal: Tensor, gamma: Tensor | None, beta: Tensor | None
) -> Tensor:
    for name, operation, operand in (("gamma", "mul", gamma), ("beta", "add", beta)):
        if operand is not None:
            values = pointwise(functools.partial(cast, dtype=normal.dtype), codes.real(operand))
            normal = pointwise(functools.partial(op, operation), normal, values)
            require(normal.shape == x.shape, f"{name} does not broadcast to {x.shape}")
    return pointwise(lambda value: cast(value, float_result(x)), normal)


def _pivot(x: Tensor, axes: Sequence[int]) -> Tensor:
    """A typical element along `axes`: the median of the first, the middle and the last."""

    def element(*position: Expr) -> Expr:
        def sample(place: Callable[[Extent], Extent]) -> Expr:
            return x[[place(x.shape[a]) if a in axes else i for a, i in enumerate(position)]]

        first, middle, last = map(sample, (lambda n: 0, lambda n: n // 2, lambda n: n - 1))
        return maximum(minimum(first, middle), minimum(maximum(first, middle), last))

    return stage([1 if axis in axes else n for axis, n in enumerate(x.shape)], element)


def _centred(x: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    """The mean along `axes`, and each element's deviation from it.

    Both are measured from a pivot: where `x` is nearly flat, its mean is too coarse in float32.
    """
    values = _floats(x)
    pivot = _pivot(values, axes_of(x, axes))
    shifted = pointwise(Expr.__sub__, values, pivot)
    offset = reduction.mean(shifted, axes, keepdims=True)
    return pointwise(Expr.__add__, pivot, offset), pointwise(Expr.__sub__, shifted, offset)


@operator
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    epsilon: float = 1e-5,
    axis: int = -1,
) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon) * gamma + beta`, with one entry per channel."""
    require_plain("x", x)
    axis, floor = axis_of(x, axis), number("epsilon", epsilon)
    statistics = {"mean": mean, "variance": variance, "gamma": gamma, "beta": beta}
    for name, vector in statistics.items():
        require(
            vector.shape == (x.shape[axis],),
            f"{name} must have shape {(x.shape[axis],)}, not {vector.shape}",
        )

    def element(*position: Expr) -> Expr:
        value = codes.real_at(x, position)
        centre, spread, gain, shift = (
            cast(codes.real_at(vector, [position[axis]]), value.dtype)
            for vector in statistics.values()
        )
        return cast((value - centre) * (gain / op("sqrt", spread + floor)) + shift, float_result(x))

    return stage(x.shape, element)


@operator
def layer_statistics(x: Tensor, axes: Axes = -1, *, epsilon: float = 1e-5) -> tuple[Tensor, Tensor]:
    """The mean along `axes`, and `1 / sqrt(variance + epsilon)`."""
    mean, deviations = _centred(x, axes)
    return mean, _inverse_root_mean_square(deviations, axes, epsilon)


def _over_root_mean_square(x: Tensor, axes: Axes, epsilon: float) -> Tensor:
    return pointwise(Expr.__mul__, x, _inverse_root_mean_square(x, axes, epsilon))


def _standardized(x: Tensor, axes: Axes, epsilon: float) -> Tensor:
    return _over_root_mean_square(_centred(x, axes)[1], axes, epsilon)


@operator
def layer_norm(
    x: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    axes: Axes = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon) * gamma + beta`, with statistics along `axes`."""
    return _scaled_and_shifted(x, _standardized(x, axes, epsilon), gamma, beta)


@operator
def rms_norm(
    x: Tensor, gamma: Tensor | None = None, *, axes: Axes = -1, epsilon: float = 1e-5
) -> Tensor:
    """`x / sqrt(mean square + epsilon) * gamma`, with the mean along `axes`."""
    return _scaled_and_shifted(x, _over_root_mean_square(_floats(x), axes, epsilon), gamma, None)


def _standardized_by_channel(x: Tensor, group: int, epsilon: float) -> Tensor:
    """`_standardized` over groups of the last axis, whose channels each first sum their own pixels.

    Those sums read whole vectors, however few channels a group has.
    """
    values, pixels, floor = _floats(x), range(1, x.rank - 1), number("epsilon", epsilon)

    def of_its_group(own: Tensor) -> Tensor:
        def element(*position: Expr) -> Expr:
            *item, channel = position
            total = reduce("add", [group], lambda k: own[(*item, channel // group * group + k)])
            return total / group

        return stage(own.shape, element)

    def mean(terms: Tensor) -> Tensor:
        return of_its_group(reduction.mean(terms, [*pixels], keepdims=True))

    shifted = pointwise(Expr.__sub__, values, of_its_group(_pivot(values, pixels)))
    deviations = pointwise(Expr.__sub__, shifted, mean(shifted))
    gains = pointwise(lambda each: 1 / op("sqrt", each + floor), mean(_squares(deviations)))
    return pointwise(Expr.__mul__, deviations, gains)


@operator
def group_norm(
    x: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    groups: int | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    """The `layer_norm` of each group of channels of each item. By default a channel is a group."""
    axis, shape = axis_of(x, axis), x.sizes
    require(axis, "the channels cannot be the first axis, which is the batch")
    channels = x.sizes[axis]
    count = (channels or 1) if groups is None else integer("groups", groups, least=1)
    require(channels % count == 0, f"{channels} channels do not make {count} groups")

    def along_channels(name: str, vector: Tensor | None) -> Tensor | None:
        if vector is None:
            return None
        require(vector.shape == (channels,), f"{name} must have shape {(channels,)}")
        return reshape(vector, (channels, *[1] * (x.rank - 1 - axis)))

    if 1 < axis == x.rank - 1 and channels > count:
        normal = _standardized_by_channel(x, channels // count, epsilon)
    else:
        grouped = reshape(x, (*shape[:axis], count, channels // count, *shape[axis + 1 :]))
        within_group = [each for each in range(1, grouped.rank) if each != axis]
        normal = reshape(_standardized(grouped, within_group, epsilon), shape)
    return _scaled_and_shifted(
        x, normal, along_channels("gamma", gamma), along_channels("beta", beta)
    )


@operator
def local_response_norm(
    x: Tensor,
    size: int,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
    axes: Axes = -1,
) -> Tensor:
    """`x / (bias + alpha * mean square) ** beta`, in a window of `size` along each of `axes`."""
    chosen, size, values = axes_of(x, axes), positive("size", size), _floats(x)
    gain = number("alpha", alpha) / size ** len(chosen)
    floor, exponent = number("bias", bias), -number("beta", beta)
    margins = [((size - 1) // 2, size // 2) if a in chosen else (0, 0) for a in range(x.rank)]
    squares = padded(_squares(values), margins, 0)

    def element(*position: Expr) -> Expr:
        def term(*step: Expr) -> Expr:
            offsets = dict(zip(chosen, step, strict=True))
            return squares[[index + offsets.get(a, 0) for a, index in enumerate(position)]]

        total = reduce("add", [size] * len(chosen), term)
        return cast(values[position] * op("pow", total * gain + floor, exponent), float_result(x))

    return stage(x.shape, element)


@operator
def l2_normalize(
    x: Tensor,
    axes: Axes = -1,
    *,
    epsilon: float = 1e-12,
    scale: float | None = None,
    zero_point: int | None = None,
) -> Tensor:
    """`x / sqrt(max(sum of squares, epsilon))`.

    Codes give codes, by default with a scale of 1/128 about the middle of their type.
    """
    chosen, floor = axes_of(x, axes), number("epsilon", epsilon)
    if x.quantization:
        default = Quantization.of(2.0 ** (1 - x.dtype.bits), (sum(x.dtype.limits) + 1) // 2)
        result = codes.result_quantization(scale, zero_point, x.dtype, default=default)
        return _l2_normalize_codes(x, chosen, floor, result)
    codes.require_no_scale(scale, zero_point)
    values = _floats(x)
    totals = reduction.sum(_squares(values), chosen, keepdims=True)
    norms = pointwise(lambda total: op("sqrt", maximum(total, floor)), totals)
    return pointwise(lambda value, norm: cast(value / norm, float_result(x)), values, norms)


def _l2_normalize_codes(
    x: Tensor, axes: Sequence[int], epsilon: float, result: Quantization
) -> Tensor:
    # Only a sum of zero is below one, and then any divisor gives zeros.
    floor = max(epsilon / codes.uniform("x", x)[0] ** 2, 1)
    quanta = stage(x.shape, lambda *position: codes.centred(x, position))
    wide = pointwise(lambda each: cast(each, INT64), quanta)
    totals = reduction.sum(_squares(wide), axes, keepdims=True)
    norms = pointwise(lambda total: op("sqrt", maximum(cast(total, FLOAT32), floor)), totals)

    def element(value: Expr, norm: Expr) -> Expr:
        quotient = cast(value, FLOAT32) / norm / result.scales[0]
        return codes.round_to_code(quotient, result.zero_points[0], x.dtype)

    return pointwise(element, quanta, norms, quantization=result)


@operator
def lp_normalize(x: Tensor, axes: Axes = -1, *, p: int = 2) -> Tensor:
    """`x` divided by its `p`-norm along `axes`, or zero where that is zero."""
    p, values = positive("p", p), _floats(x)
    powers = pointwise(lambda value: magnitude_power(value, p), values)
    norms = pointwise(lambda total: root(total, p), reduction.sum(powers, axes, keepdims=True))
    return pointwise(
        lambda value, norm: cast(select(equal(norm, 0), 0, value / norm), float_result(x)),
        values,
        norms,
    )
