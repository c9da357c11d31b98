"""What notes and the sweep cost, on Netlify's own servers."""

import tempfile
from pathlib import Path

from benchmarks.report import against, print_table
from tests.durable.deployment import deploy

JOBS = 20
DAY = 24 * 60


def store_requests(site, work):
    site.servers.take_requests()
    work()
    site.servers.settle()
    return site.servers.take_counts()["blobs"]


def whole_life(site):
    def run():
        for _ in range(JOBS):
            site.enqueue("say", "hi")
            site.servers.settle()

    def clean():
        site.advance(8 * DAY)
        return store_requests(site, lambda: site.fire("queue-sweep"))

    # Each cleaning also makes up for a missed slot, and removes the job of the one before.
    clean()
    with_no_jobs = clean()
    return (store_requests(site, run) + clean() - with_no_jobs) / JOBS


def minutes_until_sent_again(site):
    site.take_runs()
    site.enqueue("say", "hi", delay="1m")
    site.servers.settle()
    site.servers.forget_waiting_events()
    for minutes in range(5, 65, 5):
        site.live(5)
        if site.take_runs():
            return minutes - 1
    raise AssertionError("it was never sent again")


def row(work, figure, most, unit="store requests"):
    return [work, f"{figure:,g} {unit}", against(f"{most}", figure <= most)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, deploy(Path(folder)) as site:
        enqueue, enqueue_many = site.federation.enqueue_task, site.federation.enqueue_task_many
        rows = [
            row("A task with `job: false`", store_requests(site, lambda: enqueue("cheap", "a")), 0),
            row("An idle sweep", store_requests(site, lambda: site.fire("queue-sweep")), 3),
            row("A lost event is sent again after", minutes_until_sent_again(site), 15, "minutes"),
            row("A job's whole life, with its removal", whole_life(site), 7),
        ]
        many = store_requests(site, lambda: enqueue_many("say", ["hi"] * 1000, delay="1d"))
        rows.append(row("`enqueue_many` of 1,000 jobs", many, 20))
    print_table("Notes and the sweep", ["Work", "Result", "Target"], rows)
