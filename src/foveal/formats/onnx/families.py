"""The table of every ONNX converter, gathered from the file of each family."""

from foveal.formats.converters import Converters
from foveal.formats.onnx import (
    attention,
    control,
    conversion,
    detection,
    elementwise,
    fused,
    indexing,
    legacy,
    matrix,
    movement,
    normalization,
    pooling,
    quantized,
    randomness,
    recurrent,
    reduction,
    rotary,
    sequences,
    signals,
    spatial,
    standard_attention,
    windows,
)

_FAMILIES = (
    attention,
    control,
    conversion,
    detection,
    elementwise,
    fused,
    indexing,
    legacy,
    matrix,
    movement,
    normalization,
    pooling,
    quantized,
    randomness,
    recurrent,
    reduction,
    rotary,
    sequences,
    signals,
    spatial,
    standard_attention,
    windows,
)

CONVERTERS = Converters(family.converts for family in _FAMILIES)
