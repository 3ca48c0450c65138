"""What every vision operator needs: checks of images, and arithmetic on their samples.

Integer samples are computed in int32. The compiler knows each value's range, and uses narrower
instructions wherever they give the same result.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

from foveal.core.dtypes import FLOAT32, INT16, INT32, UINT8, UINT16, DType, DTypeLike, as_dtype
from foveal.core.errors import InputError
from foveal.ir.arithmetic import cast, clamp, equal, is_nan, minimum, round_half_even, select
from foveal.ir.expr import Expr, Extent
from foveal.ir.tensor import Stage, stage
from foveal.ops.arguments import one_of, require
from foveal.ops.roles import Image

SAMPLE_TYPES = (UINT8, INT16, UINT16, FLOAT32)
ARITHMETIC_TYPES = (*SAMPLE_TYPES, INT32)
"""The sample types and int32, which large filters give."""

Overflow: TypeAlias = str
"""What becomes of a value that its type cannot hold: "saturate" or "wrap"."""

Rounding: TypeAlias = str
"""How a result becomes an integer: "nearest" or "down"."""


def _listed(choices: Collection[object]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last


def require_image(
    name: str,
    image: Image,
    dtypes: Collection[DType] = SAMPLE_TYPES,
    channels: Collection[int] | None = None,
) -> None:
    """Raises unless `image` is a plain, non-empty image of these types and channel counts.

    An image without a channel axis counts as having one channel.
    """
    require(
        image.rank in (2, 3) and 0 not in image.shape,
        f"{name} must be an image of height x width, or height x width x channels, "
        f"but its shape is {image.shape}",
    )
    require(not image.quantization, f"{name} must be a plain array, not Quantized")
    require(image.dtype in dtypes, f"{name} must be {_listed(dtypes)}, not {image.dtype}")
    if channels is not None:
        require(
            channel_count(image) in channels,
            f"{name} must have {_listed(channels)} channel(s), but its shape is {image.shape}",
        )


def require_same_shape(**images: Image) -> None:
    (first_name, first), *others = images.items()
    for name, other in others:
        require(
            other.shape == first.shape,
            f"{name} must have the shape of {first_name}, {first.shape}, not {other.shape}",
        )


def channel_count(image: Image) -> int:
    return image.known_extent(2) if image.rank == 3 else 1


def only_plane(x: Image) -> Image:
    """An image of one channel, without its channel axis if it has one."""
    return x if x.rank == 2 else stage(x.shape[:2], lambda y, u: x[y, u, 0])


def result_type(
    dtype: DTypeLike | None, default: DType, choices: Collection[DType] = SAMPLE_TYPES
) -> DType:
    """The type that a `dtype=` argument asks for, or `default` if it is `None`."""
    if dtype is None:
        return default
    try:
        if (chosen := as_dtype(dtype)) in choices:
            return chosen
    except InputError:
        pass
    raise InputError(f"dtype must be {_listed(choices)}, not {dtype!r}")


def resized_like(
    image: Image, height: Extent, width: Extent, element: Callable[..., Expr]
) -> Stage:
    """An image with the channels of another. `element` takes y, x and, if there is one, c."""
    return stage((height, width, *image.shape[2:]), element)


def pick(index: Expr, values: Sequence[Expr]) -> Expr:
    """`values[index]`. The choice folds away once the compiler unrolls the channels."""
    chosen = values[0]
    for place, value in enumerate(values[1:], 1):
        chosen = select(equal(index, place), value, chosen)
    return chosen


def widen(sample: Expr) -> Expr:
    """The sample as int32, unless it is a float."""
    return sample if sample.dtype.is_float else cast(sample, INT32)


def convert(
    value: Expr, dtype: DType, overflow: Overflow = "saturate", *, may_be_nan: bool = True
) -> Expr:
    """`value` as a sample of `dtype`. Floats round half to even, and NaN becomes zero."""
    wraps = one_of("overflow", overflow, ("saturate", "wrap")) == "wrap"
    if dtype.is_float:
        return cast(value, dtype)
    low, high = (INT32 if wraps else dtype).limits
    if not value.dtype.is_float:
        low, high = max(low, value.dtype.limits[0]), min(high, value.dtype.limits[1])
        return cast(value if wraps else clamp(value, low, high), dtype)
    if may_be_nan and low < 0:
        value = select(is_nan(value), 0, value)
    largest_float_in_int32 = 2**31 - 128
    # NaN fails the test, so for an unsigned type one instruction disposes of it too.
    bounded = minimum(select(value > low, value, low), min(high, largest_float_in_int32))
    whole = cast(round_half_even(bounded), INT32)
    return cast(select(value >= 2**31, high, whole) if dtype is INT32 else whole, dtype)


def truncates(rounding: Rounding) -> bool:
    """Whether a `rounding=` argument, which this checks, is "down"."""
    return one_of("rounding", rounding, ("nearest", "down")) == "down"


def divide_rounded(total: Expr, divisor: int) -> Expr:
    """`total / divisor`. An integer is rounded half up."""
    if total.dtype.is_float:
        return total / divisor
    total = total + divisor // 2
    is_power_of_two = divisor & (divisor - 1) == 0
    return total >> divisor.bit_length() - 1 if is_power_of_two else total // divisor
