"""Keeps a command from writing over its own inputs."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from foveal.cli.status import FlagError
from foveal.core.drafts import is_stream


def protect(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """Refuses to write over an input, under any of its names, or twice to one file."""
    read = {_identity(path): path for path in inputs if path}
    written = set()
    for path in filter(None, outputs):
        if (identity := _identity(path)) in read:
            raise FlagError(
                f"writing {str(path)!r} would replace the input {str(read[identity])!r}"
            )
        if identity in written and not is_stream(path):
            raise FlagError(f"two results would be written to {str(path)!r}")
        written.add(identity)


def _identity(path: Path) -> object:
    # The real path, since `new/../photo.jpg` leads nowhere only until `new` is made.
    real = os.path.realpath(path)
    try:
        status = Path(real).stat()
    except OSError:
        return real
    return status.st_dev, status.st_ino
