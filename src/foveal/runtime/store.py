"""Compiled segments in the cache, with their packed weights, and what leads a model to them.

A segment is found by its graph. A model's file also leads to its interface, and to the wiring and
the segments of each of its programs, so that no graph is needed.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from foveal.backends.binaries import Binary
from foveal.backends.protocol import Executable, Loader, Storable
from foveal.backends.records import records_named
from foveal.backends.registry import open_loader
from foveal.cache.entries import Entries
from foveal.cache.keys import digest_of, key_for, name_for
from foveal.cache.trees import read_tree, write_tree
from foveal.core.errors import DeviceError
from foveal.runtime.devices import taking_arrays_in
from foveal.runtime.executor import Bound, Executor, Result, Wiring
from foveal.runtime.options import AUTO, Options

if TYPE_CHECKING:
    from foveal.graph.fingerprint import Fingerprint

MOST_STORED = 8
"""Of the programs in one lineage. A stream of new shapes must not fill the disk."""

MOST_BYTES_TO_STORE_OFTEN = 16 * 2**20
SHAPES_THAT_COMPILE = 2
"""Larger weights are stored only with these: later shapes take less time to plan than to write."""


def open_entries(options: Options) -> Entries | None:
    return None if options.backends[0] == "reference" else Entries.open()


class Restored(NamedTuple):
    executable: Executable
    loader: Loader


@dataclasses.dataclass(frozen=True)
class Store:
    entries: Entries
    digest: str
    """Of all that a network was read from, or of a graph."""
    options: Options

    @staticmethod
    def open(content: bytes, options: Options) -> Store | None:
        entries = open_entries(options)
        return Store(entries, digest_of(content), options) if entries else None

    @staticmethod
    def of(fingerprint: Fingerprint | None, options: Options) -> Store | None:
        entries = open_entries(options)
        return Store(entries, fingerprint.digest, options) if entries and fingerprint else None

    def including(self, *parts: object) -> Store:
        """That of something which also depends on these plain values."""
        return dataclasses.replace(self, digest=name_for(self.digest, parts))

    def under(self, options: Options) -> Store:
        return dataclasses.replace(self, options=options)

    def key_of_facts(self, topic: object) -> str:
        return key_for(topic, self.digest, self.options.limits)

    def read_program(self) -> tuple[Any, Executor | None] | None:
        """Its summary, and the program itself if all of that is there."""
        if not (tree := (key := self._program_key()) and read_tree(self.entries, key)):
            return None
        summary, program = tree
        return summary, self._executor(*program) if program else None

    def _executor(self, wiring: Any, segments: Any) -> Executor | None:
        home, compiled = self.options.home, []
        self.options.offer_programs()
        for name, reads, writes in segments:
            if not (restored := self.read_segment(name)):
                return None
            call = taking_arrays_in(home, *restored)
            compiled.append(Bound(restored.executable, reads, writes, call, name))
        made, results, *rest = wiring
        program = Executor(Wiring(made, [Result(*x) for x in results], *rest), home, compiled)
        if self.options.programs:
            self.options.programs.check_covers(program.code)
        return program

    def write_program(self, summary: object, program: Executor | None = None) -> None:
        """Unless a segment has no place in the cache, as those of `reference` have not."""
        segments = [(b.key, b.reads, b.writes) for b in (program.compile() if program else ())]
        if all(name for name, *_ in segments) and (key := self._program_key()):
            write_tree(self.entries, key, (summary, program and (program.wiring, segments)))

    def _program_key(self) -> str | None:
        return self.key("program", self.options.home and self.options.home.backend)

    def read_segment(self, key: str) -> Restored | None:
        if not (tree := read_tree(self.entries, key)):
            return None
        identity, binaries, layout, constants = tree
        for loader in (each for each in self._loaders if each.identity == identity):
            with suppress(DeviceError):
                code = [loader.load(Binary(identity, tuple(k), c.tobytes())) for k, c in binaries]
                return Restored(loader.restore(layout, code, constants), loader)
        return None

    def write_segment(self, key: str, executable: Executable) -> bool:
        if not isinstance(executable, Storable):
            return False
        layout, code, constants = executable.snapshot()
        with suppress(DeviceError):
            if binaries := [each.binary for each in code]:
                listed = [(each.kernels, np.frombuffer(each.code, np.uint8)) for each in binaries]
                tree = binaries[0].identity, listed, layout, constants
                return write_tree(self.entries, key, tree)
        return False

    def key(self, *parts: object) -> str | None:
        """Also covers the options, the devices and what was measured on them."""
        if not self._loaders:
            return None
        given = self.options
        options = dataclasses.replace(
            given, threads=given.thread_count, programs=None, names_backends=True, home=None
        )
        devices = [(loader.identity, loader.choices()) for loader in self._loaders]
        winners = records_named("backends").choices() if AUTO in given.backends else None
        return key_for(self.digest, options, devices, winners, parts)

    @cached_property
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


def remembered(store: Store | None, topic: object, find_out: Callable[[], Any]) -> Any:
    """Plain values and arrays that follow from a store's content alone. Tuples may become lists."""
    if not store:
        return find_out()
    key = store.key_of_facts(topic)
    if (tree := read_tree(store.entries, key)) is None:
        write_tree(store.entries, key, tree := [find_out()])
    return tree[0]
