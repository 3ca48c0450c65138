"""What has been measured on this machine, kept in the cache folder between processes."""

from __future__ import annotations

import json
import os
import re
import warnings
from pathlib import Path
from typing import Any

from foveal.cache.folder import cache_folder, make_folder
from foveal.core.drafts import Draft
from foveal.core.errors import FovealError

FORMAT = 1
"""The files' version, which every later release reads. New fields in an entry do not change it."""

TUNING_VARIABLE = "FOVEAL_TUNING_FILE"
"""The variable that names a file to use in place of the cache's tuning results."""


class _LaterFormatError(ValueError):
    """A file is from a later release, and so must not be replaced."""


class Records:
    """A JSON file of entries by key. It only ever saves time, so a bad one is passed over."""

    def __init__(self, path: Path, is_in_cache: bool = True) -> None:
        """Reads the file. An unreadable one outside the cache may be precious, and is kept."""
        self.path, self._is_in_cache = path, is_in_cache
        self.entries: dict[str, dict[str, Any]] = {}
        try:
            self.entries = self._read()
        except (OSError, ValueError) as error:
            warnings.warn(f"{path} is passed over: {error}", stacklevel=2)

    def _read(self) -> dict[str, dict[str, Any]]:
        try:
            contents = json.loads(self.path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return {}
        match contents:
            case {"format": int(number)} if number > FORMAT:
                raise _LaterFormatError(f"its format, {number}, is from a later release of Foveal")
            case {"format": int(), "entries": dict(entries)}:
                return {key: entry for key, entry in entries.items() if isinstance(entry, dict)}
        raise ValueError("it is not a file that Foveal wrote")

    def choices(self) -> dict[str, str]:
        """The candidate that has won, for each key."""
        return {key: str(self.entries[key].get("choice")) for key in sorted(self.entries)}

    def add(self, key: str, entry: dict[str, Any]) -> None:
        """Writes an entry to the file atomically, and keeps what other processes have added."""
        self.entries[key] = entry
        try:
            self.entries = {**self.entries, **self._read_unless_damaged(), key: entry}
            make_folder(self.path.parent)
            text = json.dumps({"format": FORMAT, "entries": self.entries}, indent=1)
            with Draft(self.path.parent) as draft:
                draft.path.write_text(text)
                draft.commit(self.path)
        except (OSError, _LaterFormatError) as error:
            raise FovealError(f"cannot write {self.path}: {error}") from None

    def _read_unless_damaged(self) -> dict[str, dict[str, Any]]:
        try:
            return self._read()
        except _LaterFormatError:
            raise
        except ValueError:
            if self._is_in_cache or not self.path.stat().st_size:
                return {}
            raise OSError("it holds something else; name another file") from None


_opened: dict[Path, Records] = {}


def records_named(name: str) -> Records:
    """The records of this name in the cache folder."""
    return records_at(cache_folder() / f"{name}.json", is_in_cache=True)


def records_at(path: Path, *, is_in_cache: bool = False) -> Records:
    """The records in a file, which a process reads only once."""
    return _opened.get(path) or _opened.setdefault(path, Records(path, is_in_cache))


def tuning_records(device: str) -> Records:
    """A device's tuning results. They go by its name alone, and so serve under any driver."""
    if path := os.environ.get(TUNING_VARIABLE):
        return records_at(Path(path).resolve())
    return records_named(f"tuning/{'-'.join(re.findall('[a-z0-9]+', device.lower()))}")
