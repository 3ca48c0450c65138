"""How many processors, and how much memory, this process may really use."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MOUNT = "sys/fs/cgroup"


def usable_cores(root: Path = Path("/")) -> int:
    """The processors in this process's affinity mask, or its container's quota if that is less."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min([allowed or 1, *map(math.ceil, _quotas(root))]))


def usable_memory(root: Path = Path("/")) -> int:
    """The machine's memory in bytes, or its container's share if that is less."""
    sizes = [_physical_memory()]
    for version_2, version_1 in _groups(root, "memory"):
        sizes += _numbers(version_2 / "memory.max") + _numbers(version_1 / "memory.limit_in_bytes")
    return min(sizes)


def _physical_memory() -> int:
    if sys.platform == "win32":
        # A MEMORYSTATUSEX starts with its own size, and its second word is the total.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _quotas(root: Path) -> Iterator[float]:
    """The limits, in processors, of each control group above this process."""
    for version_2, version_1 in _groups(root, "cpu"):
        parts = (version_1 / f"cpu.cfs_{part}_us" for part in ("quota", "period"))
        for numbers in (_numbers(version_2 / "cpu.max"), _numbers(*parts)):
            if len(numbers) == 2:
                yield numbers[0] / numbers[1]


def _groups(root: Path, controller: str) -> list[tuple[Path, Path]]:
    """The folder of each control group above this process, in both versions of the layout."""
    groups = [PurePosixPath("/")]
    with contextlib.suppress(OSError):
        listing = os.fsdecode((root / "proc/self/cgroup").read_bytes())
        for controllers, path in re.findall(r"^\d+:([^:]*):(/.*)$", listing, re.MULTILINE):
            if not controllers or controller in controllers.split(","):
                groups += [PurePosixPath(path), *PurePosixPath(path).parents]
    paths = {group.relative_to("/") for group in groups}
    return [(root / _MOUNT / path, root / _MOUNT / controller / path) for path in paths]


def _numbers(*files: Path) -> list[int]:
    """The numbers in some files, or none if they set no limit: a missing file, "max" or -1."""
    try:
        numbers = [int(word) for file in files for word in file.read_text().split()]
    except (OSError, ValueError):
        return []
    return numbers if all(number > 0 for number in numbers) else []
