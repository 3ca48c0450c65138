"""Resizing, sampling, and moving elements between space and channels."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.onnx.windows import SpatialAxes, channels_to_end, channels_to_front
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.graph.shapes.arithmetic import floats_in
from foveal.ir.shapes import certainly_equal, is_symbolic, simplified
from foveal.ir.shapes.floats import Float32
from foveal.ops.arguments import counted_from_front, require
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import blocks, coordinates, movement, resizing, sampling
from foveal.ops.nn.coordinates import Ratio, Sampling

converts = Converters()

Coordinates: TypeAlias = Literal[coordinates.Coordinates, "tf_crop_and_resize"]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Interpolation: TypeAlias = Literal["nearest", "linear", "cubic"]
Policy: TypeAlias = Literal["stretch", "not_larger", "not_smaller"]
Target: TypeAlias = tuple[int, Ratio | Float32]
"""An axis's new extent, and the step between results in elements of the input, or if that follows
from a symbolic scale, the scale."""

_ONE = Float32.nearest(1)


def _numbers(name: str, given: Value | Sequence[float] | None) -> list[float]:
    if isinstance(given, Value):
        return list(map(float, idioms.contents(name, given).flat)) if given.type.size else []
    return list(given or ())


def _scales(given: Value | Sequence[float] | None, *, may_be_symbolic: bool) -> list[Float32]:
    """The scales as positive float32 numbers, which may be computed from symbolic sizes."""
    if may_be_symbolic and isinstance(given, Value) and (scales := floats_in(given)):
        require(all(each.bits > 0 for each in scales), "scales must be positive")
        return scales
    numbers = _numbers("scales", given)
    require(all(0 < each < 2**31 for each in numbers), f"scales {numbers} must be positive")
    return list(map(Float32.nearest, numbers))


def _by_scales(extents: Sequence[int], scales: Sequence[Float32]) -> list[Target]:
    """The target of each axis, from its scale."""
    require(len(scales) == len(extents), f"{len(scales)} scales must cover {len(extents)} axes")
    return [
        (
            coordinates.scaled_extent(extent, scale),
            scale if is_symbolic([simplified(scale.bits)]) else _step_for(scale),
        )
        for extent, scale in zip(extents, scales, strict=True)
    ]


def _step_for(scale: Float32) -> Ratio:
    """The reciprocal of a scale, as an exact ratio."""
    return float(scale).as_integer_ratio()[::-1]


def _by_sizes(extents: Sequence[int], sizes: Sequence[int], policy: Policy) -> list[Target]:
    """The target of each axis, from its size and the policy on aspect ratios."""
    require(len(sizes) == len(extents), f"sizes {sizes} must cover {len(extents)} axes")
    require(all(0 <= size < 2**31 for size in sizes), f"sizes {sizes} are out of range")
    along = zip(extents, sizes, strict=True)
    steps = [coordinates.ratio(n, size) if size and n else (1, 1) for n, size in along]
    if policy == "stretch":
        return list(zip(sizes, steps, strict=True))
    by_length = functools.cmp_to_key(lambda a, b: a[0] * b[1] - b[0] * a[1])  # type: ignore[index]
    step = (max if policy == "not_larger" else min)(steps, key=by_length)
    return [((2 * extent * step[1] + step[0]) // (2 * step[0]), step) for extent in extents]


def _is_unchanged(extent: int, target: Target, *, is_guarded: bool) -> bool:
    """Whether an axis keeps its size, with a step of 1.

    Unless it `is_guarded`, this overlooks an axis that keeps its size in only some calls.
    """
    count, step = target
    pairs = (step.bits, _ONE.bits) if isinstance(step, Float32) else step, (extent, count)
    return all(a == b if is_guarded else certainly_equal(a, b) for a, b in pairs)


def _resampled(x: Value, samplings: Mapping[int, Sampling], **how: Any) -> Value:
    """`x` resampled along some axes. Untouched channels go last, as for the convolutions around."""
    order = list(range(x.rank))
    if x.rank > 3 and 1 not in samplings:
        order.append(order.pop(1))
    result = apply(
        resizing.resample,
        apply(movement.transpose, x, order),
        [samplings.get(axis) for axis in order],
        **how,
    )
    return apply(movement.transpose, result, np.argsort(order))


@converts("Resize", since=11)
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Policy = "stretch",
    mode: Interpolation = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Value:
    chosen = counted_from_front(axes or range(x.rank), x.rank)
    extents, factors = [x.shape[a] for a in chosen], _scales(scales, may_be_symbolic=not antialias)
    if sizes is not None and sizes.type.size:
        require(not factors, "scales and sizes cannot both be given")
        targets = _by_sizes(extents, idioms.size_list("sizes", sizes), keep_aspect_ratio_policy)
    else:
        targets = _by_scales(extents, factors)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    region = (crops and _numbers("roi", roi)) or [0.0] * len(chosen) + [1.0] * len(chosen)
    require(len(region) == 2 * len(chosen), f"roi {region} must cover {len(chosen)} axes")
    rule, samplings = coordinate_transformation_mode, {}
    for number, (axis, target) in enumerate(zip(chosen, targets, strict=True)):
        extent, (start, end) = x.shape[axis], region[number :: len(chosen)]
        # A batch is seldom resized, and this one rule would shift an axis that keeps its size.
        is_guarded = axis == 0 or rule == "tf_half_pixel_for_nn"
        if (start, end) == (0, 1) and _is_unchanged(extent, target, is_guarded=is_guarded):
            continue
        count, step = target
        if crops:
            stretch = step if antialias and isinstance(step, tuple) else (1, 1)
            samplings[axis] = coordinates.region_sampling(count, start, end, stretch)
        else:
            samplings[axis] = coordinates.sampling(
                rule, extent, count, step, bool(antialias), is_nearest=mode == "nearest"
            )
    return _resampled(
        x,
        samplings,
        interpolation=mode,
        rounding=nearest_mode,
        cubic_slope=cubic_coeff_a,
        exclude_outside=bool(exclude_outside),
        fill=extrapolation_value if crops else None,
    )


@converts("Upsample")
@converts("Resize")
def upsample(
    x: Value, scales: Value | Sequence[float], *, mode: Interpolation = "nearest"
) -> Value:
    """The resize before opset 11.

    The nearest element is the one before when an axis grows, and the one after otherwise.
    """
    factors, is_nearest = _scales(scales, may_be_symbolic=True), mode == "nearest"
    by_rounding: dict[Rounding, dict[int, Sampling]] = {"ceil": {}, "floor": {}}
    for axis, target in enumerate(_by_scales(x.shape, factors)):
        if not _is_unchanged(extent := x.shape[axis], target, is_guarded=axis == 0):
            shrinks = is_nearest and factors[axis].bits < _ONE.bits
            along = coordinates.sampling("asymmetric", extent, *target, is_nearest=is_nearest)
            by_rounding["ceil" if shrinks else "floor"][axis] = along
    for rounding, samplings in by_rounding.items():
        if samplings:
            x = _resampled(x, samplings, interpolation=mode, rounding=rounding)
    return x


def _on_channels_last(operator: AnyOperator, x: Value, *args: Any, **kwargs: Any) -> Value:
    """An operator on images with channels last, applied to `x` with channels first."""
    require(x.rank >= 4, f"x must have a batch, channels, rows and columns, not {x.shape}")
    spatial = SpatialAxes(x.rank)
    return spatial.channels_first(apply(operator, spatial.channels_last(x), *args, **kwargs))


@converts("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    return _on_channels_last(blocks.depth_to_space, x, blocksize, channel_major=mode == "CRD")


@converts("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    return _on_channels_last(blocks.space_to_depth, x, blocksize, channel_major=mode == "CRD")


@converts("MaxRoiPool")
def max_roi_pool(
    x: Value, rois: Value, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Value:
    return _on_channels_last(sampling.roi_pool, x, rois, pooled_shape, spatial_scale=spatial_scale)


@converts("RoiAlign", since=16)
def roi_align(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max", "AVG", "MAX"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    return _on_channels_last(
        sampling.roi_align,
        x,
        rois,
        batch_indices,
        (output_height, output_width),
        spatial_scale=spatial_scale,
        samples=sampling_ratio,
        mode="average" if mode.lower() == "avg" else "max",
        aligned=coordinate_transformation_mode == "half_pixel",
    )


converts("RoiAlign")(
    functools.partial(roi_align, coordinate_transformation_mode="output_half_pixel")
)


@converts("com.microsoft.GridSample")
@converts("GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Value:
    result = apply(
        sampling.grid_sample,
        channels_to_end(x),
        grid,
        interpolation=mode.removeprefix("bi"),
        padding=padding_mode,
        align_corners=bool(align_corners),
    )
    return channels_to_front(result)
