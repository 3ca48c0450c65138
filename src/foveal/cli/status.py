"""The exit statuses, which mean the same for every command."""

from __future__ import annotations

from enum import IntEnum

from foveal.core.errors import FovealError


class Status(IntEnum):
    """An exit status. A command ends with one by `raise typer.Exit(status)`."""

    SUCCESS = 0
    ERROR = 1
    """The work could not be done. `main` gives this for any `FovealError`."""
    USAGE = 2
    """The command line cannot be parsed."""
    SOME_FILES_FAILED = 3
    """The other files have their results."""
    CHECK_FAILED = 4
    """The work was done, and what it checks does not hold."""


class FlagError(FovealError):
    """The flags do not suit the model or each other, so no other input file would fare better."""
