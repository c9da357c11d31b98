"""`kv gc`."""

import asyncio
import base64
import json
import uuid
from dataclasses import replace

import pytest

from fedify_netlify import ABSENT, NetlifyBlobsKvStore, get_store
from fedify_netlify.backends.netlify.blob_format import encode_key
from fedify_netlify.core.kv import KvEntry
from fedify_netlify.operations.kv import collect_garbage
from fedify_netlify.testing import LocalPlatform
from tests.kv.project import from_now

BLOBS = ("--store", "blobs")
LARGE = "x" * 1000
# As JSON, with the stamp that ends each blob.
LARGE_BYTES, TOMBSTONE_BYTES = 1034, 36


def expired(*key):
    return KvEntry(key, LARGE, from_now(hours=-1))


@pytest.fixture
def littered(project):
    live = [KvEntry(("live",), None), KvEntry(("later",), LARGE, from_now(hours=1))]
    project.fill("blobs", [*live, expired("old", "1"), expired("old", "2"), KvEntry(("cas",), 1)])
    project["blobs"].cas(("cas",), 1, ABSENT)
    project.raw("blobs", "set", "not-an-entry", "", metadata={"tombstone": True})
    return project


def census(project):
    report = project.kv("gc", "--json", *BLOBS).json
    return [report[name] for name in ("live", "expired", "tombstones")]


def test_counting_changes_nothing(littered, netlify):
    netlify.take_requests()
    result = littered.kv("gc", "--yes", *BLOBS)
    assert result.status == 0
    assert [line.split() for line in result.out.splitlines()[1:4]] == [
        ["live", "2", f"{LARGE_BYTES + TOMBSTONE_BYTES:,}", "bytes"],
        ["expired", "2", f"{2 * LARGE_BYTES:,}", "bytes"],
        ["tombstones", "1", str(TOMBSTONE_BYTES), "bytes"],
    ]
    assert {request["method"] for request in netlify.take_requests()} == {"GET", "HEAD"}


def test_ordering_entries_are_counted_without_a_request_each(project, netlify):
    state = {"nextSequence": 1, "completedSequence": 0, "cancelledSequences": []}
    keys = [("fedify", "netlify", "ordering", "fedify:queue", str(n)) for n in range(5)]
    project.fill("blobs", [KvEntry(key, state) for key in keys])
    project["blobs"].cas(keys[0], state, ABSENT)
    netlify.take_requests()
    assert census(project) == [4, 0, 1]
    assert [request["method"] for request in netlify.take_requests()] == ["GET", "HEAD"]


@pytest.mark.fault("S8")
def test_removal_needs_the_operators_word_and_consent(littered):
    refused = littered.kv("gc", "--remove", "--yes", *BLOBS)
    assert refused.status == 2
    assert "--writers-stopped" in refused.err
    assert littered.kv("gc", "--writers-stopped", *BLOBS).status == 2
    assert littered.kv("gc", "--writers-stopped", "--dry-run", *BLOBS).status == 0
    assert census(littered) == [2, 2, 1]
    assert littered.kv("gc", "--writers-stopped", "-y", *BLOBS, "--prefix", "cas").status == 0
    assert census(littered) == [2, 2, 0]
    removed = littered.kv("gc", "--writers-stopped", "--yes", *BLOBS)
    assert removed[:2] == (0, "removed 2 of 2 entries, and freed 2,068 bytes\n")
    assert census(littered) == [2, 0, 0]
    assert littered.raw("blobs", "get", "not-an-entry")


def test_shrinking_leaves_tombstones(littered):
    result = littered.kv("gc", "--shrink", "--yes", "--json", *BLOBS)
    assert (result.status, result.json["freed_bytes"]) == (0, 2 * (LARGE_BYTES - TOMBSTONE_BYTES))
    assert census(littered) == [2, 0, 3]
    assert littered["blobs"].cas(("old", "1"), ABSENT, 1)


def test_of_typescripts_values_only_caches_are_shrunk(project):
    for key in (("_fedify", "remoteDocument", "url"), ("session",)):
        project.raw("blobs", "set", encode_key(key), json.dumps(LARGE), metadata={"expireIn": 5})
    assert "left 1 that a TypeScript writer" in project.kv("gc", "--shrink", "-y", *BLOBS).out
    assert project.raw("blobs", "get", encode_key(("session",))).metadata == {"expireIn": 5}
    assert census(project) == [0, 1, 1]


