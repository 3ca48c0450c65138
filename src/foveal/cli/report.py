"""What `run` and `demo` print."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from foveal.cli.classifier import Classification
from foveal.cli.terminal import duration, say

_SHOWN = 5


def show_ranking(result: Classification, names: Sequence[str] | None) -> None:
    digits = len(str(len(result.probabilities) - 1))
    for place, index in enumerate(result.ranking[:_SHOWN]):
        row = f"{result.probabilities[index]:6.1%}  class {index:<{digits}}"
        say(f"{row}  {names[index]}" if names else row.rstrip(), "" if place else "bold")


def show_run(result: Classification) -> None:
    say()
    say(f"Input     {result.input}, as {result.normalisation}")
    places = Counter((kernel.backend, kernel.device) for kernel in result.plan.kernels)
    for (backend, device), count in places.items():
        say(f"Ran on    {backend} ({device}), {count} kernel{'s' * (count != 1)}")
    say(
        f"Time      {duration(result.run_seconds)} per run, "
        f"after {duration(result.compile_seconds)} to compile "
        f"and a first run of {duration(result.first_run_seconds)}"
    )
