"""The `foveal` command."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from foveal.cli.app import app
from foveal.cli.status import Status
from foveal.cli.terminal import complain
from foveal.core.errors import FovealError


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command and exits. An error or a warning is one line on standard error."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain("warning", message)
        try:
            app(arguments, prog_name="foveal")
        except FovealError as error:
            complain("error", error)
            raise SystemExit(Status.ERROR.value) from None
