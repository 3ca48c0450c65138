"""Computes integers in the narrowest type that their ranges allow, for more lanes at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from foveal.core.dtypes import BOOL, INDEX, INT8, INT16, INT32, UINT8, UINT16, DType
from foveal.ir.arithmetic import cast, op, select
from foveal.ir.expr import Cast, Const, Expr, Op
from foveal.ir.operations import COMPARISONS, Bounds
from foveal.ir.tensor import Tensor
from foveal.ir.traverse import rebuild, walk

_WRAPPING = frozenset({"add", "sub", "mul", "shl", "and", "or", "xor", "select"})
"""The operations whose low bits need only the low bits of their operands."""

_ORDERING = COMPARISONS | {"min", "max", "abs", "shr", "div", "rem"}
_SLOW_ON_BYTES = frozenset({"mul", "shl", "shr", "div", "rem"})


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScratchTensor(Tensor):
    """Memory for part of a stage, whose range of values carries over to whatever reads it."""

    holds: Bounds

    @property
    def bounds(self) -> Bounds:
        return self.holds


def storage_type(value: Expr) -> DType:
    """The narrowest type that holds every value of an expression."""
    return _narrowest([value], value.dtype, least_bits=8) if _is_data(value.dtype) else value.dtype


def narrow(root: Expr) -> Expr:
    """The same value, with each integer node computed in the narrowest type that holds it."""
    nodes, exact = walk(root), dict[Expr, Expr]()
    if not any(map(_is_data, {node.dtype for node in nodes})):
        return root
    for node in nodes:
        exact[node] = _narrowed(node, [exact[arg] for arg in node.args])
    return cast(exact[root], root.dtype)


def _is_data(dtype: DType) -> bool:
    return dtype.is_integer and dtype is not INDEX


def _narrowest(values: Sequence[Expr], otherwise: DType, least_bits: int) -> DType:
    low, high = min(v.bounds[0] for v in values), max(v.bounds[1] for v in values)
    for dtype in (UINT8, INT8, INT16, UINT16, INT32):
        if least_bits <= dtype.bits < otherwise.bits and dtype.holds(low, high):
            return dtype
    return otherwise


def _narrowed(node: Expr, args: list[Expr]) -> Expr:
    if isinstance(node, Cast) and _is_data(node.args[0].dtype):
        is_lossless = _is_data(node.dtype) and node.dtype.holds(*node.args[0].bounds)
        return (
            args[0]
            if is_lossless and args[0].dtype.bits <= node.dtype.bits
            else cast(args[0], node.dtype)
        )
    if isinstance(node, Op) and (dtype := _working_type(node, args)):
        if node.name == "select":
            return select(args[0], cast(args[1], dtype), cast(args[2], dtype))
        return op(node.name, *(cast(arg, dtype) for arg in args))
    restored = (cast(new, old.dtype) for new, old in zip(args, node.args, strict=True))
    return rebuild(node, tuple(restored))


def _working_type(node: Op, args: list[Expr]) -> DType | None:
    declared = node.args[-1].dtype
    if not _is_data(declared) or node.name not in _WRAPPING | _ORDERING:
        return None
    operands = [arg for arg in args if arg.dtype is not BOOL and not isinstance(arg, Const)]
    # Dropping to bytes pays only where the operands are bytes already.
    on_bytes = node.name not in _SLOW_ON_BYTES and all(arg.dtype.bits == 8 for arg in operands)
    held = [node] if node.name in _WRAPPING else [node, *node.args]
    dtype = _narrowest(held, declared, least_bits=8 if on_bytes else 16)
    shifts_too_far = node.name in ("shl", "shr") and node.args[1].bounds[1] >= dtype.bits
    return None if shifts_too_far else dtype
