"""Finds back ends by name. Each is imported only when asked for."""

from __future__ import annotations

import functools
from importlib.metadata import EntryPoint, entry_points

from foveal.backends.protocol import AnyBackend, BackendFactory
from foveal.core.errors import InputError

ENTRY_POINT_GROUP = "foveal.backends"

_BUILT_IN = {
    "cpu": "foveal.backends.cpu.backend:CpuBackend",
    "opencl": "foveal.backends.opencl.backend:OpenClBackend",
    "reference": "foveal.backends.reference:ReferenceBackend",
}

_ARM_NN_NAMES = {"CpuAcc": "cpu", "GpuAcc": "opencl", "GpuFsa": "opencl", "CpuRef": "reference"}


def canonical_name(name: str) -> str:
    """Checks a name as users write it, and resolves Arm NN's aliases."""
    kind, colon, device = name.strip().partition(":")
    kind = _ARM_NN_NAMES.get(kind, kind)
    _entry_point(kind)
    return kind + colon + device


def _entry_point(kind: str) -> EntryPoint:
    if kind in _BUILT_IN:
        return EntryPoint(kind, _BUILT_IN[kind], ENTRY_POINT_GROUP)
    others = entry_points(group=ENTRY_POINT_GROUP)
    if kind not in others.names:
        known = ", ".join([*_BUILT_IN, *sorted(others.names)])
        raise InputError(f"there is no back end {kind!r}; backends takes {known}")
    return others[kind]


@functools.cache
def open_backend(name: str, threads: int) -> AnyBackend:
    kind, _, device = name.partition(":")
    factory: BackendFactory = _entry_point(kind).load()
    return factory(device, threads)
