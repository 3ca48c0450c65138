"""Convolutions. ONNX puts channels first, so each is wrapped in two transposes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from foveal.core.errors import UnsupportedError
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.arguments import require
from foveal.ops.nn import convolution, movement, sampling, transposed
from foveal.ops.nn.windows import padding_widths

converts = Converters()

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
_PADDINGS = {"VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


def channels_to_end(x: Value) -> Value:
    return apply(movement.transpose, x, (0, *range(2, x.rank), 1))


def channels_to_front(x: Value) -> Value:
    return apply(movement.transpose, x, (0, x.rank - 1, *range(1, x.rank - 1)))


class SpatialAxes:
    """The spatial axes of an ONNX tensor, and the way to and from Foveal's channels-last form.

    A signal, which has one spatial axis, becomes an image of one row.
    """

    def __init__(self, rank: int) -> None:
        require(rank >= 3, f"x must have a batch, channels and positions, not {rank} axes")
        self._count = rank - 2

    def channels_last(self, x: Value) -> Value:
        moved = apply(movement.transpose, x, (0, *range(2, 2 + self._count), 1))
        return moved if self._count > 1 else idioms.unsqueeze(moved, [1])

    def channels_first(self, image: Value) -> Value:
        x = image if self._count > 1 else idioms.squeeze(image, [1])
        return apply(movement.transpose, x, (0, 1 + self._count, *range(1, 1 + self._count)))

    def per_axis(self, name: str, values: Sequence[int], default: int = 1) -> tuple[int, ...]:
        """An attribute with an entry for each spatial axis of the channels-last form."""
        require(len(values) in (0, self._count), f"{name} {values} must cover {self._count} axes")
        return (default,) * (max(self._count, 2) - len(values)) + tuple(values)

    def window_arguments(
        self,
        auto_pad: AutoPad,
        pads: Sequence[int],
        strides: Sequence[int],
        dilations: Sequence[int],
    ) -> dict[str, Any]:
        """The `padding`, `stride` and `dilation` of an operator, from ONNX's attributes."""
        require(auto_pad == "NOTSET" or not any(pads), f"pads cannot go with auto_pad={auto_pad}")
        require(len(pads) in (0, 2 * self._count), f"pads {pads} must cover {self._count} axes")
        before = self.per_axis("pads", pads[: self._count], default=0)
        after = self.per_axis("pads", pads[self._count :], default=0)
        return {
            "padding": _PADDINGS.get(auto_pad, tuple(zip(before, after, strict=True))),
            "stride": self.per_axis("strides", strides),
            "dilation": self.per_axis("dilations", dilations),
        }


@dataclass(frozen=True)
class Convolution:
    """The attributes that `Conv` shares with its quantized and fused forms."""

    auto_pad: AutoPad
    dilations: Sequence[int]
    group: int
    kernel_shape: Sequence[int]
    pads: Sequence[int]
    strides: Sequence[int]

    def window_arguments(self, spatial: SpatialAxes) -> dict[str, Any]:
        return spatial.window_arguments(self.auto_pad, self.pads, self.strides, self.dilations)

    def __call__(self, x: Value, weights: Value, bias: Value | None = None) -> Value:
        """The convolution of `x`, with channels first on both sides."""
        _require_kernel_shape(self.kernel_shape, weights)
        spatial, group = SpatialAxes(x.rank), self.group
        image, filters = spatial.channels_last(x), spatial.channels_last(weights)
        sliding = self.window_arguments(spatial)
        if image.rank > 4:
            result = apply(convolution.conv, image, filters, bias, groups=group, **sliding)
        elif group == x.shape[1] > 1 and weights.shape[1] == 1:
            filters = apply(movement.transpose, idioms.squeeze(filters, [3]), (1, 2, 0))
            result = apply(convolution.depthwise_conv2d, image, filters, bias, **sliding)
        else:
            result = apply(convolution.conv2d, image, filters, bias, groups=group, **sliding)
        return spatial.channels_first(result)


@converts("Conv")
def conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    return Convolution(auto_pad, dilations, group, kernel_shape, pads, strides)(x, weights, bias)


