"""The names of entries. Whatever could change an entry goes into its name."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import llvmlite
import numpy as np

from foveal.cache.folder import FOLDER_VARIABLE, LIMIT_VARIABLE
from foveal.core.mapped_weights import pieces_of

PACKAGE = Path(__file__).parents[1]


def digest_of(contents: bytes | memoryview) -> str:
    """The SHA-256 of the contents, which need not all be in memory at once."""
    digest = hashlib.sha256()
    for piece in pieces_of(contents):
        digest.update(piece)
    return digest.hexdigest()


def name_for(*parts: object) -> str:
    """A digest of plain values, whose `repr` must be the same in every process."""
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()


def key_for(*parts: object) -> str:
    """The cache key for plain values. It also covers Foveal's code and its `FOVEAL_` variables."""
    steering = {name for name in os.environ if name.startswith("FOVEAL_")}
    steering -= {FOLDER_VARIABLE, LIMIT_VARIABLE}
    settings = [(name, os.environ[name]) for name in sorted(steering)]
    return name_for(code_stamp(PACKAGE), settings, parts)


@functools.cache
def code_stamp(package: Path) -> str:
    """A digest of the package's source, and of the versions of Python, NumPy and llvmlite.

    It goes by contents, so a cache still serves after a copy or a fresh installation.
    """
    digest = hashlib.sha256()
    for module in _modules_in(str(package)):
        with open(module, "rb", buffering=0) as file:  # noqa: PTH123
            digest.update(file.read())
    return name_for(sys.version, np.__version__, llvmlite.__version__, digest.hexdigest())


def _modules_in(folder: str) -> Iterator[str]:
    """The paths of a folder's modules. Every start lists them, so `pathlib` is too slow."""
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if entry.name.endswith((".py", ".pyc")):
                yield entry.path
            elif entry.is_dir() and entry.name != "__pycache__":
                yield from _modules_in(entry.path)
