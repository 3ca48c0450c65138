"""Spectra, and the complex tensors that hold them.

A complex64 tensor is held as float32 with one more axis, last: the real part and the imaginary.
"""

from __future__ import annotations

from typing import Any

from foveal.formats import idioms
from foveal.formats.converters import Build, Converters
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.arguments import require
from foveal.ops.nn.fourier import fourier_transform, magnitude

converts = Converters()

PARTWISE = frozenset({"EXPAND_DIMS", "RESHAPE", "SLICE", "SQUEEZE", "STRIDED_SLICE", "TRANSPOSE"})
"""The operators that move the elements of their first input, be those real or complex."""

TAKES_COMPLEX = frozenset({"COMPLEX_ABS", "IMAG", "REAL"})
GIVES_COMPLEX = frozenset({"RFFT2D"})


def _parts(z: Value) -> list[Value]:
    return [idioms.squeeze(part, [-1]) for part in idioms.split(z, -1, [1, 1])]


def partwise(convert: Build) -> Build:
    """The complex form of a converter in `PARTWISE`, which moves each part by itself."""

    def convert_parts(z: Value, *others: Value | None, **named: Any) -> Value:
        moved: list[Any] = [convert(part, *others, **named) for part in _parts(z)]
        return idioms.stack(moved, -1)

    return convert_parts


converts.add(
    {
        "COMPLEX_ABS": lambda z: apply(magnitude, z),
        "IMAG": lambda z: _parts(z)[1],
        "REAL": lambda z: _parts(z)[0],
    }
)


@converts("RFFT2D")
def rfft2d(x: Value, fft_length: Value) -> Value:
    """The transform of the last two axes, each cut or filled up with zeros to its length."""
    require(x.rank >= 2, f"its input must have at least two axes, not {x.shape}")
    require(fft_length.shape == (2,), f"fft_length must be two numbers, not {fft_length.type}")
    height, width = idioms.integer_list("fft_length", fft_length)
    rows = apply(fourier_transform, idioms.unsqueeze(x, [-1]), -2, width, one_sided=True)
    return apply(fourier_transform, rows, -3, height)
