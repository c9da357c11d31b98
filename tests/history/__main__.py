"""`python -m tests.history FIRST_SEED PROGRAMS` checks more programs than the tests do."""

import sys
from collections import Counter

from tests.history.checking import disagreement

first, wanted = map(int, sys.argv[1:3]) if sys.argv[1:] else (1, 20_000)
counts, seed = Counter(), first
while counts["programs"] < wanted:
    if complaint := disagreement(seed, counts):
        counts["wrong"] += 1
        print(f"Seed {seed}: {complaint}", flush=True)
    seed += 1
print("Of {programs:,} programs, run {runs:,} times, {wrong} disagreed.".format_map(counts))
print(f"Seeds {first} to {seed - 1}. The others had a race that was too close to call.")
sys.exit(counts["wrong"] > 0)
