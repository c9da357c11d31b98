"""Plays many more schedules than CI does: `make simulate`."""

import argparse
import asyncio
import gc
import os
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.simulation.search import search

_BATCH = 250


def _play(seeds, shrink):
    """The tally, and the report of each seed that failed."""
    # Collecting as often as usual takes an eighth of the time.
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 1_000)
    tally, failures = Counter(), {}
    for seed in seeds:
        try:
            tally.update(search(1, from_seed=seed, shrink=shrink))
        except (Exception, asyncio.CancelledError):
            failures[seed] = traceback.format_exc()
            tally.update(schedules=1)
    return tally, failures


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--schedules", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=1, help="each schedule takes the next")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many processes")
    parser.add_argument("--no-shrink", action="store_true", help="report a failure as it is found")
    options = parser.parse_args()
    if options.schedules < 1 or options.jobs < 1:
        parser.error("--schedules and --jobs start at 1")
    seeds = range(options.seed, options.seed + options.schedules)
    batches = [seeds[start : start + _BATCH] for start in range(0, len(seeds), _BATCH)]
    tally, failed, began = Counter(), [], time.monotonic()
    with ProcessPoolExecutor(options.jobs) as pool:
        for counts, failures in pool.map(partial(_play, shrink=not options.no_shrink), batches):
            tally += counts
            failed += failures
            for seed, report in failures.items():
                print(f"Seed {seed} FAILED:\n{report}")
            played, minutes = tally["schedules"], (time.monotonic() - began) / 60
            print(
                f"Seeds {seeds[0]} to {seeds[played - 1]}: {len(failed)} failed, "
                f"{minutes:.1f} min so far, about {minutes * (len(seeds) / played - 1):.0f} to go",
                flush=True,
            )
    for name, count in sorted(tally.items()):
        print(f"{count:12,}  {name}")
    if failed:
        sys.exit(f"These seeds failed: {failed}. Again: --seed {failed[0]} --schedules 1")
    print(f"The promises held in {tally['schedules']:,} schedules.")


if __name__ == "__main__":
    main()
