"""Checks Foveal's results, then times it and its rivals in turns."""

from __future__ import annotations

import argparse
import sys

import cv2

from benchmarks import (
    irregular,
    loops,
    memory,
    networks,
    pipelines,
    recurrent,
    scaling,
    shapes,
    startup,
    wide,
)
from benchmarks.operators import suite as operators
from benchmarks.publishing import pages
from benchmarks.records import Record, declare_record, device_of, portable_command
from benchmarks.report import Table, has_failures, print_tables
from benchmarks.streams import language
from benchmarks.streams import suite as streams
from benchmarks.vision import suite as vision
from foveal.tools.rivals import RIVALS

SUITES = {
    "networks": networks,
    "wide": wide,
    "operators": operators,
    "irregular": irregular,
    "recurrent": recurrent,
    "loops": loops,
    "memory": memory,
    "startup": startup,
    "scaling": scaling,
    "shapes": shapes,
    "streams": streams,
    "language": language,
    "vision": vision,
    "pipelines": pipelines,
}
"""Modules whose `declare` adds their arguments, and whose `run` gives tables by their titles."""


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def _declare_common(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of every suite, whose defaults a suite may then change."""
    parser.set_defaults(usual_threads=[1, 2])
    parser.add_argument(
        "--threads",
        type=positive,
        action="append",
        help="may be repeated (default: 1 and 2; 1 for operators)",
    )
    parser.add_argument(
        "--backend", action="append", default=["cpu"], help="time Foveal here as well as on cpu"
    )
    parser.add_argument(
        "--rounds", type=positive, default=7, help="turns for each engine (default: %(default)s)"
    )
    declare_record(parser)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="SUITE", dest="suite")
    for name, suite in SUITES.items():
        own = commands.add_parser(name, help=suite.__doc__, allow_abbrev=False)
        _declare_common(own)
        suite.declare(own)
    commands.add_parser("publish", help=pages.__doc__)
    return parser


def _versions(tables: dict[str, Table]) -> dict[str, str]:
    """The versions of the rivals that the tables name."""
    installed = {rival.name: rival.version for rival in RIVALS} | {"OpenCV": cv2.__version__}
    names = " ".join(
        name
        for table in tables.values()
        for name in (table[0].rivals if isinstance(table, list) else (r[0] for r in table.cells))
    )
    return {name: version for name, version in installed.items() if version and name in names}


def main() -> None:
    arguments = _parser().parse_args()
    if arguments.suite == "publish":
        pages.publish()
        return
    arguments.threads = arguments.threads or arguments.usual_threads
    command = portable_command("benchmarks", sys.argv[1:])
    tables = SUITES[arguments.suite].run(arguments)
    print_tables(tables)
    print("\nTimes are medians. A ratio is the fastest rival's time over Foveal's.")
    if arguments.record:
        machine = " and ".join(map(device_of, dict.fromkeys(arguments.backend)))
        Record(command, machine, _versions(tables), tables).write(arguments.record)
    if has_failures(tables):
        raise SystemExit("Foveal refused a case or gave a wrong result; see above.")


if __name__ == "__main__":
    main()
