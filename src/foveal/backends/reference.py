"""The `reference` back end: each operator's definition, evaluated by NumPy. It refuses nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foveal.backends.protocol import Executable, Segment
from foveal.core.dtypes import Array
from foveal.core.errors import InputError
from foveal.graph.group import Group
from foveal.ir.evaluate import evaluate
from foveal.ir.printer import Printer
from foveal.ir.tensor import Stage
from foveal.ir.traverse import upstream


@dataclass(frozen=True)
class Definitions:
    group: Group

    @property
    def sources(self) -> list[str]:
        printer, tensors = Printer(), upstream(*self.group.outputs)
        return ["\n".join(printer.stage(each) for each in tensors if isinstance(each, Stage))]


class ReferenceBackend:
    name = "reference"
    device = f"NumPy {np.__version__}"

    def __init__(self, device: str, threads: int) -> None:
        if device:
            raise InputError(f"the reference back end has no device {device!r}")

    def plan(self, group: Group) -> Definitions:
        return Definitions(group)

    def compile(self, segment: Segment[Definitions]) -> Executable:
        def run(inputs: Sequence[Array]) -> list[Array]:
            arrays = dict(zip(segment.inputs, inputs, strict=True))
            for group, _ in segment.steps:
                given = {t: arrays[v].reshape(t.known_shape) for t, v in group.inputs.items()}
                arrays.update({v: evaluate(stage, given) for stage, v in group.outputs.items()})
            return [arrays[value] for value in segment.outputs]

        return run
