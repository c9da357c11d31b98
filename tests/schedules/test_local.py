"""Schedules and triggers on the local platform's clock."""

import asyncio
import sys
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from fedify_netlify import load
from fedify_netlify.operations import RefusedError, list_schedules, run_schedule
from fedify_netlify.testing import LocalPlatform

DAILY = {"schedule": {"cron": "0 9 * * *", "timezone": "Asia/Kathmandu"}}


@pytest.fixture
def site_with(project, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    project.write("site_app.py", Path(__file__).with_name("site_app.py").read_bytes())

    def make(**tasks):
        queue = {"tasks": tasks, "consumer": {"type": "python", "handler": "site_app:federation"}}
        stores = {"main": {"type": "netlify-blobs"}}
        return load(project.configure(stores=stores, queues={"main": queue}))

    yield make
    sys.modules.pop("site_app", None)


async def seen(site):
    return await site.stores["main"].get(("seen",), [])


async def test_each_slot_runs_at_its_time_and_shows_as_the_last_run(site_with):
    site = site_with(digest=DAILY)
    async with LocalPlatform(site) as platform:
        [before] = await list_schedules(site)
        assert before.last_run is None
        await platform.drain(within="3d")
        runs = [(*map(datetime.fromisoformat, run[:2]), run[2]) for run in await seen(site)]
        assert runs == [(time, time, False) for time in before.next_runs]
        assert (await list_schedules(site))[0].last_run == before.next_runs[-1]


async def test_a_plain_drain_ends_and_the_schedule_goes_on_after_it(site_with):
    site = site_with(tick={"schedule": "* * * * *"})
    async with LocalPlatform(site) as platform:
        await platform.drain(within="2m")
        await platform.drain()
        assert len(await seen(site)) == 2
        await platform.drain(within="1m")
        await platform.drain()
        assert len(await seen(site)) == 3


@pytest.mark.parametrize("late", [timedelta(minutes=50), timedelta(hours=2)])
async def test_a_jump_runs_the_latest_slot_once(site_with, late):
    site = site_with(digest=DAILY)
    async with LocalPlatform(site) as platform:
        third = (await list_schedules(site))[0].next_runs[2]
        platform.clock.advance(timedelta(seconds=third.timestamp() - platform.clock.now()) + late)
        await platform.drain()
        assert [datetime.fromisoformat(run[0]) for run in await seen(site)] == [third]


async def test_run_now_uses_up_no_slot(site_with):
    site = site_with(digest=DAILY)
    async with LocalPlatform(site) as platform:
        message_id = await run_schedule(site, "digest")
        assert (await list_schedules(site))[0].last_message_id == message_id
        await platform.drain(within="1d")
        assert [run[2] for run in await seen(site)] == [True, False]
        with pytest.raises(RefusedError, match="did you mean 'digest'"):
            await run_schedule(site, "digets")


async def test_triggers(site_with):
    site = site_with(
        announce={"trigger": "deploy-succeeded"}, contact={"trigger": "form-submitted"}
    )
    async with LocalPlatform(site) as platform:
        await platform.trigger("deploy-succeeded", {"branch": "main"})
        await platform.trigger("deploy-succeeded", {"context": "deploy-preview"})
        await platform.drain()
        await platform.trigger("form-submitted", {"name": "Zoë"})
        await platform.drain()
        assert await seen(site) == [["main", "UTC"], [{"name": "Zoë"}]]
        with pytest.raises(ValueError, match="did you mean 'form-submitted'"):
            await platform.trigger("form-submited")


def test_the_commands(site_with, project):
    site = site_with(digest=DAILY, contact={"trigger": "form-submitted"})
    with LocalPlatform(site) as platform:
        assert "  last never" in project.run("schedules", "list").lines
        [message_id] = project.run("schedules", "run", "digest", "--json").json()["message_ids"]
        [listed] = project.run("schedules", "list", "--json").json()["schedules"]
        assert (listed["last_message_id"], listed["last_run"][-6:]) == (message_id, "+05:45")
        platform.drain_blocking()
        assert (
            project.run("schedules", "trigger", "form-submitted", "a=b=c", "d=1", "d=2").status == 0
        )
        assert project.run("schedules", "trigger", "form-submitted", "a").status == 2
        assert "No task has" in project.run("schedules", "trigger", "deploy-succeeded").err
        platform.drain_blocking()
        assert asyncio.run(seen(site))[1:] == [[{"a": "b=c", "d": ["1", "2"]}]]


def test_a_removed_schedules_records_expire_and_gc_finds_them(site_with, project, tmp_path):
    def expired():
        result = project.run("kv", "gc", "--store", "fedify-netlify-schedules", "--json")
        return result.json()["expired"]

    with LocalPlatform(site_with(digest=DAILY), directory=tmp_path / "state") as platform:
        platform.drain_blocking(within="1d")
        assert project.run("schedules", "run", "digest").status == 0
    with LocalPlatform(
        load(project.configure(queues={"main": {}})), directory=tmp_path / "state"
    ) as platform:
        platform.clock.advance("366d")
        assert expired() == 0
        platform.clock.advance("35d")
        assert expired() == 2
