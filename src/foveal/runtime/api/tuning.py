"""`tune`: finds the fastest form of each of a model's kernels on the device that runs them."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foveal.backends.protocol import Tunable, TuningTrial
from foveal.core.errors import InputError
from foveal.ops.arguments import one_of, require
from foveal.runtime.api.model import Model

if TYPE_CHECKING:  # Every command reads this file, and a warm one needs none of these.
    from foveal.graph.fusion.group import Group
    from foveal.runtime.api.jit import Jitted
    from foveal.runtime.compile.program import Program

LEVELS = {"rapid": 4, "normal": 12, "exhaustive": 2**31}
"""How many of each kernel's candidates are considered, the default among them."""


@dataclass
class Tuning:
    """The progress and the results of a call of `tune`."""

    files: list[Path]
    """Where the results are kept, a file for each device."""
    trials: list[TuningTrial] = field(default_factory=list, repr=False)

    @property
    def remaining(self) -> int:
        """How many candidates of this level are still untried."""
        return self.trials[-1].remaining if self.trials else 0

    @property
    def improved(self) -> int:
        """How many distinct kernels it has made faster."""
        return len({trial.site for trial in self.trials if trial.after < trial.before})


def tune(
    subject: Model | Jitted,
    /,
    *examples: Any,
    level: str = "normal",
    seconds: float | None = None,
    progress: Callable[[Tuning], object] | None = None,
) -> Tuning:
    """Tunes a model, or a jitted function, for a call with these inputs.

    It starts no trial after `seconds`, and a later call goes on from there. From then on the
    results are used by `subject`, and by whatever is loaded or traced for the same kind of device.
    """
    from foveal.runtime.api.jit import Jitted

    if not isinstance(subject, Model | Jitted):
        raise InputError(f"tune takes a model or a jitted function, not {subject!r:.60}")
    most_candidates = LEVELS[one_of("level", level, tuple(LEVELS))]
    is_budget = seconds is None or (isinstance(seconds, int | float) and seconds > 0)
    require(is_budget, f"seconds must be a number above zero, not {seconds!r:.60}")
    deadline = time.monotonic() + (seconds or math.inf)
    groups = _groups_by_backend(subject.programs(*examples))
    require(groups, 'there is nothing to tune: only kernels on backends="opencl" have choices')
    tuning = Tuning([backend.tuning_file for backend in groups])
    try:
        for trial in (
            t for backend in groups for t in backend.tune(groups[backend], most_candidates)
        ):
            tuning.trials.append(trial)
            if progress:
                progress(tuning)
            if time.monotonic() > deadline:
                break
    finally:
        subject.forget_programs()
    return tuning


def _groups_by_backend(programs: Iterable[Program]) -> dict[Tunable, list[Group]]:
    groups: dict[Tunable, list[Group]] = {}
    for step in (step for program in programs for step in program.steps):
        if isinstance(step.backend, Tunable):
            groups.setdefault(step.backend, []).append(step.group)
    return groups
