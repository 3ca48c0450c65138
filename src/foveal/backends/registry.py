"""Finds back ends and their cache loaders by name. Each is imported only when asked for."""

from __future__ import annotations

import functools
import pkgutil

from foveal.backends.protocol import AnyBackend, BackendFactory, Loader, LoaderFactory
from foveal.core.errors import InputError

ENTRY_POINT_GROUP = "foveal.backends"

LOADER_GROUP = "foveal.loaders"
"""The entry points of cache loaders, each of which has its back end's name."""

_BUILT_IN = {
    ENTRY_POINT_GROUP: {
        "cpu": "foveal.backends.cpu.backend:CpuBackend",
        "opencl": "foveal.backends.opencl.backend:OpenClBackend",
        "reference": "foveal.backends.reference:ReferenceBackend",
    },
    LOADER_GROUP: {
        "cpu": "foveal.backends.cpu.runner.steps:CpuLoader",
        "opencl": "foveal.backends.opencl.driver.launch_table:OpenClLoader",
    },
}
"""Foveal's own entry points. They are here, as a scan of packages would slow every warm start."""

_ARM_NN_NAMES = {"CpuAcc": "cpu", "GpuAcc": "opencl", "GpuFsa": "opencl", "CpuRef": "reference"}


def canonical_name(name: str) -> str:
    """A back end's name as users write it, checked, and with Arm NN's aliases resolved."""
    kind, colon, device = name.strip().partition(":")
    kind = _ARM_NN_NAMES.get(kind, kind)
    _backend_factory(kind)
    return kind + colon + device


def is_built_in(name: str) -> bool:
    return name.partition(":")[0] in _BUILT_IN[ENTRY_POINT_GROUP]


def _plug_ins(group: str) -> dict[str, str]:
    """The "module:attribute" of each entry point that installed packages have in a group."""
    from importlib.metadata import entry_points

    found = entry_points(group=group)
    return {name: f"{found[name].module}:{found[name].attr}" for name in sorted(found.names)}


def _registered(group: str, kind: str) -> str | None:
    """What a kind of back end has in a group. No plug-in can take a built-in one's name."""
    return (_BUILT_IN[group] if is_built_in(kind) else _plug_ins(group)).get(kind)


def _backend_factory(kind: str) -> str:
    if not (target := _registered(ENTRY_POINT_GROUP, kind)):
        known = ", ".join(_BUILT_IN[ENTRY_POINT_GROUP] | _plug_ins(ENTRY_POINT_GROUP))
        raise InputError(f"there is no back end {kind!r}; backends takes {known}")
    return target


@functools.cache
def open_backend(name: str, threads: int) -> AnyBackend:
    """The back end for a canonical name, such as "opencl:0". Each is opened once."""
    kind, _, device = name.partition(":")
    factory: BackendFactory = pkgutil.resolve_name(_backend_factory(kind))
    return factory(device, threads)


@functools.cache
def open_loader(name: str, threads: int) -> Loader | None:
    """The back end's cache loader, or `None` if it has registered none."""
    kind, _, device = name.partition(":")
    if not (target := _registered(LOADER_GROUP, kind)):
        return None
    factory: LoaderFactory = pkgutil.resolve_name(target)
    return factory(device, threads)
