"""Vision operators, and chains of them, against OpenCV."""

from __future__ import annotations

import argparse
import contextvars
import ctypes
import functools
import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterator
from typing import Any

import cv2
import numpy as np

import foveal as fv
from benchmarks import vision
from benchmarks.report import Row, own_contenders
from benchmarks.vision.race import Frames, Race
from foveal.tools.turns import take_turns

_BURST_SECONDS = 0.04
_NEAR_A_COPY = 1.5
"""An operator is memory-bound if OpenCV takes less than this many times a plain copy's time."""

_OPERATORS = "Single operators"
_MEMORY_BOUND = "Memory-bound operators"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", help="time only the cases whose name has one of these")
    parser.add_argument("--height", type=int, default=Frames.height)
    parser.add_argument("--width", type=int, default=Frames.width)


def run(arguments: argparse.Namespace) -> dict[str, list[Row]]:
    _keep_freed_memory()
    tables: dict[str, list[Row]] = {_OPERATORS: [], _MEMORY_BOUND: []}
    for title, race in races(Frames(arguments.height, arguments.width)):
        if arguments.names and not any(name in race.name for name in arguments.names):
            continue
        print(race.name, file=sys.stderr)
        rows = tables.setdefault(_MEMORY_BOUND if _is_near_a_copy(race) else title, [])
        rows += [_measure(race, threads, arguments) for threads in arguments.threads]
    return {title: rows for title, rows in tables.items() if rows}


def races(frames: Frames) -> Iterator[tuple[str, Race]]:
    """The races of every module here, with the title of the table that each belongs in."""
    for module in pkgutil.iter_modules(vision.__path__):
        family = importlib.import_module(f"{vision.__name__}.{module.name}")
        if hasattr(family, "races") and family.__name__ != __name__:
            yield from (
                (getattr(family, "TITLE", _OPERATORS), race) for race in family.races(frames)
            )


def _keep_freed_memory() -> None:
    """Stops glibc handing results back to the system, so that neither side pays for page faults."""
    trim_threshold, most_mappings = -1, -4
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(trim_threshold, 2**31 - 1)
    mallopt(most_mappings, 0)


def _arrays(results: Any) -> list[Any]:
    is_several = isinstance(results, tuple | list)
    return [a for each in results for a in _arrays(each)] if is_several else [np.asarray(results)]


def difference(race: Race) -> float:
    """The largest difference between Foveal's result and OpenCV's."""
    found, expected = race.foveal(), race.opencv()
    if race.difference:
        return race.difference(found, expected)
    pairs = list(zip(_arrays(found), _arrays(expected), strict=True))
    if any(a.shape != b.shape for a, b in pairs):
        return np.inf
    return float(np.max([np.abs(a.astype(float) - b).max(initial=0) for a, b in pairs]))


def _is_near_a_copy(race: Race) -> bool:
    """Whether OpenCV is nearly as fast as a copy of the bytes that the operator must move."""
    if not race.reads:
        return False
    moved = sum(array.nbytes for array in (*race.reads, *_arrays(race.foveal())))
    source, target = np.ones((2, moved // 2), np.uint8)
    cv2.setNumThreads(1)
    calls = {"copy": lambda: np.copyto(target, source), "OpenCV": race.opencv}
    seconds = take_turns(calls, rounds=3, burst=_BURST_SECONDS)
    return seconds["OpenCV"] < _NEAR_A_COPY * seconds["copy"]


def _measure(race: Race, threads: int, arguments: argparse.Namespace) -> Row:
    own = own_contenders(arguments.backend)
    row = Row(race.name, threads, list(own), ["OpenCV"])
    cv2.setNumThreads(threads)
    contenders: dict[str, Callable[[], object]] = {"OpenCV": race.opencv}
    for name, backend in own.items():
        with fv.options(backends=[backend], threads=threads, fallback=False):
            context = contextvars.copy_context()
        if (apart := context.run(difference, race)) <= race.tolerance:
            contenders[name] = functools.partial(context.run, race.foveal)
        else:
            row.notes.append(f"{race.name}: {name} differs from OpenCV by {apart:.3g}")
    row.seconds = take_turns(contenders, arguments.rounds, _BURST_SECONDS)
    return row
