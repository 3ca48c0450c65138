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
"""Ends the name of an entry that is still being written, or whose writer was killed."""

_OWN_NAME = re.compile(f"[0-9a-f]{{64}}|[0-9a-f]{{16,64}}{re.escape(DRAFT)}")
"""Nothing else is ever removed, in case the variable names a folder that holds other things."""

_DEFAULT_MEBIBYTES = 2048

_LEAST_BYTES_OF_A_FILE = 2**14
"""Counting small files as this large bounds their number too."""

_SWEEPS_PER_FILL = 16
"""Listing the folder after every write would make a cold start quadratic."""


def cache_folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or _users_folder())


def _users_folder() -> Path:
    """Without a home it is a place where nothing can be written, and not `./~`."""
    import platformdirs

    with suppress(RuntimeError):
        if (folder := platformdirs.user_cache_path("foveal")).is_absolute():
            return folder
    return Path(os.devnull)


def entries_folder() -> Path:
    return cache_folder() / "programs"


def size_limit() -> int:
    """In bytes. Zero turns the cache off."""
    text = os.environ.get(LIMIT_VARIABLE) or str(_DEFAULT_MEBIBYTES)
    if not text.isdecimal():
        raise InputError(f"{LIMIT_VARIABLE} must be a whole number of MiB, not {text!r}")
    return int(text) * 2**20


def make_folder(folder: Path) -> None:
    """Makes a folder in the cache, and the cache itself, for this user alone."""
    for each in (cache_folder(), folder):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)


def is_private(status: os.stat_result) -> bool:
    """Windows has no such bits; there, a user's own folders are private by default."""
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not is_shared)


def trusted_folder() -> Path | None:
    """The folder of entries, unless the cache is off, cannot be made, or is open to others."""
    try:
        if not size_limit():
            return None
        if danger := _make_trusted():
            _warn(f"compiled programs are not cached, since {danger}")
            return None
    except OSError:
        return None
    return entries_folder()


def obstacle() -> str | None:
    """Why nothing new can be cached, if so."""
    if not size_limit():
        return f"{LIMIT_VARIABLE} is 0"
    try:
        if danger := _make_trusted():
            return danger
    except OSError as error:
        return f"its folder cannot be made ({error.strerror}); set {FOLDER_VARIABLE}"
    return None if os.access(entries_folder(), os.W_OK) else "its folder is read-only"


def _make_trusted() -> str | None:
    """Makes the folders if need be, and says what is wrong if others can write to one."""
    folder = entries_folder()
    for each in (folder.parent, folder):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not is_private(each.stat()):
            advice = f"own it and run `chmod go-w` on it, or set {FOLDER_VARIABLE}"
            return f"others can write to {each}; {advice}"
    return None


@functools.cache
def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


def listing(folder: Path) -> list[tuple[Path, os.stat_result]]:
    """Its entries and drafts, the last used first. Another process may be removing some."""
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
    _slack[folder] = _slack.get(folder, 0) - max(added, _LEAST_BYTES_OF_A_FILE)
    if _slack[folder] < 0:
        _slack[folder] = size_limit() // _SWEEPS_PER_FILL
        shrink(folder, size_limit() - _slack[folder])
