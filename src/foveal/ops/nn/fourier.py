"""The discrete Fourier transform of any length, by Stockham's form of the fast algorithm.

A complex tensor has a last axis of two: the real part and the imaginary. Sums are in float64, so
that even the faintest bin of a loud signal is right to the precision of its type.
"""

from __future__ import annotations

import math

import numpy as np

from foveal.core.dtypes import FLOAT64, INT64
from foveal.core.limits import require_table
from foveal.ir.arithmetic import cast, equal, minimum, op, select
from foveal.ir.expr import Expr
from foveal.ir.index import ravel, unravel
from foveal.ir.shapes import larger
from foveal.ir.tensor import Tensor, const_tensor, reduce, stage
from foveal.ops.arguments import axis_of, flag, require
from foveal.ops.definition import operator
from foveal.ops.indexing import bounded_index, padded, with_index
from foveal.ops.nn.movement import reshape
from foveal.ops.nn.windows import positive

_LARGEST_COMPOSITE_RADIX = 32
"""The largest radix that is not prime. More costs arithmetic, and less costs kernels."""


def _radix(length: int) -> int:
    """The largest small factor of `length`, or else its least one."""
    candidates = range(_LARGEST_COMPOSITE_RADIX, 1, -1), range(2, math.isqrt(length) + 1)
    return next((n for each in candidates for n in each if length % n == 0), length)


def _rotations(count: int, sign: int) -> Tensor:
    """The real matrices, as row x column x turn, that multiply by each root of unity."""
    require_table(count, 4 * FLOAT64.size)
    angles = np.arange(count) * (sign * math.tau / count)
    cosines, sines = np.cos(angles), np.sin(angles)
    return const_tensor(np.array([[cosines, -sines], [sines, cosines]]))


def _merged(spectra: Tensor, sign: int, wanted: int) -> Tensor:
    """One round of the transform: parts x bins x sequences x lines, with fewer, longer sequences.

    Sequence `j` of `n` is every `n`th sample from the `j`th on. A round turns each bin by its
    twiddle factor, and then takes one matrix product. Bins past those `wanted` may be left out.
    """
    parts, bins, sequences, lines = spectra.sizes
    radix = _radix(sequences)
    fewer, bands = sequences // radix, min(radix, -(-wanted // bins))
    twiddles, butterfly = _rotations(bins * radix, sign), _rotations(radix, sign)

    def turned(part: Expr, member: Expr, k: Expr, sequence: Expr, line: Expr) -> Expr:
        place = k, member * fewer + sequence, line
        if bins == 1:
            return spectra[part, *place]
        real, imaginary = (twiddles[part, n, member * k] * spectra[n, *place] for n in range(2))
        return real + imaginary

    members = stage((parts, radix, bins, fewer, lines), turned)

    def element(part: Expr, band: Expr, *place: Expr) -> Expr:
        def term(source_part: Expr, member: Expr) -> Expr:
            turn = bounded_index(cast(member, INT64) * cast(band, INT64) % radix, 0, radix - 1)
            return butterfly[part, source_part, turn] * members[source_part, member, *place]

        return reduce("add", (parts, radix), term)

    return reshape(stage((2, bands, bins, fewer, lines), element), (2, bands * bins, fewer, lines))


@operator
def fourier_transform(
    x: Tensor, axis: int, length: int, *, inverse: bool = False, one_sided: bool = False
) -> Tensor:
    """The transform along `axis` of `x`, cut or filled up with zeros to `length`.

    The inverse divides by that length. `x` is real if its last axis is of one. With `one_sided` the
    signal is real, and its spectrum has only the bins up to the middle one.
    """
    axis, length = axis_of(x, axis), positive("length", length)
    inverse, one_sided = flag("inverse", inverse), flag("one_sided", one_sided)
    require(x.dtype.is_float, f"x must hold floats, not {x.dtype}")
    require(
        axis < x.rank - 1 and x.shape[-1] in ((1 + inverse,) if one_sided else (1, 2)),
        f"x of shape {x.shape} does not hold the numbers that this transform takes along {axis}",
    )
    extents, parts = list(x.sizes[:-1]), x.known_extent(-1)
    lines, is_mirrored = with_index(extents, axis, 1), one_sided and inverse
    widths = [(0, larger(length - n, 0) if a == axis else 0) for a, n in enumerate(extents)]
    whole = padded(x, [*widths, (0, 0)], 0)

    def sample(part: Expr, _: Expr, n: Expr, line: Expr) -> Expr:
        source = minimum(n, length - n) if is_mirrored else n
        value = cast(whole[*with_index(unravel(line, lines), axis, source), part], FLOAT64)
        return select((source < n) & equal(part, 1), -value, value)

    bins = length // 2 + 1 if one_sided and not inverse else length
    spectra: Tensor = stage((parts, 1, length, math.prod(lines)), sample)
    while spectra.shape[2] != 1:
        spectra = _merged(spectra, 1 if inverse else -1, bins)
    spectra = padded(spectra, [(0, 2 - spectra.known_extent(0)), (0, 0), (0, 0), (0, 0)], 0)

    def element(*position: Expr) -> Expr:
        line = ravel(with_index(position[:-1], axis, 0), lines)
        value = spectra[position[-1], position[axis], 0, line]
        return cast(value / length if inverse else value, x.dtype)

    return stage((*with_index(extents, axis, bins), 2 - is_mirrored), element)


@operator
def magnitude(z: Tensor) -> Tensor:
    """The absolute values of a complex tensor. The squares are float64, so float32's all fit."""
    require(z.dtype.is_float and z.shape[-1:] == (2,), f"z of shape {z.shape} is not complex")

    def element(*position: Expr) -> Expr:
        real, imaginary = (cast(z[*position, part], FLOAT64) for part in range(2))
        return cast(op("sqrt", real * real + imaginary * imaginary), z.dtype)

    return stage(z.sizes[:-1], element)
