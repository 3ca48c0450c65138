"""Where the cache is, who may write to it, and how large it may grow."""

from __future__ import annotations

import functools
import os
import re
import stat
import warnings
from contextlib import suppress
from pathlib import Path

from foveal.core.errors import InputError

FOLDER_VARIABLE = "FOVEAL_CACHE_DIR"
LIMIT_VARIABLE = "FOVEAL_CACHE_LIMIT"

DRAFT = ".draft"
"""The suffix of an entry that is still being written, or whose writer was killed."""

_OWN_NAME = re.compile(f"[0-9a-f]{{64}}|[0-9a-f]{{16,64}}{re.escape(DRAFT)}")
"""The names of the only files that are ever removed, as the folder may hold other things."""

_DEFAULT_MEBIBYTES = 2048

_LEAST_BYTES_OF_A_FILE = 2**14
"""The least that a file counts for, which bounds the number of small files too."""

_SWEEPS_PER_FILL = 16
"""How often the folder is listed while it fills. To list it at each write would be quadratic."""


def cache_folder() -> Path:
    """The cache's root, which also holds tuning results and other measurements."""
    return Path(os.environ.get(FOLDER_VARIABLE) or _users_folder())


def _users_folder() -> Path:
    """The platform's cache folder. A user without a home gets an unwritable one, not `./~`."""
    import platformdirs

    with suppress(RuntimeError):
        if (folder := platformdirs.user_cache_path("foveal")).is_absolute():
            return folder
    return Path(os.devnull)


def entries_folder() -> Path:
    """The folder within the cache that holds compiled programs."""
    return cache_folder() / "programs"


def size_limit() -> int:
    """The most bytes that the cache may hold. Zero turns it off."""
    text = os.environ.get(LIMIT_VARIABLE) or str(_DEFAULT_MEBIBYTES)
    if not text.isdecimal():
        raise InputError(f"{LIMIT_VARIABLE} must be a whole number of MiB, not {text!r}")
    return int(text) * 2**20


def make_folder(folder: Path) -> None:
    """Makes a folder in the cache, and the cache itself, for this user alone."""
    for each in (cache_folder(), folder):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)


def is_private(status: os.stat_result) -> bool:
    """Whether only this user can write to a file. Windows' own defaults are taken on trust."""
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not is_shared)


def trusted_folder() -> Path | None:
    """The folder of entries, unless the cache is off, cannot be made, or is open to others."""
    try:
        if not size_limit():
            return None
        if danger := _make_trusted(folder := entries_folder()):
            _warn(f"compiled programs are not cached, since {danger}")
            return None
    except OSError:
        return None
    return folder


def obstacle() -> str | None:
    """Why nothing new can be cached, if so."""
    if not size_limit():
        return f"{LIMIT_VARIABLE} is 0"
    try:
        if danger := _make_trusted(entries_folder()):
            return danger
    except OSError as error:
        return f"its folder cannot be made ({error.strerror}); set {FOLDER_VARIABLE}"
    return None if os.access(entries_folder(), os.W_OK) else "its folder is read-only"


def _make_trusted(folder: Path) -> str | None:
    """Makes the folders if need be, and says what is wrong if others can write to one."""
    is_made = folder.is_dir()
    for each in (folder.parent, folder):
        if not is_made:
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not is_private(each.stat()):
            advice = f"own it and run `chmod go-w` on it, or set {FOLDER_VARIABLE}"
            return f"others can write to {each}; {advice}"
    return None


@functools.cache
def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


def listing(folder: Path) -> list[tuple[Path, os.stat_result]]:
    """A folder's entries and drafts, the last used first. Another process may be removing some."""
    files = []
    with suppress(OSError):
        for path in folder.iterdir():
            with suppress(OSError):
                files += [(path, path.lstat())] if _OWN_NAME.fullmatch(path.name) else []
    return sorted(files, key=lambda file: -file[1].st_mtime_ns)


def shrink(folder: Path, size: int) -> None:
    """Removes what was used longest ago, until the rest fits in `size` bytes."""
    for path, status in listing(folder):
        size -= max(status.st_size, _LEAST_BYTES_OF_A_FILE)
        if size < 0:
            with suppress(OSError):
                path.unlink()


_slack: dict[Path, int] = {}
"""What this process may still write to a folder before it looks at the whole again."""


def keep_within_limit(folder: Path, added: int) -> None:
    """Counts newly written bytes, and now and then evicts the least recently used entries."""
    _slack[folder] = _slack.get(folder, 0) - max(added, _LEAST_BYTES_OF_A_FILE)
    if _slack[folder] < 0:
        _slack[folder] = size_limit() // _SWEEPS_PER_FILL
        shrink(folder, size_limit() - _slack[folder])
