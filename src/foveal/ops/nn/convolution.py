"""Convolutions. Like every network format, they correlate: the weights are not flipped."""

from __future__ import annotations

from collections.abc import Callable

from foveal.ir.expr import Expr
from foveal.ir.index import known
from foveal.ir.tensor import Tensor
from foveal.ops.arguments import Pair, integer, require, require_rank
from foveal.ops.codes import zero_code
from foveal.ops.definition import operator
from foveal.ops.nn.products import SumOfProducts
from foveal.ops.nn.windows import Padding, window_over


def first_channels(x: Tensor, weights: Tensor, groups: int) -> Callable[[Expr], Expr]:
    """A function from an output channel to the first input channel of its group."""
    outputs, *_, inputs = weights.known_shape
    groups = integer("groups", groups, least=1)
    require(
        x.shape[-1] == inputs * groups and outputs and outputs % groups == 0,
        f"weights of shape {weights.shape} in {groups} groups do not fit {x.shape[-1]} channels",
    )
    return lambda output: output // (outputs // groups) * inputs


def require_filters_for(x: Tensor, weights: Tensor) -> None:
    require(
        weights.rank == x.rank >= 3,
        f"weights of shape {weights.shape} do not fit an input of {x.shape}",
    )


def require_images(x: Tensor, weights: Tensor) -> None:
    require_rank("weights", weights, "outputs x height x width x inputs")
    require_rank("x", x, "batch x height x width x channels")


@operator
def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Pair = 1,
    padding: Padding = "valid",
    dilation: Pair = 1,
    groups: int = 1,
    scale: float | None = None,
    zero_point: int | None = None,
) -> Tensor:
    """The convolution of `conv2d` over any number of axes, as of a signal or a volume."""
    require_filters_for(x, weights)
    outputs, *size, inputs = weights.known_shape
    window = window_over(x, size, stride, dilation, padding)
    first_channel = first_channels(x, weights, groups)

    def at(*indices: Expr) -> tuple[list[Expr], list[Expr]]:
        position, step = indices[: x.rank], indices[x.rank :]
        o = position[-1]
        return window.tap(position, step, first_channel(o) + step[-1]), [o, *step]

    product = SumOfProducts(window.pad(x, zero_code("x", x)), weights, bias, 0, scale, zero_point)
    return product.summed(window.result_shape(x, outputs), (*size, inputs), at)


@operator
def conv2d(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Pair = 1,
    padding: Padding = "valid",
    dilation: Pair = 1,
    groups: int = 1,
    scale: float | None = None,
    zero_point: int | None = None,
) -> Tensor:
    """An NHWC image convolved with weights of outputs x height x width x inputs per group."""
    require_images(x, weights)
    return conv(
        x,
        weights,
        bias,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        scale=scale,
        zero_point=zero_point,
    )


@operator
def depthwise_conv2d(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Pair = 1,
    padding: Padding = "valid",
    dilation: Pair = 1,
    scale: float | None = None,
    zero_point: int | None = None,
) -> Tensor:
    """An NHWC image with each channel convolved alone, by weights of height x width x outputs.

    With m times as many outputs as channels, output `o` reads channel `o // m`.
    """
    require_rank("weights", weights, "height x width x outputs")
    require_rank("x", x, "batch x height x width x channels")
    height, width, outputs = weights.known_shape
    window = window_over(x, (height, width), stride, dilation, padding)
    channels = known(x.shape[3])
    require(
        outputs and channels and outputs % channels == 0,
        f"weights of shape {weights.shape} do not fit {channels} channels",
    )

    def at(n: Expr, y: Expr, u: Expr, o: Expr, *step: Expr) -> tuple[list[Expr], list[Expr]]:
        return window.tap((n, y, u), step, o // (outputs // channels)), [*step, o]

    product = SumOfProducts(window.pad(x, zero_code("x", x)), weights, bias, 2, scale, zero_point)
    return product.summed(window.result_shape(x, outputs), (height, width), at)


@operator
def locally_connected(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Pair = 1,
    padding: Padding = "valid",
    dilation: Pair = 1,
    scale: float | None = None,
    zero_point: int | None = None,
) -> Tensor:
    """`conv2d` with filters of its own for each row and column of the result, and a shared bias."""
    require_rank("weights", weights, "rows x columns x outputs x height x width x inputs")
    require_rank("x", x, "batch x height x width x channels")
    rows, columns, outputs, height, width, inputs = weights.known_shape
    window = window_over(x, (height, width), stride, dilation, padding)
    require(
        (rows, columns, inputs) == (*window.counts, x.shape[3]),
        f"weights of shape {weights.shape} do not fit {window.counts} windows of {x.shape}",
    )

    def at(n: Expr, y: Expr, u: Expr, o: Expr, *step: Expr) -> tuple[list[Expr], list[Expr]]:
        return window.tap((n, y, u), step, step[-1]), [y, u, o, *step]

    product = SumOfProducts(window.pad(x, zero_code("x", x)), weights, bias, 2, scale, zero_point)
    return product.summed(window.result_shape(x, outputs), (height, width, inputs), at)
