"""The stencil template, for a chain of images: strips of rows, passed on in line buffers."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.backends.cpu.templates.line_buffers import SlidingWindow
from foveal.backends.cpu.templates.transpose import lower_transposed, transposed_writes
from foveal.backends.cpu.vectorize.vector_loops import VectorLoops
from foveal.backends.cpu.vectorize.widths import operations, with_vectors_along_reductions
from foveal.backends.lowering.loops.axes import is_narrow
from foveal.backends.lowering.loops.writes import Write, Writes
from foveal.backends.lowering.partition.footprints import spread
from foveal.backends.lowering.partition.loop_nests import Pipeline, Reads
from foveal.core.dtypes import BOOL
from foveal.ir.arithmetic import const
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Extent, LoopExpr, Op
from foveal.ir.index import volume
from foveal.ir.tensor import PlanarImage, Stage, Tensor
from foveal.ir.traverse import find, loop_variables, replace, tensors_read

COST_OF_A_LINE_BUFFER = 3
"""The operations that a local stage adds: a store, and loads that straddle cache lines."""

DEEPEST_LINE_BUFFER = 512


def why_no_line_buffer(stage: Stage, reads: Reads) -> str | None:
    """The reason, if any, why a stage that is read in these ways cannot be a local stage."""
    for reader, loads in reads.items():
        rows, y = {access.args[0] for access in loads}, reader.axes[0] if reader.axes else None
        if y is None or not loop_variables(*rows) <= {y}:
            return "one row of its reader draws on rows from all over it"
        if any(isinstance(tensor, Stage) for tensor in tensors_read(*rows)):
            return "which of its rows are read is itself computed"
        height = spread(rows, y, stage.shape[0])
        if height is None or height >= DEEPEST_LINE_BUFFER:
            return "the rows that are read together can lie far apart, as at a wrapping border"
    return None


def _read_elementwise(pipeline: Pipeline) -> frozenset[Tensor]:
    """The images that the result may overwrite, if it is the only one and is elementwise."""
    root = pipeline.roots[0]
    is_image = (
        root.axes[1:] and isinstance(root.shape[1], Expr) and all(map(is_narrow, root.axes[2:]))
    )
    if len(pipeline.loop_nests) > 1 or len(root.elements) > 1 or not is_image:
        return frozenset()
    if any(isinstance(stage, PlanarImage) for stage in root.elements):
        return frozenset()
    images = [access for access in root.loads() if access.tensor.pitch is not None]
    is_elementwise = all(access.args == root.position for access in images)
    has_folds = find(LoopExpr, *root.elements.values())
    return frozenset(access.tensor for access in images if is_elementwise and not has_folds)


def lower_pipeline(pipeline: Pipeline, target: Target) -> CpuLaunch:
    """The kernel for a pipeline, with a task for each row of its results."""
    if (transposed := transposed_writes(pipeline)) is not None:
        return lower_transposed(transposed, pipeline.roots[0].axes, target)
    builder, read_elementwise = Builder(), _read_elementwise(pipeline)

    def row(writes: Writes, axes: Sequence[Axis]) -> Extent:
        if (kind := _kind_of_row(writes, axes)) is not None:
            with builder.if_(kind):
                cost = row(_given(writes, kind, True), axes)
            with builder.else_():
                return (cost + row(_given(writes, kind, False), axes)) // 2
        loops = VectorLoops(builder, target, writes, axes)
        if read_elementwise:
            loops.run_once_each(writes, axes[0], axes[1:])
        elif (along_reductions := with_vectors_along_reductions(writes, axes, target)) is None:
            loops.run(writes, axes)
        else:
            loops.run_singly(along_reductions, axes)
        return volume(axis.extent for axis in axes) * operations(writes) // loops.lanes

    window = SlidingWindow(pipeline, builder, row)
    y = next(iter(pipeline.roots[0].axes), Axis(1))
    with builder.loop(FIRST_TASK, END_TASK, y):
        window.compute_row(y)
    return CpuLaunch(
        builder.finish(), target, y.extent, window.cost, window.fewest_rows, read_elementwise
    )


def _kind_of_row(writes: Writes, axes: Sequence[Axis]) -> Expr | None:
    """The test that tells two kinds of row apart, such as luma and chroma, if there is one."""
    choice = writes[0].value
    is_choice = isinstance(choice, Op) and choice.name == "select"
    return choice.args[0] if is_choice and choice.args[0].free.isdisjoint(axes) else None


def _given(writes: Writes, test: Expr, outcome: bool) -> Writes:
    decided = {test: const(outcome, BOOL)}
    return [Write(each.tensor, each.offset, replace(each.value, decided)) for each in writes]
