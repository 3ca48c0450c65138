"""Tuning, as `tune` and `run` do it."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import foveal as fv
from foveal.backends.records import TUNING_VARIABLE
from foveal.cli.status import FlagError
from foveal.cli.terminal import complain
from foveal.core.dtypes import Array
from foveal.core.progress import progress_bar
from foveal.runtime.api.tuning import LEVELS, Tuning


def tuned(
    model: fv.Model, examples: Sequence[Array], level: str, seconds: float | None = None
) -> Tuning:
    """`fv.tune`, with a progress bar and warnings."""
    with progress_bar("Trying candidates") as update:

        def show(so_far: Tuning) -> None:
            done = len(so_far.trials)
            update(done, done + so_far.remaining)

        tuning = fv.tune(model, *examples, level=level, seconds=seconds, progress=show)
    for fault, count in Counter(trial.fault for trial in tuning.trials if trial.fault).items():
        complain("warning", f"{count} candidate(s) left out: {fault:.200}")
    return tuning


@contextmanager
def tuning_results_in(path: Path | None, *, adding: bool) -> Iterator[None]:
    """A context in which tuning results are kept in this file, and not in the cache."""
    if not path:
        yield
        return
    if not (adding or os.path.isfile(path)):  # noqa: PTH113 (Path's raises for a long name.)
        raise FlagError(f"{str(path)!r} does not exist; --tuning-level makes it")
    earlier, os.environ[TUNING_VARIABLE] = os.environ.get(TUNING_VARIABLE), str(path)
    try:
        yield
    finally:
        if earlier is None:
            del os.environ[TUNING_VARIABLE]  # Even an empty one is part of the cache's keys.
        else:
            os.environ[TUNING_VARIABLE] = earlier


def tune_first(model: fv.Model, inputs: Sequence[Array], level: int) -> None:
    """Tunes before a run, at ExecuteNetwork's `--tuning-level` of 1 to 3."""
    if any(kernel.backend == "opencl" for kernel in model.explain(*inputs).kernels):
        tuned(model, inputs, list(LEVELS)[level - 1])
    else:
        warnings.warn("nothing is tuned, as nothing runs on opencl", stacklevel=1)
