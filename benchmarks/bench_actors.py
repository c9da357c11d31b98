"""What a site with only an actor pays for strangers and for deploys, on the local platform."""

import asyncio
import contextlib
import tempfile
from pathlib import Path

from benchmarks.report import against, print_table
from tests.support.actor_costs import counted_blog

ENTRIES = 3000


def free(work, cost):
    is_met = cost.writes == cost.events == cost.fetches == 0
    return [work, *cost, against("no fetch, write or event", is_met)]


def at_most(most, work, cost):
    return [work, *cost, against(f"{most} store requests", cost.store_requests <= most)]


async def measure(root):
    async with counted_blog(root) as blog:
        inbox = await blog.inbox_costs()
        whole = await blog.deploy_cost(range(ENTRIES))
        latest = await blog.deploy_cost(range(ENTRIES - 20, ENTRIES))
    return [
        free("A stranger's deletion", inbox["deletion"]),
        free("A blocked sender", inbox["blocked"]),
        at_most(3, "An activity, in a warm process", inbox["warm"]),
        at_most(3, "An activity, in a new process", inbox["cold"]),
        at_most(5, f"A deploy of {ENTRIES:,} entries with nothing new", whole),
        ["The same, if the feed lists only the latest 20", *latest, "none"],
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        rows = asyncio.run(measure(Path(folder)))
    print_table("Actors", ["Work", "Reads", "Writes", "Events", "Fetches", "Target"], rows)
