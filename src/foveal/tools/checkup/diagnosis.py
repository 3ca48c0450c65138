"""What a check reports."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class Health(StrEnum):
    """The verdict of a check."""

    OK = "ok"
    MISSING = "missing"
    """It is absent, and Foveal works without it."""
    FAULT = "fault"
    """It is there, or was asked for, and does not work."""


@dataclass(frozen=True)
class Diagnosis:
    """The result of one check, with the remedy if it has failed."""

    subject: str
    state: Health
    summary: str
    details: Mapping[str, str] = field(default_factory=dict)
    remedy: str | None = None

    @property
    def is_fault(self) -> bool:
        return self.state is Health.FAULT
