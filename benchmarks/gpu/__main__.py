"""Checks Foveal's results on a GPU, then times it and its rivals in turns."""

from __future__ import annotations

import argparse
import importlib
import sys

from benchmarks.records import Record, declare_record, device_of, portable_command
from benchmarks.report import Table, format_ratio, has_failures, print_tables

SUITES = {
    "networks": "classifiers against torch.compile in a CUDA graph",
    "quantized": "the quantized model files that are named, against the cpu back end",
    "vision": "operators and chains at 4K against OpenCV's OpenCL path",
    "bandwidth": "operators on data larger than the caches, against a copy",
}
"""Modules here, each with its `RIVAL`, the `VERSIONS` of that, and `tables` of contests."""


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu", description=__doc__, allow_abbrev=False
    )
    parser.add_argument("suite", choices=SUITES, help="; ".join(map(": ".join, SUITES.items())))
    parser.add_argument("names", nargs="*", help="time only the cases whose name has one of these")
    parser.add_argument("--kernels", action="store_true", help="also print each kernel's time")
    declare_record(parser)
    arguments = parser.parse_args()

    # Each suite needs a rival that the others do not.
    suite = importlib.import_module(f"benchmarks.gpu.{arguments.suite}")
    machine, tables = device_of("opencl"), dict[str, Table]()
    for title, contests in suite.tables(arguments.names).items():
        rows = []
        for contest in contests:
            rows.append(row := contest.measure(suite.RIVAL))
            print(f"{contest.name}: {format_ratio(row.ratio())}", file=sys.stderr, flush=True)
            if arguments.kernels:
                print(f"\n### {contest.name}\n\n{contest.foveal.profile(*contest.arguments)}")
        tables |= {title: rows} if rows else {}
    if not tables:
        raise SystemExit("No case was chosen; see --help.")
    print_tables(tables)
    if arguments.record:
        command = portable_command("benchmarks.gpu", sys.argv[1:])
        Record(command, machine, suite.VERSIONS, tables).write(arguments.record)
    if has_failures(tables):
        raise SystemExit("Foveal gave a wrong result; see above.")


if __name__ == "__main__":
    main()
