"""The table of matrix instructions, for CPUs and GPUs alike.

A row is one machine instruction that computes `c += a @ b`. Templates pick rows by their types and
shapes, and back ends by their features. It is plain data, so a warm start reads it without the IR.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Container
from typing import NamedTuple, TypeAlias

from foveal.core.dtypes import FLOAT16, FLOAT32, INT8, INT16, INT32, UINT8, DType

Modes: TypeAlias = tuple[tuple[int, int], ...]
"""The extent and the stride of each digit of a number, the most significant first."""


class Layout(NamedTuple):
    """Which elements of a row-major matrix each thread holds, and in what order, as in CuTe.

    A thread is a lane of a CPU's vector, or a work-item of a GPU's subgroup.
    """

    threads: Modes = ()
    values: Modes = ()

    @property
    def offsets(self) -> list[list[int]]:
        """For each thread, the offsets in the matrix of the elements that it holds."""
        values = _offsets(self.values)
        return [[first + each for each in values] for first in _offsets(self.threads)]


def _offsets(modes: Modes) -> list[int]:
    digits = (range(0, extent * stride, stride) for extent, stride in modes)
    return list(map(sum, itertools.product(*digits)))


class MatrixInstruction(NamedTuple):
    """One row: `c[rows, columns] += a[rows, depth] @ b[columns, depth].T`."""

    name: str
    """The IR's operation, or for a subgroup its effect. Rows that compute alike share it."""
    mnemonic: str
    feature: str
    """What it requires: one of LLVM's features, or an OpenCL extension. Empty for nothing."""
    shape: tuple[int, int, int]
    """The rows, the columns and the depth."""
    left: DType
    right: DType
    sums: DType
    layouts: tuple[Layout, Layout, Layout]
    """Those of `a`, `b` and `c`."""
    left_bits: int
    """How many low bits of an element of `a` may be set. Beyond that the sum could saturate."""

    @property
    def depth(self) -> int:
        """How many products are added to each element of `c`."""
        return self.shape[2]

    @property
    def subgroup(self) -> tuple[int, ...]:
        """The grid of threads that multiply together. It has no axes if each works alone."""
        return tuple(extent for extent, _ in self.layouts[2].threads)

    @property
    def is_dot_product(self) -> bool:
        """Whether one thread multiplies the narrow integers in two words."""
        return self.sums is INT32 and math.prod(self.shape[:2]) == 1


def _dot(
    mnemonic: str, feature: str, left: DType, right: DType, left_bits: int | None = None
) -> MatrixInstruction:
    depth = INT32.size // left.size
    word = Layout(values=((depth, 1),))
    name = f"dot_{f'uint{left_bits}' if left_bits else left}_{right}"
    types, layouts = (left, right, INT32), (word, word, Layout())
    return MatrixInstruction(
        name, mnemonic, feature, (1, 1, depth), *types, layouts, left_bits or left.bits
    )


def _mma_sync(operands: DType, sums: DType) -> MatrixInstruction:
    """The thread in row g and column t holds words t and t + 4 of rows g and g + 8 of `a`."""
    width = INT32.size // operands.size
    depth = 8 * width
    threads, halves, word = ((8, depth), (4, width)), (2, depth // 2), (width, 1)
    a, b = Layout(threads, (halves, (2, 8 * depth), word)), Layout(threads, (halves, word))
    c = Layout(((8, 8), (4, 2)), ((2, 64), (2, 1)))
    name, mnemonic = f"matrix_product_{operands}", f"mma.sync.aligned.m16n8k{depth}"
    shape, types = (16, 8, depth), (operands, operands, sums)
    return MatrixInstruction(name, mnemonic, NVIDIA, shape, *types, (a, b, c), operands.bits)


NVIDIA = "cl_nv_device_attribute_query"

_SCALARS = Layout(), Layout(), Layout()

FMA = MatrixInstruction("fma", "fma", "", (1, 1, 1), FLOAT32, FLOAT32, FLOAT32, _SCALARS, 32)
KHRONOS_DOT = _dot("dot_4x8packed_ss_int", "cl_khr_integer_dot_product", INT8, INT8)
MALI_DOT = _dot("arm_dot", "cl_arm_integer_dot_product_int8", INT8, INT8)
DP4A = _dot("dp4a.s32.s32", NVIDIA, INT8, INT8)
MMA_SYNC = {FLOAT16: _mma_sync(FLOAT16, FLOAT32), INT8: _mma_sync(INT8, INT32)}
"""NVIDIA's subgroup products, by the type of their operands."""

MATRIX_INSTRUCTIONS = (
    *MMA_SYNC.values(),
    _dot("vpdpbusd", "avx512vnni", UINT8, INT8),
    _dot("vpdpbusd", "avxvnni", UINT8, INT8),
    _dot("sdot", "dotprod", INT8, INT8),
    _dot("smull, sadalp", "neon", INT8, INT8),
    KHRONOS_DOT,
    MALI_DOT,
    DP4A,
    _dot("vpmaddubsw, vpmaddwd", "avx2", UINT8, INT8, left_bits=4),
    _dot("pmaddwd", "sse2", INT16, INT16),
    FMA,
)
"""Every row, the fastest first among those that one machine may have."""


def instructions_with(features: Container[str]) -> list[MatrixInstruction]:
    """The rows that a machine with these features has, the fastest first."""
    return [row for row in MATRIX_INSTRUCTIONS if not row.feature or row.feature in features]
