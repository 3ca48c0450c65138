"""Puts a network together from what an importer finds, and checks how its tensors connect."""

from __future__ import annotations

import functools
import graphlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from foveal.core.errors import InputError, ModelError, UnsupportedError
from foveal.core.limits import require_room
from foveal.core.types import TensorSpec
from foveal.formats import random_streams
from foveal.graph.graph import Value
from foveal.graph.trace.network import STREAM, Network, Variable
from foveal.graph.trace.region import Key, Layer, Region


class NetworkBuilder:
    """The tensors and layers of one graph of a file, in any order, as an importer finds them.

    Refusals are gathered, so that one error can list all that a model lacks.
    """

    def __init__(self) -> None:
        self.inputs: list[tuple[Key, TensorSpec]] = []
        self.optional_inputs: list[tuple[Key, TensorSpec]] = []
        self.outputs: list[tuple[Key, TensorSpec]] = []
        self.constants: list[tuple[Key, Value]] = []
        self.state: list[tuple[Key, Variable]] = []
        self.layers: list[Layer] = []
        self._refusals: Counter[str] = Counter()

    @contextmanager
    def importing(self, kind: str, label: str) -> Iterator[None]:
        """A context for the import of one item, such as an operator or an input.

        An `UnsupportedError` in it is counted as a refusal of that `kind`, and the import goes on.
        A fault in the file is raised with `label`.
        """
        try:
            yield
        except UnsupportedError as error:
            self._refusals[f"{kind} with {error}" if error.args else kind] += 1
        except (ModelError, InputError) as error:
            raise ModelError(f"{label}: {error}") from None

    def add(self, layer: Layer) -> None:
        """Adds a layer. One that reads the stream of random numbers gets a branch of its own."""
        if STREAM in layer.inputs:
            own, branch = (
                object(),
                functools.partial(random_streams.branch, number=len(self.layers)),
            )
            self.layers.append(Layer(layer.label, (STREAM,), (own,), branch))
            layer = replace(layer, inputs=tuple(own if k is STREAM else k for k in layer.inputs))
        self.layers.append(layer)

    def nested(self) -> NetworkBuilder:
        """A builder for a graph within this one, whose refusals are listed with this one's."""
        inner = NetworkBuilder()
        inner._refusals = self._refusals
        return inner

    @property
    def refusals(self) -> list[str]:
        """A description of each thing so far that is not implemented."""
        counted = self._refusals.items()
        return [refusal if n == 1 else f"{refusal} ({n} times)" for refusal, n in counted]

    def region(self, inputs: Sequence[Key], outputs: Sequence[Key]) -> Region:
        """The layers as a subgraph. What they read and nothing defines becomes further inputs."""
        makers = self._makers(inputs)
        read = [*(key for layer in self.layers for key in layer.inputs), *outputs]
        outer = {key: None for key in read if key is not None and key not in makers}
        return Region(
            [*inputs, *outer], outputs, self._ordered(makers | outer), dict(self.constants)
        )

    def network(self) -> Network:
        """The layers as a whole model. Raises if anything was refused or is left undefined."""
        if missing := "; ".join(self.refusals):
            raise UnsupportedError(f"the model needs what is not implemented: {missing}")
        if not self.outputs:
            raise ModelError("the model has no outputs")
        for _, spec in self.inputs:
            with self.importing("an input", f"input {spec.name!r}"):
                require_room([extent or 1 for extent in spec.shape], spec.dtype.itemsize)
        makers = self._makers([STREAM, *(key for key, _ in (*self.inputs, *self.state))])
        _require_defined([key for key, _ in self.outputs], makers, "an output")
        _require_defined([each.updated for _, each in self.state], makers, "a variable's update")
        return Network(
            dict(self.inputs),
            self.outputs,
            self._ordered(makers),
            dict(self.constants),
            dict(self.state),
            optional_inputs=dict(self.optional_inputs),
        )

    def _makers(self, inputs: Sequence[Key]) -> dict[Key, int | None]:
        """For each tensor, the number of the layer that makes it, if one does."""
        definitions: list[tuple[Key, int | None]] = [
            *((key, None) for key in inputs),
            *((key, None) for key, _ in self.constants),
            *((key, number) for number, layer in enumerate(self.layers) for key in layer.outputs),
        ]
        for key, count in Counter(key for key, _ in definitions).items():
            if count > 1:
                raise ModelError(f"tensor {key!r} is defined {count} times")
        return dict(definitions)

    def _ordered(self, makers: dict[Key, int | None]) -> list[Layer]:
        """The layers, with the maker of each tensor before its readers."""
        order: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
        for number, layer in enumerate(self.layers):
            read = [key for key in layer.inputs if key is not None]
            _require_defined(read, makers, f"an input of {layer.label}")
            order.add(number, *(maker for key in read if (maker := makers[key]) is not None))
        try:
            return [self.layers[number] for number in order.static_order()]
        except graphlib.CycleError as error:
            _, cycle = error.args
            raise ModelError(f"{self.layers[cycle[0]].label} is part of a cycle") from None


def _require_defined(keys: Iterable[Key], makers: dict[Key, int | None], role: str) -> None:
    for key in keys:
        if key not in makers:
            raise ModelError(f"tensor {key!r}, {role}, is never defined")


def without_trailing_absent(keys: Sequence[Key | None]) -> tuple[Key | None, ...]:
    """The keys, less any absent ones at the end, which mean the same as none."""
    count = max((place + 1 for place, key in enumerate(keys) if key is not None), default=0)
    return tuple(keys[:count])
