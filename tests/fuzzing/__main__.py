"""Fuzzes both importers, through load and run. Run it under `ulimit -v`."""

import argparse
import faulthandler
import signal
import sys
import traceback
import warnings
from collections import Counter
from pathlib import Path

from fuzzing.trials import outcome_of

SECONDS_OF_A_HANG = 10


def hang(*_):
    raise TimeoutError


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the number of the first mutant")
    parser.add_argument("count", type=int)
    parser.add_argument("--backend", default="reference")
    parser.add_argument("--blind", action="store_true", help="change bytes, not fields")
    arguments = parser.parse_args()
    faulthandler.enable()
    signal.signal(signal.SIGVTALRM, hang)
    outcomes, faults = Counter(), Counter()
    for number in range(arguments.first, arguments.first + arguments.count):
        # After a crash, the last of these names the mutant.
        print(number, end="\r", file=sys.stderr)
        signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS_OF_A_HANG)
        try:
            with warnings.catch_warnings(action="ignore"):
                outcomes[outcome_of(number, arguments.backend, is_blind=arguments.blind)] += 1
        except Exception as error:
            stack = traceback.extract_tb(error.__traceback__)
            own = [f"{Path(f.filename).name}:{f.lineno}" for f in stack if "foveal" in f.filename]
            kind = f"{type(error).__name__} at {' < '.join(own[:-4:-1])}"
            if not faults[kind]:
                print(f"{number}: {kind}: {error!s:.100}", flush=True)
            faults[kind] += 1
    print(f"{dict(outcomes)}, and {faults.total()} faults of {len(faults)} kinds")
    return bool(faults)


sys.exit(main())
