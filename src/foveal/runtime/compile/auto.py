"""`backends="auto"`: times a graph on each candidate once, and remembers the winner."""

from __future__ import annotations

import dataclasses
import hashlib
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from foveal.backends.device_array import copy_to
from foveal.backends.records import records_named
from foveal.backends.registry import open_backend
from foveal.core.errors import DeviceError, FovealError, InputError, UnsupportedError
from foveal.graph.graph import Graph, Value
from foveal.ir.shapes import ShapeSpace, example_of
from foveal.runtime.compile.program import Program, TraceRequest
from foveal.runtime.options import AUTO, CANDIDATES, HOST, Options


def program_for(
    graph: Graph, options: Options, space: ShapeSpace, request: TraceRequest | None
) -> Program:
    """The program of a graph, with `auto` among its back ends replaced by the fastest."""
    if AUTO not in options.backends:
        return Program(graph, options, space, request)
    devices = {}
    for name in CANDIDATES:
        with suppress(DeviceError):
            devices[name] = open_backend(name, options.thread_count).device
    records, key = records_named("backends"), _key(graph, options, devices)
    known = str(records.entries.get(key, {}).get("choice"))
    if len(devices) < 2 or known in devices:
        winner = known if known in devices else next(iter(devices), HOST)
        return Program(graph, preferring(winner, options), space, request)
    programs, seconds, failures = {}, {}, []
    for name in devices:
        try:
            programs[name] = Program(graph, preferring(name, options), space, request)
            seconds[name] = _seconds_per_call(programs[name], graph, options)
        except (DeviceError, UnsupportedError) as error:
            failures.append(error)
    if not seconds:
        raise failures[0]
    winner = min(seconds, key=seconds.__getitem__)
    try:
        records.add(key, {"choice": winner, "seconds": seconds})
    except FovealError as error:
        warnings.warn(f"the fastest back end will be timed again: {error}", stacklevel=2)
    return programs[winner]


def preferring(candidate: str, options: Options) -> Options:
    """The options with `candidate` in place of `auto`."""
    names = (candidate if name == AUTO else name for name in options.backends)
    return dataclasses.replace(options, backends=tuple(dict.fromkeys(names)))


def _seconds_per_call(program: Program, graph: Graph, options: Options) -> float:
    """The median time of a run, with the data where the caller has it so that copies count."""
    from foveal.backends.profiling.timing import duration_of, made_up, medians

    inputs: list[Any] = [copy_to(options.device, made_up(value.type)) for value in graph.inputs]
    executor = program.executor()

    def call() -> None:
        with suppress(InputError):  # Made-up indices may be out of range, which takes as long.
            executor.run(inputs)
        if options.device:
            options.device.synchronize()

    return medians(lambda: [duration_of(call)])[0]


def _key(graph: Graph, options: Options, devices: Mapping[str, str]) -> str:
    """The key of a graph's winner.

    Tensors within a factor of two in size count as equal, or each photo would be timed anew.
    """

    def described(given: object) -> object:
        if isinstance(given, Value):
            return given.dtype, example_of(given.type.size).bit_length()
        if isinstance(given, tuple):
            return list(map(described, given))
        return given if isinstance(given, int | str) else None

    nodes = [
        (node.operator.name, described(tuple(node.arguments.values()))) for node in graph.nodes
    ]
    setting = options.backends, options.fallback, options.precision, options.device is None
    return hashlib.sha256(repr((nodes, setting, devices)).encode()).hexdigest()[:32]
