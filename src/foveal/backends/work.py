"""The arithmetic and the memory traffic that a kernel's definitions call for."""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TypeAlias

from foveal.backends.lowering.products import factors_of
from foveal.backends.lowering.stages import is_constant
from foveal.backends.protocol import Outline
from foveal.core.dtypes import BOOL, FLOAT16, INDEX
from foveal.graph.group import Group
from foveal.ir.expr import Expr, Extent, Load, Op, Reduce
from foveal.ir.index import volume
from foveal.ir.tensor import Collective, Stage, Tensor
from foveal.ir.traverse import find, is_computed, postorder, sources_of


@dataclass(frozen=True)
class Work:
    """A multiply-add is two operations. What a template repeats or saves is not counted."""

    float_operations: int = 0
    integer_operations: int = 0
    bytes: int = 0
    """Of each input, weight and result, once."""
    reads: tuple[Tensor, ...] = ()
    half_operations: int = 0
    """Those of `float_operations` that are in sums of products of halves."""

    def __add__(self, other: Work) -> Work:
        return Work(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    @property
    def operations(self) -> int:
        return self.float_operations + self.integer_operations


_Box: TypeAlias = tuple[Extent, ...]
"""A count, as the extents whose product it is."""


def _surveys(
    group: Group, outlines: Sequence[Outline]
) -> Iterator[tuple[Sequence[Tensor], _Survey]]:
    """Kernels that build one result between them leave its work to the last."""
    makers = {tensor: outline for outline in outlines for tensor in outline.results}
    for outline in outlines:
        results = tuple(each for each in outline.results if makers[each] is outline)
        survey = functools.partial(_Survey, results, frozenset(makers))
        yield results, group.body.remembered((_Survey, *survey.args), survey)


def operations_of(group: Group, outlines: Sequence[Outline]) -> Iterator[Extent]:
    """Those of each kernel, as a formula of a call's dimensions."""
    for _, found in _surveys(group, outlines):
        boxes = found.floats + found.integers
        yield group.formula(sum(times * volume(box) for box, times in boxes.items()))


def work_of(group: Group, outlines: Sequence[Outline]) -> Iterator[Work]:
    """That of each kernel, in the call that was traced."""
    resolve = functools.cache(group.resolve)

    def count(boxes: Mapping[_Box, int]) -> int:
        return sum(times * math.prod(map(resolve, box)) for box, times in boxes.items())

    for results, found in _surveys(group, outlines):
        moved = {t: min(count({t.shape: 1}), count(boxes)) for t, boxes in found.loads.items()}
        moved.update((each, count({each.shape: 1})) for each in results)
        traffic = sum(elements * each.dtype.size for each, elements in moved.items())
        floats, integers, halves = map(count, (found.floats, found.integers, found.halves))
        yield Work(floats, integers, traffic, tuple(found.loads), halves)


def _multiplies_halves(reduction: Reduce) -> bool:
    dtypes = {access.dtype for access in find(Load, reduction.term)}
    return bool(factors_of(reduction)) and dtypes == {FLOAT16}


class _Survey:
    """What one kernel evaluates, in terms that hold for every size."""

    def __init__(self, results: Sequence[Tensor], stored: Collection[Tensor]) -> None:
        def is_inside(tensor: Tensor) -> bool:
            is_read = tensor in stored or not is_computed(tensor) or is_constant(tensor)
            return tensor in results or not is_read

        self.floats: Counter[_Box] = Counter()
        self.integers: Counter[_Box] = Counter()
        self.halves: Counter[_Box] = Counter()
        self.loads: dict[Tensor, Counter[_Box]] = defaultdict(Counter)
        for tensor in postorder(results, lambda each: filter(is_inside, sources_of(each))):
            if isinstance(tensor, Stage):
                self._add(tensor.body, tensor.shape, counts_arithmetic=True)
            elif isinstance(tensor, Collective):
                for inner in tensor.inner_stages:
                    self._add(inner.body, inner.shape, counts_arithmetic=True)
                for source in tensor.sources:
                    self.loads[source][source.shape] += 1
        self.loads = {each: boxes for each, boxes in self.loads.items() if not is_inside(each)}

    def _add(self, root: Expr, box: _Box, *, counts_arithmetic: bool) -> None:
        """In a sum of products only the multiply-adds count, and not zero points or padding."""
        for node in postorder([root], lambda n: [n.initial] if isinstance(n, Reduce) else n.args):
            operations = self.floats if node.dtype.is_float else self.integers
            if isinstance(node, Load):
                self.loads[node.tensor][box] += 1
            elif isinstance(node, Reduce):
                steps = (*box, *(axis.extent for axis in node.axes))
                operations[steps] += 2 if factors_of(node) else 1
                self.halves[steps] += 2 * _multiplies_halves(node)
                self._add(node.term, steps, counts_arithmetic=not factors_of(node))
            elif isinstance(node, Op) and node.name != "select" and counts_arithmetic:
                operations[box] += node.dtype not in (INDEX, BOOL)
