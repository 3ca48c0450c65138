"""The table of the IR's lane-wise operations, and the rows of the basic ones.

`intrinsics` and `borders` add the rows that have portable expansions, and back ends add rows for
their own instructions. To add an operation, `declare` its row. Unless that has an expansion, also
render it in `backends/llvm/instructions.py` and `backends/opencl/dialect/expressions.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from foveal.core.dtypes import BOOL, Array, DType

if TYPE_CHECKING:
    from foveal.ir.expr import Expr, Op

Bounds: TypeAlias = tuple[float, float]
"""The least and greatest value of an expression. Whole numbers, or infinite for floats."""


class TypeVariable(NamedTuple):
    """A placeholder for an element type, which is the same wherever it occurs in one row."""

    name: str
    kinds: str
    """The types that it accepts, as NumPy's letters for their kinds."""

    def __repr__(self) -> str:
        return self.name


ANY, OTHER = TypeVariable("T", "biuf"), TypeVariable("U", "biuf")
FLOAT, INTEGER = TypeVariable("float", "f"), TypeVariable("integer", "iu")
BITS = TypeVariable("integer or bool", "biu")


def types_match(pattern: Sequence[DType | TypeVariable], types: Sequence[DType]) -> bool:
    """Whether some choice for each variable turns the pattern into these types."""
    chosen: dict[TypeVariable, DType] = {}
    for wanted, found in zip(pattern, types, strict=False):
        if isinstance(wanted, TypeVariable):
            if found.numpy.kind not in wanted.kinds:
                return False
            wanted = chosen.setdefault(wanted, found)
        if found is not wanted:
            return False
    return len(pattern) == len(types)


@dataclass(frozen=True)
class Operation:
    """One row of the table: all that is known of an operation, apart from its generated code."""

    name: str
    operands: tuple[DType | TypeVariable, ...]
    result: DType | TypeVariable
    numpy: Callable[..., Any] | None = None
    """Its value, from arrays. Without this, the evaluator uses the expansion."""
    bounds: Callable[..., Bounds | None] | None = None
    """The range of an integer result before wraparound, from those of the operands.

    A missing rule, or `None` from it, means the whole range of the type.
    """
    _: KW_ONLY
    expansion: Callable[[Op], Expr | None] | None = None
    """A node's value from plainer operations, or `None` for a type that it does not cover.

    A code generator uses this wherever it has no instruction of its own.
    """
    constraint: Callable[..., bool] | None = None
    """A further type rule, which is given each operand's type and then the result's."""
    symbol: str | None = None
    """Its infix operator, where Python and C share one."""
    is_commutative: bool = False
    is_border: bool = False
    """Whether it brings any index into [0, extent), and leaves alone those that are there."""

    @cached_property
    def folds(self) -> bool:
        """Whether `arithmetic.op` can simplify it: it has a NumPy meaning and one operand type."""
        return self.numpy is not None and len(set(self.operands)) == 1

    @property
    def signature(self) -> str:
        return f"{self.name}({', '.join(map(repr, self.operands))}) -> {self.result}"

    def accepts(self, operands: Sequence[DType], result: DType) -> bool:
        """Whether a node with these types obeys the row's arity and type rule."""
        if not types_match((*self.operands, self.result), (*operands, result)):
            return False
        return self.constraint is None or self.constraint(*operands, result)


class _Table(dict[str, Operation]):
    """A dict of operations whose error for an unknown name says how to add one."""

    def __missing__(self, name: str) -> NoReturn:
        raise ValueError(f"the IR has no operation {name!r}; see foveal.ir.operations.declare")


OPERATIONS: dict[str, Operation] = _Table()
"""Every row, by name. To index it by any other name is a `ValueError`."""


def declare(operation: Operation) -> str:
    """Adds a row to the table, and returns its name."""
    # A module whose import was interrupted declares the same rows again.
    if (taken := OPERATIONS.get(operation.name)) and taken.signature != operation.signature:
        raise ValueError(f"the IR already has an operation {taken.signature}")
    OPERATIONS[operation.name] = operation
    return operation.name


def _divide(dividend: Array, divisor: Array) -> Any:
    """The quotient: true for floats, and towards zero for integers, whose divisor is not zero."""
    if dividend.dtype.kind == "f":
        return dividend / divisor
    return (dividend - np.fmod(dividend, divisor)) // divisor


def _multiply_add(left: Array, right: Array, addend: Array) -> Any:
    """`left * right + addend`. A machine may round once or twice, so exact results avoid it."""
    return left * right + addend


def _sum(a: Bounds, b: Bounds) -> Bounds:
    return a[0] + b[0], a[1] + b[1]


