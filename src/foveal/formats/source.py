"""The bytes that a path stands for, or that were given in its place."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias, TypeVar

from foveal.cache.keys import digest_of
from foveal.core.errors import FovealError, InputError, ModelError
from foveal.core.mapped_weights import (
    FEWEST_BYTES,
    is_cut_short,
    mapped_copies,
    mapped_view,
    pieces_of,
)

Found = TypeVar("Found")

PathOrBytes: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview

_FAILED_DOWNLOADS = {
    (b"<!doctype html", b"<html"): "an HTML page; download the raw file instead",
    (b"version https://git-lfs",): "a Git LFS pointer; fetch the file with `git lfs pull`",
}


@dataclass(frozen=True)
class Source:
    """The content of a file, or bytes that were given in place of one."""

    content: bytes | memoryview
    """The bytes, or a view of them if the file is mapped."""
    name: str
    """What messages call it."""
    path: Path | None

    def read_unchanged(self, read: Callable[[Source], Found], digest: str) -> Found:
        """What `read` makes of the content, which must still have this digest.

        A warm start reads a model only if it must trace, and by then a mapped file may have been
        overwritten. The result must refer to none of the content, which is checked just once.
        """
        if isinstance(self.content, bytes):
            return read(self)
        changed = ModelError(f"{self.name} was overwritten after it was loaded; load it again")
        if is_cut_short(self.content):
            raise changed
        try:
            return read(self)
        finally:
            if digest_of(self.content) != digest:
                raise changed


def read_source(given: PathOrBytes, failure: type[FovealError], *, mapped: bool = False) -> Source:
    """The content of a path, or the given bytes.

    It raises `failure` for a file that is missing or empty, or is what a failed download leaves.
    With `mapped`, a large file is not read into memory, and its content changes if the file does.
    """
    if isinstance(given, bytes | bytearray | memoryview):
        source = Source(bytes(given), "the data", None)
    elif isinstance(given, str | os.PathLike):
        source = _read_file(Path(os.fsdecode(given)), failure, mapped=mapped)
    else:
        raise InputError(f"expected a path or bytes, not {type(given).__name__}")
    if not source.content:
        raise failure(f"{source.name} is empty")
    opening = bytes(source.content[:256]).lstrip().lower()
    for openings, description in _FAILED_DOWNLOADS.items():
        if opening.startswith(openings):
            raise failure(f"{source.name} is {description}")
    return source


def _read_file(path: Path, failure: type[FovealError], *, mapped: bool) -> Source:
    name = repr(str(path))
    try:
        if path.is_dir():
            raise failure(f"{name} is a folder, not a file")
        return Source((mapped and _mapping_of(path)) or path.read_bytes(), name, path)
    except FileNotFoundError:
        raise failure(f"{name} does not exist") from None
    except OSError as error:
        raise failure(f"{name} cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise failure(f"{name:.80} is not a path: {error}") from None


def _mapping_of(path: Path) -> memoryview | None:
    """A large file mapped into memory, or `None` if it is small or cannot be mapped."""
    if path.stat().st_size < FEWEST_BYTES:
        return None
    with suppress(OSError), path.open("rb") as file:
        view = mapped_view(file)
        # Windows would let nobody remove or replace the file while it is mapped.
        copies = mapped_copies([pieces_of(view)]) if sys.platform == "win32" else [view]
        return copies[0] if copies else None
    return None
