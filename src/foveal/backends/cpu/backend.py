"""The `cpu` back end's side of the protocol, and its choice of a template for each stage."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from foveal.backends.cpu.executable import CpuExecutable
from foveal.backends.cpu.isel.x86.permutes import is_better_looked_up_apart
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.runner.pool import pool_of
from foveal.backends.cpu.target import Target, host_target
from foveal.backends.cpu.templates import stencil
from foveal.backends.cpu.templates.depth_first import is_worth_grouping, lower_depth_first
from foveal.backends.cpu.templates.gemv import gemm_versions
from foveal.backends.cpu.templates.map import lower_map
from foveal.backends.cpu.templates.narrow_gemm import block_scaled_versions
from foveal.backends.cpu.templates.normalisation import lower_normalisation
from foveal.backends.cpu.templates.primitives import lower_primitive
from foveal.backends.cpu.templates.winograd import lower_winograd
from foveal.backends.cpu.thread_counts import chosen_for
from foveal.backends.lowering.attention import match_attention, unstored_scores
from foveal.backends.lowering.gemm import contraction
from foveal.backends.lowering.gemm.block_scaled import match_block_scaled
from foveal.backends.lowering.partition.loop_nests import Pipeline, Reads
from foveal.backends.lowering.schedule import KernelSchedule, KernelVersion, without_template
from foveal.backends.lowering.stages import inline_epilogue, inline_to_reduction
from foveal.backends.lowering.statistics import match_normalisation
from foveal.backends.protocol import Refused, Segment
from foveal.graph.fusion.group import Group
from foveal.graph.fusion.partition import FusedBlock
from foveal.ir.tensor import Primitive, Stage, Tensor


@dataclass(frozen=True)
class CpuTemplates:
    """The CPU's loop nests, for one processor and thread count."""

    target: Target
    threads: int
    local_stage_cost: int = stencil.COST_OF_A_LINE_BUFFER

    def stage(self, stage: Stage) -> Sequence[KernelVersion[CpuLaunch]]:
        if attention := match_attention(stage):
            # Few models have any, and a cold start pays for each import.
            from foveal.backends.cpu.templates.attention import attention_versions

            return attention_versions(attention, self.target)
        if (norm := match_normalisation(stage)) and (
            rows := lower_normalisation(norm, self.target)
        ):
            return [KernelVersion(rows)]
        layers, counts = chosen_for(self.threads, partial(lower_depth_first, stage, self.target))
        versions = [KernelVersion(layers)] if layers else self._one_layer(stage)
        return [replace(v, launch=replace(v.launch, thread_counts=counts)) for v in versions]

    def _one_layer(self, stage: Stage) -> Sequence[KernelVersion[CpuLaunch]]:
        """The kernels of the first template that takes the stage: Winograd, GEMM or map."""
        body = inline_to_reduction(stage)
        if is_better_looked_up_apart(body, self.target):
            body = inline_epilogue(stage, stage.body)
        product = match_block_scaled(stage, body)
        if product and (versions := block_scaled_versions(product, self.target)):
            return versions
        if not (matched := product.contraction if product else contraction.match(stage, body)):
            return [KernelVersion(lower_map(stage, body, self.target))]
        if transformed := lower_winograd(matched, self.target):
            return [KernelVersion(transformed)]
        return gemm_versions(matched, partial(lower_map, stage, body, self.target), self.target)

    def why_not_local(self, stage: Stage, reads: Reads, pipeline: Pipeline) -> str | None:
        return stencil.why_no_line_buffer(stage, reads)

    def pipeline(self, pipeline: Pipeline) -> CpuLaunch:
        return stencil.lower_pipeline(pipeline, self.target)

    def primitive(self, primitive: Primitive) -> Sequence[CpuLaunch]:
        return lower_primitive(primitive, self.target)


class CpuBackend:
    """The back end for this machine's processor, or for a lesser `instruction_set` of it."""

    name = "cpu"

    def __init__(self, instruction_set: str, threads: int) -> None:
        self._templates = CpuTemplates(host_target(instruction_set), threads)
        self._threads = threads
        self.device = self._templates.target.device_name(threads)

    def plan(self, group: Group) -> KernelSchedule[CpuLaunch] | Refused:
        body, templates = group.body, self._templates
        if reason := without_template(body, lower_primitive.registry):
            return Refused(reason)
        return body.remembered(templates, lambda: KernelSchedule(body, templates))

    def fuses(self, block: FusedBlock) -> bool:
        return is_worth_grouping(block, self._templates.target)

    def unstored(self, group: Group) -> Collection[Tensor]:
        return unstored_scores(group.body)

    def compile(self, segment: Segment[KernelSchedule[CpuLaunch]]) -> CpuExecutable:
        return CpuExecutable(segment, self._templates.target, pool_of(self._threads))
