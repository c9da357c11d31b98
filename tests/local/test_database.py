"""What outlasts a run, and what it costs as it grows."""

import asyncio
import sqlite3
import stat
from contextlib import closing

import pytest

from fedify_netlify import AsyncWorkloadsClient, Verdict, get_store
from fedify_netlify.errors import FedifyNetlifyError, StoredFormatError
from fedify_netlify.hosts.local.database import FILE_NAME, PlatformBusyError
from fedify_netlify.testing import LocalPlatform
from tests.support.internals import connection_of, dispatcher_of


async def done(event):
    return Verdict("done")


async def test_blobs_events_and_credentials_survive_a_restart(tmp_path):
    async with LocalPlatform(directory=tmp_path) as first, AsyncWorkloadsClient() as client:
        first.add_consumer("job", done)
        await get_store("s").set("k", "kept")
        await client.send("job", delay="10d")
        await first.drain(within="9d")
    async with LocalPlatform(directory=tmp_path) as second:
        second.add_consumer("job", done)
        assert second.environ["AWL_API_KEY"] == first.environ["AWL_API_KEY"]
        assert (await get_store("s").get("k")).data == b"kept"
        resumed = second.clock.now()
        await second.drain()
        assert second.clock.now() - resumed == pytest.approx(86400)
    async with LocalPlatform(directory=tmp_path, fresh=True):
        assert await get_store("s").get("k") is None


async def test_a_death_in_skipped_time_is_not_in_the_next_runs_future(tmp_path):
    async def dies(event):
        return Verdict("dead-letter")

    async with LocalPlatform(directory=tmp_path) as first, AsyncWorkloadsClient() as client:
        first.add_consumer("job", dies)
        await client.send("job", delay="10d")
        await first.drain()
    async with LocalPlatform(directory=tmp_path) as second:
        assert second.dead_letters[0]["enqueuedTime"] <= second.clock.now_ms()


async def test_an_orderly_stop_costs_a_running_event_no_attempt(tmp_path, monkeypatch):
    monkeypatch.setattr("fedify_netlify.hosts.local.platform.GRACE_SECONDS", 0.01)
    attempts, started = [], asyncio.Event()

    async def handler(event):
        attempts.append(event.attempt)
        started.set()
        await asyncio.sleep(60 if len(attempts) == 1 else 0)
        return Verdict("done")

    async with LocalPlatform(directory=tmp_path) as platform, AsyncWorkloadsClient() as client:
        platform.add_consumer("job", handler)
        await client.send("job")
        await started.wait()
    async with LocalPlatform(directory=tmp_path) as platform:
        platform.add_consumer("job", handler)
        await platform.drain()
    assert attempts == [0, 0]


def test_the_file_is_private_and_has_one_user(tmp_path):
    folder = tmp_path / "state"
    with LocalPlatform(directory=folder):
        with pytest.raises(PlatformBusyError), LocalPlatform(directory=folder, fresh=True):
            pass
        assert {stat.S_IMODE(path.stat().st_mode) for path in folder.glob("local*")} == {0o600}
    assert (folder / ".gitignore").read_text() == "*\n"


def test_another_version_or_a_damaged_file_is_left_alone(tmp_path):
    path = tmp_path / FILE_NAME
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("CREATE TABLE future (x); PRAGMA user_version = 2;")
    with pytest.raises(StoredFormatError, match="has format 2"), LocalPlatform(directory=tmp_path):
        pass
    with LocalPlatform(directory=tmp_path, fresh=True) as platform:
        assert platform.counts()["pending"] == 0
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(StoredFormatError, match="Delete it"), LocalPlatform(directory=tmp_path):
        pass
    assert path.read_bytes() == b"not a database" * 100


@pytest.mark.parametrize("state", ["delayed", "hibernating", "dead-lettered", "processing"])
async def test_work_costs_the_same_beside_100_000_blobs_and_events(platform, client, state):
    """Counts SQLite's steps, which a scan would multiply, and a busy machine does not."""
    database, store = dispatcher_of(platform).events.database, get_store("s")
    platform.add_consumer("job", done)
    await client.send("job", delay="300d")
    steps = []
    connection_of(database).set_progress_handler(lambda: steps.append(1), 10)

    async def cost():
        steps.clear()
        for number in range(10):
            await store.set(f"new/{number}", "x")
            await store.get(f"new/{number}")
            await client.send("job", delay="1s" if number % 2 else None)
        assert len([blob async for blob in store.list("new/")]) == 10
        await platform.drain(within="1s")
        return len(steps)

    small = await cost()
    numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 100000)"
    due = platform.clock.now_ms() + (3_600_000 if state == "delayed" else 10**10)
    database.change(f"{numbers} INSERT INTO blobs SELECT 'site:s', i, '', 0, NULL, '' FROM n")
    database.change(
        f"{numbers} INSERT INTO events SELECT NULL, ?, i, i, ?, 0, 1, 0, '', '', '' FROM n",
        state,
        due,
    )
    assert small > 100
    assert await cost() < 2 * small


@pytest.mark.fault("H11")
async def test_a_write_that_finds_the_disk_full_is_told_so(tmp_path):
    async with LocalPlatform(directory=tmp_path) as platform, get_store("s") as store:
        await store.set("small", "kept")
        dispatcher_of(platform).events.database.rows("PRAGMA max_page_count = 1")
        with pytest.raises(FedifyNetlifyError, match="The disk is full"):
            await store.set("large", "x" * 100_000)
        assert (await store.get("small")).data == b"kept"