def test_a_failed_removal_is_counted(littered, netlify):
    netlify.fault("blobs", method="DELETE", status=400)
    result = littered.kv("gc", "--writers-stopped", "--yes", "--json", *BLOBS)
    assert (result.status, result.json["removed"], result.json["failed"]["count"]) == (1, 2, 1)
    assert sum(census(littered)) == 3


@pytest.fixture
async def kv(netlify):
    async with NetlifyBlobsKvStore(get_store(uuid.uuid4().hex, runtime=netlify.runtime)) as kv:
        await kv.set_entry(expired("k"))
        yield kv


def write_after(kv, read):
    """A writer stores the very same value again, as soon as clean-up has read the entry."""
    original = getattr(kv.blobs, read)

    async def read_then_write(*arguments, **options):
        blob = await original(*arguments, **options)
        setattr(kv.blobs, read, original)
        await kv.set(("k",), LARGE)
        return blob

    setattr(kv.blobs, read, read_then_write)


@pytest.mark.fault("S8")
@pytest.mark.parametrize("read", ["head", "get"])
async def test_a_value_written_while_shrinking_survives(kv, read):
    write_after(kv, read)
    report = await collect_garbage(kv, "shrink")
    assert (report.ok, report.shrunk, report.replaced) == (True, 0, 1)
    assert await kv.get(("k",)) == LARGE


@pytest.mark.fault("S8")
async def test_removal_stops_at_a_writer_that_was_said_to_have_stopped(kv):
    with pytest.raises(ValueError, match="writers_stopped"):
        await collect_garbage(kv, "remove")
    write_after(kv, "head")
    report = await collect_garbage(kv, "remove", writers_stopped=True)
    assert (report.ok, report.removed) == (False, 0)
    assert "writer is still running" in report.error
    assert await kv.get(("k",)) == LARGE


@pytest.mark.parametrize("action", ["shrink", "remove"])
async def test_a_personal_token_cleans_too(action):
    # Netlify's own local server lists nothing for a prefix that comes by way of the API.
    async with LocalPlatform() as platform:
        context = json.loads(base64.b64decode(platform.environ["NETLIFY_BLOBS_CONTEXT"]))
        access = {"site_id": context["siteID"], "token": context["token"]}
        async with NetlifyBlobsKvStore(get_store("s", api_url=context["apiURL"], **access)) as kv:
            await kv.set_entry(expired("k"))
            await kv.set(("live",), 1)
            report = await collect_garbage(kv, action, writers_stopped=True)
            assert (report.ok, report.live, report.removed + report.shrunk) == (True, 1, 1)
            assert (await collect_garbage(kv)).expired == 0


async def test_a_listing_without_sizes_is_still_measured(kv):
    listed = [replace(blob, size=None) async for blob in kv.blobs.list()]

    async def listing(*arguments, **options):
        for blob in listed:
            await asyncio.sleep(0)
            yield blob

    kv.blobs.list = listing
    report = await collect_garbage(kv, "shrink")
    assert (report.expired_bytes, report.shrunk) == (LARGE_BYTES, 1)


@pytest.mark.fault("S8")
async def test_postgres_is_cleaned_while_writers_run(project, postgres):
    kv = project["pg"].asynchronous
    await kv.initialize()
    postgres.sql(
        f"INSERT INTO {project.table} SELECT ARRAY[n::text], '1', now() - interval '2 h', '1 h' "
        "FROM generate_series(1, 2500) AS n"
    )

    def write(plan):
        assert plan.expired == 2500 < plan.expired_bytes
        postgres.sql(f"UPDATE {project.table} SET ttl = NULL WHERE key = '{{7}}'")
        return True

    async with kv:
        report = await collect_garbage(kv, "remove", confirm=write)
    assert (report.ok, report.removed) == (True, 2499)
    assert postgres.sql(f"SELECT key FROM {project.table}") == [(["7"],)]


def test_postgres_needs_no_word_about_writers(project, postgres):
    project["pg"].set(("k",), 1, ttl="1h")
    project.site.close()
    postgres.sql(f"UPDATE {project.table} SET ttl = '0'")
    assert "--remove removes them" in project.kv("gc", "--store", "pg").out
    assert project.kv("gc", "--remove", "--yes", "--store", "pg").out.startswith("removed 1 of 1")
