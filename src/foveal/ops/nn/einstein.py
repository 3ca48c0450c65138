"""Sums of products in Einstein's notation."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from foveal.core.dtypes import DType, computing_type, promote
from foveal.ir.arithmetic import cast
from foveal.ir.expr import Expr, Extent
from foveal.ir.tensor import Tensor, reduce, stage
from foveal.ops.arguments import require, require_plain
from foveal.ops.definition import operator
from foveal.ops.indexing import broadcast_position, broadcast_shape

Label: TypeAlias = str | int
"""A letter, or an axis of the ellipsis, counted from its end."""

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


@dataclass(frozen=True)
class _Labelled:
    """An operand, with the label of each of its axes."""

    tensor: Tensor
    labels: Sequence[Label]

    def at(self, indices: dict[Label, Expr]) -> Expr:
        position = [indices[label] for label in self.labels]
        return self.tensor[broadcast_position(self.tensor.shape, position)]


def _parts(term: str) -> tuple[str, bool, str]:
    found = _TERM.fullmatch(term)
    require(found, f"{term!r} must be letters, with at most one ellipsis")
    assert found
    return found[1], bool(found[2]), found[3]


def _labelled(term: str, tensor: Tensor) -> _Labelled:
    before, has_ellipsis, after = _parts(term)
    unnamed = tensor.rank - len(before + after)
    require(
        unnamed == 0 or (has_ellipsis and unnamed > 0),
        f"{term!r} does not name the axes of shape {tensor.shape}",
    )
    return _Labelled(tensor, [*before, *range(-unnamed, 0), *after])


def _result_labels(term: str | None, used: Sequence[Label]) -> list[Label]:
    unnamed = sorted({label for label in used if isinstance(label, int)})
    if term is None:
        once = sorted(label for label in used if isinstance(label, str) and used.count(label) == 1)
        return [*unnamed, *once]
    before, has_ellipsis, after = _parts(term)
    labels: list[Label] = [*before, *(unnamed if has_ellipsis else ()), *after]
    require(
        len(set(labels)) == len(labels) and set(labels) <= set(used),
        f"each letter of {term!r} must appear once in it, and in an operand",
    )
    return labels


def _contracted(operands: Sequence[_Labelled], free: Sequence[Label], dtype: DType) -> _Labelled:
    """The product of the operands, summed over every label that is not `free`."""
    extents: dict[Label, Extent] = {}
    for operand in operands:
        for label, extent in zip(operand.labels, operand.tensor.shape, strict=True):
            (extents[label],) = broadcast_shape([extents.get(label, 1)], [extent])
    summed = [label for label in extents if label not in free]
    # The GEMM template wants first the factor that does not change along the result's last axis.
    factors = sorted(operands, key=lambda each: bool(free) and free[-1] in each.labels)

    def element(*position: Expr) -> Expr:
        def term(*step: Expr) -> Expr:
            indices = dict(zip([*free, *summed], [*position, *step], strict=True))
            values = (cast(each.at(indices), computing_type(dtype)) for each in factors)
            return functools.reduce(Expr.__mul__, values)

        return cast(reduce("add", [extents[label] for label in summed], term), dtype)

    return _Labelled(stage([extents[label] for label in free], element), free)


@operator
def einsum(equation: str, operands: Sequence[Tensor]) -> Tensor:
    """The sum of products that `numpy.einsum` gives. Operands are paired from left to right."""
    require(isinstance(equation, str), f"equation must be text, not {equation!r:.60}")
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    require(len(terms) == len(operands), f"{equation!r} does not have {len(operands)} operands")
    for operand in operands:
        require_plain("each operand", operand)
    dtype = functools.reduce(promote, (operand.dtype for operand in operands))
    require(dtype.is_float or dtype.is_integer, f"the operands must hold numbers, not {dtype}")
    pending = list(map(_labelled, terms, operands))
    result = _result_labels(wanted if arrow else None, [a for each in pending for a in each.labels])
    while len(pending) > 2:
        first, second, *rest = pending
        needed = {*result, *(label for each in rest for label in each.labels)}
        free = [a for a in dict.fromkeys([*first.labels, *second.labels]) if a in needed]
        pending = [_contracted([first, second], free, computing_type(dtype)), *rest]
    return _contracted(pending, result, dtype).tensor
