"""Convolution and pooling. ONNX puts channels first, so each is wrapped in two transposes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from foveal.core.errors import UnsupportedError
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.arguments import require
from foveal.ops.nn import convolution, movement, pooling

converts = Converters()

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
_PADDINGS = {"VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


class _Layout:
    """Between tensors with one or two spatial axes and NHWC images. A signal is a single row."""

    def __init__(self, x: Value) -> None:
        require(x.rank >= 3, f"x must have a batch, channels and positions, not {x.shape}")
        if x.rank > 4:
            raise UnsupportedError(f"{x.rank - 2} spatial axes are not implemented")
        self._count = x.rank - 2

    def channels_last(self, x: Value) -> Value:
        moved = apply(movement.transpose, x, (0, *range(2, 2 + self._count), 1))
        return moved if self._count == 2 else idioms.unsqueeze(moved, [1])

    def channels_first(self, image: Value) -> Value:
        x = image if self._count == 2 else idioms.squeeze(image, [1])
        return apply(movement.transpose, x, (0, 1 + self._count, *range(1, 1 + self._count)))

    def pair(self, name: str, values: Sequence[int], default: int = 1) -> tuple[int, ...]:
        require(len(values) in (0, self._count), f"{name} {values} must cover {self._count} axes")
        return (default, default, *values)[-2:]

    def travel(
        self,
        auto_pad: AutoPad,
        pads: Sequence[int],
        strides: Sequence[int],
        dilations: Sequence[int],
    ) -> dict[str, Any]:
        require(auto_pad == "NOTSET" or not any(pads), f"pads cannot go with auto_pad={auto_pad}")
        require(len(pads) in (0, 2 * self._count), f"pads {pads} must cover {self._count} axes")
        before = self.pair("pads", pads[: self._count], default=0)
        after = self.pair("pads", pads[self._count :], default=0)
        return {
            "padding": _PADDINGS.get(auto_pad, tuple(zip(before, after, strict=True))),
            "stride": self.pair("strides", strides),
            "dilation": self.pair("dilations", dilations),
        }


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
    require(
        tuple(kernel_shape) in ((), weights.shape[2:]),
        f"kernel_shape {kernel_shape} does not match weights of {weights.shape}",
    )
    layout = _Layout(x)
    image, filters = layout.channels_last(x), layout.channels_last(weights)
    travel = layout.travel(auto_pad, pads, strides, dilations)
    if group == x.shape[1] > 1 and weights.shape[1] == 1:
        filters = apply(movement.transpose, idioms.squeeze(filters, [3]), (1, 2, 0))
        result = apply(convolution.depthwise_conv2d, image, filters, bias, **travel)
    else:
        result = apply(convolution.conv2d, image, filters, bias, groups=group, **travel)
    return layout.channels_first(result)


@converts("MaxPool")
def max_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    storage_order: int = 0,
    strides: Sequence[int] = (),
    output_count: Literal[1],
) -> Value:
    """`storage_order` concerns only the second output, of indices."""
    layout = _Layout(x)
    result = apply(
        pooling.max_pool,
        layout.channels_last(x),
        layout.pair("kernel_shape", kernel_shape),
        ceil_mode=_rounds_up(ceil_mode, auto_pad),
        **layout.travel(auto_pad, pads, strides, dilations),
    )
    return layout.channels_first(result)


@converts("AveragePool")
def average_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    layout = _Layout(x)
    result = apply(
        pooling.average_pool,
        layout.channels_last(x),
        layout.pair("kernel_shape", kernel_shape),
        ceil_mode=_rounds_up(ceil_mode, auto_pad),
        count_padding=bool(count_include_pad),
        **layout.travel(auto_pad, pads, strides, dilations),
    )
    return layout.channels_first(result)


def _rounds_up(ceil_mode: int, auto_pad: AutoPad) -> bool:
    """With `auto_pad`, the specification's sizes are the same in both modes."""
    return bool(ceil_mode) and auto_pad == "NOTSET"
