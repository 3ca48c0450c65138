"""The tensors that a jitted function sees: they look like arrays, and record what is done."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from foveal.core.dtypes import Array, DType, DTypeLike
from foveal.core.errors import InputError
from foveal.core.quantization import Quantization
from foveal.graph.build import HasValue, apply, as_value, plain_attribute
from foveal.graph.graph import Value
from foveal.graph.trace.aliasing import (
    Backing,
    Borrowed,
    Owned,
    Reshaped,
    Sliced,
    ViewOf,
    transposed,
)
from foveal.ops.arguments import require
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import activation, conversion, elementwise, matrix, movement
from foveal.ops.spans import Span

_TAKE_ANY_INTEGER = (
    elementwise.divide,
    elementwise.less,
    elementwise.less_equal,
    elementwise.equal,
    elementwise.not_equal,
)
"""The operators for which NumPy accepts a Python integer that the tensor's own type cannot hold."""

hides_dims: ContextVar[bool] = ContextVar("foveal hides dims", default=False)
"""Whether a user's code is running. That gets plain integers for sizes, which fixes them."""


def _binary(operator: AnyOperator, *, swapped: bool = False) -> Callable[[Traced, Any], Traced]:
    """A method for one of Python's binary operators, or with `swapped`, its reflected form."""

    def method(self: Traced, other: Any) -> Traced:
        dtype = self.value.dtype
        overflows = type(other) is int and dtype.is_integer and not dtype.holds(other, other)
        if overflows and operator not in _TAKE_ANY_INTEGER:
            raise InputError(f"{operator.name}: {other} is out of bounds for {dtype}")
        return _computed(operator, *((other, self) if swapped else (self, other)))

    return method


def _in_place(operator: AnyOperator) -> Callable[[Traced, Any], Traced]:
    """A method for an augmented assignment, such as `+=`."""
    compute = _binary(operator)

    def method(self: Traced, other: Any) -> Traced:
        result = compute(self, other)
        if self.is_scalar:
            return result
        require(
            np.can_cast(result.dtype, self.dtype, "same_kind"),
            f"{operator.name}: a result of {result.dtype} cannot be stored in place in "
            f"{self.dtype}; convert with astype first",
        )
        require(
            result.value.shape == self.value.shape,
            f"{operator.name}: a result of shape {result.value.shape} cannot be stored in place in "
            f"a tensor of shape {self.value.shape}",
        )
        _assign(self.storage, result.value)
        return self

    return method


def _computed(operator: AnyOperator, *operands: Any) -> Traced:
    result = apply(operator, *operands)
    return Traced(result, is_scalar=not result.shape)


def _assigned(given: Any, dtype: DType) -> Value:
    """The right side of an assignment. Python's numbers go straight to `dtype`, to round once."""
    if isinstance(given, int | float | list | tuple):
        try:
            given = np.array(given, dtype.numpy)
        except (OverflowError, TypeError, ValueError) as error:
            raise InputError(f"assignment: {error}") from None
    return as_value(given, name="the assigned value")


def _assign(storage: Backing, value: Value) -> None:
    """Writes `value` to `storage`, converted and broadcast as by NumPy's assignment."""
    old = storage.read()
    require(
        not (old.quantization or value.quantization),
        "a quantized tensor cannot be used in an assignment; dequantize it first",
    )
    if value.dtype is not old.dtype:
        value = apply(conversion.astype, value, old.dtype)
    if (extra := value.rank - old.rank) > 0 and set(value.shape[:extra]) == {1}:
        value = apply(movement.reshape, value, value.shape[extra:])
    if value.shape != old.shape:
        value = apply(movement.broadcast_to, value, old.shape)
    storage.write(value)


