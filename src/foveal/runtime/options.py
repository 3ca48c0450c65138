"""The options that `load`, `jit` and `options` share."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypedDict, Unpack

from foveal.backends.device_array import Memory
from foveal.backends.registry import canonical_name, is_built_in
from foveal.core.errors import InputError
from foveal.core.interrupts import Bracket, BracketDecorator, setting
from foveal.core.limits import Limits
from foveal.core.machine import usable_cores
from foveal.core.symbols import Symbols
from foveal.ops.arguments import flag, integer, one_of, require
from foveal.runtime.saved_programs import SavedPrograms

AUTO = "auto"
"""The name that stands for the fastest of `CANDIDATES`."""
HOST = "cpu"
CANDIDATES = (HOST, "opencl")
"""What `auto` chooses between."""


class OptionArguments(TypedDict, total=False):
    """The keywords that `load`, `jit` and `options` take."""

    backends: str | Sequence[str]
    fallback: bool
    threads: int | None
    precision: str
    limits: Limits
    programs: str | os.PathLike[str] | None
    seed: int | None


@dataclass(frozen=True)
class Options:
    """The checked value of every option. Pickled models name this class."""

    backends: tuple[str, ...] = ("cpu",)
    fallback: bool = True
    threads: int | None = None
    precision: str = "float32"
    limits: Limits = dataclasses.field(default_factory=Limits)
    programs: SavedPrograms | None = None
    seed: int | None = dataclasses.field(default=None, repr=False)
    """The seed of a model's random operators. No kernel depends on it, so it is in no key."""
    names_backends: bool = False
    """Whether the user chose `backends`, so that the place of the data does not."""
    device: Memory | None = None
    """The memory that a call's arrays are in, and its results stay in. `None` is the host's."""
    keeps_state: bool = False
    """Whether the program has a model's state, which a run that fails must leave as it was."""

    @cached_property
    def key(self) -> str:
        """A string for these options. Equal options give the same object, to compare by address."""
        return sys.intern(repr(self))

    @property
    def thread_count(self) -> int:
        return self.threads or usable_cores()

    @property
    def possible_backends(self) -> tuple[str, ...]:
        """The names of all back ends that might compile something, fallback included."""
        named = (each for n in self.backends for each in (CANDIDATES if n == AUTO else [n]))
        return tuple(dict.fromkeys([*named, *[HOST] * self.fallback]))

    def allowed(self, symbols: Symbols) -> Symbols:
        """These symbols, or all fixed if a plug-in may be asked: those take only fixed shapes."""
        return symbols if all(map(is_built_in, self.possible_backends)) else [None] * len(symbols)

    def offer_programs(self) -> None:
        """Loads the kernels of the `programs` file, so that they are not compiled again."""
        if self.programs:
            self.programs.offer(self.possible_backends, self.thread_count)

    def for_arrays_in(self, device: Memory | None) -> Options:
        """The options for a call whose arrays are on `device`.

        Unless the caller has named back ends, the work goes to where its data is.
        """
        backends = (device.backend,) if device and not self.names_backends else self.backends
        return dataclasses.replace(self, backends=backends, device=device)

    def updated(self, **given: Unpack[OptionArguments]) -> Options:
        """A copy with these arguments, which it checks."""
        for name in given:
            one_of("an option", name, OptionArguments.__annotations__)
        changes: dict[str, Any] = {}
        if "programs" in given:
            path = given["programs"]
            changes["programs"] = None if path is None else SavedPrograms(path)
        if "backends" in given:
            changes["backends"] = _backend_names(given["backends"])
            changes["names_backends"] = True
        if "precision" in given:
            changes["precision"] = one_of("precision", given["precision"], ("float32", "float16"))
        if "limits" in given:
            limits = changes["limits"] = given["limits"]
            require(isinstance(limits, Limits), f"limits must be a foveal.Limits, not {limits!r}")
        if "fallback" in given:
            changes["fallback"] = flag("fallback", given["fallback"])
        if "threads" in given:
            threads = given["threads"]
            changes["threads"] = None if threads is None else integer("threads", threads, least=1)
        if "seed" in given:
            changes["seed"] = (
                None if given["seed"] is None else integer("seed", given["seed"]) % 2**64
            )
        return dataclasses.replace(self, **changes)


def _backend_names(backends: str | Sequence[str]) -> tuple[str, ...]:
    names = backends.split(",") if isinstance(backends, str) else backends
    if not isinstance(names, Sequence) or not names or not all(isinstance(n, str) for n in names):
        raise InputError(f"backends must list the names of back ends, not {backends!r}")
    return tuple(dict.fromkeys(AUTO if n.strip() == AUTO else canonical_name(n) for n in names))


_DEFAULTS = Options()
_current: ContextVar[Options] = ContextVar("foveal options", default=_DEFAULTS)
current_options = _current.get


def options(**given: Unpack[OptionArguments]) -> BracketDecorator:
    """Sets the defaults of these options for the calls inside."""

    def in_force() -> Bracket:
        updated = current_options().updated(**given)
        return setting(_current, updated).around(updated.limits.in_force())

    return BracketDecorator(in_force)
