"""Writes a user's file whole, or not at all."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from foveal.core.errors import InputError


def is_stream(path: Path) -> bool:
    """Such as /dev/stdout, which must not be replaced even where it leads to a plain file."""
    with suppress(OSError):
        return str(path.parent) in ("/dev", "/dev/fd") or path.is_char_device() or path.is_fifo()
    return False


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Gives a file to write, which takes the place of `path` only once it is whole."""
    try:
        if is_stream(path):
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
