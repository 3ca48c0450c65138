"""A model's entries in the cache: its interface, and whole programs with their packed weights."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from foveal.backends.binaries import Binary
from foveal.backends.protocol import Loader, Storable
from foveal.backends.records import records_named
from foveal.backends.registry import open_loader
from foveal.cache.entries import Entries
from foveal.cache.keys import digest_of, key_for, name_for
from foveal.cache.trees import read_tree, write_tree
from foveal.core.dtypes import Array
from foveal.core.errors import DeviceError
from foveal.core.quantization import Quantization
from foveal.core.types import TensorSpec
from foveal.runtime.executor import Bound, Executor, Result, Signature, Wiring
from foveal.runtime.options import AUTO, Options


class Interface(NamedTuple):
    """What a model shows of itself without its layers."""

    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    initial_state: Sequence[Array]


@dataclasses.dataclass(frozen=True)
class Store:
    entries: Entries
    digest: str
    """Of all that the network was read from."""
    options: Options

    @staticmethod
    def open(content: bytes, options: Options) -> Store | None:
        entries = None if options.backends[0] == "reference" else Entries.open()
        return Store(entries, digest_of(content), options) if entries else None

    def including(self, digest: str) -> Store:
        """That of a network which also depends on other files."""
        return dataclasses.replace(self, digest=name_for(self.digest, digest))

    def read_interface(self) -> Interface | None:
        if (tree := read_tree(self.entries, self._interface_key())) is None:
            return None
        inputs, outputs, state = tree
        return Interface([_spec(*each) for each in inputs], [_spec(*x) for x in outputs], state)

    def write_interface(self, interface: Interface) -> None:
        inputs, outputs, state = interface
        tree = list(map(_plain, inputs)), list(map(_plain, outputs)), state
        write_tree(self.entries, self._interface_key(), tree)

    def _interface_key(self) -> str:
        return key_for("interface", self.digest, self.options.limits)

    def read_program(self, history: Sequence[Signature]) -> Executor | None:
        """The one for the last of these signatures, of a model that has met them in this order."""
        loaders = self._loaders()
        if not loaders or not (tree := read_tree(self.entries, self._key(history, loaders))):
            return None
        (made, results, is_one_call), segments = tree
        try:
            compiled = [_restored(loaders, *segment) for segment in segments]
        except DeviceError:
            return None
        return Executor(Wiring(made, [Result(*x) for x in results], is_one_call), None, compiled)

    def write_program(self, history: Sequence[Signature], program: Executor) -> None:
        """Unless a back end that keeps nothing, such as `reference`, has a part in it."""
        if loaders := self._loaders():
            with suppress(DeviceError):
                if all(segments := list(map(_stored, program.compile()))):
                    tree = program.wiring, segments
                    write_tree(self.entries, self._key(history, loaders), tree)

    def _key(self, history: Sequence[Signature], loaders: Sequence[Loader]) -> str:
        threads, is_auto = self.options.thread_count, AUTO in self.options.backends
        options = dataclasses.replace(
            self.options, threads=threads, programs=None, names_backends=True
        )
        devices = [(loader.identity, loader.choices()) for loader in loaders]
        winners = records_named("backends").choices() if is_auto else None
        return key_for("program", self.digest, options, devices, winners, list(history))

    def _loaders(self) -> list[Loader]:
        """None at all if placement would warn of an absent back end, or ask another package's."""
        loaders = []
        for name in self.options.possible_backends:
            try:
                loader = open_loader(name, self.options.thread_count)
            except DeviceError:
                if name in self.options.backends:
                    return []
                continue
            if loader:
                loaders.append(loader)
            elif name != "reference":
                return []
        return loaders


def _stored(bound: Bound) -> tuple[object, ...] | None:
    if not isinstance(bound.executable, Storable):
        return None
    layout, code, constants = bound.executable.snapshot()
    if not (binaries := [each.binary for each in code]):
        return None
    listed = [(each.kernels, np.frombuffer(each.code, np.uint8)) for each in binaries]
    return binaries[0].identity, listed, layout, constants, bound.reads, bound.writes


def _restored(
    loaders: Sequence[Loader],
    identity: str,
    binaries: Sequence[tuple[Sequence[str], Array]],
    layout: Any,
    constants: Sequence[Array],
    reads: Sequence[int],
    writes: Sequence[int],
) -> Bound:
    loader = next(each for each in loaders if each.identity == identity)
    code = [loader.load(Binary(identity, tuple(names), data.tobytes())) for names, data in binaries]
    executable = loader.restore(layout, code, constants)
    return Bound(executable, reads, writes, executable)


def _plain(spec: TensorSpec) -> tuple[object, ...]:
    quantization = spec.quantization and dataclasses.astuple(spec.quantization)
    return spec.name, spec.shape, spec.dtype.name, quantization


def _spec(name: str, shape: Sequence[int | None], dtype: str, held: Any) -> TensorSpec:
    quantization = held and Quantization(tuple(held[0]), tuple(held[1]), held[2])
    return TensorSpec(name, tuple(shape), np.dtype(dtype), quantization)
