"""One comparison on the device, and a table of them."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import foveal as fv
from foveal.runtime.api.jit import Jitted
from foveal.runtime.api.model import Model
from foveal.tools.turns import Call, take_turns

CALLS_PER_WAIT = 20
"""A stream of frames keeps the queue fed, so neither side pays for a wait at every call."""

_ROUNDS, _BURST_SECONDS = 3, 0.02


@dataclass(frozen=True)
class Contest:
    name: str
    foveal: Model | Jitted
    arguments: Sequence[object]
    rival: Call
    wait_for_rival: Call
    error: float
    """How far Foveal's result is from the expected one."""
    tolerance: float
    note: str = ""


def is_wanted(case: str, names: Sequence[str]) -> bool:
    return not names or any(name in case for name in names)


def _stream(call: Call, wait: Call) -> None:
    for _ in range(CALLS_PER_WAIT):
        call()
    wait()


def run_table(title: str, contests: Iterable[Contest], *, shows_kernels: bool = False) -> int:
    """Prints a Markdown table, and returns how many results were wrong. Those are not timed."""
    print(f"\n## {title}\n\n| Case | Foveal | Rival | Ratio | Error | Note |\n|-|-:|-:|-:|-:|-|")
    ratios, profiles, failures = [], [], 0
    for each in contests:
        if not each.error <= each.tolerance:
            print(f"| {each.name} | wrong | | | {each.error:.2g} | {each.note} |")
            failures += 1
            continue
        own = functools.partial(each.foveal, *each.arguments)
        streams = {
            "own": functools.partial(_stream, own, fv.synchronize),
            "rival": functools.partial(_stream, each.rival, each.wait_for_rival),
        }
        seconds = take_turns(streams, _ROUNDS, _BURST_SECONDS)
        ratios.append(seconds["rival"] / seconds["own"])
        times = " | ".join(f"{seconds[side] / CALLS_PER_WAIT * 1e6:.1f} us" for side in streams)
        print(f"| {each.name} | {times} | {ratios[-1]:.2f}x | {each.error:.2g} | {each.note} |")
        if shows_kernels:
            profiles.append(f"\n### {each.name}\n\n{each.foveal.profile(*each.arguments)}")
    if ratios:
        print(
            f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}x, lowest {min(ratios):.2f}x"
        )
    print(*profiles, sep="\n")
    return failures
