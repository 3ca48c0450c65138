"""Atomic writes: a file appears under its name whole, or not at all."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from foveal.core.errors import InputError

PRIVATE = 0o600


class Draft:
    """A new, empty file under a random name, which `commit` renames. Otherwise it is removed.

    Nothing waits for the disk, so this guards against errors and other readers, not a power cut.
    """

    def __init__(
        self, folder: Path, *, prefix: str = ".", suffix: str = "", mode: int = 0o666
    ) -> None:
        """Names a draft in the folder that it will be committed to. The umask applies to `mode`."""
        self.path = folder / f"{prefix}{os.urandom(8).hex()}{suffix}"
        self._mode = mode

    def __enter__(self) -> Draft:
        self.path.touch(self._mode, exist_ok=False)
        return self

    def commit(self, target: Path) -> None:
        """Renames the draft to `target`. Close it first: Windows renames no open file."""
        self.path.replace(target)

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self.path.unlink()


def is_stream(path: Path) -> bool:
    """Whether a path is a device or a pipe, such as /dev/stdout, which must never be replaced."""
    with suppress(OSError):
        return str(path.parent) in ("/dev", "/dev/fd") or path.is_char_device() or path.is_fifo()
    return False


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Gives a file to write, with the same suffix, which replaces a user's file once it is whole.

    A link is followed, and the old file's permissions are kept.
    """
    try:
        if is_stream(path):
            yield path
            return
        target = Path(os.path.realpath(path))
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(None, "it is read-only")
        target.parent.mkdir(parents=True, exist_ok=True)
        mode = PRIVATE if target.is_file() else 0o666
        with Draft(target.parent, suffix=path.suffix, mode=mode) as draft:
            yield draft.path
            if target.is_file():
                draft.path.chmod(stat.S_IMODE(target.stat().st_mode))
            draft.commit(target)
    except OSError as error:
        raise InputError(f"cannot write {str(path)!r}: {error.strerror or error}") from None
