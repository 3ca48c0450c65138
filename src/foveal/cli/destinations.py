"""Writing files, without harm to what is already there."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from foveal.cli.status import FlagError
from foveal.core.errors import InputError


def protect(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """Refuses to write over an input, under any of its names, or twice to one file."""
    read = {_identity(path): path for path in inputs if path}
    written = set()
    for path in filter(None, outputs):
        if (identity := _identity(path)) in read:
            raise FlagError(
                f"writing {str(path)!r} would replace the input {str(read[identity])!r}"
            )
        if identity in written and not _is_stream(path):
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


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Gives a file to write, which takes the place of `path` only once it is whole."""
    try:
        if _is_stream(path):
            yield path
            return
        target = Path(os.path.realpath(path))
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(None, "it is read-only")
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as folder:
            yield (draft := Path(folder, path.name))
            if target.is_file():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {str(path)!r}: {error.strerror or error}") from None
