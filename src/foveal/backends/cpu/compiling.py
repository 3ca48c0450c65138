"""Compiles a segment's kernels. LLVM works on one while Python writes the next."""

from __future__ import annotations

import queue
import sys
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.native import NativeFunction
from foveal.backends.lowering.schedule import KernelSchedule
from foveal.backends.protocol import Segment
from foveal.core.interrupts import Bracket, Task
from foveal.core.progress import progress

SWITCH_SECONDS = 0.0003
"""After each of its calls, LLVM's thread waits this long for the interpreter."""


def compile_kernels(segment: Segment[KernelSchedule[CpuLaunch]]) -> dict[NativeFunction, int]:
    """Numbers the distinct kernels."""
    schedules = [schedule for _, schedule in segment.steps]
    waiting: queue.SimpleQueue[CpuLaunch | None] = queue.SimpleQueue()
    is_started = is_over = False

    def compile_ahead() -> None:
        """An error here recurs on the caller's thread."""
        while (launch := waiting.get()) and not is_over:
            launch.code  # noqa: B018

    def submit(launch: CpuLaunch) -> None:
        nonlocal is_started
        # With no thread to be had, the caller compiles them all.
        is_started = is_started or worker.start()
        waiting.put(launch)

    worker = Task(compile_ahead)
    with _switching_often():
        try:
            _compile(schedules, submit)
        finally:
            is_over = True
            waiting.put(None)
            worker.withdraw()
    functions = dict.fromkeys(launch.code for each in schedules for launch in each.launches)
    return {function: number for number, function in enumerate(functions)}


def _compile(
    schedules: Sequence[KernelSchedule[CpuLaunch]], submit: Callable[[CpuLaunch], None]
) -> None:
    unfinished: deque[Sequence[CpuLaunch]] = deque()
    with progress("Compiling", len(schedules)) as advance:
        for schedule in schedules:
            for launch in schedule.launches:
                if not launch.is_compiled:
                    launch.source  # noqa: B018  Written here, and not on LLVM's thread.
                    submit(launch)
            unfinished.append(schedule.launches)
            while unfinished and all(launch.is_compiled for launch in unfinished[0]):
                unfinished.popleft()
                advance()
        for launches in unfinished:
            for launch in launches:
                launch.code  # noqa: B018
            advance()


def _switching_often() -> Bracket:
    """Of threads that compile at once, only the first changes the interval and puts it back."""
    if (usual := sys.getswitchinterval()) <= SWITCH_SECONDS:
        return Bracket()
    change = sys.setswitchinterval
    return Bracket([partial(change, SWITCH_SECONDS)], [partial(change, usual)])
