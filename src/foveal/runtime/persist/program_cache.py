"""Programs and their compiled segments in the disk cache, with their packed weights.

A segment is keyed by its graph. A program is keyed by what it was traced from, and names its
segments, so that restoring it needs no graph.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from foveal.backends.binaries import Binary
from foveal.backends.protocol import Executable, Loader, Storable
from foveal.backends.records import records_named
from foveal.backends.registry import open_loader
from foveal.cache.entries import Entries
from foveal.cache.keys import PACKAGE, code_stamp, digest_of, key_for, name_for
from foveal.cache.trees import read_tree, write_tree
from foveal.core.errors import DeviceError
from foveal.core.interrupts import alongside, map_off_main_thread
from foveal.core.shape_functions import Dimensions, ShapeFunction
from foveal.core.symbols import Symbol
from foveal.runtime.execute.artifact import Artifact, CompiledSegment, Domain
from foveal.runtime.execute.executor import IoBinding
from foveal.runtime.options import AUTO, Options

MOST_STORED = 8
"""The most symbolic programs that one source has on disk, and that a dispatcher adds there.

A stream of shapes that each need a program must not fill the disk.
"""


def open_entries(options: Options) -> Entries | None:
    """The disk cache, or `None` if it is off or the reference back end comes first."""
    return None if options.backends[0] == "reference" else Entries.open()


class Restored(NamedTuple):
    """A segment from the disk cache, and the loader that restored it."""

    executable: Executable
    loader: Loader


@dataclasses.dataclass(frozen=True)
class ProgramCache:
    """The part of the disk cache for one source, under one set of options."""

    entries: Entries
    digest: str
    """Identifies the source: the files of a network, or a graph."""
    options: Options

    @staticmethod
    def open(content: bytes | memoryview, options: Options) -> ProgramCache | None:
        """The cache for a model with these bytes, or `None` if there is no disk cache."""
        if not (entries := open_entries(options)):
            return None
        digest = alongside(partial(code_stamp, PACKAGE), partial(digest_of, content))
        return ProgramCache(entries, digest, options)

    def including(self, *parts: object) -> ProgramCache:
        """The cache for a source that also depends on these plain values."""
        return dataclasses.replace(self, digest=name_for(self.digest, parts))

    def under(self, options: Options) -> ProgramCache:
        """The cache for the same source under other options."""
        return dataclasses.replace(self, options=options)

    def key_of_facts(self, topic: object) -> str:
        """The key of a fact about the source that no back end or device bears on."""
        return key_for(topic, self.digest, self.options.limits)

    def read_program(
        self, fixed: Dimensions | None, dimensions: Dimensions
    ) -> tuple[Artifact, Any] | None:
        """A stored artifact that serves `dimensions`, and its summary.

        It is the one for the `fixed` dimensions, or without those a symbolic one.
        """
        for key in self._program_keys(fixed):
            if tree := read_tree(self.entries, key):
                (symbols, guards), summary, *program = tree
                domain = Domain(
                    [each and Symbol(*each) for each in symbols], ShapeFunction(*guards)
                )
                if domain.admits(dimensions) and (
                    found := self._artifact(domain, dimensions, *program)
                ):
                    return found, summary
        return None

    def _artifact(
        self, domain: Domain, dimensions: Dimensions, io_binding: Any, sizes: Any, segments: Any
    ) -> Artifact | None:
        """Restores a program's segments. `None` if any is gone, or its loader refuses it."""
        compiled, placements, stored = [], [], IoBinding(*io_binding)
        self.options.offer_programs()
        for (name, reads, writes), (backend, _, count) in zip(
            segments, stored.placements, strict=True
        ):
            if not (restored := self.read_segment(name, dimensions)):
                return None
            compiled.append(CompiledSegment(*restored, reads, writes, name))
            placements.append((backend, restored.loader.device, count))  # Its threads may differ.
        found = Artifact(
            domain,
            stored._replace(placements=placements),
            ShapeFunction(*sizes),
            compiled,
            self.options.device,
        )
        if self.options.programs:
            self.options.programs.check_covers(found.code)
        return found

    def write_program(self, fixed: Dimensions | None, artifact: Artifact, summary: object) -> None:
        """Stores an artifact and its summary, if all of its segments are stored.

        A symbolic one takes the first slot that is free or has the same guards, or else the last.
        """
        segments = [(each.key, each.reads, each.writes) for each in artifact.segments]
        if not (all(name for name, *_ in segments) and (keys := self._program_keys(fixed))):
            return
        domain = json.loads(json.dumps((artifact.domain.symbols, artifact.domain.guards.plain)))
        held = ((key, read_tree(self.entries, key)) for key in keys)
        free = (key for key, tree in held if not tree or tree[0][1] == domain[1])
        tree = domain, summary, artifact.io_binding, artifact.sizes.plain, segments
        write_tree(self.entries, next(free, keys[-1]), tree)

    def _program_keys(self, fixed: Dimensions | None) -> list[str]:
        """The one key for fixed dimensions, or the keys of the slots for symbolic programs."""
        key = self.key("program", self.options.device and self.options.device.backend)
        places = range(MOST_STORED) if fixed is None else [tuple(fixed)]
        return [name_for(key, place) for place in places] if key else []

    def read_segment(self, key: str, dimensions: Dimensions) -> Restored | None:
        """The stored segment of this key, restored for these dimensions, if it can be."""
        trees = (read_tree(self.entries, each) for each in (self._for_own_threads(key), key))
        if not (tree := next(filter(None, trees), None)):
            return None
        identity, binaries, layout, constants = tree
        for loader in (each for each in self._loaders if each.identity == identity):
            with suppress(DeviceError):
                stored = [Binary(identity, tuple(k), c.tobytes()) for k, c in binaries]
                code = map_off_main_thread(loader.load, stored)
                return Restored(loader.restore(layout, code, constants, dimensions), loader)
        return None

    def write_segment(self, key: str, executable: Executable) -> bool:
        """Stores a segment's binaries, layout and constants. Returns whether it could."""
        if not isinstance(executable, Storable):
            return False
        layout, code, constants = executable.snapshot()
        with suppress(DeviceError):
            if binaries := [each.binary for each in code]:
                listed = [(each.kernels, np.frombuffer(each.code, np.uint8)) for each in binaries]
                tree = binaries[0].identity, listed, layout, constants
                is_taken = read_tree(self.entries, key) is not None
                place = self._for_own_threads(key) if is_taken else key
                return write_tree(self.entries, place, tree)
        return False

    def _for_own_threads(self, key: str) -> str:
        """A segment's key if its loader refuses the one that other thread counts share."""
        return name_for(key, self.options.thread_count)

    def key(self, *parts: object) -> str | None:
        """The key of compiled code, or `None` if some back end cannot restore any.

        Beside the source and `parts`, it covers the options, the devices and what was tuned on
        them.
        """
        if not self._loaders:
            return None
        given = self.options
        threads = given.thread_count if AUTO in given.backends else None  # The winner may differ.
        options = dataclasses.replace(
            given, threads=threads, programs=None, names_backends=True, device=None
        )
        devices = [(loader.identity, loader.choices()) for loader in self._loaders]
        winners = records_named("backends").choices() if AUTO in given.backends else None
        return key_for(self.digest, options, devices, winners, parts)

    @cached_property
    def _loaders(self) -> list[Loader]:
        """The back ends' loaders: none at all if a named one is absent, or has no loader."""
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


def remembered(cache: ProgramCache | None, topic: object, find_out: Callable[[], Any]) -> Any:
    """The result of `find_out`, from the disk cache if it is there.

    It must be plain values and arrays that follow from the cache's source and `topic` alone. Tuples
    may come back as lists.
    """
    if not cache:
        return find_out()
    key = cache.key_of_facts(topic)
    if (tree := read_tree(cache.entries, key)) is None:
        write_tree(cache.entries, key, tree := [find_out()])
    return tree[0]
