"""Which part of each local stage a work-group needs for its tile of a pipeline's results."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from foveal.backends.lowering.partition.footprints import reach_of_all
from foveal.backends.lowering.partition.loop_nests import LoopNest, Pipeline, Reads
from foveal.ir.expr import Axis, Expr, Extent, Op
from foveal.ir.index import as_index
from foveal.ir.tensor import Tensor

LEAST_SCALE = Fraction(1, 8)
"""The smallest ratio of a local stage's tile to the results'. It must give whole cells."""


class HaloSpan(NamedTuple):
    """A local stage's tile along one axis: the results' tile, scaled, and the halo on each side.

    The scale is other than 1 between the levels of a pyramid.
    """

    scale: Fraction = Fraction(1)
    before: int = 0
    after: int = 0
    wraps: bool = False
    """Whether cells beyond the edge hold those of the opposite edge. Otherwise none reads them."""

    def size(self, tile: int) -> int:
        return self.before + int(tile * self.scale) + self.after

    def start(self, number: Expr, tile: int) -> Expr:
        """The first cell of the span, for the results' tile with this number and size."""
        return number * int(tile * self.scale) - self.before

    def in_blocks_of(self, block: int, tile: int, *, is_aligned: bool) -> HaloSpan:
        """The span grown to whole blocks, which line up with the results' if `is_aligned`."""
        grown = self._replace(before=self.before + -self.before % block * is_aligned)
        return grown._replace(after=grown.after + -grown.size(tile) % block)


Halo: TypeAlias = tuple[HaloSpan, HaloSpan]
"""The spans of a tile's rows and columns."""


def unwrapped(index: Expr, extent: Extent) -> Expr:
    """The cell that holds an index along an axis: the index before any wrapping border rule."""
    wraps = isinstance(index, Op) and index.name == "wrap" and index.args[1] is as_index(extent)
    return index.args[0] if wraps else index


def halo_for(stage: Tensor, reads: Reads, halos: Mapping[LoopNest, Halo]) -> Halo | None:
    """The halo that a stage's readers need, or `None` if a read may be far from its pixel."""
    if any(len(reader.axes) < 2 for reader in reads):
        return None
    found = []
    for n in range(2):
        spans = [
            _span_read({a.args[n] for a in loads}, reader.axes[n], stage.shape[n], halos[reader][n])
            for reader, loads in reads.items()
        ]
        known = [span for span in spans if span]
        if len(known) < len(spans) or len({span.scale for span in known}) > 1:
            return None
        found.append(HaloSpan(*map(max, zip(*known, strict=True))))
    return found[0], found[1]


def _span_read(
    indices: Collection[Expr], own: Axis, extent: Extent, reader: HaloSpan
) -> HaloSpan | None:
    """The span that one reader needs along its axis `own`, or `None` if there is no bound."""
    if reader.wraps:
        return None  # Its cells come from both ends of the image.
    plain, at = {unwrapped(index, extent) for index in indices}, as_index(own)
    for ratio, centre, extent_if_inside in (
        (Fraction(1), at, extent),
        (Fraction(2), at * 2, (extent + 1) // 2),
        (Fraction(1, 2), at // 2, None),
    ):
        # A border rule stays near the centre only if the centre is inside the stage too.
        is_inside = centre in indices or own.extent is extent_if_inside
        reach = reach_of_all(plain, centre, extent if is_inside else 0)
        if reach and reader.scale * ratio >= LEAST_SCALE:
            before = max(math.ceil(reader.before * ratio) - reach[0], 0)
            after = max(math.ceil(reader.after * ratio) + reach[1], 0)
            return HaloSpan(reader.scale * ratio, before, after, wraps=plain != set(indices))
    return None


def halos_of(
    pipeline: Pipeline, tile: tuple[int, int], block: tuple[int, int]
) -> dict[LoopNest, Halo]:
    """The halo of each loop nest, in whole blocks whose columns line up with the results'."""
    halos = dict.fromkeys(pipeline.roots, (HaloSpan(), HaloSpan()))
    for source in pipeline.local_nests:
        found = {r: [a for a in r.loads() if a.tensor in source.elements] for r in halos}
        reads = {reader: loads for reader, loads in found.items() if loads}
        halo = halo_for(next(iter(source.elements)), reads, halos)
        assert halo is not None
        halos[source] = (
            halo[0].in_blocks_of(block[0], tile[0], is_aligned=False),
            halo[1].in_blocks_of(block[1], tile[1], is_aligned=True),
        )
    return halos
