"""The stencil pipeline on OpenCL: a tile of the results for each work-group.

Each kept stage fills a slightly larger tile in local memory, and a barrier follows it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from foveal.backends.lowering.axes import ceil_divide, fused, is_narrow, moving
from foveal.backends.lowering.narrowing import storage_type
from foveal.backends.lowering.passes import Pass, Pipeline, Reads
from foveal.backends.lowering.windows import reach_of_all
from foveal.backends.lowering.writes import (
    Write,
    Writes,
    emit,
    outermost_reductions,
    placed,
    step_count,
    unrolled,
    write_of,
)
from foveal.backends.opencl.capabilities import Capabilities
from foveal.backends.opencl.launch import OpenClLaunch, launch_tiles
from foveal.ir.arithmetic import cast
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Load, Repeat, Var
from foveal.ir.index import known, ravel, unravel, volume
from foveal.ir.tensor import Stage, Tensor, load
from foveal.ir.traverse import find, rewrite

COST_OF_A_TILE = 12
"""A barrier, a halo, and a trip through local memory."""

TILE = (16, 32)
"""Rows and columns."""

LONG_REDUCTION = 1024
"""From this many steps on, a whole work-group shares each element."""


@dataclass(frozen=True)
class _Halo:
    """How far a pass's tile reaches before and after that of the results, along both axes."""

    before: tuple[int, int] = (0, 0)
    after: tuple[int, int] = (0, 0)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(sum, zip(self.before, TILE, self.after, strict=True)))


def _halo_for(stage: Tensor, reads: Reads, halos: Mapping[Pass, _Halo]) -> _Halo | None:
    """`None` unless every read stays a bounded distance from the reader's own pixel."""
    before, after = [0, 0], [0, 0]
    for reader, loads in reads.items():
        for axis in range(2):
            if len(reader.axes) < 2:
                return None
            indices, own = {access.args[axis] for access in loads}, reader.axes[axis]
            # A border rule stays near the pixel only if that pixel is inside the stage too.
            extent = own.extent if own.extent is stage.shape[axis] else 0
            reach = reach_of_all(indices, reader.position[axis], extent)
            if reach is None:
                return None
            before[axis] = max(before[axis], halos[reader].before[axis] - reach[0])
            after[axis] = max(after[axis], halos[reader].after[axis] + reach[1])
    return _Halo((before[0], before[1]), (after[0], after[1]))


def _halos(pipeline: Pipeline) -> dict[Pass, _Halo]:
    halos = dict.fromkeys(pipeline.roots, _Halo())
    for source in pipeline.kept:
        found = {r: [a for a in r.loads() if a.tensor in source.elements] for r in halos}
        reads = {reader: loads for reader, loads in found.items() if loads}
        halo = _halo_for(next(iter(source.elements)), reads, halos)
        assert halo is not None
        halos[source] = halo
    return halos


def _tile_size(stage: Tensor, halo: _Halo) -> int:
    return known(volume((*halo.shape, *stage.shape[2:])))


def why_not_tiled(
    stage: Stage, reads: Reads, pipeline: Pipeline, capabilities: Capabilities
) -> str | None:
    halos = _halos(pipeline)
    halo = (
        _halo_for(stage, reads, halos) if all(isinstance(n, int) for n in stage.shape[2:]) else None
    )
    if halo is None:
        return "a tile of its reader does not draw on one nearby tile of it"
    tiles = [(stage, halo), *((s, halos[each]) for each in pipeline.kept for s in each.elements)]
    needed = sum(_tile_size(s, around) * storage_type(s.body).size + 128 for s, around in tiles)
    if needed > capabilities.local_bytes:
        return "its tile does not fit in local memory beside those of its readers"
    return None


def lower_pipeline(pipeline: Pipeline, capabilities: Capabilities) -> OpenClLaunch:
    if len(pipeline.passes) == 1:
        return _one_item_each(pipeline.roots[0], capabilities)
    return _Tiler(pipeline, capabilities).launch()


def _root_writes(root: Pass, elements: Sequence[Expr]) -> list[Write]:
    pairs = zip(root.elements, elements, strict=True)
    return [write_of(stage, value, root.position) for stage, value in pairs]


