"""The operations between a float16's bits and its value.

In a register that value is a float32, as a bool is a mask; only memory holds their narrow forms.
"""

from __future__ import annotations

import math

from foveal.core.dtypes import FLOAT16, FLOAT32, INT32, UINT16
from foveal.ir.arithmetic import bitcast, cast, const, equal, is_nan, minimum, select
from foveal.ir.expr import Expr, Op
from foveal.ir.intrinsics import MANTISSA_BITS
from foveal.ir.operations import Operation, declare

_HALF_SHIFT, _HALF_REBIAS = 13, 112
"""How many more mantissa bits a float32 has than a float16, and how much greater a bias."""
_HALF_SIGN, _HALF_INFINITY, _HALF_NAN = 0x8000, 0x7C00, 0x7E00


def _expand_from_half(node: Op) -> Expr:
    """The float32 that equals a float16, from its uint16 bits."""
    wide = cast(node.args[0], INT32)
    magnitude = wide & _HALF_SIGN - 1
    finite = bitcast(magnitude << _HALF_SHIFT, FLOAT32) * 2.0**_HALF_REBIAS
    special = select(equal(magnitude, _HALF_INFINITY), const(math.inf, FLOAT32), math.nan)
    unsigned = bitcast(select(magnitude < _HALF_INFINITY, finite, special), INT32)
    return bitcast(unsigned | (wide & _HALF_SIGN) << UINT16.bits, FLOAT32)


def _expand_to_half(node: Op) -> Expr:
    """The uint16 bits of the float16 that is nearest to a float32, with ties to even."""
    (x,) = node.args
    bits = bitcast(abs(x), INT32)
    rounded = bits + (1 << _HALF_SHIFT - 1) - 1 + (bits >> _HALF_SHIFT & 1)
    normal = minimum(rounded - (_HALF_REBIAS << MANTISSA_BITS) >> _HALF_SHIFT, _HALF_INFINITY)
    # Beside one half, a float32's last place is that of a subnormal float16.
    subnormal = bitcast(abs(x) + 0.5, INT32) - bitcast(const(0.5, FLOAT32), INT32)
    magnitude = select(is_nan(x), _HALF_NAN, select(abs(x) < 2.0**-14, subnormal, normal))
    return cast(magnitude | bitcast(x, INT32) >> UINT16.bits & _HALF_SIGN, UINT16)


FROM_HALF = declare(Operation("from_half", (UINT16,), FLOAT16, expansion=_expand_from_half))
TO_HALF = declare(Operation("to_half", (FLOAT32,), UINT16, expansion=_expand_to_half))
