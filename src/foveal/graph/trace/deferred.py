"""Results that the host finishes, such as a list whose length depends on the data."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn

from foveal.core.errors import InputError

headroom: ContextVar[int] = ContextVar("foveal headroom", default=1)
"""By how much to multiply the default capacity of each list, in the trace that is under way."""


class Overflow(Exception):  # noqa: N818
    """Raised when a list did not fit. The function is then traced and run with more room."""

    def __init__(self, count: int, capacity: int) -> None:
        self.factor = 2 * -(-count // capacity)


@dataclass(frozen=True, eq=False)
class Deferred:
    """`finish(*tensors)`, called on the host after the kernels. A jitted function may return it."""

    name: str
    task: str
    """What the host does, for the plan."""
    finish: Callable[..., Any]
    tensors: tuple[Any, ...]

    def refuse_to_be_used(self, *_: Any) -> NoReturn:
        raise InputError(
            f"the result of {self.name} is finished after the kernels have run, so a jitted "
            "function can only return it; use it outside jit"
        )

    __getitem__ = __len__ = __iter__ = __hash__ = refuse_to_be_used
