"""Compiles a segment's kernels. LLVM works on one while Python writes the next."""

from __future__ import annotations

import queue
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.native import NativeFunction
from foveal.backends.lowering.schedule import KernelSchedule
from foveal.backends.protocol import Segment
from foveal.core.progress import progress

SWITCH_SECONDS = 0.0003
"""After each of its calls, LLVM's thread waits this long for the interpreter."""

_switching = threading.Lock()


def compile_kernels(segment: Segment[KernelSchedule[CpuLaunch]]) -> dict[NativeFunction, int]:
    """Numbers the distinct kernels."""
    schedules = [schedule for _, schedule in segment.steps]
    unfinished: deque[Sequence[CpuLaunch]] = deque()
    with progress("Compiling", len(schedules)) as advance, ExitStack() as stack:
        submit = None
        for schedule in schedules:
            for launch in schedule.launches:
                if not launch.is_compiled:
                    launch.source  # noqa: B018  Written here, and not on LLVM's thread.
                    submit = submit or stack.enter_context(_compiling_ahead())
                    submit(launch)
            unfinished.append(schedule.launches)
            while unfinished and all(launch.is_compiled for launch in unfinished[0]):
                unfinished.popleft()
                advance()
        for launches in unfinished:
            for launch in launches:
                launch.code  # noqa: B018
            advance()
    functions = dict.fromkeys(launch.code for each in schedules for launch in each.launches)
    return {function: number for number, function in enumerate(functions)}


@contextmanager
def _compiling_ahead() -> Iterator[Callable[[CpuLaunch], None]]:
    """On a plain thread, since an executor takes no work once the main thread has ended."""
    waiting: queue.SimpleQueue[CpuLaunch | None] = queue.SimpleQueue()

    def work() -> None:
        with suppress(Exception):  # It recurs on the caller's thread.
            for launch in iter(waiting.get, None):
                launch.code  # noqa: B018

    worker = threading.Thread(target=work, name="foveal compiler")
    with _switching_often():
        with suppress(RuntimeError):  # With no thread to be had, the caller compiles them all.
            worker.start()
        try:
            yield waiting.put
        finally:
            waiting.put(None)
            if worker.ident:
                worker.join()


@contextmanager
def _switching_often() -> Iterator[None]:
    """Of threads that compile at once, only the first changes the interval and puts it back."""
    with ExitStack() as undo:
        if _switching.acquire(blocking=False):
            undo.callback(_switching.release)
            undo.callback(sys.setswitchinterval, usual := sys.getswitchinterval())
            sys.setswitchinterval(min(usual, SWITCH_SECONDS))
        yield