def _with_channels_unrolled(writes: Writes, axes: Sequence[Axis]) -> tuple[Writes, list[Axis]]:
    kept = moving(axes)
    if kept and is_narrow(kept[-1]):
        return unrolled(writes, kept[-1]), kept[:-1]
    return writes, kept


def _one_item_each(root: Pass, capabilities: Capabilities) -> OpenClLaunch:
    writes, axes = _with_channels_unrolled(_root_writes(root, [*root.elements.values()]), root.axes)
    values = [write.value for write in writes]
    steps = [step_count(each) for each in outermost_reductions(values)]
    is_long = steps and min(steps) >= LONG_REDUCTION and not find(Repeat, *values)
    is_total = len(axes) < 2 and capabilities.has_local_memory
    return launch_tiles(
        writes, axes, capabilities.group_size if is_long and is_total else 1, capabilities
    )


class _Tiler:
    def __init__(self, pipeline: Pipeline, capabilities: Capabilities) -> None:
        self._pipeline, self._capabilities = pipeline, capabilities
        self._builder = builder = Builder()
        self._halos = _halos(pipeline)
        self._tiles: dict[Tensor, tuple[Tensor, _Halo]] = {
            stage: (
                builder.allocate(_tile_size(stage, halo), storage_type(stage.body), shared=True),
                halo,
            )
            for source in pipeline.kept
            for stage, halo in dict.fromkeys(source.elements, self._halos[source]).items()
        }
        extents = [axis.extent for axis in pipeline.roots[0].axes[:2]]
        self._counts = [(n + size - 1) // size for n, size in zip(extents, TILE, strict=False)]
        group = builder.query(Var("group", bounds=(0, 2**31)), "group_id", 0)
        self._seat = builder.query(
            Var("seat", bounds=(0, capabilities.group_size - 1)), "local_id", 0
        )
        places = zip(unravel(group, self._counts), TILE, strict=False)
        self._corner = [builder.let(place * size) for place, size in places]

    def launch(self) -> OpenClLaunch:
        for source in reversed(self._pipeline.kept):
            self._fill(source)
            self._builder.call("barrier")
        for root in self._pipeline.roots:
            self._fill(root)
        kernel = self._builder.finish()
        return OpenClLaunch(kernel, self._capabilities, volume(self._counts), cooperates=True)

    def _offset(self, stage: Tensor, position: Sequence[Expr]) -> Expr:
        halo = self._tiles[stage][1]
        local = [position[n] - self._corner[n] + halo.before[n] for n in range(2)]
        return ravel([*local, *position[2:]], [*halo.shape, *stage.shape[2:]])

    def _from_tile(self, node: Expr) -> Expr | None:
        if not isinstance(node, Load) or node.tensor not in self._tiles:
            return None
        tile, _ = self._tiles[node.tensor]
        return cast(load(tile, (self._offset(node.tensor, node.args),)), node.dtype)

    def _fill(self, computed: Pass) -> None:
        """The work-items take the pixels of the pass's tile in turn, and skip those outside."""
        builder, halo, size = self._builder, self._halos[computed], self._capabilities.group_size
        values = [rewrite(element, self._from_tile) for element in computed.elements.values()]
        writes: Writes = _root_writes(computed, values)
        if computed in self._pipeline.kept:
            writes = [
                Write(self._tiles[s][0], self._offset(s, computed.position), write.value)
                for s, write in zip(computed.elements, writes, strict=True)
            ]
        shape = halo.shape[: len(self._corner)]
        pixels = known(volume(shape))
        with builder.loop(0, ceil_divide(pixels, size)) as turn:
            number, position = turn * size + self._seat, {}
            inside = number < pixels
            for n, (axis, local) in enumerate(
                zip(computed.axes, unravel(number, shape), strict=False)
            ):
                position[axis] = self._corner[n] + local - halo.before[n]
                inside &= (position[axis] >= 0) & (position[axis] < axis.extent)
            with builder.if_(inside):
                named = {axis: builder.let(at, within=axis) for axis, at in position.items()}
                writes, rest = _with_channels_unrolled(placed(writes, named), computed.axes[2:])
                channel, values_of_rest = fused(rest)
                with builder.loop(0, channel.extent) as c:
                    emit(builder, placed(placed(writes, values_of_rest), {channel: c}))
