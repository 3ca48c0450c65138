"""What a check reports."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class State(StrEnum):
    OK = "ok"
    MISSING = "missing"
    """Foveal works without it."""
    FAULT = "fault"
    """It is there, or was asked for, and does not work."""


@dataclass(frozen=True)
class Finding:
    subject: str
    state: State
    summary: str
    details: Mapping[str, str] = field(default_factory=dict)
    remedy: str | None = None

    @property
    def is_fault(self) -> bool:
        return self.state is State.FAULT
