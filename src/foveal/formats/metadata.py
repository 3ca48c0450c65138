"""What a model's file says about the meaning of its inputs and outputs."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class TensorMetadata:
    name: str = ""
    """Unlike the tensor's own name, this is meant for people."""
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    least_score: float | None = None
    labels: bytes | None = None
    """The contents of the label file. Where there are several languages, the first."""


@dataclass(frozen=True)
class Metadata:
    """In the order of the model's inputs and outputs, or empty."""

    inputs: tuple[TensorMetadata, ...] = ()
    outputs: tuple[TensorMetadata, ...] = ()
