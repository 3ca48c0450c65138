"""`ai_edge_litert.environment`: where LiteRT finds its libraries. Foveal needs none of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

from foveal.interop.errors import BadValueError
from foveal.interop.litert.errors import CAPSULES


@dataclass(frozen=True)
class EnvironmentOptions:
    """The paths of LiteRT's libraries, which have no effect."""

    runtime_path: str | None = None
    compiler_plugin_path: str = ""
    dispatch_library_path: str = ""
    compiler_cache_dir: str = ""


@dataclass(frozen=True)
class Environment:
    """What LiteRT's models share. Here it only holds its options."""

    options: EnvironmentOptions

    @classmethod
    def create(
        cls,
        options: EnvironmentOptions | str | None = None,
        *,
        runtime_path: str | None = None,
        compiler_plugin_path: str = "",
        dispatch_library_path: str = "",
        compiler_cache_dir: str = "",
    ) -> Environment:
        """An environment, from options or from paths.

        A string for `options` is the runtime's path.
        """
        if isinstance(options, str):
            options, runtime_path = None, options
        paths = (runtime_path, compiler_plugin_path, dispatch_library_path, compiler_cache_dir)
        if options and any(paths):
            raise BadValueError("give either options or paths")
        return cls(options or EnvironmentOptions(*paths))

    capsule = property(CAPSULES.function("capsule"))

    def close(self) -> None:
        """Does nothing, since an environment holds no resources."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