@converts("DeformConv")
def deform_conv(
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    """A deformable convolution: its windows are sampled, and then convolved as rows of taps."""
    _require_kernel_shape(kernel_shape, weights)
    if x.rank == 3:
        raise UnsupportedError("it is not implemented for signals")
    spatial = SpatialAxes(x.rank)
    windows = apply(
        sampling.deformed_windows,
        *(each and spatial.channels_last(each) for each in (x, offsets, mask)),
        size=spatial.per_axis("kernel_shape", weights.shape[2:]),
        groups=offset_group,
        **spatial.window_arguments("NOTSET", pads, strides, dilations),
    )
    batch, *extents, taps, _, _ = windows.shape
    rows = idioms.reshape(windows, (batch, math.prod(extents), taps, x.shape[1]))
    outputs, inputs = weights.shape[:2]
    filters = idioms.reshape(spatial.channels_last(weights), (outputs, 1, taps, inputs))
    sums = apply(convolution.conv2d, rows, filters, bias, groups=group)
    return spatial.channels_first(idioms.reshape(sums, (batch, *extents, outputs)))


def _require_kernel_shape(kernel_shape: Sequence[int], weights: Value) -> None:
    require(
        tuple(kernel_shape) in ((), weights.shape[2:]),
        f"kernel_shape {kernel_shape} does not match weights of {weights.shape}",
    )


@converts("ConvTranspose")
def conv_transpose(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    _require_kernel_shape(kernel_shape, weights)
    spatial = SpatialAxes(x.rank)
    image, filters = spatial.channels_last(x), spatial.channels_last(_outputs_first(weights, group))
    sliding = spatial.window_arguments(auto_pad, pads, strides, dilations)
    extra = spatial.per_axis("output_padding", output_padding, default=0)
    if output_shape:
        wanted = spatial.per_axis("output_shape", output_shape[2 - x.rank :])
        full = transposed.full_extents(
            image.shape[1:-1], filters.shape[1:-1], sliding["stride"], sliding["dilation"]
        )
        totals = [n + more - kept for n, more, kept in zip(full, extra, wanted, strict=True)]
        halves = padding_widths("same" if auto_pad == "SAME_UPPER" else "same_lower", totals)
        # A result that is larger than the full one grows at its end.
        sliding["padding"] = [
            ends if total >= 0 else (0, total) for ends, total in zip(halves, totals, strict=True)
        ]
    result = apply(
        transposed.conv_transpose,
        image,
        filters,
        bias,
        output_padding=extra,
        groups=group,
        **sliding,
    )
    return spatial.channels_first(result)


def _outputs_first(weights: Value, groups: int) -> Value:
    """Weights as outputs x inputs per group, from inputs x outputs per group."""
    require(
        weights.rank >= 3 and groups > 0 and weights.shape[0] % groups == 0,
        f"weights of shape {weights.shape} do not make {groups} groups",
    )
    inputs, outputs, *size = weights.shape
    grouped = idioms.reshape(weights, (groups, inputs // groups, outputs, *size))
    swapped = apply(movement.transpose, grouped, (0, 2, 1, *range(3, grouped.rank)))
    return idioms.reshape(swapped, (groups * outputs, inputs // groups, *size))


@converts("Col2Im")
def col2im(
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    """The image that sums the windows in `x`, which is batch x (channels x taps) x windows."""
    extents = idioms.size_list("image_shape", image_shape)
    spatial = SpatialAxes(len(extents) + 2)
    size = spatial.per_axis("block_shape", idioms.integer_list("block_shape", block_shape))
    require(x.rank == 3, f"x must have three axes, not {x.shape}")
    (batch, depth, count), taps = x.shape, math.prod(size)
    require(depth % taps == 0, f"x of shape {x.shape} does not hold windows of {size}")
    planes = idioms.reshape(x, (batch * (depth // taps), taps, count))
    images = apply(
        transposed.sum_windows,
        apply(movement.transpose, planes, (0, 2, 1)),
        size,
        extents=spatial.per_axis("image_shape", extents),
        **spatial.window_arguments("NOTSET", pads, strides, dilations),
    )
    return idioms.reshape(images, (batch, depth // taps, *extents))
