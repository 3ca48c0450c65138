"""Every operator of ONNX, TFLite and `fv.nn` alone, against ONNX Runtime or LiteRT."""

from __future__ import annotations

import argparse
import itertools
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

import foveal as fv
from benchmarks.cases import matching
from benchmarks.operators import contests, nn_cases, onnx_cases, tflite_cases
from benchmarks.operators.contests import LITERT, ONNX_RUNTIME, Contest, listed
from benchmarks.operators.nodes import Node
from benchmarks.operators.operands import SIZES, Draws, Size
from benchmarks.report import Listing, Row, Table, format_ratio, mean_ratio
from foveal.core.dtypes import Array
from foveal.tools.differences import difference
from foveal.tools.turns import take_turns, timed

_BURST_SECONDS = 0.002
_SLOW_SECONDS = 0.02
"""A case with a slower call than this gets one round."""
_LIMIT_SECONDS = 20
"""What any step of a case may take, compiling included."""


class Sweep(NamedTuple):
    """The operators of one format or library, and how they are run."""

    name: str
    families: Sequence[Callable[[Size, Draws], Iterator[Node]]]
    untimed: Mapping[str, str]
    """Why an operator has no case. Each reason has the names that it covers."""
    contest: Callable[[Node, int], Contest]
    interfaces: Sequence[str]
    rival: str

    def cases(self, size: Size) -> Iterator[Node]:
        return (case for family in self.families for case in family(size, Draws()))


_OF_FILES, _OF_CALLS = ("fv.load", "Drop-in"), ("fv.jit", "Direct call")

SWEEPS = tuple(
    Sweep(name, table.FAMILIES, table.UNTIMED, contest, interfaces, rival.name)
    for name, table, contest, interfaces, rival in (
        ("ONNX", onnx_cases, contests.of_onnx, _OF_FILES, ONNX_RUNTIME),
        ("TFLite", tflite_cases, contests.of_tflite, _OF_FILES, LITERT),
        ("fv.nn", nn_cases, contests.of_call, _OF_CALLS, ONNX_RUNTIME),
    )
)


class _Title(NamedTuple):
    name: str


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words", nargs="*", help='parts of the names of the cases to time, such as "ONNX Conv"'
    )
    parser.add_argument("--size", choices=SIZES, help="time only this size")
    parser.set_defaults(rounds=3, usual_threads=[1])


def run(arguments: argparse.Namespace) -> dict[str, Table]:
    if set(arguments.backend) != {"cpu"}:
        raise SystemExit("The operators are timed only on cpu.")
    titles = [_title(sweep, case) for sweep in SWEEPS for case in sweep.cases(SIZES["small"])]
    chosen = set(matching(titles, arguments.words))
    tables: dict[str, list[Row]] = {}
    for size, sweep in itertools.product([arguments.size] if arguments.size else SIZES, SWEEPS):
        if any(title.name.startswith(sweep.name) for title in chosen):
            print(f"{sweep.name}, {size}", file=sys.stderr)
            rows = [
                _measure(sweep, case, threads, arguments.rounds)
                for case in sweep.cases(SIZES[size])
                for threads in arguments.threads
                if _title(sweep, case) in chosen
            ]
            tables[f"{sweep.name} operators, {size}"] = sorted(rows, key=_worst_ratio)
    return {**tables, "By interface": _summary(tables)}


def _title(sweep: Sweep, case: Node) -> _Title:
    return _Title(f"{sweep.name} {case.name}")


def _measure(sweep: Sweep, case: Node, threads: int, rounds: int) -> Row:
    row = Row(case.name, threads, sweep.interfaces, [sweep.rival])
    runs: dict[str, contests.Run] = {}
    with fv.options(threads=threads, backends="cpu", fallback=False):
        with _noting_failure(row, sweep.rival):
            contest = sweep.contest(case, threads)
            expected = listed(contest.rival())
            runs[sweep.rival] = contest.rival
        if not runs:
            return row
        for name, ready in zip(sweep.interfaces, contest.interfaces, strict=True):
            with _noting_failure(row, name):
                own = ready()
                _check(listed(contest.as_rival(*listed(own()))), expected, case.tolerance)
                runs[name] = own
        with _noting_failure(row, "timing"):
            is_slow = max(timed(each)[1] for each in runs.values()) > _SLOW_SECONDS
            rounds = 1 if is_slow else rounds
            row.seconds = take_turns(runs, rounds, _BURST_SECONDS, settles=threads > 1)
    return row


@contextmanager
def _noting_failure(row: Row, step: str) -> Iterator[None]:
    """A context in which an error, or taking too long, is only a note under the table."""

    def give_up(*_: object) -> None:
        raise TimeoutError(f"it took over {_LIMIT_SECONDS} s")

    handler = signal.signal(signal.SIGALRM, give_up)
    signal.alarm(_LIMIT_SECONDS)
    try:
        yield
    except Exception as error:  # Each engine has its own types of error.
        row.notes.append(f"{row.case}: {step} failed: {' '.join(str(error).split()):.200}")
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, handler)


def _check(results: Sequence[Array], expected: Sequence[Array], tolerance: float) -> None:
    """Raises unless they agree. Codes may be a step apart, as engines round differently."""
    for found, wanted in zip(results, expected, strict=True):
        if found.shape != wanted.shape:
            raise ValueError(f"it gives the shape {found.shape}, not {wanted.shape}")
        if wanted.dtype in (np.int8, np.uint8) and np.abs(found.astype(int) - wanted).max() <= 1:
            continue
        if not (error := difference(found, wanted).relative) <= tolerance:
            raise ValueError(f"its result differs by {error:.2g}")


def _worst_ratio(row: Row) -> float:
    return min(row.ratio(name) or 0 for name in row.own)


def _summary(tables: Mapping[str, list[Row]]) -> Listing:
    cells = [["Operators", "Interface", "Cases", "Failed", "Under 0.8x", "Mean", "Worst case"]]
    for title, rows in tables.items():
        for name in rows[0].own:
            ratios = [ratio for row in rows if (ratio := row.ratio(name))]
            counts = len(rows), len(rows) - len(ratios), sum(ratio < 0.8 for ratio in ratios)
            figures = mean_ratio(rows, name), min(ratios, default=None)
            cells.append([title, name, *map(str, counts), *map(format_ratio, figures)])
    return Listing(cells, "The mean is geometric, and leaves out the cases that failed.")