def _difference(a: Bounds, b: Bounds) -> Bounds:
    return a[0] - b[1], a[1] - b[0]


def _product(a: Bounds, b: Bounds) -> Bounds:
    corners = (a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1])
    return min(corners), max(corners)


def _quotient(a: Bounds, b: Bounds) -> Bounds | None:
    return (a[0] // b[1], a[1] // b[0]) if a[0] >= 0 and b[0] > 0 else None


def _remainder(a: Bounds, b: Bounds) -> Bounds | None:
    return (0, min(a[1], b[1] - 1)) if a[0] >= 0 and b[0] > 0 else None


def _lesser(a: Bounds, b: Bounds) -> Bounds:
    return min(a[0], b[0]), min(a[1], b[1])


def _greater(a: Bounds, b: Bounds) -> Bounds:
    return max(a[0], b[0]), max(a[1], b[1])


def _conjunction(a: Bounds, b: Bounds) -> Bounds | None:
    ceilings = [high for low, high in (a, b) if low >= 0]
    return (0, min(ceilings)) if ceilings else None


def _any_bits(a: Bounds, b: Bounds) -> Bounds | None:
    return (0, (1 << int(max(a[1], b[1])).bit_length()) - 1) if min(a[0], b[0]) >= 0 else None


def _shifted_left(a: Bounds, b: Bounds) -> Bounds | None:
    return _product(a, (1 << int(b[0]), 1 << int(b[1]))) if 0 <= b[0] <= b[1] < 64 else None


def _shifted_right(a: Bounds, b: Bounds) -> Bounds | None:
    return (int(a[0]) >> int(b[0]), int(a[1]) >> int(b[0])) if b[0] == b[1] >= 0 else None


def _magnitude(a: Bounds) -> Bounds:
    return max(a[0], -a[1], 0), max(-a[0], a[1])


def _either(_condition: Bounds, a: Bounds, b: Bounds) -> Bounds:
    return min(a[0], b[0]), max(a[1], b[1])


_BASIC_OPERATIONS = (
    Operation("add", (ANY, ANY), ANY, np.add, _sum, symbol="+", is_commutative=True),
    Operation("sub", (ANY, ANY), ANY, np.subtract, _difference, symbol="-"),
    Operation("mul", (ANY, ANY), ANY, np.multiply, _product, symbol="*", is_commutative=True),
    Operation("div", (ANY, ANY), ANY, _divide, _quotient, symbol="/"),
    Operation("rem", (ANY, ANY), ANY, np.fmod, _remainder, symbol="%"),
    Operation("min", (ANY, ANY), ANY, np.minimum, _lesser, is_commutative=True),
    Operation("max", (ANY, ANY), ANY, np.maximum, _greater, is_commutative=True),
    Operation("abs", (ANY,), ANY, np.abs, _magnitude),
    Operation(
        "and", (BITS, BITS), BITS, np.bitwise_and, _conjunction, symbol="&", is_commutative=True
    ),
    Operation("or", (BITS, BITS), BITS, np.bitwise_or, _any_bits, symbol="|", is_commutative=True),
    Operation(
        "xor", (BITS, BITS), BITS, np.bitwise_xor, _any_bits, symbol="^", is_commutative=True
    ),
    Operation("shl", (INTEGER, INTEGER), INTEGER, np.left_shift, _shifted_left, symbol="<<"),
    Operation("shr", (INTEGER, INTEGER), INTEGER, np.right_shift, _shifted_right, symbol=">>"),
    Operation("lt", (ANY, ANY), BOOL, np.less, symbol="<"),
    Operation("le", (ANY, ANY), BOOL, np.less_equal, symbol="<="),
    Operation("eq", (ANY, ANY), BOOL, np.equal, symbol="==", is_commutative=True),
    Operation("ne", (ANY, ANY), BOOL, np.not_equal, symbol="!=", is_commutative=True),
    Operation("select", (BOOL, ANY, ANY), ANY, np.where, _either),
    Operation("bitcast", (ANY,), OTHER, constraint=lambda old, new: old.bits == new.bits),
    Operation("neg", (FLOAT,), FLOAT, np.negative),
    Operation("sqrt", (FLOAT,), FLOAT, np.sqrt),
    Operation("floor", (FLOAT,), FLOAT, np.floor),
    Operation("round", (FLOAT,), FLOAT, np.rint),
    Operation("fma", (FLOAT, FLOAT, FLOAT), FLOAT, _multiply_add),
    Operation("pow", (FLOAT, FLOAT), FLOAT, np.power),
)
for _row in _BASIC_OPERATIONS:
    declare(_row)

COMPARISONS = frozenset(row.name for row in _BASIC_OPERATIONS if row.result is BOOL)
