"""The cases of the sweep: a node of a model file, or a call of `fv.nn`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.operators.operands import Fed

FLOAT_TOLERANCE = 1e-4


class Node:
    """An operator with its operands and attributes. Its name is "OPERATOR" or "OPERATOR: variant".

    An operand is `Fed`, a constant, another node's first result, or `None` if it is left out.
    """

    def __init__(
        self,
        name: str,
        *operands: Any,
        outputs: int = 1,
        tolerance: float = FLOAT_TOLERANCE,
        **attributes: Any,
    ) -> None:
        self.name, self.operator = name, name.partition(":")[0]
        self.operands, self.attributes = operands, attributes
        self.outputs, self.tolerance = outputs, tolerance

    def walk(self) -> Iterator[Node]:
        """The nodes that this one reads, and then itself."""
        for operand in self.operands:
            if isinstance(operand, Node):
                yield from operand.walk()
        yield self

    @property
    def inputs(self) -> list[Fed]:
        """What a run is given, in order of first use."""
        lists = (x if isinstance(x, list) else [x] for node in self.walk() for x in node.operands)
        operands = itertools.chain.from_iterable(lists)
        return [*{id(each): each for each in operands if isinstance(each, Fed)}.values()]


class Call(Node):
    """A function of `fv.nn` with its arguments, and the ONNX node that does the same work.

    Each has its operands in its own layout. `as_onnx` turns the function's results into the
    node's, for the check alone.
    """

    def __init__(
        self,
        name: str,
        equivalent: Node,
        *arguments: Any,
        as_onnx: Callable[..., Any] = lambda *results: results,
        **keywords: Any,
    ) -> None:
        super().__init__(name, *arguments, tolerance=equivalent.tolerance, **keywords)
        self.equivalent, self.as_onnx = equivalent, as_onnx
