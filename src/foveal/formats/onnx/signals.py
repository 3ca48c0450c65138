"""Spectra of signals."""

from __future__ import annotations

from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.arguments import require
from foveal.ops.nn import blocks, elementwise
from foveal.ops.nn.fourier import fourier_transform

converts = Converters()


@converts("DFT")
def dft(
    x: Value,
    dft_length: Value | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    extent = idioms.extent_of(x, axis)
    default = 2 * (extent - 1) if inverse and onesided else extent
    length = idioms.integer("dft_length", dft_length or default)
    return apply(
        fourier_transform, x, axis, length, inverse=bool(inverse), one_sided=bool(onesided)
    )


@converts("DFT", since=20)
def dft_along_an_input(
    x: Value,
    dft_length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    """The form from opset 20, in which the axis is an input."""
    along = idioms.integer("axis", axis or -2)
    return dft(x, dft_length, axis=along, inverse=inverse, onesided=onesided)


@converts("STFT")
def stft(
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    """The spectra of a signal's frames.

    PyTorch exports a real signal without its last axis, and ONNX Runtime takes that.
    """
    signal = idioms.unsqueeze(signal, [2]) if signal.rank == 2 else signal
    require(signal.rank == 3, f"signal must be batch x samples x parts, not {signal.shape}")
    batch, samples, parts = signal.shape
    length = idioms.integer(
        "frame_length", frame_length or (window.type.size if window else samples)
    )
    rows = apply(blocks.im2col, signal, length, stride=idioms.integer("frame_step", frame_step))
    frames = idioms.reshape(rows, (batch, rows.shape[1], length, parts))
    if window:
        frames = apply(elementwise.multiply, frames, idioms.reshape(window, (length, 1)))
    return dft(frames, axis=2, onesided=onesided)
