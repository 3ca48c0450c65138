"""A profile in the JSON trace format that Perfetto and chrome://tracing open."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from foveal.core.errors import InputError
from foveal.runtime.reports.profile import KernelProfile
from foveal.tools.explanation import Explanation

_PROCESS = 1


def as_trace(explanation: Explanation) -> str:
    """The trace as JSON: each kernel's median time, laid end to end on its device's track."""
    if not explanation.profile:
        raise InputError("a trace needs an explanation that was timed")
    events = [_event("M", "process_name", args={"name": explanation.title})]
    tracks: dict[str, int] = {}
    start = 0.0
    for kernel in explanation.profile.kernels:
        place = f"{kernel.backend} ({kernel.device})"
        if place not in tracks:
            tracks[place] = len(tracks) + 1
            events.append(_event("M", "thread_name", tid=tracks[place], args={"name": place}))
        end = start + kernel.seconds * 1e6
        events += _slice(kernel, tracks[place], start, end)
        start = end
    events += _rates(start, 0, 0)
    return json.dumps({"displayTimeUnit": "ns", "traceEvents": events})


def _slice(kernel: KernelProfile, track: int, start: float, end: float) -> Iterator[dict[str, Any]]:
    """A kernel's events.

    A start and a duration could round to overlap the next, so it has an end.
    """
    name = " + ".join(kernel.operators)
    shown = ("inputs", "results", "flops", "bytes", "arithmetic_share", "memory_share")
    details = {key: value for key in shown if (value := getattr(kernel, key)) is not None}
    details |= {"layers": kernel.layers} if kernel.layers else {}
    details |= {"nearest_roof": kernel.bound.name} if kernel.bound else {}
    yield _event("B", name, tid=track, ts=start, cat=kernel.backend, args=details)
    if kernel.seconds:
        yield from _rates(start, kernel.flops / kernel.seconds, kernel.bytes / kernel.seconds)
    yield _event("E", name, tid=track, ts=end, cat=kernel.backend)


def _rates(time: float, operations: float, traffic: float) -> Iterator[dict[str, Any]]:
    yield _event("C", "Arithmetic", ts=time, args={"GFLOP/s": operations / 1e9})
    yield _event("C", "Memory", ts=time, args={"GB/s": traffic / 1e9})


def _event(phase: str, name: str, **fields: object) -> dict[str, Any]:
    return {"ph": phase, "name": name, "pid": _PROCESS, **fields}
