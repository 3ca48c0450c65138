"""What a custom operator's function sees: values that look like numbers, and record their use."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from foveal.core.dtypes import BOOL, FLOAT32, INDEX, INT32, INT64, DTypeLike
from foveal.core.errors import InputError
from foveal.ir.arithmetic import cast, clamp, const
from foveal.ir.expr import Expr, Var
from foveal.ir.traverse import substitute
from foveal.ops.arguments import is_listed, number, require
from foveal.ops.cv.custom.sample_functions import FUNCTIONS, in_one_type
from foveal.ops.cv.support.borders import offsets
from foveal.ops.cv.support.integers import type_holding
from foveal.ops.cv.support.pixels import ARITHMETIC_TYPES, convert, pick, result_type

CHANNEL = Var("channel", INDEX, (0, INT32.limits[1]))
"""The variable for the channel within a sample's expression, until one is chosen."""

_ARITIES = {np.where: 3, np.clip: 3, np.round: 1}


def _method(function: Any, *, swapped: bool = False) -> Callable[..., Sample]:
    return lambda *operands: _apply(function, operands[::-1] if swapped else operands)


def _binary(function: Any) -> tuple[Callable[..., Sample], Callable[..., Sample]]:
    return _method(function), _method(function, swapped=True)


class _NumpyOperand:
    """A base that sends Python's operators and NumPy's functions to `FUNCTIONS`."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Sample:
        require(method == "__call__", f"np.{ufunc.__name__}.{method} does not take samples")
        return self.__array_function__(ufunc, (), args, kwargs)

    def __array_function__(
        self, function: Any, types: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Sample:
        if function not in FUNCTIONS:
            names = ", ".join(sorted(each.__name__ for each in FUNCTIONS))
            raise InputError(f"np.{function.__name__} does not take samples; these do: {names}")
        arity = _ARITIES.get(function) or function.nin
        require(
            len(args) == arity and not kwargs,
            f"on samples, np.{function.__name__} takes {arity} argument(s) and no keywords",
        )
        return _apply(function, args)

    def _refuse_to_be_read(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            "a sample has no value until the kernel runs, so Python cannot read it; use np.where "
            "for `if`, & and | for `and` and `or`, np.minimum and np.maximum for min and max, "
            "and np.sqrt and its kin for the math module"
        )

    __bool__ = __int__ = __float__ = __index__ = __trunc__ = __array__ = _refuse_to_be_read

    def __round__(self, digits: None = None) -> Sample:
        require(digits is None, "a sample rounds to whole numbers only")
        return _apply(np.round, [self])

    __add__, __radd__ = _binary(np.add)
    __sub__, __rsub__ = _binary(np.subtract)
    __mul__, __rmul__ = _binary(np.multiply)
    __truediv__, __rtruediv__ = _binary(np.divide)
    __floordiv__, __rfloordiv__ = _binary(np.floor_divide)
    __mod__, __rmod__ = _binary(np.remainder)
    __pow__, __rpow__ = _binary(np.power)
    __and__, __rand__ = _binary(np.bitwise_and)
    __or__, __ror__ = _binary(np.bitwise_or)
    __xor__, __rxor__ = _binary(np.bitwise_xor)
    __lshift__, __rlshift__ = _binary(np.left_shift)
    __rshift__, __rrshift__ = _binary(np.right_shift)
    __lt__, __gt__ = _binary(np.less)
    __le__, __ge__ = _binary(np.less_equal)
    __eq__ = _method(np.equal)  # type: ignore[assignment]
    __ne__ = _method(np.not_equal)  # type: ignore[assignment]
    __hash__ = None  # type: ignore[assignment]
    __neg__, __pos__, __abs__ = _method(np.negative), _method(np.positive), _method(np.absolute)
    __invert__, __floor__, __ceil__ = _method(np.invert), _method(np.floor), _method(np.ceil)


class Sample(_NumpyOperand):
    """A value at the current pixel: one number, or one for each of its `channels`.

    Arithmetic treats every channel alike. Indexing and iteration take them apart.
    """

    def __init__(self, value: Expr, channels: int | None = None) -> None:
        self.value = substitute(value, {CHANNEL: 0}) if channels == 1 else value
        self.channels = channels

    def __len__(self) -> int:
        if self.channels is None:
            raise InputError("this sample has no channels")
        return self.channels

    def __iter__(self) -> Iterator[Sample]:
        return (self[channel] for channel in range(len(self)))

    def __getitem__(self, key: Any) -> Sample:
        """A channel, or a slice of them. An index that is itself a sample is clamped."""
        if isinstance(key, Sample):
            require(
                not key.value.dtype.is_float, 'an index must be an integer; use .astype("int32")'
            )
            place = clamp(cast(key.value, type_holding(key.value.bounds)), 0, len(self) - 1)
            return Sample(substitute(self.value, {CHANNEL: cast(place, INDEX)}), key.channels)
        try:
            chosen = range(len(self))[key]
        except (IndexError, TypeError, ValueError):
            raise InputError(f"there is no channel {key!r} among {len(self)}") from None
        if isinstance(chosen, range):
            return as_sample([self[channel] for channel in chosen])
        return Sample(substitute(self.value, {CHANNEL: chosen}))

    def astype(self, dtype: DTypeLike) -> Sample:
        """The sample in another type, rounded half to even and saturated."""
        target = result_type(dtype, FLOAT32, ARITHMETIC_TYPES)
        return Sample(convert(FUNCTIONS[np.positive](self.value), target), self.channels)

    def __repr__(self) -> str:
        return f"Sample({self.value})"


class Window(_NumpyOperand):
    """The samples around the current pixel. Iteration takes them row by row."""

    def __init__(self, size: tuple[int, int], tap: Callable[[int, int], Sample]) -> None:
        self._rows, self._columns = map(offsets, size)
        self._tap = functools.cache(tap)

    def __len__(self) -> int:
        return len(self._rows) * len(self._columns)

    def __iter__(self) -> Iterator[Sample]:
        return (self._tap(down, right) for down in self._rows for right in self._columns)

    def __getitem__(self, key: Any) -> Sample:
        """The sample at `[down, right]` from the centre, or at `[down, right, channel]`."""
        require(
            isinstance(key, tuple)
            and len(key) in (2, 3)
            and all(isinstance(step, numbers.Integral) for step in key[:2]),
            f"a window takes [down, right] in whole numbers known when tracing, not [{key!r:.60}]",
        )
        down, right = map(int, key[:2])
        require(
            down in self._rows and right in self._columns,
            f"[{down}, {right}] is outside the window, which reaches from "
            f"[{self._rows[0]}, {self._columns[0]}] to [{self._rows[-1]}, {self._columns[-1]}]",
        )
        return self._tap(down, right)[key[2]] if len(key) == 3 else self._tap(down, right)


def as_sample(given: Any) -> Sample:
    """A value of the user's as a `Sample`. Numbers are constants, and a list holds channels."""
    if isinstance(given, Sample):
        return given
    require(not isinstance(given, Window), "a window is not a number; its centre is [0, 0]")
    if is_listed(given):
        parts = [as_sample(each) for each in given]
        require(
            parts and all(part.channels in (None, 1) for part in parts),
            "a list of channels must hold one or more single values",
        )
        values = [part.value for part in parts]
        if len({value.dtype for value in values}) > 1:
            values = in_one_type(*values)
        return Sample(pick(CHANNEL, values), len(parts))
    if isinstance(given, np.ndarray | np.generic):
        given = given.item()
    if isinstance(given, bool):
        return Sample(const(given, BOOL))
    if isinstance(given, int) and INT64.holds(given, given):
        return Sample(const(given, type_holding((given, given))))
    return Sample(const(number("a value", given), FLOAT32))


def _apply(function: Any, operands: Sequence[Any]) -> Sample:
    samples = [as_sample(operand) for operand in operands]
    counts = {sample.channels for sample in samples if sample.channels}
    require(
        len(counts - {1}) <= 1,
        f"samples of {' and '.join(map(str, sorted(counts)))} channels cannot be combined",
    )
    value = FUNCTIONS[function](*(sample.value for sample in samples))
    return Sample(value, max(counts, default=None))
