"""How many processors this process may really use."""

from __future__ import annotations

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def usable_cores(root: Path = Path("/")) -> int:
    """The processors in this process's affinity mask, or its container's quota if that is less."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min([allowed or 1, *map(math.ceil, _quotas(root))]))


def _quotas(root: Path) -> Iterator[float]:
    """The limits, in processors, of each control group above this process."""
    mount = root / "sys/fs/cgroup"
    groups = [PurePosixPath("/")]
    with contextlib.suppress(OSError):
        listing = os.fsdecode((root / "proc/self/cgroup").read_bytes())
        for controllers, path in re.findall(r"^\d+:([^:]*):(/.*)$", listing, re.MULTILINE):
            if not controllers or "cpu" in controllers.split(","):
                groups += [PurePosixPath(path), *PurePosixPath(path).parents]
    for group in {group.relative_to("/") for group in groups}:
        version_2 = [mount / group / "cpu.max"]
        version_1 = [mount / "cpu" / group / f"cpu.cfs_{part}_us" for part in ("quota", "period")]
        for files in (version_2, version_1):
            # No limit is a missing file, "max" or -1.
            with contextlib.suppress(OSError, ValueError):
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0 and period > 0:
                    yield quota / period
