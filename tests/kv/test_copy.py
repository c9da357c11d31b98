"""`kv copy`."""

import asyncio
import signal
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from fedify_netlify import ABSENT, MemoryKvStore, NetlifyBlobsKvStore, Runtime, get_store
from fedify_netlify.backends.netlify import kv_admin
from fedify_netlify.backends.netlify.blob_format import encode_key
from fedify_netlify.backends.postgres.statements import Statements
from fedify_netlify.core.kv import KvEntry
from fedify_netlify.operations.kv import TransferOptions, copy_store
from tests.kv.project import (
    as_contents,
    awkward_entries,
    from_now,
    numbered,
    only_looking,
    ordering_state,
)
from tests.support.clock import FakeClock
from tests.support.processes import wait_until


def puts(netlify):
    return sum(request["method"] == "PUT" for request in netlify.take_requests())


def test_awkward_entries_go_round_unchanged(project):
    entries = awkward_entries()
    project.fill("blobs", entries)
    for source, target in (("blobs", "pg"), ("pg", "spare")):
        result = project.kv("copy", source, target, "--yes")
        assert result[:2] == (0, "wrote 22 of 22 entries, verified 22\n")
        assert project.contents(target) == as_contents(entries)


@pytest.mark.fault("S10")
def test_what_is_left_of_a_ttl_is_kept(project, postgres):
    project.declare(
        ruled={"type": "netlify-blobs", "name": "s10", "ttls": [{"prefix": [], "ttl": "1d"}]}
    )
    project["pg"].set(("brief",), 1, ttl="1h")
    project["pg"].set(("lasting",), 2)
    project["pg"].set(("gone",), 3, ttl="1m")
    postgres.sql(f"UPDATE {project.table} SET created = now() - interval '59 min 50 s'")
    left = project["pg"].get_entry(("brief",)).expires_at
    assert project.kv("copy", "pg", "ruled", "--yes").status == 0
    blob = project.raw("ruled", "get", encode_key(("brief",)))
    assert blob.metadata["expireIn"] == round(left.timestamp() * 1000) <= (time.time() + 10) * 1000
    assert project["ruled"].get_entry(("lasting",)).expires_at is None
    assert project.raw("ruled", "get", encode_key(("gone",))) is None


@pytest.mark.fault("S10")
def test_a_failed_write_is_counted_and_a_second_run_copies_only_that(project, netlify):
    project.fill("pg", numbered(20))
    netlify.fault("blobs", method="PUT", containing=encode_key(("n", "7")), status=503, times=5)
    failed = project.kv("copy", "pg", "blobs", "--yes")
    assert failed[:2] == (1, "wrote 19 of 20 entries, verified 19, 1 failed\n")
    assert '1 entry failed:\n    ["n","7"]' in failed.err
    for written in (1, 0):
        netlify.take_requests()
        again = project.kv("copy", "pg", "blobs", "--yes", "--json")
        assert (again.status, again.json["written"], puts(netlify)) == (0, written, written)
    assert project.contents("blobs") == project.contents("pg")


def test_nothing_is_written_without_consent(project):
    project.fill("pg", numbered(2))
    assert project.kv("copy", "pg", "blobs").status == 2
    planned = project.kv("copy", "pg", "blobs", "--dry-run", "--yes")
    assert planned.status == 0
    assert "2 to write" in planned.out
    assert project.contents("blobs") == {}


@pytest.mark.parametrize("before", [[], [("u",)]], ids=["missing", "unlogged"])
def test_looking_neither_creates_nor_alters_a_table(project, postgres, before):
    if before:
        postgres.sql(Statements(project.table).create_table(unlogged=True))
    project.fill("blobs", [*numbered(1), ordering_state("k", next=2, completed=1)])
    project.kv("export", "backup", "--store", "blobs")
    for words in only_looking("pg", "blobs"):
        assert project.kv(*words).status == 0, words
    persistence = f"SELECT relpersistence FROM pg_class WHERE relname = '{project.table}'"
    assert postgres.sql(persistence) == before
    assert project.kv("copy", "blobs", "pg", "--yes").status == 0
    assert postgres.sql(persistence) == [("p",)]


def test_an_empty_source_does_not_pass_unremarked(project):
    for words in (("copy", "pg", "blobs"), ("export", "backup", "--store", "pg")):
        assert "warning: found no entry in pg" in project.kv(*words).err
    project.fill("pg", numbered(1))
    assert "warning" not in project.kv("copy", "pg", "blobs", "--yes").err


