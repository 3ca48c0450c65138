"""Shuffles of narrow elements for AVX2, whose own stays within each 128-bit half of a register.

Each half is loaded from just where its elements lie, so that nothing has to cross between them.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from foveal.backends.lowering.loops.vectors import consecutive_from
from foveal.ir.arithmetic import const, join_lanes, splat
from foveal.ir.expr import Const, Expr, Load, Ramp, Shuffle
from foveal.ir.tensor import Tensor, load
from foveal.ir.traverse import rewrite

HALF_BYTES = 16
REGISTER_BYTES = 2 * HALF_BYTES
MOST_WINDOWS = 3
"""The most loads for one half. Elements that lie further apart are left to LLVM."""

_Places: TypeAlias = Sequence[int | None]
"""How far after some origin each element lies, or `None` for a zero."""


def with_shuffles_by_halves(root: Expr) -> Expr:
    """Restates strided loads, and interleavings of three channels, as shuffles within halves."""

    def by_halves(node: Expr) -> Expr | None:
        if isinstance(node, Shuffle) and (third := _third_of_pixels(node)) is not None:
            return third
        if not isinstance(node, Shuffle) or not isinstance(first := node.args[0], Load):
            return None
        origin, dtype = consecutive_from(first.args[0]), first.tensor.dtype
        is_narrow = node.dtype is dtype and dtype.is_integer and dtype.size <= 2
        if origin is None or not is_narrow or first.lanes * dtype.size < HALF_BYTES:
            return None
        return _LoadWindows(first.tensor, origin).shuffled(node)

    return rewrite(root, by_halves)


def _third_of_pixels(node: Shuffle) -> Expr | None:
    """One of the three registers that three channels make when they are interleaved.

    A half holds no multiple of three, so each of a channel's elements has a place of its own there.
    One shuffle of the channel then serves all three registers, and the rest is blending.
    """
    lanes, half = node.lanes, node.lanes // 2
    is_narrow = node.dtype.is_integer and node.dtype.size <= 2
    if not is_narrow or half * node.dtype.size != HALF_BYTES:
        return None
    order = [n % 3 * lanes + n // 3 for n in range(3 * lanes)]
    thirds = [tuple(order[start : start + lanes]) for start in range(0, 3 * lanes, lanes)]
    if [arg.lanes for arg in node.args] != [lanes] * 3 or node.picks not in thirds:
        return None

    def spread(channel: int) -> Expr:
        pixel_at = {(3 * pixel + channel) % half: pixel for pixel in range(half)}
        picks = tuple(n // half * half + pixel_at[n % half] for n in range(lanes))
        return Shuffle((node.args[channel],), picks)

    def blended(part: int) -> Expr:
        """That part of the pixels of either half."""
        result = spread(0)
        for channel in (1, 2):
            is_own = ((part * half + n % half) % 3 == channel for n in range(lanes))
            picks = tuple(n + lanes * own for n, own in enumerate(is_own))
            result = Shuffle((result, spread(channel)), picks)
        return result

    first = 2 * thirds.index(node.picks)
    sides, parts = zip(divmod(first, 3), divmod(first + 1, 3), strict=True)
    picks = tuple(n * lanes + sides[n] * half + lane for n in (0, 1) for lane in range(half))
    return Shuffle(tuple(map(blended, parts)), picks)


@dataclass(frozen=True)
class _LoadWindows:
    """The elements of a tensor from some offset on, which shuffles can load in any windows."""

    tensor: Tensor
    origin: Expr

    @property
    def _half(self) -> int:
        """The elements in half a register."""
        return HALF_BYTES // self.tensor.dtype.size

    def shuffled(self, node: Shuffle) -> Expr | None:
        """A shuffle of loads from here, with each half loaded on its own, if few windows serve."""
        sources, half = list(map(self._places_of, node.args)), self._half
        if node.lanes % (2 * half) or not all(sources):
            return None
        places = list(itertools.chain(*sources))
        picks = [places[pick] for pick in node.picks]
        halves = [picks[start : start + half] for start in range(0, node.lanes, half)]
        windows = self._windows(halves, _last(places) + 1)
        if max(map(len, windows)) > MOST_WINDOWS or not all(windows):
            return None
        pairs = range(0, len(halves), 2)
        return join_lanes([self._register(halves[n : n + 2], windows[n : n + 2]) for n in pairs])

    def _zeros(self, lanes: int) -> Expr:
        return splat(const(0, self.tensor.dtype), lanes)

    def _places_of(self, source: Expr) -> _Places:
        """Where a source's lanes lie. It is empty unless they are zeros or follow the origin."""
        if source is self._zeros(source.lanes):
            return [None] * source.lanes
        if not isinstance(source, Load) or source.tensor is not self.tensor:
            return []
        distance = source.args[0] - Ramp(source.lanes) - self.origin
        if not isinstance(distance, Const) or distance.value < 0:
            return []
        return range(int(distance.value), int(distance.value) + source.lanes)

    def _windows(self, halves: Sequence[_Places], span: int) -> list[list[int]]:
        """Where each half's loads start. On a regular grid, a pixel's channels share them."""

        def covering(places: _Places, grid: int) -> list[int]:
            starts: list[int] = []
            for place in sorted(each for each in places if each is not None):
                while not starts or place >= starts[-1] + self._half:
                    start = starts[-1] + self._half if starts else place - place % grid
                    starts.append(min(start, span - self._half))
            return starts

        grids = (max(math.gcd(*(_last(each) - _last(halves[0]) for each in halves)), 1), 1)
        choices = ([covering(places, grid) for places in halves] for grid in grids)
        return min(choices, key=lambda windows: max(map(len, windows)))

    def _register(self, halves: Sequence[_Places], windows: Sequence[Sequence[int]]) -> Expr:
        """One register: the bitwise or of what each pair of windows gives its two halves."""
        half, parts = self._half, list[Expr]()
        for number in range(max(map(len, windows))):
            starts = [each[min(number, len(each) - 1)] for each in windows]
            loaded = tuple(load(self.tensor, (self.origin + at + Ramp(half),)) for at in starts)
            picks = tuple(
                side * half + place - start if place in range(start, start + half) else 2 * half
                for side, start in enumerate(starts)
                for place in (-1 if each is None else each for each in halves[side])
            )
            both = Shuffle(loaded, tuple(range(2 * half)))
            parts.append(Shuffle((both, self._zeros(2 * half)), picks))
        return functools.reduce(Expr.__or__, parts)


def _last(places: _Places) -> int:
    return max(place or 0 for place in places)
