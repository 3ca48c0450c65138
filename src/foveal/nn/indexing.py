"""Elementwise functions, reductions, and operators that take or give indices."""

from foveal.ops.nn import (
    activation,
    boxes,
    elementwise,
    gathering,
    movement,
    reduction,
    scans,
    scattering,
    sorting,
    transcendental,
)
from foveal.runtime.direct import Direct

__all__ = [
    "acos",
    "acosh",
    "arg_max",
    "arg_min",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "broadcast_to",
    "ceil",
    "cos",
    "cosh",
    "cumprod",
    "cumsum",
    "decode_boxes",
    "erf",
    "expm1",
    "gather",
    "gather_elements",
    "gather_nd",
    "log1p",
    "prelu",
    "prod",
    "round",
    "rsqrt",
    "scatter_elements",
    "scatter_nd",
    "sign",
    "sin",
    "sinh",
    "squared_difference",
    "sum_squares",
    "suppress_boxes",
    "tan",
    "tile",
    "top_k",
]

ceil = Direct(activation.ceil)
round = Direct(activation.round)
rsqrt = Direct(activation.rsqrt)
sign = Direct(activation.sign)

decode_boxes = Direct(boxes.decode_boxes)
suppress_boxes = Direct(boxes.suppress_boxes)

prelu = Direct(elementwise.prelu)
squared_difference = Direct(elementwise.squared_difference)

gather = Direct(gathering.gather)
gather_elements = Direct(gathering.gather_elements)
gather_nd = Direct(gathering.gather_nd)

broadcast_to = Direct(movement.broadcast_to)
tile = Direct(movement.tile)

arg_max = Direct(reduction.arg_max)
arg_min = Direct(reduction.arg_min)
prod = Direct(reduction.prod)
sum_squares = Direct(reduction.sum_squares)

cumprod = Direct(scans.cumprod)
cumsum = Direct(scans.cumsum)

scatter_elements = Direct(scattering.scatter_elements)
scatter_nd = Direct(scattering.scatter_nd)

top_k = Direct(sorting.top_k)

acos = Direct(transcendental.acos)
acosh = Direct(transcendental.acosh)
asin = Direct(transcendental.asin)
asinh = Direct(transcendental.asinh)
atan = Direct(transcendental.atan)
atan2 = Direct(transcendental.atan2)
atanh = Direct(transcendental.atanh)
cos = Direct(transcendental.cos)
cosh = Direct(transcendental.cosh)
erf = Direct(transcendental.erf)
expm1 = Direct(transcendental.expm1)
log1p = Direct(transcendental.log1p)
sin = Direct(transcendental.sin)
sinh = Direct(transcendental.sinh)
tan = Direct(transcendental.tan)
