"""One comparison of Foveal with a rival on the device."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import foveal as fv
from benchmarks.report import Row
from foveal.runtime.api.jit import Jitted
from foveal.runtime.api.model import Model
from foveal.tools.turns import Contender, take_turns

CALLS_PER_WAIT = 20
"""A stream of frames keeps the queue fed, so neither side pays for a wait at every call."""

_ROUNDS, _BURST_SECONDS = 3, 0.02


@dataclass(frozen=True)
class Contest:
    """A case that is ready to be timed, and whose result has been compared already."""

    name: str
    foveal: Model | Jitted
    arguments: Sequence[object]
    rival: Contender
    wait_for_rival: Contender
    error: float
    """How far Foveal's result is from the expected one."""
    tolerance: float
    details: dict[str, str] = field(default_factory=dict)

    def measure(self, rival_name: str) -> Row:
        """Its row of the table. A wrong result is not timed."""
        details = {"Error": f"{self.error:.2g}"} | self.details
        row = Row(self.name, None, ["Foveal"], [rival_name], details=details)
        if self.error <= self.tolerance:
            own = functools.partial(self.foveal, *self.arguments)
            streams = {
                "Foveal": functools.partial(_stream, own, fv.synchronize),
                rival_name: functools.partial(_stream, self.rival, self.wait_for_rival),
            }
            seconds = take_turns(streams, _ROUNDS, _BURST_SECONDS)
            row.seconds = {name: each / CALLS_PER_WAIT for name, each in seconds.items()}
        return row


def is_wanted(case: str, names: Sequence[str]) -> bool:
    return not names or any(name in case for name in names)


def _stream(call: Contender, wait: Contender) -> None:
    for _ in range(CALLS_PER_WAIT):
        call()
    wait()
