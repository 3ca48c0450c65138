"""The error for an index that a run has found out of range."""

from __future__ import annotations

from typing import Any

import numpy as np

from foveal.core.errors import InputError

NO_STRAY_INDEX = -(2**63)


def require_no_stray_index(found: Any, rule: str) -> None:
    """`found` is an array of one int64, on any device. `rule` says what its range is."""
    if (index := int(np.asarray(found))) != NO_STRAY_INDEX:
        raise InputError(f"{rule}, not {index}")