class Traced(HasValue):
    """A tensor inside `jit`. Its shape and type are known; its elements are not."""

    __array_ufunc__ = None  # Makes `array + traced` come here.

    def __init__(self, source: Value | Backing, *, is_scalar: bool = False) -> None:
        """`is_scalar` says that NumPy would have a scalar here, which is never changed in place."""
        self.storage = Owned(source) if isinstance(source, Value) else source
        self.is_scalar = is_scalar

    @property
    def value(self) -> Value:
        return self.storage.read()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.value.shape)) if hides_dims.get() else self.value.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.value.dtype.numpy

    @property
    def ndim(self) -> int:
        return self.value.rank

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Traced:  # noqa: N802
        return self.transpose()

    @property
    def codes(self) -> Traced:
        """The plain integers of a quantized tensor."""
        held = self._quantization()
        return Traced(
            ViewOf(
                self.storage,
                lambda whole: apply(conversion.reinterpret, whole, None),
                lambda _, codes: apply(conversion.reinterpret, codes, held),
            )
        )

    @property
    def scale(self) -> float | Array:
        return self._quantization().scale

    @property
    def zero_point(self) -> int | Array:
        return self._quantization().zero_point

    def _quantization(self) -> Quantization:
        if self.value.quantization is None:
            raise AttributeError(f"{self} is not quantized")
        return self.value.quantization

    def astype(self, dtype: DTypeLike) -> Traced:
        return Traced(apply(conversion.astype, self, dtype), is_scalar=self.is_scalar)

    def copy(self) -> Traced:
        return Traced(self.value, is_scalar=self.is_scalar)

    def __deepcopy__(self, memo: object) -> Traced:
        return self.copy()

    __copy__ = copy

    def reshape(self, *shape: Any) -> Traced:
        return self._view(Reshaped, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Traced:
        order = axes[0] if len(axes) == 1 else axes or None
        return self._view(transposed, plain_attribute("axes", order))

    def _view(self, make: Callable[..., Backing], *how: Any) -> Traced:
        view = make(Owned(self.value) if self.is_scalar else self.storage, *how)
        return Traced(view, is_scalar=self.is_scalar and not view.read().shape)

    def __getitem__(self, key: Any) -> Traced:
        items = key if isinstance(key, tuple) else (key,)
        view = self._view(Sliced, *_resolve_subscript(items, self.value.shape))
        is_element = not view.ndim and not any(item is Ellipsis for item in items)
        return Traced(view.value, is_scalar=True) if is_element else Traced(view.storage)

    def __setitem__(self, key: Any, value: Any) -> None:
        require(not self.is_scalar, "a scalar cannot be written to")
        subscript = _resolve_subscript(key if isinstance(key, tuple) else (key,), self.value.shape)
        target = Sliced(self.storage, *subscript)
        # Python ends `x[key] -= 1` by assigning the view to itself.
        if not (isinstance(value, Traced) and target.is_same_as(value.storage)):
            _assign(target, _assigned(value, self.value.dtype))

    def __len__(self) -> int:
        if not self.ndim:
            raise InputError("a traced tensor without axes has no length")
        return self.value.shape[0]

    def __iter__(self) -> Iterator[Traced]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"Traced({self.value.type})"

    def _refuse_to_be_read(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            "a traced tensor has no values until the function runs, so Python and NumPy cannot "
            "read it; use Foveal's operators, such as nn.where in place of `if`"
        )

    __bool__ = __int__ = __float__ = __index__ = __array__ = _refuse_to_be_read

    __add__, __radd__ = _binary(elementwise.add), _binary(elementwise.add, swapped=True)
    __sub__, __rsub__ = _binary(elementwise.subtract), _binary(elementwise.subtract, swapped=True)
    __mul__, __rmul__ = _binary(elementwise.multiply), _binary(elementwise.multiply, swapped=True)
    __truediv__ = _binary(elementwise.divide)
    __rtruediv__ = _binary(elementwise.divide, swapped=True)
    __floordiv__ = _binary(elementwise.floor_divide)
    __rfloordiv__ = _binary(elementwise.floor_divide, swapped=True)
    __mod__, __rmod__ = _binary(elementwise.remainder), _binary(elementwise.remainder, swapped=True)
    __pow__, __rpow__ = _binary(elementwise.power), _binary(elementwise.power, swapped=True)
    __matmul__, __rmatmul__ = _binary(matrix.matmul), _binary(matrix.matmul, swapped=True)
    __and__ = __rand__ = _binary(elementwise.bitwise_and)
    __or__ = __ror__ = _binary(elementwise.bitwise_or)
    __xor__ = __rxor__ = _binary(elementwise.bitwise_xor)
    __lshift__ = _binary(elementwise.left_shift)
    __rlshift__ = _binary(elementwise.left_shift, swapped=True)
    __rshift__ = _binary(elementwise.right_shift)
    __rrshift__ = _binary(elementwise.right_shift, swapped=True)
    __lt__, __gt__ = _binary(elementwise.less), _binary(elementwise.less, swapped=True)
    __le__, __ge__ = _binary(elementwise.less_equal), _binary(elementwise.less_equal, swapped=True)
    __eq__ = _binary(elementwise.equal)  # type: ignore[assignment]
    __ne__ = _binary(elementwise.not_equal)  # type: ignore[assignment]
    __hash__ = None  # type: ignore[assignment]

    __iadd__, __isub__ = _in_place(elementwise.add), _in_place(elementwise.subtract)
    __imul__, __itruediv__ = _in_place(elementwise.multiply), _in_place(elementwise.divide)
    __ifloordiv__, __imod__ = _in_place(elementwise.floor_divide), _in_place(elementwise.remainder)
    __ipow__, __imatmul__ = _in_place(elementwise.power), _in_place(matrix.matmul)
    __iand__, __ior__ = _in_place(elementwise.bitwise_and), _in_place(elementwise.bitwise_or)
    __ixor__ = _in_place(elementwise.bitwise_xor)
    __ilshift__, __irshift__ = _in_place(elementwise.left_shift), _in_place(elementwise.right_shift)

    def __neg__(self) -> Traced:
        return _computed(elementwise.negative, self)

    def __pos__(self) -> Traced:
        return Traced(self.value, is_scalar=not self.ndim)

    def __abs__(self) -> Traced:
        return _computed(activation.abs, self)

    def __invert__(self) -> Traced:
        return _computed(elementwise.bitwise_not, self)


def _resolve_subscript(
    key: tuple[Any, ...], shape: tuple[int, ...]
) -> tuple[list[Span], tuple[int, ...]]:
    """The indices that a basic NumPy subscript takes along each axis, and its result's shape."""
    ellipses = [place for place, item in enumerate(key) if item is Ellipsis]
    unnamed = len(shape) - sum(item is not None and item is not Ellipsis for item in key)
    if unnamed < 0 or len(ellipses) > 1:
        raise InputError(f"too many indices for a tensor of shape {shape}")
    gap = ellipses[0] if ellipses else len(key)
    spans: list[Span] = []
    result: list[int] = []
    for item in (*key[:gap], *[slice(None)] * unnamed, *key[gap + 1 :]):
        if item is None:
            result.append(1)
            continue
        extent = shape[len(spans)]
        try:
            if isinstance(item, slice):
                spans.append(Span.of(item, extent))
                result.append(spans[-1].count)
            elif isinstance(item, bool):
                raise TypeError
            else:
                spans.append(Span.at(item, extent))
        except (TypeError, ValueError):
            raise InputError(
                f"a traced tensor takes integers, slices, ... and None as indices, not {item!r:.60}"
            ) from None
    return spans, tuple(result)


def traced(argument: Any) -> Traced:
    """`argument` as a traced tensor: a constant, unless it already is one."""
    return Traced(as_value(argument))


def standing_for(array: Any, value: Value) -> Traced:
    """What a function sees in place of its caller's array or scalar."""
    return Traced(Borrowed(value), is_scalar=isinstance(array, np.generic))
