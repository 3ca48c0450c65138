"""Quantization by the range of the data."""

from __future__ import annotations

from typing import Any

from foveal.core.dtypes import FLOAT32, DTypeLike
from foveal.core.quantization import Quantized
from foveal.graph.build import apply, make_node
from foveal.graph.trace.traced import Traced, traced
from foveal.ops.arguments import require
from foveal.ops.nn import conversion, elementwise
from foveal.runtime.api.direct import Direct, Tensor


@Direct
def dynamic_quantize(x: Tensor, dtype: DTypeLike = "uint8") -> tuple[Traced, Traced, Traced]:
    """Plain codes, and the scale and zero point with which they span zero and all of `x`."""
    real = traced(x).value
    scale, zero_point = make_node(conversion.range_parameters, real, dtype).outputs
    quanta = apply(elementwise.divide, apply(conversion.astype, real, FLOAT32), scale)
    codes = apply(conversion.round_to_codes, quanta, zero_point)
    return Traced(codes), Traced(scale), Traced(zero_point)


class _Quantize(Direct):
    """A direct call of `quantize` that, given no scale, takes one from the data.

    That works only outside `jit`, since a `Quantized` has its scale in its type.
    """

    def __call__(self, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        if len(args) > 1 or "scale" in kwargs:
            return super().__call__(*args, out=out, **kwargs)
        given = conversion.quantize.bind(*args, scale=None, **kwargs)
        for name in ("zero_point", "axis"):
            require(name not in kwargs, f"quantize: {name} needs a scale")
        codes, scale, zero_point = dynamic_quantize(given["x"], given["dtype"])
        require(
            not isinstance(codes, Traced),
            "quantize: inside jit, give a scale or use dynamic_quantize",
        )
        require(out is None, "quantize: out= needs a scale")
        return Quantized(codes, scale, zero_point)


quantize = _Quantize(conversion.quantize)
