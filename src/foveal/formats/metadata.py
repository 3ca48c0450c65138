"""What a model's file says about the meaning of its inputs and outputs."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class TensorMetadata:
    """The meaning of one input or output: its normalisation, score threshold and labels."""

    name: str = ""
    """A name that is meant for people, unlike the tensor's own."""
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    least_score: float | None = None
    labels: bytes | None = None
    """The contents of the label file. Where there are several languages, the first."""


@dataclass(frozen=True)
class Metadata:
    """An entry for each of a model's inputs and outputs, in order, or else none at all."""

    inputs: tuple[TensorMetadata, ...] = ()
    outputs: tuple[TensorMetadata, ...] = ()
