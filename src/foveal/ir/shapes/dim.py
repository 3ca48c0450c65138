"""`Dim`, which stands in for an `int` whose value may differ from one call to the next."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from foveal.core.symbols import LARGEST_EXTENT, SymbolicInteger
from foveal.ir.expr import Expr
from foveal.ir.index import as_index, product

if TYPE_CHECKING:
    from foveal.ir.shapes.space import ShapeSpace


def _binary(
    on_numbers: Callable[[Any, Any], Any],
    on_formulas: Callable[[ShapeSpace, Expr, Expr], Any] | None = None,
    *,
    reflected: bool = False,
) -> Any:
    """Makes an operator's method. Given `on_formulas` and an integer, it stays symbolic."""

    def method(self: Dim, other: Any) -> Any:
        order = -1 if reflected else 1
        if on_formulas and isinstance(other, int | Dim | np.integer):
            # Layers repeat the same few sums and questions many thousands of times.
            memo, theirs = self.space.memo, other.formula if type(other) is Dim else int(other)
            if (result := memo.get(key := (method, self.formula, theirs))) is None:
                result = memo[key] = on_formulas(self.space, *(key[1], as_index(theirs))[::order])
            return simplified(result)
        if isinstance(other, Dim | numbers.Number | np.ndarray | np.generic):
            return on_numbers(*(int(self), int(other) if type(other) is Dim else other)[::order])
        return NotImplemented

    return method


def _both_ways(*rules: Any) -> tuple[Any, Any]:
    return _binary(*rules), _binary(*rules, reflected=True)


class Dim(SymbolicInteger):
    """An integer that is given by a formula over the symbols of a `ShapeSpace`.

    Sums, products and floor divisions of it are symbolic too. A comparison answers from the example
    value and records a guard, and `int`, `range` or hashing fix it at that value. So code that was
    written for plain integers stays right, and at worst serves fewer shapes.
    """

    __slots__ = ("space", "written")
    __array_priority__ = 1  # NumPy's integers then defer to the reflected operators.

    def __init__(self, space: ShapeSpace, written: Expr) -> None:
        self.space, self.written = space, written

    @property
    def formula(self) -> Expr:
        """The `written` formula, less the unknowns that guards have since eliminated."""
        return self.space.normalised(self.written)

    def __index__(self) -> int:
        return self.space.fix(self.formula)

    def __hash__(self) -> int:
        return hash(int(self))

    def __bool__(self) -> bool:
        return not self.space.is_zero(self.formula)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(int(self), dtype)

    def __repr__(self) -> str:
        """The example value, for messages. It records no guard."""
        return repr(example_of(self))

    def __format__(self, specification: str) -> str:
        return format(example_of(self), specification)

    def __neg__(self) -> int:
        return self.space.dim(-self.formula)

    def __abs__(self) -> int:
        return larger(self, -self)

    def __pos__(self) -> int:
        return self

    def __round__(self, ndigits: SupportsIndex | None = None) -> int:
        return self if ndigits is None else round(int(self), ndigits)

    def __divmod__(self, divisor: int) -> tuple[int, int]:
        return self // divisor, self % divisor

    def __rdivmod__(self, dividend: int) -> tuple[int, int]:
        return dividend // self, dividend % self

    def bit_length(self) -> int:
        return int(self).bit_length()

    __int__ = __index__
    __trunc__ = __floor__ = __ceil__ = __pos__
    __add__, __radd__ = _both_ways(operator.add, lambda space, a, b: space.dim(a + b))
    __sub__, __rsub__ = _both_ways(operator.sub, lambda space, a, b: space.dim(a - b))
    __mul__, __rmul__ = _both_ways(operator.mul, lambda space, a, b: space.dim(product(a, b)))
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv, lambda s, a, b: s.quotient(a, b))
    __mod__, __rmod__ = _both_ways(operator.mod, lambda space, a, b: space.remainder(a, b))
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __and__, __rand__ = _both_ways(operator.and_)
    __ge__, __le__ = _both_ways(operator.ge, lambda space, a, b: space.is_nonnegative(a - b))
    __gt__, __lt__ = _both_ways(operator.gt, lambda space, a, b: space.is_nonnegative(a - b - 1))
    __eq__ = _binary(operator.eq, lambda space, a, b: space.is_zero(a - b))
    __ne__ = _binary(operator.ne, lambda space, a, b: not space.is_zero(a - b))


numbers.Integral.register(Dim)


def is_symbolic(extents: Iterable[object]) -> bool:
    """Whether any of these is a `Dim`, even one that guards have since fixed."""
    return Dim in map(type, extents)


def map_dims(convert: Callable[[Dim], Any], given: Any) -> Any:
    """An attribute or a shape, with `convert` applied to each `Dim` in it, however nested."""
    if not isinstance(given, tuple | list):
        return convert(given) if type(given) is Dim else given
    items = [each if type(each) is int else map_dims(convert, each) for each in given]
    return getattr(given, "_make", type(given))(items)


def example_of(size: int) -> int:
    """The value in the call that is traced. No guard is recorded, so no result may rely on it."""
    return size.space.example_of(size.written) if type(size) is Dim else size


def simplified(size: int) -> int:
    """The same size, as a plain number if guards have fixed it."""
    if type(size) is Dim and (formula := size.formula) is not size.written:
        return size.space.dim(formula)
    return size


def key_of(size: int) -> Hashable:
    """A key that only equal sizes share. Unlike hashing a `Dim`, this records no guard."""
    size = simplified(size)
    return size.formula if type(size) is Dim else size


def certainly_equal(left: Any, right: Any) -> bool:
    """Whether two sizes are known to be equal in every call. This records no guard."""
    return left is right or bool(key_of(left) == key_of(right))


def certainly_same_shape(left: Sequence[Any], right: Sequence[Any]) -> bool:
    """Whether two shapes are known to be equal in every call. This records no guard."""
    return len(left) == len(right) and all(map(certainly_equal, left, right))


def certainly_at_most(left: int, right: int) -> bool:
    """Whether `left <= right` is known to hold in every call. This records no guard."""
    room = right - left
    return room.space.bounds_of(room.formula)[0] >= 0 if type(room) is Dim else room >= 0


def smaller(left: int, right: int) -> int:
    """`min`, without a guard on which of the two that is."""
    return _extreme("min", left, right)


def larger(left: int, right: int) -> int:
    """`max`, without a guard on which of the two that is."""
    return _extreme("max", left, right)


def _extreme(kind: str, left: int, right: int) -> int:
    for low, high in ((left, right), (right, left)):
        if certainly_at_most(low, high):
            return low if kind == "min" else high
    if any(type(each) is int and abs(each) > LARGEST_EXTENT for each in (left, right)):
        # It stands for infinity, so the guard will hold, and no kernel has to compute with it.
        return left if (left <= right) == (kind == "min") else right
    space = next(each.space for each in (left, right) if type(each) is Dim)
    operands = sorted(map(as_index, (left, right)), key=lambda each: (not each.free, each.serial))
    return space.derived(kind, *operands)
