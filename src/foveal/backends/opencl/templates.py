"""Which template lowers what, and the candidates that each offers to a tuner."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from foveal.backends.lowering import contraction
from foveal.backends.lowering.passes import Pipeline, Reads
from foveal.backends.lowering.schedule import Version
from foveal.backends.lowering.stages import absorb
from foveal.backends.opencl import tile_shapes, tiles
from foveal.backends.opencl.capabilities import Capabilities
from foveal.backends.opencl.collectives import lower_collective
from foveal.backends.opencl.contraction import contraction_candidates
from foveal.backends.opencl.launch import Candidates, Chooser, OpenClLaunch, first
from foveal.backends.opencl.maps import map_candidates
from foveal.backends.opencl.patches import fitting_patches, patch_candidates
from foveal.ir.tensor import Collective, Stage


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
        return self.choose(tiles.pipeline_candidates(pipeline, self.capabilities))

    def collective(self, collective: Collective) -> Sequence[OpenClLaunch]:
        return lower_collective(collective, self.capabilities)
