"""Picks the GPU template for each stage, pipeline and primitive."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.gemm.block_scaled import block_scaled_candidates
from foveal.backends.gpu.gemm.fused_block import block_candidates, fitting_block_tiles
from foveal.backends.gpu.gemm.template import gemm_candidates
from foveal.backends.gpu.launch import Candidates, Dialect, GpuLaunch
from foveal.backends.gpu.map import map_candidates
from foveal.backends.gpu.normalisation import normalisation_kernels
from foveal.backends.gpu.primitives import lower_primitive
from foveal.backends.gpu.stencil import tile_shapes
from foveal.backends.gpu.stencil.template import pipeline_candidates
from foveal.backends.lowering.attention import match_attention
from foveal.backends.lowering.gemm import contraction
from foveal.backends.lowering.gemm.block_scaled import match_block_scaled
from foveal.backends.lowering.partition.loop_nests import Pipeline, Reads
from foveal.backends.lowering.schedule import ALWAYS, KernelVersion
from foveal.backends.lowering.stages import inline_to_reduction
from foveal.backends.lowering.statistics import match_normalisation
from foveal.ir.expr import Expr
from foveal.ir.tensor import Primitive, Stage


@dataclass(frozen=True)
class GpuTemplates:
    """The GPU's answers to `lowering.schedule.Templates`, for one device."""

    capabilities: Capabilities
    dialect: Dialect
    choose: Callable[[Candidates, Dialect], GpuLaunch]
    """Picks one of a template's candidates, as `Choices` does."""

    @property
    def local_stage_cost(self) -> int:
        return tile_shapes.cost_of_a_tile(self.capabilities)

    def stage(self, stage: Stage) -> Sequence[KernelVersion[GpuLaunch]]:
        return [
            KernelVersion(self.choose(candidates, self.dialect), condition)
            for candidates, condition in self._kernels(stage)
        ]

    def _kernels(self, stage: Stage) -> Iterable[tuple[Candidates, Expr]]:
        """The candidates for each kernel of a stage, in order, and the condition for running it."""
        if attention := match_attention(stage):
            # Few models have any, and a cold start pays for each import.
            from foveal.backends.gpu.attention.template import attention_kernels

            return attention_kernels(attention, self.capabilities)
        if norm := match_normalisation(stage):
            return [(each, ALWAYS) for each in normalisation_kernels(norm, self.capabilities)]
        return [(self._candidates(stage), ALWAYS)]

    def _candidates(self, stage: Stage) -> Candidates:
        """The candidates of the first template that matches: fused block, GEMM or map."""
        if tiles := fitting_block_tiles(stage, self.capabilities):
            return block_candidates(tiles, self.capabilities)
        body = inline_to_reduction(stage)
        if product := match_block_scaled(stage, body):
            return block_scaled_candidates(product, self.capabilities)
        if matched := contraction.match(stage, body):
            return gemm_candidates(matched, self.capabilities)
        return map_candidates(stage, body, self.capabilities)

    def why_not_local(self, stage: Stage, reads: Reads, pipeline: Pipeline) -> str | None:
        return tile_shapes.why_not_tiled(stage, reads, pipeline, self.capabilities)

    def pipeline(self, pipeline: Pipeline) -> GpuLaunch:
        return self.choose(pipeline_candidates(pipeline, self.capabilities), self.dialect)

    def primitive(self, primitive: Primitive) -> Sequence[GpuLaunch]:
        kernels = lower_primitive(primitive, self.capabilities)
        return [kernel.launch_in(self.dialect) for kernel in kernels]
