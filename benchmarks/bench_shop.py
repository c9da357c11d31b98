"""The weekly digest of examples/shop, in its built function on Netlify's own router."""

import os
import sys
import tempfile
import time
from bisect import bisect_left
from collections import Counter
from pathlib import Path

from benchmarks.report import against, print_table
from fedify_netlify.errors import JobNotFoundError
from tests.examples.deployed_shop import deploy_shop
from tests.support.processes import wait_until

SUBSCRIBERS = int(os.environ.get("SHOP_SUBSCRIBERS", 2000))
RATE = 10
SCHEDULER_SECONDS = 60
PATIENCE_SECONDS = 3 * SUBSCRIBERS / RATE + 5 * SCHEDULER_SECONDS


def has_record(job):
    try:
        return bool(job.status())
    except JobNotFoundError:
        return False


def run_digest(shop):
    """In real time, with the scheduler run once a minute as Netlify does."""
    addresses = shop.subscribe(SUBSCRIBERS)
    shop.servers.take_requests()
    started, job = time.time(), shop.start_digest()
    requests, progress, ticked = Counter(), [], started
    # The job of a schedule has no record until it starts.
    wait_until(lambda: has_record(job), "the digest to start", 60)
    while (status := job.status()).finished_at is None:
        if time.time() > started + PATIENCE_SECONDS:
            sys.exit(f"The digest is still {status.state}:\n{shop.servers.log()[-3000:]}")
        if status.progress and status.progress.done not in progress:
            progress.append(status.progress.done)
        if time.time() > ticked + SCHEDULER_SECONDS:
            ticked = time.time()
            shop.servers.start_tick()
        time.sleep(2)
        # Not the look at the job, above.
        requests += shop.servers.take_counts() - Counter(blobs=1)
    campaign = f"digest/{job.id}"
    assert (status.state, status.progress.done) == ("done", SUBSCRIBERS)
    assert shop.recipients(campaign) == addresses, "Each address gets exactly one mail."
    times = [sent - started for sent in shop.sending_times(campaign)]
    return times, requests, [*progress, status.progress.done]


def report(times, requests, progress):
    rate = (len(times) - RATE) / (times[-1] - times[0])
    most = max(bisect_left(times, sent + 1) - place for place, sent in enumerate(times))
    # The stand-in for a mail service writes each mail to the store, and this benchmark its time.
    runs, stored = requests["function"], requests["blobs"] - 2 * len(times)
    print_table(
        f"A digest to {len(times):,} addresses at {RATE} a second",
        ["Measure", "Result", "Target"],
        [
            ["From the start to the last mail", f"{times[-1]:.0f} s", ""],
            ["Mails a second", f"{rate:.1f}", against("at least 9", rate >= 9)],
            ["The most in any second", most, against(f"at most {RATE}", most <= RATE)],
            ["Invocations", f"{runs:,}", against("100", runs <= 100)],
            ["Store requests", f"{requests['blobs']:,}", ""],
            ["Those not made by the mail task", f"{stored:,}", against("4,000", stored <= 4000)],
            ["Progress that was seen", ", ".join(f"{done:,.0f}" for done in progress), ""],
        ],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, deploy_shop(Path(folder)) as shop:
        report(*run_digest(shop))
