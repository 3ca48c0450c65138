"""Checks Foveal's results, then times it and its rivals in turns."""

from __future__ import annotations

import argparse

from benchmarks import loops, memory, networks, pipelines, recurrent, scaling, shapes, startup
from benchmarks.report import print_report
from benchmarks.streams import suite as streams
from benchmarks.vision import suite as vision


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument(
        "--threads", type=positive, action="append", help="may be repeated (default: 1 and 2)"
    )
    common.add_argument(
        "--backend", action="append", default=["cpu"], help="time Foveal here as well as on cpu"
    )
    common.add_argument(
        "--rounds", type=positive, default=7, help="turns for each engine (default: %(default)s)"
    )
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    suites = parser.add_subparsers(required=True, metavar="SUITE")
    by_name = {
        "networks": networks,
        "recurrent": recurrent,
        "loops": loops,
        "memory": memory,
        "startup": startup,
        "scaling": scaling,
        "shapes": shapes,
        "streams": streams,
        "vision": vision,
        "pipelines": pipelines,
    }
    for name, suite in by_name.items():
        suite.declare(suites.add_parser(name, parents=[common], help=suite.__doc__))

    arguments = parser.parse_args()
    arguments.threads = arguments.threads or [1, 2]
    tables = arguments.suite(arguments)
    for title, rows in tables.items():
        print(f"\n## {title}\n")
        print_report(rows)
    if any(row.has_failed for rows in tables.values() for row in rows):
        raise SystemExit("Foveal refused a case or gave a wrong result; see above.")


if __name__ == "__main__":
    main()
