"""The table of every TFLite converter, gathered from the file of each family."""

from foveal.formats.converters import Converters
from foveal.formats.tflite import (
    control,
    conversion,
    detection,
    elementwise,
    indexing,
    matrix,
    movement,
    randomness,
    recurrent,
    reduction,
    signals,
    spatial,
    windows,
)

_FAMILIES = (
    control,
    conversion,
    detection,
    elementwise,
    indexing,
    matrix,
    movement,
    randomness,
    recurrent,
    reduction,
    signals,
    spatial,
    windows,
)

CONVERTERS = Converters(family.converts for family in _FAMILIES)
