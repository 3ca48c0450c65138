"""Runs a check in a process of its own, since a broken driver can crash or hang its caller."""

from __future__ import annotations

import multiprocessing
import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TypeVar

from foveal.core.errors import DeviceError, FovealError

PATIENCE_SECONDS = 120

_Result = TypeVar("_Result")


def in_own_process(check: Callable[[], _Result], seconds: float = PATIENCE_SECONDS) -> _Result:
    """The result of `check` in a new process. Any error, crash or hang is a `DeviceError`."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_answer, args=(check, sender))
    with receiver:
        with sender:
            process.start()
        try:
            if not receiver.poll(seconds):
                raise DeviceError(f"it gave no answer in {seconds:g} s")
            answer: _Result | DeviceError = receiver.recv()
        except (EOFError, BrokenPipeError):  # The second is how Windows says it.
            process.join()
            raise DeviceError(f"it ended its process: {_ending(process.exitcode or 0)}") from None
        finally:
            process.kill()
            process.join()
    if isinstance(answer, DeviceError):
        raise answer
    return answer


def _answer(check: Callable[[], object], sender: Connection) -> None:
    os.dup2(2, 1)  # What a driver prints must not get into the report.
    try:
        sender.send(check())
    except FovealError as error:
        sender.send(DeviceError(str(error)))
    except Exception as error:
        sender.send(DeviceError(f"{type(error).__name__}: {error}"))


def _ending(status: int) -> str | None:
    return signal.strsignal(-status) if status < 0 else f"exit status {status}"
