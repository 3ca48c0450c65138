"""The bytes that a path stands for, or that were given in its place."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from foveal.core.errors import FovealError, InputError

PathOrBytes: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview

_FAILED_DOWNLOADS = {
    (b"<!doctype html", b"<html"): "an HTML page; download the raw file instead",
    (b"version https://git-lfs",): "a Git LFS pointer; fetch the file with `git lfs pull`",
}


@dataclass(frozen=True)
class Source:
    content: bytes
    name: str
    """What messages call it."""
    path: Path | None


def read_source(given: PathOrBytes, failure: type[FovealError]) -> Source:
    """Raises `failure` for what cannot be the file that the caller had in mind."""
    if isinstance(given, bytes | bytearray | memoryview):
        source = Source(bytes(given), "the data", None)
    elif isinstance(given, str | os.PathLike):
        source = _read_file(Path(os.fsdecode(given)), failure)
    else:
        raise InputError(f"expected a path or bytes, not {type(given).__name__}")
    if not source.content:
        raise failure(f"{source.name} is empty")
    opening = source.content[:256].lstrip().lower()
    for openings, description in _FAILED_DOWNLOADS.items():
        if opening.startswith(openings):
            raise failure(f"{source.name} is {description}")
    return source


def _read_file(path: Path, failure: type[FovealError]) -> Source:
    name = repr(str(path))
    try:
        if path.is_dir():
            raise failure(f"{name} is a folder, not a file")
        return Source(path.read_bytes(), name, path)
    except FileNotFoundError:
        raise failure(f"{name} does not exist") from None
    except OSError as error:
        raise failure(f"{name} cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise failure(f"{name:.80} is not a path: {error}") from None
