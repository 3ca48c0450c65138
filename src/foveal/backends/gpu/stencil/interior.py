"""The stencil template's fast path, for tiles that need no border rule and have aligned rows.

There a work-item computes a block of pixels, whose stencils share their loads, and moves whole
vectors. Sizes are known only at run time, so what this assumes is gathered as a test.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from foveal.backends.lowering.loops.writes import Write, Writes, expressions_of, transformed
from foveal.core.dtypes import INDEX
from foveal.ir.arithmetic import cast, equal, shuffle
from foveal.ir.expr import Axis, Const, Expr, Extent, Load, Op, Ramp
from foveal.ir.index import as_index, is_multiple, split, weighted_sum
from foveal.ir.tensor import Tensor, load
from foveal.ir.traverse import find, is_border, loop_variables, replace, rewrite, substitute

MOST_SPREAD = 1024
"""The greatest distance between elements that count as neighbours in a row."""


def _is_uniform(expr: Expr) -> bool:
    """Whether a whole work-group can evaluate it beforehand, and agree."""
    return not loop_variables(expr) and not find(Load, expr)


class PixelRange(NamedTuple):
    """A block's pixels along one axis of an image."""

    start: Expr
    length: int
    extent: Expr


class Interior:
    """Simplifies a block's writes under assumptions, and collects the test for those.

    `axes` cover a work-group's tile, and `across` is the one that counts blocks along a row.
    """

    def __init__(self, axes: Collection[Axis], across: Axis, load_bytes: int) -> None:
        self._axes, self._across, self._load_bytes = set(axes), across, load_bytes
        self._reaches: dict[tuple[Expr, Expr], list[float]] = {}
        self._alignments: dict[Expr, int] = {}
        self._whole: list[PixelRange] = []

    @property
    def holds(self) -> Expr:
        """Whether all that has been assumed so far is true of the whole tile."""
        tests = [equal(pitch % step, 0) for pitch, step in self._alignments.items()]
        for (base, extent), reach in self._reaches.items():
            tests += [base + int(min(reach)) >= 0, base + int(max(reach)) < extent]
        for start, length, extent in self._whole:
            last = substitute(start, {axis: axis.extent - 1 for axis in self._axes})
            tests.append(equal(extent % length, 0) | (last + length <= extent))
        return functools.reduce(Expr.__and__, tests)

    def assume_inside(self, index: Expr, extent: Extent) -> bool:
        """Assumes that an index is within an extent, if that can be tested. Returns whether so."""
        terms, _ = split(index)
        base = weighted_sum((term, w) for term, w in terms.items() if _is_uniform(term))
        moving = index - base
        is_testable = moving.free <= self._axes and not find(Load, moving)
        if is_testable:
            self._reaches.setdefault((base, as_index(extent)), []).extend(moving.bounds)
        return is_testable

    def assume_whole(self, block: PixelRange) -> Expr:
        """Assumes that no edge of the image cuts a block. Returns whether this one is inside."""
        self._whole.append(block)
        return block.start < block.extent

    def without_borders(self, writes: Writes) -> Writes:
        """The writes without the border rules that can be assumed away.

        A block that is assumed whole keeps those for its halo, which is what it reads beyond
        itself.
        """

        @functools.cache
        def plain(node: Expr) -> Expr | None:
            if not (is_border(node) and _is_uniform(node.args[1])):
                return None
            index, extent = node.args
            for block in self._whole:
                if extent is block.extent and isinstance(place := index - block.start, Const):
                    return index if 0 <= place.value < block.length else None
            return index if self.assume_inside(index, extent) else None

        return transformed(writes, lambda expr: rewrite(expr, plain))

    def in_vectors(self, writes: Writes) -> Writes:
        """The writes with loads of neighbouring elements joined into vectors, and stores too."""
        loads = find(Load, *expressions_of(writes))
        lanes: dict[Load, Expr] = {}
        for start, members in self._aligned_vectors(
            [(a.tensor, a.args[0]) for a in loads], has_gaps=True
        ):
            vector = load(loads[next(iter(members.values()))].tensor, (start,))
            lanes.update((loads[n], shuffle((vector,), (lane,))) for lane, n in members.items())
        # Single elements then share the arithmetic of their rows' addresses with the vectors.
        pitches = {pitch: pitch // step * step for pitch, step in self._alignments.items()}
        for single in (each for each in loads if each not in lanes and not find(Load, *each.args)):
            lanes[single] = replace(single, pitches)
        rest = dict(enumerate(transformed(writes, lambda expr: replace(expr, lanes))))
        joined = []
        for start, members in self._aligned_vectors(
            [(w.tensor, w.offset) for w in writes], has_gaps=False
        ):
            parts = [rest.pop(n) for n in members.values()]
            values = tuple(cast(part.value, part.tensor.dtype) for part in parts)
            joined.append(Write(parts[0].tensor, start, shuffle(values, tuple(members))))
        return [*joined, *rest.values()]

    def _aligned_vectors(
        self, places: Sequence[tuple[Tensor, Expr]], *, has_gaps: bool
    ) -> Iterator[tuple[Expr, dict[int, int]]]:
        """The offsets of each aligned vector, and which of the places is in each of its lanes.

        A vector lies between two places, and so inside its tensor.
        """
        rows: dict[tuple[Tensor, Expr], dict[int, int]] = {}
        for number, (tensor, offset) in enumerate(places):
            constant = split(offset)[1]
            rows.setdefault((tensor, offset - constant), {})[constant] = number
        for (tensor, base), row in rows.items():
            aligned, widest = self._aligned(tensor, base) if len(row) > 1 else (base, 1)
            first, end = min(row), max(row) + 1
            while widest > 1 and first < end <= first + MOST_SPREAD:
                count = math.gcd(first, widest, 1 << (end - first).bit_length() - 1)
                members = {n: row[first + n] for n in range(count) if first + n in row}
                if len(members) > 1 and (has_gaps or len(members) == count):
                    yield aligned + first + Ramp(count), members
                first += count

    def _aligned(self, tensor: Tensor, base: Expr) -> tuple[Expr, int]:
        """The offset as a multiple of as many elements as may be assumed, and that number."""
        terms, _ = split(base)
        if self._across not in terms or tensor.dtype is INDEX:
            return base, 1
        step = math.gcd(terms[self._across], self._load_bytes // tensor.dtype.size)
        pitches = {
            factor: factor // step * step
            for term, weight in terms.items()
            if weight % step
            for factor in _factors(term)
            if _is_uniform(factor) and factor.bounds[0] > 0
        }
        aligned = replace(base, pitches)
        if not is_multiple(aligned, step):
            return base, 1
        self._alignments.update((p, max(step, self._alignments.get(p, 1))) for p in pitches)
        return aligned, step


def _factors(term: Expr) -> Sequence[Expr]:
    return term.args if isinstance(term, Op) and term.name == "mul" else (term,)
