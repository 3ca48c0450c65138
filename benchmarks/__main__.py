"""Checks Foveal's results, then times it and its rivals in turns."""

from __future__ import annotations

import argparse

from benchmarks import networks
from benchmarks.report import print_report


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
    networks.declare(suites.add_parser("networks", parents=[common], help=networks.__doc__))

    arguments = parser.parse_args()
    arguments.threads = arguments.threads or [1, 2]
    rows = arguments.suite(arguments)
    print_report(rows)
    if any(row.has_failed for row in rows):
        raise SystemExit("Foveal refused a case or gave a wrong result; see above.")


if __name__ == "__main__":
    main()
