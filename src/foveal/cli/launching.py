"""Starts an app for `foveal exec`. A Python of its own runs it, so it behaves as it does there."""

from __future__ import annotations

import os
import site
import sys
from collections.abc import Sequence
from typing import NoReturn

from foveal.interop.redirection import pass_to_children


def names_an_app(arguments: Sequence[str]) -> bool:
    """Whether the arguments start with a script, a command, or Python's `-m` or `-c`."""
    return bool(arguments) and (not arguments[0].startswith("-") or arguments[0] in ("-m", "-c"))


def launch(arguments: Sequence[str]) -> NoReturn:
    """Becomes the app, with the drop-ins installed."""
    command = _command_for(arguments)
    pass_to_children()
    if sys.platform == "win32":
        _run_as_child(command)
    os.execv(command[0], command)


def _command_for(arguments: Sequence[str]) -> list[str]:
    """The app's command line. A bare name that is no script may be an installed command."""
    first, *rest = arguments
    if not _is_for_python(first) and (program := _find_program(first)):
        return [program, *rest]
    return [sys.executable, *arguments]


def _is_for_python(first: str) -> bool:
    return first.startswith("-") or first.endswith(".py") or os.path.isfile(first)  # noqa: PTH113


def _find_program(name: str) -> str | None:
    """The path of a command in Foveal's own environment. Any other would use its own engine."""
    import shutil
    import sysconfig

    folders = [sysconfig.get_path("scripts")]
    if site.ENABLE_USER_SITE:
        folders.append(sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")))
    return shutil.which(name, path=os.pathsep.join(folders))


def _run_as_child(command: Sequence[str]) -> NoReturn:
    """Runs the app and exits, on Windows, where a process cannot be replaced.

    The console sends Ctrl-C to the child too.
    """
    import signal
    import subprocess

    signal.signal(signal.SIGINT, lambda *_: None)
    sys.exit(subprocess.call(command))
