"""Finds back ends by name. Each is imported only when asked for."""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable

from foveal.backends.protocol import AnyBackend, BackendFactory, Loader
from foveal.core.errors import InputError

ENTRY_POINT_GROUP = "foveal.backends"

_BUILT_IN = {
    "cpu": "foveal.backends.cpu.backend:CpuBackend",
    "opencl": "foveal.backends.opencl.backend:OpenClBackend",
    "reference": "foveal.backends.reference:ReferenceBackend",
}

_LOADERS = {
    "cpu": "foveal.backends.cpu.steps:CpuLoader",
    "opencl": "foveal.backends.opencl.launches:OpenClLoader",
}

_ARM_NN_NAMES = {"CpuAcc": "cpu", "GpuAcc": "opencl", "GpuFsa": "opencl", "CpuRef": "reference"}


def canonical_name(name: str) -> str:
    """Checks a name as users write it, and resolves Arm NN's aliases."""
    kind, colon, device = name.strip().partition(":")
    kind = _ARM_NN_NAMES.get(kind, kind)
    _factory_name(kind)
    return kind + colon + device


def is_built_in(name: str) -> bool:
    return name.partition(":")[0] in _BUILT_IN


def _factory_name(kind: str) -> str:
    if kind in _BUILT_IN:
        return _BUILT_IN[kind]
    from importlib.metadata import entry_points

    others = entry_points(group=ENTRY_POINT_GROUP)
    if kind not in others.names:
        known = ", ".join([*_BUILT_IN, *sorted(others.names)])
        raise InputError(f"there is no back end {kind!r}; backends takes {known}")
    return f"{others[kind].module}:{others[kind].attr}"


@functools.cache
def open_backend(name: str, threads: int) -> AnyBackend:
    kind, _, device = name.partition(":")
    factory: BackendFactory = pkgutil.resolve_name(_factory_name(kind))
    return factory(device, threads)


@functools.cache
def open_loader(name: str, threads: int) -> Loader | None:
    """`None` for a back end that compiles nothing which could be kept."""
    kind, _, device = name.partition(":")
    if kind not in _LOADERS:
        return None
    factory: Callable[[str, int], Loader] = pkgutil.resolve_name(_LOADERS[kind])
    return factory(device, threads)
