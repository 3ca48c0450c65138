"""The arithmetic and the memory traffic that a kernel's definitions call for."""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TypeAlias

from foveal.backends.lowering.gemm.products import multiplicands
from foveal.backends.lowering.stages import is_constant
from foveal.backends.protocol import Outline
from foveal.core.dtypes import BOOL, INDEX
from foveal.graph.fusion.group import Group
from foveal.ir.expr import Expr, Extent, Load, Op, Reduce
from foveal.ir.index import volume
from foveal.ir.tensor import Primitive, Stage, Tensor
from foveal.ir.traverse import is_computed, postorder, sources_of, upstream


@dataclass(frozen=True)
class Work:
    """The operations and the memory traffic of one kernel, by its stages' definitions.

    A multiply-add is two operations. What a template repeats or saves is not counted.
    """

    float_operations: int = 0
    integer_operations: int = 0
    bytes: int = 0
    """The bytes of each input, weight and result, counted once."""
    reads: tuple[Tensor, ...] = ()
    float_product_operations: int = 0
    """The part of `float_operations` that is in sums of products."""
    integer_product_operations: int = 0
    weight_bytes: int = 0
    """The part of `bytes` that is constants."""

    def __add__(self, other: Work) -> Work:
        return Work(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    @property
    def operations(self) -> int:
        return self.float_operations + self.integer_operations


_Box: TypeAlias = tuple[Extent, ...]
"""A count, as the extents whose product it is."""


_Count: TypeAlias = Callable[[Mapping[_Box, int]], int]


def _results_of(outlines: Sequence[Outline]) -> Iterator[tuple[Tensor, ...]]:
    """The results whose work each kernel does. Of several that build one, the last does it."""
    makers = {tensor: outline for outline in outlines for tensor in outline.results}
    for outline in outlines:
        yield tuple(each for each in outline.results if makers[each] is outline)


def _stored_by(outlines: Sequence[Outline]) -> frozenset[Tensor]:
    return frozenset(tensor for outline in outlines for tensor in outline.results)


def operations_of(group: Group, outlines: Sequence[Outline]) -> Iterator[Extent]:
    """The most operations of each kernel, as a formula of a call's dimensions.

    Of several kernels that build one result, any may do nearly all the work.
    """
    stored = _stored_by(outlines)
    for outline in outlines:
        survey = functools.partial(_Survey, tuple(outline.results), stored)
        found = group.body.remembered((_Survey, *survey.args), survey)
        boxes = found.floats + found.integers
        yield group.formula(sum(times * volume(box) for box, times in boxes.items()))


def work_of(group: Group, outlines: Sequence[Outline]) -> Iterator[Work]:
    """The work of each kernel, in the call that was traced."""
    resolve = functools.cache(group.resolve)

    def count(boxes: Mapping[_Box, int]) -> int:
        return sum(times * math.prod(map(resolve, box)) for box, times in boxes.items())

    def is_weight(tensor: Tensor) -> bool:
        return group.inputs[tensor].is_constant if tensor in group.inputs else is_constant(tensor)

    def bytes_of(tensor: Tensor, elements: int) -> int:
        """Weights that are decoded take no more than what they are decoded from."""
        whole = elements * tensor.dtype.size
        if not (is_computed(tensor) and is_constant(tensor)):
            return whole
        held = [each.nbytes for each in upstream(tensor) if not is_computed(each)]
        return min(whole, sum(held)) if held else whole

    stored = _stored_by(outlines)
    for results in _results_of(outlines):
        found = _Survey(results, stored, count)
        moved = {t: min(count({t.shape: 1}), count(boxes)) for t, boxes in found.loads.items()}
        moved.update((each, count({each.shape: 1})) for each in results)
        sizes = {each: bytes_of(each, elements) for each, elements in moved.items()}
        yield Work(
            count(found.floats),
            count(found.integers),
            sum(sizes.values()),
            tuple(found.loads),
            count(found.float_products),
            count(found.integer_products),
            sum(sizes[each] for each in found.loads if is_weight(each)),
        )


class _Survey:
    """What one kernel evaluates, in terms that hold for every size.

    With `count`, which gives the sizes of one call, a stage that is only sampled, as by a gather
    or a resize, is taken to be evaluated where it is read.
    """

    def __init__(
        self, results: Sequence[Tensor], stored: Collection[Tensor], count: _Count | None = None
    ) -> None:
        def is_inside(tensor: Tensor) -> bool:
            is_read = tensor in stored or not is_computed(tensor) or is_constant(tensor)
            return tensor in results or not is_read

        self.floats: Counter[_Box] = Counter()
        self.integers: Counter[_Box] = Counter()
        self.float_products: Counter[_Box] = Counter()
        self.integer_products: Counter[_Box] = Counter()
        self.loads: dict[Tensor, Counter[_Box]] = defaultdict(Counter)
        inside = list(postorder(results, lambda each: filter(is_inside, sources_of(each))))
        for tensor in reversed(inside):
            if isinstance(tensor, Stage):
                places = Counter({tensor.shape: 1})
                if count and tensor not in results:
                    places = min(places, self.loads.get(tensor, places), key=count)
                self._add(tensor.body, places, counts_arithmetic=True)
            elif isinstance(tensor, Primitive):
                for inner in tensor.inner_stages:
                    self._add(inner.body, {inner.shape: 1}, counts_arithmetic=True)
                for source in tensor.sources:
                    self.loads[source][source.shape] += 1
        self.loads = {each: boxes for each, boxes in self.loads.items() if not is_inside(each)}

    def _add(self, root: Expr, boxes: Mapping[_Box, int], *, counts_arithmetic: bool) -> None:
        """Counts an expression. Of a sum of products, zero points and padding are left out."""
        for node in postorder([root], lambda n: [n.initial] if isinstance(n, Reduce) else n.args):
            operations = self.floats if node.dtype.is_float else self.integers
            if isinstance(node, Load):
                self.loads[node.tensor].update(boxes)
            elif isinstance(node, Reduce):
                extents = tuple(axis.extent for axis in node.axes)
                steps = Counter({box + extents: times for box, times in boxes.items()})
                if multiplies := bool(multiplicands(node)):
                    products = self.float_products if node.dtype.is_float else self.integer_products
                    products.update(steps + steps)
                operations.update(steps + steps if multiplies else steps)
                self._add(node.term, steps, counts_arithmetic=not multiplies)
            elif counts_arithmetic and _is_arithmetic(node):
                operations.update(boxes)


def _is_arithmetic(node: Expr) -> bool:
    return isinstance(node, Op) and node.name != "select" and node.dtype not in (INDEX, BOOL)
