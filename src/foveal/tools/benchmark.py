"""Times a model's start, step by step, and then its steady state beside any rivals."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from foveal.backends.binaries import origins
from foveal.cache.folder import LIMIT_VARIABLE
from foveal.core.dtypes import Array
from foveal.core.errors import UnsupportedError
from foveal.runtime.api.model import Model
from foveal.tools.differences import difference
from foveal.tools.rivals import Inference, Rival, Tensors
from foveal.tools.turns import timed, turns

_LONGEST_TURN = 0.25
_WITHOUT_CACHES = {
    LIMIT_VARIABLE: "0",
    "PYOPENCL_NO_CACHE": "1",
    "POCL_KERNEL_CACHE": "0",
    "CUDA_CACHE_DISABLE": "1",
    "MESA_SHADER_CACHE_DISABLE": "true",
}


@dataclass
class Timing:
    """One engine's times, in seconds."""

    engine: str
    load: float
    compile: float | None
    """`None` for a rival, which compiles as it loads."""
    first_run: float
    infer: Inference
    difference: float | None = None
    """How far its first outputs are from Foveal's, relative to their largest magnitude."""
    runs: list[float] = field(default_factory=list)

    def percentile(self, rank: float) -> float:
        return float(np.percentile(self.runs, rank))


def turn_off_caches() -> None:
    """Turns off Foveal's cache and the OpenCL drivers'. Call it before either is used."""
    os.environ.update(_WITHOUT_CACHES)


class Benchmark:
    """The times of one model, on Foveal and on the rivals that are entered.

    Making it loads, compiles and runs the model once. The inputs are made between the timed steps.
    """

    def __init__(
        self, load: Callable[[], Model], inputs_for: Callable[[Model], Sequence[Array]]
    ) -> None:
        before = origins.copy()
        self.model, loading = timed(load)
        names = [spec.name for spec in self.model.inputs]
        self.inputs = dict(zip(names, inputs_for(self.model), strict=True))
        _, compiling = timed(lambda: self.model.compile(*self.inputs.values(), any_shape=True))
        infer = functools.partial(self.model.run, self.inputs)
        self._outputs, first_run = timed(infer)
        self.origins = origins - before
        self.timings = [Timing("Foveal", loading, compiling, first_run, infer)]
        self.left_out: dict[str, str] = {}
        """For each rival that is not timed, why not."""

    @property
    def cache(self) -> str:
        """How much of Foveal's start the cache served, in a word or two."""
        if self.origins["compiled"]:
            return "partly warm" if self.origins["found"] else "cold"
        return "unused" if self.model.options.backends[0] == "reference" else "warm"

    def enter(self, rival: Rival, path: Path | None) -> None:
        """Starts a rival on the file, or notes why it cannot. Its library's import is not timed."""
        if obstacle := rival.obstacle(path):
            self.left_out[rival.name] = obstacle
            return
        assert path
        threads = self.model.options.thread_count
        try:
            with rival.reporting_failures():
                rival.load_library()
                infer, loading = timed(lambda: rival.prepare(path, self.inputs, threads))
                outputs, first_run = timed(infer)
        except UnsupportedError as error:
            self.left_out[rival.name] = str(error)
        else:
            engine, gap = f"{rival.name} {rival.version}", self._difference(outputs)
            self.timings.append(Timing(engine, loading, None, first_run, infer, gap))

    def _difference(self, outputs: Tensors) -> float | None:
        gaps = [
            difference(self._outputs[spec.name], outputs[spec.name], spec.quantization).relative
            for spec in self.model.outputs
            if spec.name in outputs
        ]
        return max(gaps, default=None)

    def run(self, seconds: float, progress: Callable[[int, int], object]) -> None:
        """Times the steady state: the engines take turns, each for about `seconds` in all."""
        timings = {timing.engine: timing for timing in self.timings}
        calls = {engine: timing.infer for engine, timing in timings.items()}
        # A turn has a few calls at least, so a slow model gets fewer turns.
        turn = max(_LONGEST_TURN, 3 * min(timing.first_run for timing in self.timings))
        rounds = math.ceil(seconds / turn)
        for done, (engine, runs) in enumerate(turns(calls, rounds, seconds / rounds), 1):
            timings[engine].runs += runs
            progress(done, rounds * len(calls))
