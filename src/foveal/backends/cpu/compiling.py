"""Compiles a segment's kernels. Where they are many, a second process shares LLVM's work."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

from foveal.backends.cpu.compiled_bodies import BodyEntry, CompiledBody
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.backends.llvm.compiler import Compiler, compiler_for
from foveal.backends.llvm.compiler_process import CompilerProcess
from foveal.backends.lowering.schedule import KernelSchedule
from foveal.core.machine import usable_cores
from foveal.core.progress import progress
from foveal.core.weak import WeakKeys

Result = TypeVar("Result")

CHARACTERS_WORTH_A_PROCESS = 100_000
"""The length of source that LLVM takes longer over than another process takes to start."""

TYPICAL_CHARACTERS_PER_BODY = 10_000

_compiled: WeakKeys[KernelSchedule[CpuLaunch], CompiledBody] = WeakKeys()


def compile_bodies(
    schedules: Sequence[KernelSchedule[CpuLaunch]],
    target: Target,
    threads: int,
    meanwhile: Callable[[Sequence[CompiledBody]], Result],
) -> tuple[list[CompiledBody], Result]:
    """Each schedule's kernels, from memory, from the cache or compiled. None is linked.

    `meanwhile` is given the bodies once they are lowered, while LLVM may still be at work.
    """
    compiler, unlowered = compiler_for(target.machine), dict[KernelSchedule[CpuLaunch], BodyEntry]()
    for schedule in dict.fromkeys(schedules):
        if _compiled.get(schedule) is None:
            if found := (entry := BodyEntry(schedule.body, compiler)).read(threads):
                _compiled.setdefault(schedule, found)
            else:
                unlowered[schedule] = entry
    backlog, bodies, unfinished = _Backlog(compiler), [], deque[CompiledBody]()

    def report() -> None:
        backlog.collect_finished()
        while unfinished and not unfinished[0].uncompiled:
            unfinished.popleft()
            advance()

    with progress("Compiling", len(schedules)) as advance, backlog.process.stopping():
        for schedule in schedules:
            backlog.share_if_worthwhile(bodies_to_come=len(unlowered))
            if (body := _compiled.get(schedule)) is None:
                body = _compiled.setdefault(schedule, CompiledBody.lowered(schedule))
                unlowered.pop(schedule).write(body)
            backlog.add(body)
            bodies.append(body)
            unfinished.append(body)
            report()
        backlog.share_if_worthwhile(bodies_to_come=0)
        result = meanwhile(bodies)
        report()
        while backlog:
            backlog.compile_newest()
            report()
    backlog.process.join()
    return bodies, result


class _Backlog:
    """Kernels that wait for LLVM. The other process takes the oldest, and this one the newest."""

    def __init__(self, compiler: Compiler) -> None:
        self._compiler, self.process = compiler, CompilerProcess(compiler.machine)
        self._waiting: dict[str, list[CompiledBody]] = {}
        self._characters, self._is_shared = 0, False

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, body: CompiledBody) -> None:
        """Finds each kernel of the body that has no code yet, or else queues it."""
        for name in body.uncompiled:
            if name in self._waiting:
                self._waiting[name].append(body)
            elif found := self._compiler.find(name):
                body.code[name] = found
            else:
                self._waiting[name] = [body]
                self.process.submit(name, body.sources[name])
                self._characters += len(body.sources[name])

    def share_if_worthwhile(self, bodies_to_come: int) -> None:
        """Starts the other process, once enough work is waiting or expected."""
        expected = self._characters + bodies_to_come * TYPICAL_CHARACTERS_PER_BODY
        is_long = expected >= CHARACTERS_WORTH_A_PROCESS and len(self._waiting) + bodies_to_come > 1
        if is_long and not self._is_shared:
            self._is_shared = True
            if usable_cores() > 1:
                self.process.start()

    def collect_finished(self) -> None:
        while self.process.finished:
            name, object_code = self.process.finished.popitem()
            if bodies := self._waiting.pop(name, None):
                self._deliver(name, object_code, bodies)

    def compile_newest(self) -> None:
        name, bodies = self._waiting.popitem()
        self._deliver(name, self._compiler.object_code(bodies[0].sources[name]), bodies)

    def _deliver(self, name: str, object_code: bytes, bodies: Sequence[CompiledBody]) -> None:
        function = self._compiler.add(name, object_code)
        for body in bodies:
            body.code[name] = function
