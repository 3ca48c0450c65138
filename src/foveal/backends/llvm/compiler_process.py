"""Runs LLVM in a child process, while this one writes further kernels.

A thread would not do: after each of llvmlite's many calls, it would wait for the interpreter.
"""

from __future__ import annotations

import marshal
import os
import queue
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

import llvmlite

from foveal.backends.llvm import object_code
from foveal.core.interrupts import Bracket, Task

_START = (
    "import runpy, sys; sys.path.append(sys.argv.pop(1));"
    "runpy.run_path(sys.argv.pop(1), run_name='__main__')"
)

SECONDS_TO_SPAWN = 0.02
"""The longest wait for the process to exist. It usually takes a millisecond."""


class CompilerProcess:
    """A child process that compiles sources in the order in which they are submitted.

    Nothing waits for its answers, so if it is slow, fails or cannot start, that costs only speed.
    """

    def __init__(self, machine: object_code.Machine) -> None:
        self.finished: dict[str, bytes] = {}
        """Object code by name."""
        self._machine = machine
        self._waiting: queue.SimpleQueue[tuple[str, str] | None] = queue.SimpleQueue()
        self._spawned: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._stops: queue.SimpleQueue[None] = queue.SimpleQueue()
        # `Popen` has a finaliser, so the main thread never touches it.
        self._supervisor = Task(self._supervise)

    def stopping(self) -> Bracket:
        """A context at whose end the process is killed, whatever it is working on."""
        return Bracket([], [partial(each.put, None) for each in (self._stops, self._waiting)])

    def submit(self, name: str, source: str) -> None:
        self._waiting.put((name, source))

    def start(self) -> None:
        # In a frozen or embedding program, `sys.executable` would start that program again.
        is_python = Path(sys.executable or "").name.lower().startswith("python")
        if is_python and not hasattr(sys, "frozen") and self._supervisor.start():
            # While this thread worked, that one would wait for the interpreter after each call.
            with suppress(queue.Empty):
                self._spawned.get(timeout=SECONDS_TO_SPAWN)

    def join(self) -> None:
        """Waits until a stopped process is gone."""
        self._supervisor.withdraw()

    def _supervise(self) -> None:
        packages = str(Path(llvmlite.__file__).parents[1])
        command = [sys.executable, "-ISBc", _START, packages, object_code.__file__, *self._machine]
        reading, writing = os.pipe()
        with (
            os.fdopen(reading, "rb") as unread,
            os.fdopen(writing, "wb") as requests,
            subprocess.Popen(
                command,
                stdin=unread,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            ) as process,
        ):
            assert process.stdout
            collector = Task(partial(self._collect, process.stdout))
            is_fed = collector.start() and Task(partial(self._feed, requests)).start()
            self._spawned.put(None)
            self._stops.get()
            process.kill()
            if is_fed:
                unread.read()  # Closing it under a writer would raise SIGPIPE.
            collector.withdraw()

    def _feed(self, requests: IO[bytes]) -> None:
        with requests:
            while request := self._waiting.get():
                requests.write(marshal.dumps(request))
                requests.flush()

    def _collect(self, answers: IO[bytes]) -> None:
        with suppress(EOFError):
            while True:
                name, code = marshal.load(answers)
                self.finished[name] = code
