"""`python -m tests.history FIRST_SEED PROGRAMS` checks more programs than the tests do."""

import sys
from collections import Counter

from tests.history.checking import disagreement

first, wanted = map(int, sys.argv[1:3]) if sys.argv[1:] else (1, 20_000)
counts, seed = Counter(), first
while counts["programs"] < wanted:
    if complaint := disagreement(seed, counts):
        raise SystemExit(f"Seed {seed}: {complaint}")
    seed += 1
print(f"{counts['programs']:,} programs agreed with the model in {counts['runs']:,} runs as a job.")
print(f"Seeds {first} to {seed - 1}. The others had a race that was too close to call.")
