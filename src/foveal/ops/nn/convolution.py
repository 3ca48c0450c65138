"""Convolutions. Like every network format, they correlate: the weights are not flipped."""

from __future__ import annotations

from foveal.ir.expr import Expr
from foveal.ir.index import known
from foveal.ir.tensor import Tensor
from foveal.ops.arguments import Pair, integer, require, require_rank
from foveal.ops.codes import zero_code
from foveal.ops.definition import operator
from foveal.ops.nn.products import Product
from foveal.ops.nn.windows import Padding, window_over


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
    """Convolves an NHWC image with weights of outputs x height x width x inputs per group."""
    require_rank("weights", weights, "outputs x height x width x inputs")
    outputs, height, width, inputs = weights.known_shape
    window = window_over(x, (height, width), stride, dilation, padding)
    groups = integer("groups", groups, least=1)
    require(
        x.shape[3] == inputs * groups and outputs and outputs % groups == 0,
        f"weights of shape {weights.shape} in {groups} groups do not fit {x.shape[3]} channels",
    )

    def at(n: Expr, y: Expr, u: Expr, o: Expr, *step: Expr) -> tuple[list[Expr], list[Expr]]:
        dy, du, c = step
        first_channel = o // (outputs // groups) * inputs
        return [n, *window.tap(y, u, dy, du), first_channel + c], [o, *step]

    product = Product(window.pad(x, zero_code("x", x)), weights, bias, 0, scale, zero_point)
    return product.summed((x.shape[0], *window.counts, outputs), (height, width, inputs), at)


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
    """Convolves each channel of an NHWC image alone, with weights of height x width x outputs.

    With m times as many outputs as channels, output `o` reads channel `o // m`.
    """
    require_rank("weights", weights, "height x width x outputs")
    height, width, outputs = weights.known_shape
    window = window_over(x, (height, width), stride, dilation, padding)
    channels = known(x.shape[3])
    require(
        outputs and channels and outputs % channels == 0,
        f"weights of shape {weights.shape} do not fit {channels} channels",
    )

    def at(n: Expr, y: Expr, u: Expr, o: Expr, *step: Expr) -> tuple[list[Expr], list[Expr]]:
        return [n, *window.tap(y, u, *step), o // (outputs // channels)], [*step, o]

    product = Product(window.pad(x, zero_code("x", x)), weights, bias, 2, scale, zero_point)
    return product.summed((x.shape[0], *window.counts, outputs), (height, width), at)
