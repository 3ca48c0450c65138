"""Opens a network through the disk cache, so that a warm start does not parse its file."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from foveal.cache.keys import name_for
from foveal.cache.trees import read_tree, write_tree
from foveal.core.dtypes import Array
from foveal.core.quantization import Quantization
from foveal.core.types import TensorSpec
from foveal.runtime.persist.program_cache import ProgramCache

if TYPE_CHECKING:  # A warm start imports nothing of the compiler.
    from foveal.graph.trace.network import Network

_TOPIC = "interface"


class ModelInterface(NamedTuple):
    """What a model shows of itself without its layers. The disk cache keeps it."""

    inputs: Sequence[TensorSpec]
    optional_inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    initial_state: Sequence[Array]
    draws: bool
    """Whether it takes a stream of random numbers."""
    shared_names: Sequence[str]
    """The `shared_name` of each variable."""

    @staticmethod
    def of(network: Network) -> ModelInterface:
        return ModelInterface(
            list(network.inputs.values()),
            list(network.optional_inputs.values()),
            [spec for _, spec in network.outputs],
            [variable.initial.data for variable in network.state.values()],
            network.draws,
            [variable.shared_name for variable in network.state.values()],
        )

    @staticmethod
    def read(cache: ProgramCache) -> ModelInterface | None:
        """The interface that an earlier process wrote, if there is one."""
        if (tree := read_tree(cache.entries, cache.key_of_facts(_TOPIC))) is None:
            return None
        *specs, state, draws, names = tree
        inputs, optional_inputs, outputs = ([_spec(*each) for each in side] for side in specs)
        return ModelInterface(inputs, optional_inputs, outputs, state, draws, names)

    def write(self, cache: ProgramCache) -> None:
        specs = [
            list(map(_plain, side)) for side in (self.inputs, self.optional_inputs, self.outputs)
        ]
        tree = (*specs, self.initial_state, self.draws, self.shared_names)
        write_tree(cache.entries, cache.key_of_facts(_TOPIC), tree)


def _plain(spec: TensorSpec) -> tuple[object, ...]:
    quantization = spec.quantization and dataclasses.astuple(spec.quantization)
    return spec.name, spec.shape, spec.dtype.name, quantization, spec.has_rank, spec.axis_names


def _spec(
    name: str,
    shape: Sequence[int | None],
    dtype: str,
    held: Any,
    has_rank: bool,
    names: Sequence[str],
) -> TensorSpec:
    quantization = held and Quantization.from_fields(*held)
    return TensorSpec(name, tuple(shape), np.dtype(dtype), quantization, has_rank, tuple(names))


class Opened(NamedTuple):
    """A network, and what the cache has of it."""

    network: Network | Callable[[], Network]
    """The network, or a function that reads it once something must be traced."""
    cache: ProgramCache | None = None
    known: ModelInterface | None = None
    """Its interface, if the cache has that."""
    digest: str | None = None
    """The digest of all the files that it is read from."""


def open_network(
    read: Callable[[], Network], cache: ProgramCache | None, digest: str | None = None
) -> Opened:
    """Looks a network up in the cache, and calls `read` only if its interface is not there.

    Without a cache, `digest` is the one that a cache would have.
    """
    digest = cache.digest if cache else digest
    if cache and (known := ModelInterface.read(cache)):
        return Opened(read, cache, known, digest)
    network = read()
    if not network.external_digest:
        return Opened(network, cache, None, digest)
    # Nothing is stored under the main file's digest alone, so external weights are always read.
    digest = name_for(digest, network.external_digest)
    cache = cache and dataclasses.replace(cache, digest=digest)
    return Opened(network, cache, ModelInterface.read(cache) if cache else None, digest)
