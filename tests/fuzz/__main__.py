"""Stops at the first crash, hang or disagreement. The last line printed tells how to run that round again."""

import argparse
import faulthandler
import sys
import time
import warnings

from tests.fuzz import COUNTS, rounds

HANG_SECONDS = 300


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("--target", action="append", choices=COUNTS, help="may be repeated (default: all)")
    parser.add_argument("--count", type=int, help="inputs for each target (default: a full run)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first-round", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("error")
    faulthandler.enable()
    for target in options.target or COUNTS:
        start = time.monotonic()
        for number, outcomes in rounds(target, options.count or COUNTS[target], options.seed, options.first_round):
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            status = f"{outcomes.total():,} done; at --target {target} --seed {options.seed} --first-round {number}"
            print(status, end="\r" if sys.stderr.isatty() else "\n", file=sys.stderr, flush=True)
        tally = ", ".join(f"{count:,} {outcome}" for outcome, count in sorted(outcomes.items()))
        print(f"{target}: {outcomes.total():,} inputs in {time.monotonic() - start:.0f} s ({tally})".ljust(80))


main()
