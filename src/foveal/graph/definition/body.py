"""The definitions of some nodes, composed into one set of stages."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

from foveal.ir.tensor import Tensor
from foveal.ir.traverse import is_computed, upstream

Remembered = TypeVar("Remembered")


class Body:
    """The stages of one or more operators, which a back end lowers together.

    `calls` are the name and the results of each operator, in order. A body that `is_chain` is
    lowered as stencil pipelines, and each of its heights, widths and pitches is a variable.
    """

    def __init__(
        self,
        calls: Sequence[tuple[str, Sequence[Tensor]]],
        outputs: Sequence[Tensor],
        *,
        is_chain: bool = False,
    ) -> None:
        self._calls, self.outputs, self.is_chain = calls, tuple(outputs), is_chain
        self.operators = tuple(name for name, _ in calls)
        self._remembered: dict[Hashable, Any] = {}

    @cached_property
    def tensors(self) -> list[Tensor]:
        """Every tensor that the outputs are computed from, and the outputs, producers first."""
        return list(upstream(*self.outputs))

    @cached_property
    def inputs(self) -> list[Tensor]:
        """The tensors that it reads and does not compute: placeholders and constants."""
        return [tensor for tensor in self.tensors if not is_computed(tensor)]

    @cached_property
    def _makers(self) -> dict[Tensor, int]:
        """For each tensor, the number of the first call that needs it."""
        latest_first = reversed(list(enumerate(self._calls)))
        return {t: number for number, (_, results) in latest_first for t in upstream(*results)}

    def operators_of(self, tensors: Iterator[Tensor]) -> tuple[str, ...]:
        """The operators whose definitions hold these tensors."""
        calls = {self._makers[t] for t in tensors if is_computed(t) and t in self._makers}
        return tuple(self.operators[call] for call in sorted(calls))

    def remembered(self, key: Hashable, make: Callable[[], Remembered]) -> Remembered:
        """`make()`, memoised by `key`, so that the groups with this body share the work."""
        if key not in self._remembered:
            self._remembered[key] = make()
        found: Remembered = self._remembered[key]
        return found
