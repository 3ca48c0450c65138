"""Storage types: the operators that decode weights, and products of blockwise quantized operands.

A tensor of 4-bit codes is held as its bytes, and one of bfloat16 as its bits. Their decoders stay
in the graph, and fuse into the products and gathers that read them.
"""

from __future__ import annotations

from collections.abc import Sequence

from foveal.core.dtypes import FLOAT32, INT8, INT32, UINT8, UINT16
from foveal.ir.arithmetic import bitcast, cast, const, equal, is_nan, round_half_even, select
from foveal.ir.bit_fields import field
from foveal.ir.expr import Expr, Extent
from foveal.ir.tensor import Tensor, reduce, stage
from foveal.ops import codes
from foveal.ops.arguments import require
from foveal.ops.definition import operator
from foveal.ops.indexing import pointwise

LONGEST_BLOCK = 2**15
"""The most products of centred 8-bit codes whose sum is sure to fit int32."""


@operator
def unpack(packed: Tensor, bits: int, *, is_signed: bool = False) -> Tensor:
    """The codes of so many bits in each byte along the last axis, the lowest first, as bytes."""
    require(packed.dtype is UINT8 and packed.rank, f"packed codes must be uint8, not {packed}")
    require(bits in (2, 4), f"packed codes must have 2 or 4 bits, not {bits}")
    per_byte, sign = UINT8.bits // bits, 1 << bits - 1

    def element(*position: Expr) -> Expr:
        *outer, last = position
        code = field(packed[(*outer, last // per_byte)], last % per_byte, bits)
        return cast((code ^ sign) - sign, INT8) if is_signed else cast(code, UINT8)

    return stage((*packed.shape[:-1], packed.shape[-1] * per_byte), element)


@operator
def from_bfloat16(bits: Tensor) -> Tensor:
    """The float32 that equals each bfloat16, from its bits as uint16."""
    require(bits.dtype is UINT16, f"the bits of bfloat16 must be uint16, not {bits.dtype}")
    return pointwise(lambda each: bitcast(cast(each, INT32) << UINT16.bits, FLOAT32), bits)


def _require_blocks(name: str, given: Tensor | None, shape: Sequence[Extent]) -> None:
    """Raises unless a parameter has one element for each block, or along any axis just one."""
    if given is not None:
        fits = given.rank == len(shape) and all(
            own in (1, wanted) for own, wanted in zip(given.shape, shape, strict=True)
        )
        require(fits, f"{name} must have shape {tuple(shape)}, not {given.shape}")


def _of_block(parameter: Tensor, block: Sequence[Extent]) -> Expr:
    """A parameter's element for a block. Along an axis of one element, all blocks share it."""
    return parameter[[0 if n == 1 else at for n, at in zip(parameter.shape, block, strict=True)]]


@operator
def dequantize_blocks(
    x: Tensor, scales: Tensor, zero_points: Tensor | None = None, *, block_shape: Sequence[int]
) -> Tensor:
    """`(x - zero_point) * scale` in float32, with a scale and zero point for each block.

    The last block along an axis may be short. Zero points may be floats.
    """
    require(x.dtype.is_integer, f"quantized codes must be integers, not {x.dtype}")
    require(
        len(block_shape) == x.rank and all(size > 0 for size in block_shape),
        f"blocks of {tuple(block_shape)} do not fit shape {x.shape}",
    )
    counts = [(n + size - 1) // size for n, size in zip(x.sizes, block_shape, strict=True)]
    _require_blocks("scales", scales, counts)
    _require_blocks("zero points", zero_points, counts)

    def element(*position: Expr) -> Expr:
        block = [at // size for at, size in zip(position, block_shape, strict=True)]
        code = cast(x[position], INT32)
        if zero_points is not None:
            working = FLOAT32 if zero_points.dtype.is_float else INT32
            code = cast(code, working) - cast(_of_block(zero_points, block), working)
        return cast(code, FLOAT32) * cast(_of_block(scales, block), FLOAT32)

    return stage(x.shape, element)


def _code(quanta: Expr, zero_point: Expr | int = 0) -> Expr:
    """The nearest int8. NaN gives the zero point, and reaches the result through the scale."""
    return codes.round_to_code(select(is_nan(quanta), 0, quanta), zero_point, INT8)


@operator
def quantize_blocks(x: Tensor, block_size: int) -> tuple[Tensor, Tensor]:
    """Symmetric int8 codes of `x`, whose last axis is cut into blocks, and each block's scale.

    The codes have an axis of blocks, and then one within a block.
    """
    require(x.rank and x.shape[-1] % block_size == 0, f"{x.shape} is not in whole blocks")

    def scale(*position: Expr) -> Expr:
        *row, block = position

        def magnitude(k: Expr) -> Expr:
            # As integers, magnitudes keep their order, and NaN is the greatest without a test.
            return bitcast(abs(cast(x[(*row, block * block_size + k)], FLOAT32)), INT32)

        return bitcast(reduce("max", [block_size], magnitude), FLOAT32) / INT8.limits[1]

    scales = stage((*x.shape[:-1], x.shape[-1] // block_size), scale)

    def code(*position: Expr) -> Expr:
        *row, block, k = position
        return _code(cast(x[(*row, block * block_size + k)], FLOAT32) * (1 / scales[position[:-1]]))

    return stage((*scales.shape, block_size), code), scales


@operator
def quantize_rows(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """int8 codes that span each row of `x` and zero, and that row's scale and zero point.

    Rows lie along the last axis, where the parameters have one element.
    """
    require(x.rank, "x must have at least one axis")
    (lowest, highest), rows = INT8.limits, (*x.shape[:-1], 1)

    def extreme(kind: str) -> Tensor:
        def element(*at: Expr) -> Expr:
            zero = const(0, FLOAT32)
            return reduce(kind, x.shape[-1:], lambda k: cast(x[(*at[:-1], k)], FLOAT32), zero)

        return stage(rows, element)

    least, most = extreme("min"), extreme("max")
    gains = pointwise(
        lambda a, b: select(equal(a, b), 1, (highest - lowest) / (b - a)), least, most
    )
    zero_points = pointwise(lambda low, gain: _code(lowest - low * gain), least, gains)

    def code(*position: Expr) -> Expr:
        row: list[Extent] = [*position[:-1], 0]
        quanta = round_half_even(cast(x[position], FLOAT32) * gains[row])
        return _code(quanta + cast(zero_points[row], FLOAT32))

    return stage(x.shape, code), pointwise(lambda gain: 1 / gain, gains), zero_points


@operator
def block_scaled_dense(
    x: Tensor,
    x_scales: Tensor,
    weights: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    x_zero_points: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    block_size: int,
) -> Tensor:
    """`x @ weights.T + bias` in float32, from codes. Each block's products are summed in int32.

    The parameters have an element for each row and block, or one that they share. A row of `x`
    that has a zero point has a single scale.
    """
    require(x.dtype is INT8 and weights.dtype in (INT8, UINT8), "codes must have 8 bits")
    require(weights.rank == 2, f"weights must be a matrix, not {weights.shape}")
    outputs, inputs = weights.shape
    require(x.shape[-1:] == (inputs,), f"x of shape {x.shape} does not end in {inputs} inputs")
    require(0 < block_size <= LONGEST_BLOCK, f"a block must have 1 to {LONGEST_BLOCK} elements")
    require(inputs % block_size == 0, f"{inputs} inputs are not whole blocks of {block_size}")
    require(bias is None or bias.shape == (outputs,), f"bias must have shape {(outputs,)}")
    blocks = inputs // block_size
    _require_blocks("x_scales", x_scales, (*x.shape[:-1], 1 if x_zero_points else blocks))
    _require_blocks("x_zero_points", x_zero_points, (*x.shape[:-1], 1))
    _require_blocks("scales", scales, (outputs, blocks))
    _require_blocks("zero points", zero_points, (outputs, blocks))

    def weight(output: Expr, block: Expr, k: Expr) -> Expr:
        code = cast(weights[output, block * block_size + k], INT32)
        return code - cast(_of_block(zero_points, (output, block)), INT32) if zero_points else code

    def scale(output: Expr, block: Expr) -> Expr:
        return cast(_of_block(scales, (output, block)), FLOAT32)

    def sum_of_weights(output: Expr) -> Expr:
        def of_block(block: Expr) -> Expr:
            total = reduce("add", [block_size], lambda k: weight(output, block, k))
            return cast(total, FLOAT32) * scale(output, block)

        return reduce("add", [blocks], of_block)

    weight_sums = stage((outputs,), sum_of_weights)

    def element(*position: Expr) -> Expr:
        *row, output = position

        def of_block(block: Expr) -> Expr:
            def product(k: Expr) -> Expr:
                return cast(x[(*row, block * block_size + k)], INT32) * weight(output, block, k)

            factor = _of_block(x_scales, (*row, block)) * scale(output, block)
            return cast(reduce("add", [block_size], product), FLOAT32) * factor

        total = reduce("add", [blocks], of_block)
        if x_zero_points:
            offset = cast(_of_block(x_zero_points, (*row, 0)), FLOAT32)
            total -= offset * _of_block(x_scales, (*row, 0)) * weight_sums[output]
        return total + cast(bias[output], FLOAT32) if bias else total

    return stage((*x.shape[:-1], outputs), element)