def test_every_obstacle_is_reported_before_any_write(project, netlify):
    long = KvEntry(("long", "x" * 500), 1)
    stuck = ordering_state("post/1", next=6, completed=2, cancelled=[4])
    drained = ordering_state("post/2", next=4, completed=2, cancelled=[3])
    project.fill("pg", [*numbered(3), long, stuck, drained])
    project["blobs"].set(("n", "0"), "other")
    project["blobs"].set(("n", "1"), {"n": 1}, ttl="1h")
    netlify.take_requests()
    allowing = [["--on-conflict", "keep"], ["--skip-unfit"], ["--allow-undrained"]]
    refused = project.kv("copy", "pg", "blobs", "--yes")
    assert refused.status == 1
    for said in ("another value", "another expiry", "allows 600", "2 unfinished, from sequence 3"):
        assert said in refused.out
    assert "post/2" not in refused.out
    for missing in allowing:
        others = [word for option in allowing if option != missing for word in option]
        result = project.kv("copy", "pg", "blobs", "--yes", "--dry-run", *others)
        assert result.status == 1
        assert missing[0] in result.err
    assert puts(netlify) == 0

    words = ("copy", "pg", "blobs", "--yes", "--skip-unfit", "--allow-undrained", "--on-conflict")
    assert project.kv(*words, "keep").status == 0
    assert project["blobs"].get(("n", "0")) == "other"
    overwritten = project.kv(*words, "overwrite")
    assert "2 entries in conflict, to OVERWRITE" in overwritten.err
    assert project.contents("blobs") == as_contents([*numbered(3), stuck, drained])


def test_what_postgres_cannot_hold_is_unfit(project):
    project.fill("blobs", [KvEntry(("nul",), "\0"), KvEntry(("\0",), 1), *numbered(1)])
    report = project.kv("copy", "blobs", "pg", "--yes", "--json").json
    assert (report["blocked_by"], report["unfit"]["count"]) == (["unfit"], 2)
    assert project.contents("pg") == {}


def test_a_read_only_connection_will_do_as_the_source(project, postgres, monkeypatch):
    project.fill("pg", numbered(2))
    read_only = f"{postgres.url}&options=-cdefault_transaction_read_only%3Don"
    monkeypatch.setenv("NETLIFY_DB_URL", read_only)
    assert project.kv("copy", "pg", "blobs", "--yes").status == 0
    assert project.kv("export", "backup", "--store", "pg").status == 0
    project["blobs"].set(("new",), 1)
    refused = project.kv("copy", "blobs", "pg", "--yes")
    assert refused[:2] == (1, "wrote 0 of 1 entry, verified 0, 2 already there, 1 failed\n")


def test_ordering_is_not_copied_into_an_unlogged_table(project):
    project.declare(pg={"type": "postgres", "table": project.table, "unlogged": True})
    project.fill("blobs", [*numbered(1), ordering_state("k", next=2, completed=1)])
    result = project.kv("copy", "blobs", "pg", "--yes")
    assert result.status == 1
    assert "unlogged" in result.err
    assert project.contents("pg") == {}


def test_caches_and_other_prefixes_are_left_out_unread(project, netlify):
    caches = ["remoteDocument", "publicKey", "httpMessageSignaturesSpec"]
    markers = ["activityIdempotence", "taskDeduplication"]
    project.fill("blobs", [KvEntry(("_fedify", n, "x"), 1) for n in caches + markers] + numbered(1))
    netlify.take_requests()
    words = ("--exclude-caches", "--prefix", "_fedify", "--no-verify", "--yes")
    assert project.kv("copy", "blobs", "pg", *words).out.endswith("not verified\n")
    assert len(netlify.take_requests()) == 1 + len(markers)
    assert sorted(key[1] for key in project.contents("pg")) == markers


def test_hidden_blobs_are_neither_copied_nor_in_the_way(project):
    for store, (expired, buried) in (("blobs", "ab"), ("spare", "cd")):
        project.fill(store, [KvEntry((expired,), 0, from_now(hours=-1)), KvEntry((buried,), 0)])
        assert project[store].cas((buried,), 0, ABSENT)
    project.fill("blobs", [KvEntry(("c",), 1), KvEntry(("d",), 1)])
    assert project.kv("copy", "blobs", "spare", "--yes").status == 0
    assert project.contents("spare") == {("c",): (1, None), ("d",): (1, None)}


def test_an_entry_that_cannot_be_compared_is_not_written(project, netlify):
    project.fill("pg", numbered(2))
    project["blobs"].set(("n", "0"), "other")
    netlify.fault("blobs", method="GET", containing=encode_key(("n", "0")), status=400)
    report = project.kv("copy", "pg", "blobs", "--yes", "--json").json
    assert (report["ok"], report["failed"]["count"], report["to_write"]) == (False, 1, 1)
    assert project["blobs"].get(("n", "0")) == "other"


def test_a_write_that_was_acknowledged_and_lost_fails_verification(project, netlify):
    project.fill("pg", numbered(3))
    netlify.fault("blobs", method="PUT", status=200)
    result = project.kv("copy", "pg", "blobs", "--yes")
    assert result[:2] == (1, "wrote 3 of 3 entries, verified 2, 1 failed\n")


