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
    svdf,
    variables,
    windows,
)
from foveal.formats.tflite.reader import BASIC_LSTM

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
    svdf,
    variables,
    windows,
)

CONVERTERS = Converters(family.converts for family in _FAMILIES)

UPDATED_INPUTS = {
    "LSTM": slice(18, 20),
    "SVDF": slice(4, 5),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": slice(18, 20),
    BASIC_LSTM: slice(1, 5, 3),
}
"""The variables that each operator changes in place."""
