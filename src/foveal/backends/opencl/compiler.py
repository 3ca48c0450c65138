"""Builds rendered kernels for one device, with the prelude and options that they need."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import KernelSource
from foveal.backends.opencl.dialect.codegen import OpenClDialect
from foveal.backends.opencl.driver.session import BuiltProgram, OpenClSession
from foveal.cache.keys import name_for


@dataclasses.dataclass(frozen=True)
class OpenClCompiler:
    """An open device, with the capabilities and the dialect that its kernels are made for."""

    session: OpenClSession
    capabilities: Capabilities
    dialect: OpenClDialect

    def build(self, sources: Iterable[KernelSource]) -> list[BuiltProgram]:
        """The program that holds each kernel."""
        setting, capabilities = self._setting(), self.capabilities
        named = [(f"{source.name}.{setting}", source.text) for source in sources]
        options = ["-cl-fp32-correctly-rounded-divide-sqrt"] * capabilities.divides_exactly
        return self.session.programs(named, self.dialect.prelude(capabilities), options)

    def _setting(self) -> str:
        """A digest of what a binary depends on beside its source. Saved programs are named by it.

        It covers the instructions' definitions, and leaves out the size of memory, since boards
        that differ only in that run the same binaries.
        """
        changes: dict[str, Any] = {"instructions": self.dialect.instructions, "largest_buffer": 0}
        return name_for(dataclasses.replace(self.capabilities, **changes))[:16]
