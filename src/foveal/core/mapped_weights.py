"""Large weights, mapped from a file so that their pages can leave memory once they are packed.

They are kept in a private temporary file, since the model's own may change.
"""

from __future__ import annotations

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from foveal.core.dtypes import Array

FEWEST_BYTES = 16 * 2**20
"""The size from which a model's weights are mapped. Smaller ones simply stay in memory."""

PIECE_BYTES = 2**22
"""How much of a large file is in memory at a time, while it is copied or digested."""

_ALIGNMENT = 64


class _Mapping(mmap.mmap):
    """A mapping that this module made. A user's own mapped arrays are left alone."""


def mapped_view(file: IO[bytes]) -> memoryview:
    """A file's contents, which change if it does. Reading them past its end kills the process."""
    return memoryview(_Mapping(file.fileno(), 0, access=mmap.ACCESS_READ))


def is_cut_short(contents: bytes | memoryview) -> bool:
    """Whether the contents are mapped from a file that has since shrunk."""
    return isinstance(owner := _owner_of(contents), _Mapping) and owner.size() < len(owner)


def mapped_copies(parts: Iterable[Iterable[bytes | memoryview]]) -> list[memoryview] | None:
    """An aligned copy of each part, which arrives in pieces. `None` if there is no room."""
    try:
        with tempfile.TemporaryFile() as file:
            spans = [_append(file, pieces) for pieces in parts]
            file.write(bytes(_ALIGNMENT))  # A kernel may read a word at the last element.
            file.flush()
            mapped = mapped_view(file)
    except OSError:
        return None
    return [mapped[span] for span in spans]


def _append(file: IO[bytes], pieces: Iterable[bytes | memoryview]) -> slice:
    start = file.seek(file.tell() + -file.tell() % _ALIGNMENT)
    return slice(start, start + sum(map(file.write, pieces)))


def pieces_of(contents: bytes | memoryview) -> Iterator[memoryview]:
    """The contents in pieces. If they are mapped, each piece leaves memory after its use."""
    whole = memoryview(contents)
    for start in range(0, len(whole), PIECE_BYTES):
        yield whole[start : start + PIECE_BYTES]
        release_pages(whole)


def release_pages(contents: Array | bytes | memoryview) -> None:
    """Drops the pages of the file that the contents are mapped from, if any, until next read."""
    if isinstance(owner := _owner_of(contents), _Mapping) and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)


def _owner_of(contents: object) -> object:
    while isinstance(contents, np.ndarray | memoryview):
        contents = contents.base if isinstance(contents, np.ndarray) else contents.obj
    return contents
