"""Bytes on disk, by key. An entry is there whole and as it was written, or not at all.

A file holds the contents, then its key, then the CRC-32 of the contents. That finds accidents; it
is the folder's permissions that keep others out. A file is never changed, only replaced.
"""

from __future__ import annotations

import hashlib
import mmap
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from foveal.cache.folder import DRAFT, is_private, keep_within_limit, size_limit, trusted_folder
from foveal.core.drafts import PRIVATE, Draft

Bytes: TypeAlias = bytes | memoryview

_TRAILER_BYTES = 36

_FEWEST_MAPPED_BYTES = 2**20
"""The size from which an entry is mapped, not copied. Each mapping holds a file descriptor."""


class Entries:
    """The cache's key-value store: one checksummed file for each key."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @staticmethod
    def open() -> Entries | None:
        """The user's cache, or `None` if it is turned off or cannot be trusted."""
        folder = trusted_folder()
        return Entries(folder) if folder else None

    def read(self, key: str) -> memoryview | None:
        """An entry's contents, or `None` if it is absent or damaged.

        They start on a page, and are followed by a few bytes that may be read too.
        """
        path = self._folder / key
        try:
            with path.open("rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                if not (is_private(status) and _TRAILER_BYTES <= status.st_size <= size_limit()):
                    return None
                if status.st_size >= _FEWEST_MAPPED_BYTES:
                    whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
                else:
                    file.readinto(whole := memoryview(mmap.mmap(-1, status.st_size)))
        except OSError:
            return None
        contents = whole[:-_TRAILER_BYTES]
        if whole[-_TRAILER_BYTES:] != _trailer(key, zlib.crc32(contents)):
            return None
        with suppress(OSError):
            os.utime(path)  # What was used last is removed last.
        return contents

    def write(self, parts: Iterable[Bytes], key: str | None = None) -> str | None:
        """Stores the parts as one entry, and returns its key, or `None` if there is no room.

        The key is by default a digest of the contents. Nothing waits for the disk: what a power cut
        leaves fails its checksum.
        """
        try:
            with Draft(self._folder, prefix="", suffix=DRAFT, mode=PRIVATE) as draft:
                if not (written := _write_entry(draft.path, parts, key)):
                    return None
                key, size = written
                draft.commit(self._folder / key)
        except OSError:
            return None
        keep_within_limit(self._folder, size)
        return key


def _write_entry(path: Path, parts: Iterable[Bytes], key: str | None) -> tuple[str, int] | None:
    """Returns the entry's key and size, or `None` if it would push most others out of the cache."""
    digest, checksum, size = hashlib.sha256(), 0, _TRAILER_BYTES
    with path.open("r+b") as file:
        for part in parts:
            if (size := size + len(part)) > size_limit() // 2:
                return None
            if not key:
                digest.update(part)
            checksum = zlib.crc32(part, checksum)
            file.write(part)
        file.write(_trailer(key := key or digest.hexdigest(), checksum))
    return key, size


def _trailer(key: str, checksum: int) -> bytes:
    return bytes.fromhex(f"{key}{checksum:08x}")
