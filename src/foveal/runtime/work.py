"""The arithmetic and the memory traffic that a kernel's definitions call for."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, fields

from foveal.backends.lowering.products import factors_of
from foveal.backends.lowering.stages import is_constant
from foveal.backends.protocol import Outline
from foveal.core.dtypes import BOOL, INDEX
from foveal.graph.group import Group
from foveal.ir.expr import Expr, Load, Op, Reduce
from foveal.ir.tensor import Stage, Tensor
from foveal.ir.traverse import is_computed, postorder, sources_of


@dataclass(frozen=True)
class Work:
    """A multiply-add is two operations. What a template repeats or saves is not counted."""

    float_operations: int = 0
    integer_operations: int = 0
    bytes: int = 0
    """Of each input, weight and result, once."""
    reads: tuple[Tensor, ...] = ()

    def __add__(self, other: Work) -> Work:
        return Work(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    @property
    def operations(self) -> int:
        return self.float_operations + self.integer_operations


def work_of(group: Group, outlines: Sequence[Outline]) -> Iterator[Work]:
    """Kernels that build one result between them leave its work to the last."""
    makers = {tensor: outline for outline in outlines for tensor in outline.results}
    for outline in outlines:
        yield _work(group, [t for t in outline.results if makers[t] is outline], makers)


def _work(group: Group, results: Sequence[Tensor], stored: Collection[Tensor]) -> Work:
    def is_inside(tensor: Tensor) -> bool:
        is_read = tensor in stored or not is_computed(tensor) or is_constant(tensor)
        return tensor in results or not is_read

    def size(tensor: Tensor) -> int:
        return math.prod(group.shape_of(tensor))

    operations: Counter[bool] = Counter()
    loads: Counter[Tensor] = Counter()
    for tensor in postorder(results, lambda each: filter(is_inside, sources_of(each))):
        if not isinstance(tensor, Stage):
            loads.update({source: size(source) for source in sources_of(tensor)})
            continue
        for node, count, is_counted in _evaluations(group, tensor.body, size(tensor), True):
            if isinstance(node, Load):
                loads[node.tensor] += count
            elif is_counted:
                operations[node.dtype.is_float] += count * (2 if factors_of(node) else 1)
    read = {each: min(size(each), n) for each, n in loads.items() if not is_inside(each)}
    moved = read | {each: size(each) for each in results}
    traffic = sum(count * each.dtype.size for each, count in moved.items())
    return Work(operations[True], operations[False], traffic, tuple(read))


def _evaluations(
    group: Group, root: Expr, count: int, counts_arithmetic: bool
) -> Iterator[tuple[Expr, int, bool]]:
    """Each node, how often it is evaluated, and whether that is arithmetic on data.

    In a sum of products only the multiply-adds are, and not the zero points or the padding.
    """
    for node in postorder([root], lambda node: node.args[isinstance(node, Reduce) :]):
        if isinstance(node, Reduce):
            steps = count * math.prod(group.resolve(axis.extent) for axis in node.axes)
            yield node, steps, True
            yield from _evaluations(group, node.term, steps, not factors_of(node))
        else:
            is_choice = isinstance(node, Op) and node.name == "select"
            is_on_data = isinstance(node, Op) and node.dtype not in (INDEX, BOOL)
            yield node, count, counts_arithmetic and is_on_data and not is_choice
