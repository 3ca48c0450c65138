"""What LiteRT shows of a file. The cache holds that, so a warm start need not parse the file."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from foveal.core.dtypes import Array
from foveal.core.errors import ModelError
from foveal.formats.source import Source
from foveal.interop.litert.errors import BadModelError
from foveal.interop.litert.variables import ResourceVariables
from foveal.runtime.options import Options
from foveal.runtime.persist.program_cache import ProgramCache, remembered

if TYPE_CHECKING:
    from foveal.formats.tflite.reader import TfliteFile, TfliteSubgraph, TfliteTensor


class TensorSummary(NamedTuple):
    """A tensor without its contents. The fields mean what they do in `TfliteTensor`."""

    name: str
    shape: Sequence[int | None]
    default_shape: Sequence[int]
    dtype: str
    refusal: str | None
    has_contents: bool
    scales: Array
    zero_points: Array
    axis: int


class SubgraphSummary(NamedTuple):
    """A subgraph without its operators."""

    tensors: Sequence[TensorSummary]
    inputs: Sequence[int]
    outputs: Sequence[int]
    made: Sequence[int]
    """The results of all its operators."""


@dataclasses.dataclass(frozen=True)
class SignatureSummary:
    """A signature of a file: its subgraph, and the indices of its tensors by name."""

    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


class ModelFile:
    """A TFLite file's subgraphs and signatures, without their operators or weights."""

    def __init__(self, source: Source, options: Options) -> None:
        self._source, self.options = source, options
        self.variables = ResourceVariables()
        self.cache = ProgramCache.open(source.content, options)
        subgraphs, signatures = remembered(self.cache, "LiteRT's view", self._described)
        self.subgraphs = [
            SubgraphSummary([TensorSummary(*each) for each in tensors], *rest)
            for tensors, *rest in subgraphs
        ]
        self.signatures = {
            key: SignatureSummary(subgraph, dict(inputs), dict(outputs))
            for key, subgraph, inputs, outputs in signatures
        }

    @cached_property
    def parsed(self) -> TfliteFile:
        """The whole file, which is parsed only when the cache does not suffice."""
        from foveal.formats.tflite.reader import read_file

        try:
            with self.options.limits.in_force():
                return read_file(bytes(self._source.content))
        except ModelError as error:
            raise BadModelError(f"{self._source.name}: {error}") from None

    def _described(self) -> object:
        signatures = [
            (key, each.subgraph, [*each.inputs.items()], [*each.outputs.items()])
            for key, each in self.parsed.signatures.items()
        ]
        return list(map(_summary_of, self.parsed.subgraphs)), signatures


def _summary_of(graph: TfliteSubgraph) -> SubgraphSummary:
    made = [index for operator in graph.operators for index in operator.outputs]
    return SubgraphSummary(list(map(_declared, graph.tensors)), graph.inputs, graph.outputs, made)


def _declared(tensor: TfliteTensor) -> TensorSummary:
    scales, zero_points, axis = tensor.stated_scales
    return TensorSummary(
        tensor.name,
        tensor.shape,
        tensor.default_shape,
        tensor.dtype.numpy.name,
        tensor.refusal,
        tensor.contents is not None,
        np.array(scales, np.float32),
        np.array(zero_points, np.int64),
        axis,
    )
