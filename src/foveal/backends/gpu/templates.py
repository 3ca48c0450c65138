"""Which template lowers what, and the candidates that each offers to a tuner."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.gemm.fused_block import fitting_patches, patch_candidates
from foveal.backends.gpu.gemm.template import contraction_candidates
from foveal.backends.gpu.launch import Candidates, Chooser, OpenClLaunch, first
from foveal.backends.gpu.map import map_candidates
from foveal.backends.gpu.primitives import lower_primitive
from foveal.backends.gpu.stencil import template, tile_shapes
from foveal.backends.lowering.gemm import contraction
from foveal.backends.lowering.partition.loop_nests import Pipeline, Reads
from foveal.backends.lowering.partition.stages import absorb
from foveal.backends.lowering.schedule import Version
from foveal.ir.tensor import Primitive, Stage


@dataclass(frozen=True)
class OpenClTemplates:
    capabilities: Capabilities
    choose: Chooser = first

    @property
    def cost_of_keeping(self) -> int:
        return tile_shapes.cost_of_a_tile(self.capabilities)

    def stage(self, stage: Stage) -> Sequence[Version[OpenClLaunch]]:
        return [Version(self.choose(self._candidates(stage)))]

    def _candidates(self, stage: Stage) -> Candidates:
        if patches := fitting_patches(stage, self.capabilities):
            return patch_candidates(patches, self.capabilities)
        body = absorb(stage)
        if matched := contraction.match(stage, body):
            return contraction_candidates(matched, self.capabilities)
        return map_candidates(stage, body, self.capabilities)

    def why_not_kept(self, stage: Stage, reads: Reads, pipeline: Pipeline) -> str | None:
        return tile_shapes.why_not_tiled(stage, reads, pipeline, self.capabilities)

    def pipeline(self, pipeline: Pipeline) -> OpenClLaunch:
        return self.choose(template.pipeline_candidates(pipeline, self.capabilities))

    def collective(self, collective: Primitive) -> Sequence[OpenClLaunch]:
        return lower_primitive(collective, self.capabilities)
