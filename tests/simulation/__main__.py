"""Plays many more schedules than CI does: `make simulate`."""

import argparse
import gc
import os
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tqdm import tqdm

from tests.simulation.search import search

_BATCH = 250


def _play(batch, options):
    count = min(_BATCH, options.schedules - batch * _BATCH)
    # Collecting as often as usual takes an eighth of the time.
    gc.freeze()
    gc.set_threshold(100_000)
    tally, first = Counter(), options.seed + batch * _BATCH
    for seed in range(first, first + count):
        try:
            tally.update(search(1, from_seed=seed, shrink=not options.no_shrink))
        except Exception:
            tqdm.write(traceback.format_exc())
            tally.update(failures=1, schedules=1)
    return tally


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--schedules", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=1, help="each schedule takes the next")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--no-shrink", action="store_true", help="report a failure as it is found")
    options = parser.parse_args()
    if options.schedules < 1 or options.jobs < 1:
        parser.error("--schedules and --jobs start at 1")
    tally = Counter()
    batches = range(-(-options.schedules // _BATCH))
    with ProcessPoolExecutor(options.jobs) as pool, tqdm(total=options.schedules) as progress:
        for counts in pool.map(partial(_play, options=options), batches):
            tally += counts
            progress.update(counts["schedules"])
    for name, count in sorted(tally.items()):
        print(f"{count:12,}  {name}")
    if tally["failures"]:
        sys.exit(f"A promise broke in {tally['failures']} of the schedules.")
    print(f"The promises held in {tally['schedules']:,} schedules.")


if __name__ == "__main__":
    main()
