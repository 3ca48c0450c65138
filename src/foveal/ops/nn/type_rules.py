"""The types of some operators' results, found without tracing their stages.

Importers wrap layers in these operators by the hundred, and passes remove most of them again. A
rule takes its operator's arguments, raises as it does, and returns a placeholder of the result's
type. Each definition calls its own rule, so the two cannot disagree.
"""

from __future__ import annotations

from collections.abc import Callable

from foveal.ir.tensor import Tensor
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import conversion, movement

TYPE_RULES: dict[AnyOperator, Callable[..., Tensor]] = {
    conversion.dequantize: conversion.dequantized_type,
    conversion.quantize: conversion.quantized_type,
    conversion.reinterpret: conversion.reinterpreted_type,
    movement.transpose: movement.transposed_type,
}
