"""ONNX Runtime's operators on weights of a few bits, with a scale for each block."""

from __future__ import annotations

from typing import Literal

import numpy as np

from foveal.core.dtypes import UINT8
from foveal.core.errors import UnsupportedError
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.packed_codes import has_four_bits, leading
from foveal.graph.build import apply, make_node
from foveal.graph.graph import Value, constant
from foveal.ops.arguments import counted_from_front, require
from foveal.ops.nn import matrix, movement, storage

converts = Converters()

_INT8_ACCURACY = 4
"""The `accuracy_level` that asks for int8 activations. Any other is computed in float32."""

_SMALLEST_BLOCK = 16


@converts("com.microsoft.MatMulNBits")
def matmul_n_bits(
    x: Value,
    packed: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,  # noqa: N803
    N: int,  # noqa: N803
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: Literal[0, 1, 2, 3, 4] = 0,
) -> Value:
    if g_idx:
        raise UnsupportedError("g_idx")
    _require_block_size(block_size)
    require(K > 0 and N > 0, f"K and N must be positive, not {K} and {N}")
    require(x.dtype.is_float and scales.dtype.is_float, "its input and scales must be floats")
    require(x.shape[-1:] == (K,), f"its input of shape {x.shape} does not end in K={K}")
    blocks = -(-K // block_size)
    codes = idioms.reshape(_unpacked(packed, bits), (N, blocks * block_size))
    scales = idioms.reshape(scales, (N, blocks))
    if zero_points is None:
        zero_points = _midpoint(bits, rank=2)
    elif zero_points.dtype.is_float:
        zero_points = idioms.reshape(zero_points, (N, blocks))
    else:
        zero_points = _per_block(idioms.reshape(zero_points, (N, -1)), bits, blocks)

    is_short = block_size <= storage.LONGEST_BLOCK
    if accuracy_level == _INT8_ACCURACY and zero_points.dtype.is_integer and is_short:
        if spare := blocks * block_size - K:
            x = apply(movement.pad, x, [*[(0, 0)] * (x.rank - 1), (0, spare)])
        in_blocks, x_scales = make_node(storage.quantize_blocks, x, block_size).outputs
        operands = idioms.reshape(in_blocks, x.shape), x_scales, codes, scales, zero_points
        return apply(storage.block_scaled_dense, *operands, bias=bias, block_size=block_size)
    real = apply(
        storage.dequantize_blocks,
        leading(codes, K),
        scales,
        zero_points,
        block_shape=(1, block_size),
    )
    return apply(matrix.dense, x, real, bias)


@converts("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    _require_block_size(block_size)
    require(scales.dtype.is_float, f"its scales must be floats, not {scales.dtype}")
    gather_axis, axis = counted_from_front([gather_axis, quantize_axis], data.rank)
    if has_four_bits(data):
        require(bits == 4, f"its data has 4 bits, not {bits}")
    else:
        is_by_rows = (gather_axis, axis) == (0, data.rank - 1)
        require(is_by_rows, "bytes must be gathered along the first axis, in blocks along the last")
        data = _unpacked(data, bits)
        blocks = -(-data.shape[-1] // block_size)
        zero_points = (
            _per_block(zero_points, bits, blocks) if zero_points else _midpoint(bits, data.rank)
        )
    block_shape = [block_size if each == axis else 1 for each in range(data.rank)]
    real = apply(storage.dequantize_blocks, data, scales, zero_points, block_shape=block_shape)
    return idioms.gather(real, indices, gather_axis)


def _require_block_size(size: int) -> None:
    is_valid = size >= _SMALLEST_BLOCK and size.bit_count() == 1
    require(is_valid, f"block_size must be a power of two from {_SMALLEST_BLOCK}, not {size}")


def _unpacked(packed: Value, bits: int) -> Value:
    require(packed.dtype is UINT8, f"packed codes must be uint8, not {packed.dtype}")
    return packed if bits == UINT8.bits else apply(storage.unpack, packed, bits)


def _per_block(packed: Value, bits: int, blocks: int) -> Value:
    """Packed zero points, each row of which fills whole bytes."""
    size = -(-blocks * bits // UINT8.bits)
    require(packed.shape[-1:] == (size,), f"a row's {blocks} zero points must take {size} bytes")
    return leading(_unpacked(packed, bits), blocks)


def _midpoint(bits: int, rank: int) -> Value:
    """The zero point of unsigned codes that state none."""
    return constant(np.full((1,) * rank, 1 << bits - 1, np.uint8))
