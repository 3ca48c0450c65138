"""The `reference` back end: each operator's definition, evaluated by NumPy. It refuses nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from foveal.backends.profiling.timing import duration_of
from foveal.backends.protocol import Executable, Outline, Segment
from foveal.core.dtypes import Array
from foveal.core.errors import InputError
from foveal.core.shape_functions import Dimensions
from foveal.graph.fusion.group import Group
from foveal.graph.graph import Value
from foveal.ir.evaluate import evaluate_all
from foveal.ir.expr import Var
from foveal.ir.printer import Printer
from foveal.ir.shapes.functions import shape_function
from foveal.ir.tensor import Tensor
from foveal.ir.traverse import is_computed, resolve, upstream


@dataclass(frozen=True)
class ReferenceSchedule:
    """The schedule of a group, which is just its stages."""

    group: Group

    @property
    def outlines(self) -> list[Outline]:
        printer, tensors = Printer(), upstream(*self.group.outputs)
        source = "\n".join(printer.definition(each) for each in tensors if is_computed(each))
        return [Outline(source, self.group.operators, self.group.body.outputs)]


class ReferenceExecutable:
    """The executable of a segment, at one call's dimensions."""

    def __init__(self, segment: Segment[ReferenceSchedule], dimensions: Dimensions) -> None:
        self.segment = segment
        self._extents = [_extents_of(group, dimensions) for group, _ in segment.steps]

    def at(self, dimensions: Dimensions) -> ReferenceExecutable:
        return ReferenceExecutable(self.segment, dimensions)

    def __call__(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self.time_kernels(inputs, outputs)

    def time_kernels(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[float]:
        arrays = dict(zip(self.segment.inputs, inputs, strict=True))
        seconds = [
            duration_of(partial(_evaluate, group, extents, arrays))
            for (group, _), extents in zip(self.segment.steps, self._extents, strict=True)
        ]
        for value, output in zip(self.segment.outputs, outputs, strict=True):
            output[...] = arrays[value]
        return seconds

    def peaks(self) -> None:
        """No peaks, as NumPy's speed says nothing of a device."""


def _extents_of(group: Group, dimensions: Dimensions) -> dict[Var, int]:
    if not group.extents:
        return {}
    values = shape_function(map(group.formula, group.extents))(dimensions)
    return dict(zip(group.extents, values, strict=True))


def _evaluate(group: Group, extents: Mapping[Var, int], arrays: dict[Value, Array]) -> None:
    def shape_of(tensor: Tensor) -> list[int]:
        return [resolve(extent, extents) for extent in tensor.shape]

    if any(0 not in shape_of(tensor) for tensor in group.outputs):
        given = {
            tensor: (v.data if v.is_constant else arrays[v]).reshape(shape_of(tensor))
            for tensor, v in group.inputs.items()
        }
        results = evaluate_all(list(group.outputs), given, extents)
    else:
        results = [np.empty(shape_of(tensor), tensor.dtype.numpy) for tensor in group.outputs]
    arrays.update(zip(group.outputs.values(), results, strict=True))


class ReferenceBackend:
    """The back end that interprets the IR, against which the compiled ones are tested."""

    name = "reference"
    device = f"NumPy {np.__version__}"

    def __init__(self, device: str, threads: int) -> None:
        if device:
            raise InputError(f"the reference back end has no device {device!r}")

    def plan(self, group: Group) -> ReferenceSchedule:
        return ReferenceSchedule(group)

    def compile(self, segment: Segment[ReferenceSchedule]) -> Executable:
        return ReferenceExecutable(segment, segment.dimensions)
