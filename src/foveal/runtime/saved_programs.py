"""`save_programs` and `programs=`: compiled kernels in a file that can go to other machines.

A program's name is `foveal/1 IDENTITY KERNEL... CHECKSUM`, and the checksum is the SHA-256 of all
before it and the binary. Kernels are named by their source, so one is used only where the very
same kernel would have been compiled, whichever model or release wrote the file.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from foveal.backends.binaries import Binary, Loaded
from foveal.backends.registry import open_loader
from foveal.cache.keys import digest_of
from foveal.core.drafts import drafting
from foveal.core.errors import DeviceError, InputError
from foveal.formats.cl_context import NamedBinary, read_programs, write_programs

FORMAT = "foveal/1"


def save_programs(path: str | os.PathLike[str], code: Iterable[Loaded]) -> None:
    """Writes these binaries to a file, atomically."""
    given = _as_path("save_programs", path)
    programs = dict.fromkeys(_as_program(each.binary) for each in dict.fromkeys(code))
    with drafting(given) as draft:
        draft.write_bytes(write_programs(list(programs)))


class SavedPrograms:
    """The file of the `programs` option. It warns once if its kernels cannot be used."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = _as_path("programs", path).absolute()
        try:
            self._content = self._path.read_bytes()
        except OSError as error:
            raise InputError(f"programs: cannot read {str(path)!r}: {error.strerror}") from None
        self._digest = digest_of(self._content)
        self._loaded: dict[Binary, Loaded] = {}
        self._offered_to: set[tuple[str, ...]] = set()
        self._has_warned = False

    def offer(self, backends: tuple[str, ...], threads: int) -> None:
        """Loads what fits these back ends, which then do not compile it."""
        if backends in self._offered_to:
            return
        self._offered_to.add(backends)
        try:
            programs = read_programs(self._content)
        except InputError as error:
            self._warn(str(error))
            return
        faults = [fault for each in programs if (fault := self._load(each, backends, threads))]
        if faults:
            causes = ", or ".join(dict.fromkeys(faults))
            self._warn(f"{len(faults)} of its {len(programs)} programs are {causes}")

    def _load(self, program: NamedBinary, backends: Iterable[str], threads: int) -> str | None:
        """Loads one binary on the back end that it fits. Returns `None`, or else why it cannot."""
        if not program.name.startswith(f"{FORMAT} ".encode()):
            return "not Foveal's, or from a later release"
        words = program.name.decode("ascii", "ignore").split(" ")
        binary = Binary(words[1], tuple(words[2:-1]), program.binary)
        if not binary.kernels or _as_program(binary) != program:
            return "damaged"
        for name in backends:
            loader = None
            with suppress(DeviceError):
                loader = open_loader(name, threads)
            if loader and loader.identity == binary.identity:
                try:
                    self._loaded[binary] = loader.load(binary)
                except DeviceError:
                    return "refused by the driver"
                return None
        return "for another device, driver or release"

    def check_covers(self, code: Iterable[Loaded]) -> None:
        """Warns if any of this code did not come from the file."""
        held = {name for binary in self._loaded for name in binary.kernels}
        if any(held.isdisjoint(each.kernels) for each in code):
            self._warn("it is for another model, shape, option or release")

    def _warn(self, fault: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = f"kernels are compiled afresh in place of {str(self._path)!r}: {fault}"
            warnings.warn(message, stacklevel=2)

    def __reduce__(self) -> tuple[Any, ...]:
        return SavedPrograms, (self._path,)

    def __repr__(self) -> str:
        return f"SavedPrograms({self._digest})"


def _as_program(binary: Binary) -> NamedBinary:
    described = " ".join([FORMAT, binary.identity, *binary.kernels, ""]).encode()
    return NamedBinary(described + digest_of(described + binary.code).encode(), binary.code)


def _as_path(taker: str, given: object) -> Path:
    if not isinstance(given, str | os.PathLike) or "\0" in os.fsdecode(given):
        raise InputError(f"{taker} takes the path of a file, not {given!r:.60}")
    return Path(os.fsdecode(given))
