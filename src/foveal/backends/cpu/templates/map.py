"""The map template on the CPU: every element of a network's stage, each on its own.

It also serves windows, such as depthwise convolution and pooling, and any other reduction.
"""

from __future__ import annotations

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK
from foveal.backends.cpu.isel.instructions import byte_product_of
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.backends.cpu.templates.depthwise_dot import sum_by_columns
from foveal.backends.cpu.templates.transpose import lower_transposed, transposed_axes
from foveal.backends.cpu.vectorize.vector_loops import VectorLoops
from foveal.backends.cpu.vectorize.widths import operations, with_vectors_along_reductions
from foveal.backends.lowering.gemm.products import sum_in_float
from foveal.backends.lowering.loops import peeling
from foveal.backends.lowering.loops.axes import (
    StripMining,
    fuse_axes,
    fuse_contiguous,
    is_narrow,
    power_of_two_below,
)
from foveal.backends.lowering.loops.writes import (
    Writes,
    expressions_of,
    substitute_writes,
    write_of,
)
from foveal.backends.lowering.stages import ends_a_layer, with_constant_quotients_stored
from foveal.ir.arithmetic import clamp
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Linear, Load, Reduce
from foveal.ir.tensor import Stage, Tensor
from foveal.ir.traverse import find, hinted, inline

ELEMENTS_PER_TASK = 4096


def lower_map(stage: Stage, body: Expr, target: Target) -> CpuLaunch:
    """The kernel that fills a stage, each of whose elements is `body`."""
    body = with_constant_quotients_stored(_inlined(body, stage), stage.axes)
    if dot := byte_product_of(target):
        body = sum_by_columns(body, stage.axes, dot)
    writes: Writes = [write_of(stage, sum_in_float(body, stage.axes))]
    axes, values = fuse_contiguous(stage.axes, expressions_of(writes))
    writes, builder = substitute_writes(writes, values), Builder()
    if planes := transposed_axes(writes, axes):
        return lower_transposed(writes, planes[1], target, planes[0])
    loops = VectorLoops(builder, target, writes, axes)
    cost = stage.size * operations(writes) // loops.lanes
    along_reductions = with_vectors_along_reductions(writes, axes, target)
    if along_reductions is not None:
        writes, outer, inner = along_reductions, axes, list[Axis]()
    else:
        writes, outer, inner = _split_into_tasks(writes, axes)
    task, position = fuse_axes(outer) if len(outer) != 1 else (outer[0], {})
    with builder.loop(FIRST_TASK, END_TASK, task):
        loops.run(substitute_writes(writes, position), inner)
    return CpuLaunch(builder.finish(), target, task.extent, cost)


def _inlined(body: Expr, stage: Stage) -> Expr:
    """The body with all that is cheap inlined, but for a transpose that windows would gather."""
    has_windows = any(
        isinstance(node, Linear)
        and not node.free.isdisjoint(loop.axes)
        and stage.axes[-2] in node.free
        for loop in (find(Reduce, body) if stage.rank > 2 else ())
        for access in find(Load, loop.term)
        for node in access.args
    )

    def is_inlined(access: Load) -> bool:
        return not (ends_a_layer(access.tensor) or (has_windows and _transposes(access.tensor)))

    return inline(body, is_inlined)


def _transposes(tensor: Tensor) -> bool:
    if not isinstance(tensor, Stage) or not isinstance(tensor.body, Load):
        return False
    writes = [write_of(tensor, tensor.body)]
    axes, values = fuse_contiguous(tensor.axes, expressions_of(writes))
    return transposed_axes(substitute_writes(writes, values), axes) is not None


def _split_into_tasks(writes: Writes, axes: list[Axis]) -> tuple[Writes, list[Axis], list[Axis]]:
    """The writes, the axes that are shared out between threads, and those within each task."""
    within_task = 2 if len(axes) > 2 or (len(axes) == 2 and is_narrow(axes[-1])) else 1
    outer, inner = axes[:-within_task], axes[-within_task:]
    if outer or not inner or peeling.tests_position(inner[0], writes):
        return writes, outer, inner
    first = inner[0]
    per_element = hinted(operations(writes)) if find(Reduce, writes[0].value) else 1
    size = max(power_of_two_below(ELEMENTS_PER_TASK // max(per_element, 1)), 64)
    blocks = StripMining(first.extent, size)
    block = Axis(blocks.count)
    if isinstance(first.extent, Expr):
        start, within = block * size, Axis(clamp(first.extent - block * size, 1, size))
    elif first.extent >= 2 * size:
        start, within = blocks.start(block), Axis(size)
    else:
        return writes, outer, inner
    return substitute_writes(writes, {first: start + within}), [block], [within, *inner[1:]]
