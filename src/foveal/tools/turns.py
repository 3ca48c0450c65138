"""Times contenders in turns, so that a machine's changing load falls on all of them alike."""

from __future__ import annotations

import statistics
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias, TypeVar

Contender: TypeAlias = Callable[[], object]

_Result = TypeVar("_Result")

_FEWEST_CALLS = 3

_IDLE_WINDOW_SECONDS = 0.02
_IDLE_WINDOWS = 100


def timed(step: Callable[[], _Result]) -> tuple[_Result, float]:
    """The result of one call, and its seconds."""
    start = time.perf_counter()
    return step(), time.perf_counter() - start


def take_turns(
    calls: Mapping[str, Contender], rounds: int, burst: float = 0.2, *, settles: bool = True
) -> dict[str, float]:
    """The median time of each call, in seconds, over one `burst` of seconds per round.

    A turn waits for the workers of the one before, unless `settles` is false as there are none.
    """
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for name, times in turns(calls, rounds, burst, settles=settles):
        samples[name] += times
    return {name: statistics.median(times) for name, times in samples.items()}


def turns(
    calls: Mapping[str, Contender], rounds: int, burst: float, *, settles: bool = True
) -> Iterator[tuple[str, list[float]]]:
    """After each turn, whose it was and how long each of its calls took."""
    order = deque(calls)
    for _ in range(rounds):
        for name in order:
            if settles:
                _settle()
            _burst(calls[name], burst / 4)  # Wakes its workers and refills the caches.
            yield name, _burst(calls[name], burst)
        order.rotate()


def _settle() -> None:
    """Waits for the process to idle: an engine's workers spin on, at the next one's expense."""
    for _ in range(_IDLE_WINDOWS):
        used = time.process_time()
        time.sleep(_IDLE_WINDOW_SECONDS)
        if time.process_time() - used < _IDLE_WINDOW_SECONDS / 10:
            return


def _burst(call: Contender, seconds: float) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < _FEWEST_CALLS:
        call()
        times.append(time.perf_counter() - start)
    return times
