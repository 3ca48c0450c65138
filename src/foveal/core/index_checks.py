"""The error for an index that a run has found out of range."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from foveal.core.errors import InputError

NO_STRAY_INDEX = -(2**63)

FARTHEST_INDEX = 2**62
"""The limit to which reported indices are clamped, so that none is taken for `NO_STRAY_INDEX`."""


class IndexRule(NamedTuple):
    """The operator that reads some indices, and their limits: one of each for each coordinate."""

    reader: str
    lows: tuple[int, ...]
    highs: tuple[int, ...]


def require_no_stray_index(found: Any, rule: IndexRule) -> None:
    """Raises `InputError` if `found`, an array of one int64 on any device, holds a stray index."""
    if (index := int(np.asarray(found))) != NO_STRAY_INDEX:
        pairs = zip(rule.lows, rule.highs, strict=True)
        limits = " and ".join(f"{low} to {high}" for low, high in pairs if high < FARTHEST_INDEX)
        raise InputError(
            f"{rule.reader}: an index is out of range; it must be from {limits}, not {index}"
        )
