"""Checks Foveal's results on a GPU, then times it and its rivals in turns."""

from __future__ import annotations

import argparse
import importlib

from benchmarks.gpu.contest import run_table

SUITES = {
    "networks": "classifiers against torch.compile in a CUDA graph",
    "quantized": "the quantized model files that are named, against the cpu back end",
    "vision": "operators and chains at 4K against OpenCV's OpenCL path",
    "bandwidth": "operators on data larger than the caches, against a copy",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("suite", choices=SUITES, help="; ".join(map(": ".join, SUITES.items())))
    parser.add_argument("names", nargs="*", help="time only the cases whose name has one of these")
    parser.add_argument("--kernels", action="store_true", help="also print each kernel's time")
    arguments = parser.parse_args()

    # Each suite needs a rival that the others do not.
    suite = importlib.import_module(f"benchmarks.gpu.{arguments.suite}")
    tables = suite.tables(arguments.names).items()
    failures = sum(run_table(*table, shows_kernels=arguments.kernels) for table in tables)
    if failures:
        raise SystemExit("Foveal gave a wrong result; see above.")


if __name__ == "__main__":
    main()