@pytest.mark.parametrize(("status", "said"), [(401, "NETLIFY_AUTH_TOKEN"), (400, "Gave up")])
def test_a_target_that_refuses_everything_ends_the_copy(project, netlify, status, said):
    project["pg"].set_many([(entry.key, entry.value) for entry in numbered(200)])
    netlify.fault("blobs", method="PUT", status=status, times=200)
    netlify.take_requests()
    result = project.kv("copy", "pg", "blobs", "--yes", "--json")
    assert (result.status, result.json["written"]) == (1, 0)
    assert result.json["failed"]["count"] == puts(netlify) < 100
    assert said in result.err


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_copy_counts_what_it_wrote(project, netlify, stop):
    project["pg"].set_many([(entry.key, entry.value) for entry in numbered(3000)])
    netlify.set_latency(300)
    netlify.take_requests()
    with project.start("copy", "pg", "blobs", "--yes") as process:
        wait_until(lambda: puts(netlify), "the first write")
        process.send_signal(stop)
        out, err = process.communicate()
    netlify.set_latency(0)
    assert process.returncode == 130, err
    assert out.startswith(f"wrote {len(project.contents('blobs'))} of 3,000")


def at_once(work):
    """For a plain callback, under which the test's loop is running."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, work).result()


def fill(kv, entries):
    async def write():
        for entry in entries:
            await kv.set(entry.key, entry.value)

    at_once(write())
    return kv


async def test_writers_on_either_side_are_noticed_and_lose_nothing():
    source, target = fill(MemoryKvStore(), numbered(4)), MemoryKvStore()

    def meddle(plan):
        fill(target, [KvEntry(("n", "0"), {"n": 99})])
        return True

    report = await copy_store(source, target, confirm=meddle)
    assert (report.ok, report.written, report.failed.count) == (False, 3, 1)
    assert await target.get(("n", "0")) == {"n": 99}

    def meddle_at_source(plan):
        fill(source, [KvEntry(("n", "1"), {"n": 99}), KvEntry(("new",), {"n": 0})])
        at_once(source.delete(("n", "2")))
        return True

    report = await copy_store(source, MemoryKvStore(), confirm=meddle_at_source)
    assert not report.ok
    changed = sorted(found.key for found in report.changed.examples)
    assert changed == [
        ["n", "1"],
        ["n", "2"],
        ["new"],
    ]


async def test_an_entry_that_expires_while_the_plan_waits_is_left_out():
    clock = FakeClock()
    runtime = Runtime(clock=clock)
    source, target = MemoryKvStore(runtime=runtime), MemoryKvStore(runtime=runtime)
    await source.set(("brief",), 1, ttl="10s")
    await source.set(("lasting",), 1)

    def hesitate(plan):
        clock.time += 60
        return True

    report = await copy_store(source, target, confirm=hesitate, runtime=runtime)
    assert (report.ok, report.written, report.expired) == (True, 1, 1)


@pytest.mark.parametrize(("asked", "kept"), [(None, 450), (60, 60)])
async def test_a_personal_token_keeps_to_a_rate(netlify, monkeypatch, asked, kept):
    monkeypatch.setattr(kv_admin, "API_URL", netlify.blobs_url)
    clock = FakeClock()
    started = clock.time
    netlify.take_requests()
    async with NetlifyBlobsKvStore(get_store(f"rate-{kept}", **netlify.api_credentials)) as target:
        report = await copy_store(
            fill(MemoryKvStore(), numbered(10)),
            target,
            TransferOptions(requests_per_minute=asked),
            runtime=Runtime(clock=clock),
        )
    assert report.ok
    # The last read, which takes two requests, waits for all that came before it.
    earlier = len(netlify.take_requests()) - 2
    assert clock.time - started == pytest.approx(earlier * 60 / kept, abs=0.001)


async def test_the_planned_time_counts_a_listing_by_its_pages():
    source, options = fill(MemoryKvStore(), numbered(200)), TransferOptions(requests_per_minute=60)
    runtime = Runtime(clock=FakeClock())
    started = runtime.clock.now()
    report = await copy_store(source, MemoryKvStore(), options, runtime=runtime)
    assert 200 < report.least_seconds <= runtime.clock.now() - started


def test_the_rate_option_slows_a_copy(project):
    project.fill("pg", numbered(5))
    started = time.monotonic()
    result = project.kv("copy", "pg", "blobs", "--yes", "--rate", 600)
    assert time.monotonic() - started >= 1
    assert "it takes 1s or more" in result.err


class Generated(MemoryKvStore):
    """Holds 40 MB that it makes up as they are read."""

    async def _list(self, prefix):
        for n in range(800):
            await asyncio.sleep(0)
            yield KvEntry((str(n),), str(n % 10) * 50_000)


class Forgetful(MemoryKvStore):
    async def _cas(self, key, expected, new, expiry):
        return True


async def test_memory_does_not_grow_with_the_store():
    tracemalloc.start()
    try:
        report = await copy_store(Generated(), Forgetful(), TransferOptions(verify=False))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert report.written == 800
    assert peak < 8_000_000
