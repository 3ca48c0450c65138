"""How much a file may ask for. A few bytes can describe more work than any machine could do."""

from __future__ import annotations

import dataclasses
import functools
import math
import numbers
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal, TypeAlias

from foveal.core.errors import InputError, UnsupportedError
from foveal.core.interrupts import Bracket, BracketDecorator, setting
from foveal.core.machine import usable_memory
from foveal.core.symbols import SymbolicInteger

Limit: TypeAlias = Literal[
    "tensor_bytes", "total_bytes", "nodes", "nesting", "loop_iterations", "image_pixels"
]

MOST_AXES = 32
"""The highest rank. Of NumPy's 64 axes, the reference back end needs some for reductions."""

MOST_ELEMENTS = 2**31 - 1
"""The most elements of one tensor, since vectors hold their indices in 32 bits."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The `limits` option. Whatever would pass one of these is refused before it is attempted."""

    tensor_bytes: int = 2**32
    """The size of any one tensor."""
    total_bytes: int | None = None
    """The size of all that a program needs at one time. By default, the memory that there is."""
    nodes: int = 200_000
    """The number of operators, counted once for each call of a subgraph."""
    nesting: int = 32
    """The depth of branches, loops and functions, one within another."""
    loop_iterations: int = 1_000_000
    """The iterations of a loop, together with those of the loops within it."""
    image_pixels: int = 178_956_970
    """The pixels of an image file. This is also where Pillow stops, unless told otherwise."""

    def __post_init__(self) -> None:
        for name, most in dataclasses.asdict(self).items():
            if name == "total_bytes" and most is None:
                continue
            if not isinstance(most, numbers.Integral) or most < 1:
                raise InputError(f"the limit {name} must be a positive whole number, not {most!r}")

    def in_force(self) -> Bracket:
        """A context manager within which these limits apply."""
        return setting(_limits, self)


_memory = functools.cache(usable_memory)
_DEFAULTS = Limits()
_limits: ContextVar[Limits] = ContextVar("foveal limits", default=_DEFAULTS)


def limits_in_force() -> Limits:
    return _limits.get()


def require_within(limit: Limit, amount: int, subject: str) -> None:
    """Raises `InputError`, which names `subject`, if an amount is over the limit in force."""
    if amount > (most := getattr(_limits.get(), limit) or _memory()):
        raise InputError(
            f"{subject} reaches {amount:,}, over the limit of {most:,}; "
            f"to allow that, pass limits=foveal.Limits({limit}=...)"
        )


def require_indexable(shape: Sequence[int]) -> None:
    """Raises `UnsupportedError` if a tensor has too many elements for 32-bit indices."""
    if (count := math.prod(shape)) > MOST_ELEMENTS:
        raise UnsupportedError(
            f"a tensor {list(shape)} has {count:,} elements, and {MOST_ELEMENTS:,} is the most; "
            "work on it in parts"
        )


def require_room(shape: Sequence[int], element_bytes: int) -> None:
    """Raises an error if a tensor has too many axes, bytes or elements.

    An empty tensor counts too, since lookup tables are made for its other axes.
    """
    if len(shape) > MOST_AXES:
        raise InputError(f"a tensor has {len(shape)} axes, and {MOST_AXES} is the most")
    symbolic = [n for n in shape if isinstance(n, SymbolicInteger)]
    fixed = math.prod(n for n in shape if not isinstance(n, SymbolicInteger) and n) * element_bytes
    # The symbolic extents may be zero in this call, and to ask would record a guard.
    for size in (fixed, fixed * math.prod(symbolic)):
        if size > _limits.get().tensor_bytes:
            require_within("tensor_bytes", size, f"the size in bytes of a tensor {list(shape)}")
    if size > MOST_ELEMENTS:
        require_indexable(shape)


def require_table(entries: int, entry_bytes: int) -> None:
    """Raises `InputError` if a table that the host is about to fill is over a tensor's limit."""
    require_within("tensor_bytes", entries * entry_bytes, f"the size of a table of {entries:,}")


def operators_worth(tensors: int) -> int:
    """How many an operator counts as, if it reads and writes this many tensors."""
    return 1 + tensors // 32


class Budget:
    """A limit on something that adds up."""

    def __init__(self, limit: Limit, subject: str) -> None:
        self._limit, self._subject = limit, subject
        self._spent: ContextVar[list[int] | None] = ContextVar(subject, default=None)

    def counting(self) -> BracketDecorator:
        """A context in which spending adds up: from zero, unless a count began further out."""
        return BracketDecorator(lambda: setting(self._spent, self._spent.get() or [0]))

    def spend(self, amount: int = 1) -> None:
        """Adds to the count, and raises `InputError` if that passes the limit."""
        if spent := self._spent.get():
            amount = spent[0] = spent[0] + amount
        require_within(self._limit, amount, self._subject)


CONSTANT_BYTES = Budget("total_bytes", "the size in bytes of its constants")
NODES = Budget("nodes", "the number of operators")
ITERATIONS = Budget("loop_iterations", "the number of iterations")
