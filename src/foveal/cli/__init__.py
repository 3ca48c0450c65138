"""The `foveal` command.

Start at `app.py`, which registers the modules of `commands/`. `inputs/` reads a model's inputs from
files, `running/` does the work of `run` and `demo`, and `video/` reads and writes videos.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence

from foveal.cli.launching import launch, names_an_app


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command and exits."""
    words = sys.argv[1:] if arguments is None else list(arguments)
    # An app does not wait for the other commands' imports, and no parser touches its arguments.
    if words[:1] == ["exec"] and names_an_app(words[1:]):
        launch(words[1:])
    from foveal.cli.app import run_command

    run_command(arguments)
