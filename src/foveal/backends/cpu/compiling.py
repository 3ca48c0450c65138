"""Compiles a segment's kernels. Where they are many, a second process shares LLVM's work."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from foveal.backends.binaries import Binary
from foveal.backends.cpu.compiler_process import CompilerProcess
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.native import compiler_for
from foveal.backends.cpu.target import Target
from foveal.backends.lowering.schedule import KernelSchedule
from foveal.backends.protocol import Segment
from foveal.cache.keys import name_for
from foveal.core.machine import usable_cores
from foveal.core.progress import progress

CHARACTERS_WORTH_A_PROCESS = 100_000
"""LLVM takes longer over this much source than another process takes to start."""


def compile_kernels(segment: Segment[KernelSchedule[CpuLaunch]]) -> list[Binary]:
    """The object code of each launch, in order. None of it is linked."""
    schedules = [schedule for _, schedule in segment.steps]
    if not (first := next((launch for each in schedules for launch in each.launches), None)):
        return []
    backlog = _Backlog(first.target)
    unfinished: deque[Sequence[CpuLaunch]] = deque()

    def report() -> None:
        while unfinished and all(launch.is_compiled for launch in unfinished[0]):
            unfinished.popleft()
            advance()

    with progress("Compiling", len(schedules)) as advance, backlog.process.stopping():
        for schedule in schedules:
            unfinished.append(launches := schedule.launches)
            for launch in launches:
                backlog.add(launch)
            backlog.collect_finished()
            report()
        while backlog:
            backlog.compile_newest()
            backlog.collect_finished()
            report()
    backlog.process.join()
    return [launch.code.binary for each in schedules for launch in each.launches]


class _Backlog:
    """Kernels that wait for LLVM. The other process takes the oldest, and this one the newest."""

    def __init__(self, target: Target) -> None:
        self._compiler = compiler_for(target)
        self.process = CompilerProcess(self._compiler.machine)
        self._launches: dict[str, list[CpuLaunch]] = {}
        self._characters, self._is_shared = 0, False

    def __bool__(self) -> bool:
        return bool(self._launches)

    def add(self, launch: CpuLaunch) -> None:
        if launch.is_compiled:
            return
        name = name_for(launch.source)
        if name in self._launches:
            self._launches[name].append(launch)
        elif self._compiler.has(name):
            launch.compile()
        else:
            self._launches[name] = [launch]
            self.process.submit(name, launch.source)
            self._characters += len(launch.source)
            self._share_if_worthwhile()

    def _share_if_worthwhile(self) -> None:
        is_long = self._characters >= CHARACTERS_WORTH_A_PROCESS and len(self._launches) > 1
        if is_long and not self._is_shared:
            self._is_shared = True
            if usable_cores() > 1:
                self.process.start()

    def collect_finished(self) -> None:
        while self.process.finished:
            name, object_code = self.process.finished.popitem()
            for launch in self._launches.pop(name, ()):
                launch.compile(object_code)

    def compile_newest(self) -> None:
        for launch in self._launches.popitem()[1]:
            launch.compile()
