"""Skip ahead, and the clock of a real `dev` across reloads and restarts."""

import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from playwright.sync_api import expect

from tests.dashboard.driving import confirm, enqueue, job_in, press, refusal
from tests.support.dev import Dev, beside
from tests.support.processes import wait_until

FILES = {
    "fedify-netlify.yaml": f"""\
version: 1
stores:
  main: {{type: netlify-blobs}}
queues:
  main:
    consumer: {{type: python, handler: "app:federation"}}
    tasks:
      daily: {{schedule: "0 {(datetime.now(UTC).hour + 12) % 24} * * *"}}
apps:
  web: {{app: "app:web", paths: [/later]}}
""",
    "app.py": """\
import asyncio
from pathlib import Path

from fedify_netlify import load

federation = load().federation("main")
VERSION = 1


@federation.task("daily")
async def daily(ctx, run):
    with Path(f"{Path.cwd()}.runs").open("a") as file:
        print(run["scheduledAt"].isoformat(), file=file)
    while Path(f"{Path.cwd()}.hold").exists():
        await asyncio.sleep(0.05)


@federation.task("nap")
async def nap(ctx, lengths):
    for length in lengths:
        await ctx.sleep(length)


async def web(scope, receive, send):
    if scope["type"] == "http":
        job = await nap.enqueue([], delay="1h")
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": job.id.encode()})
""",
}


def runs(folder):
    file = beside(folder, "runs")
    return list(map(datetime.fromisoformat, file.read_text().split())) if file.exists() else []


def now_of(dev):
    return datetime.fromtimestamp(dev.site.asynchronous.runtime.clock.now(), UTC)


@pytest.mark.fault("U1")
@pytest.mark.fault("U2")
@pytest.mark.fault("U3")
def test_a_week_passes_with_all_in_it_and_a_restart_goes_on_from_there(page, tmp_path):
    with Dev(tmp_path, FILES) as dev:
        long = job_in(dev, "waiting", "nap", ["3d", "3d"])
        page.goto(f"{dev.dashboard}job?id={long.id}")
        page.get_by_label("Time to skip").fill("7d")
        press(page, "Skip ahead")
        confirm(page, "Move the clock", "daily runs 7 times")
        expect(page.locator("#state")).to_have_text("done")
        expect(page.get_by_label("Time to skip")).to_be_visible()
        expect(page.locator("#clock")).to_contain_text("7d ahead")
        slots = runs(tmp_path)
        assert slots == [slots[0] + timedelta(days=day) for day in range(7)]
        short = job_in(dev, "waiting", "nap", ["20m"])
        stopped = now_of(dev)
    with Dev(tmp_path, {}) as dev:
        assert "Its clock is still 6d23h ahead" in dev.log
        assert now_of(dev) >= stopped
        # From an app's process, and from a command's.
        later = [httpx.get(f"{dev.url}/later", timeout=60).text]
        later.append(enqueue(dev, "nap", [], "main", delay="1h").id)
        page.goto(f"{dev.dashboard}job?id={short.id}")
        expect(page.locator("#facts")).to_contain_text(re.compile(r"Due\s*in (20m|1\dm)"))
        page.goto(f"{dev.dashboard}jobs")
        expect(page.locator("tbody tr")).to_have_count(11)
        times = page.locator("tbody td:nth-child(3) time").all_inner_texts()
        assert [text for text in times if text.startswith("in ")] == []
        dev.skip_ahead("21m")
        job = dev.site.federation("main").job
        assert [job(i).status().state for i in (short.id, *later)] == ["done", "queued", "queued"]
        dev.skip_ahead("40m")
        assert [job(i).status().state for i in later] == ["done", "done"]
        assert len(runs(tmp_path)) == 7
    command = [sys.executable, "-m", "fedify_netlify", "dev", "--fresh", "--", "true"]
    assert (
        "ahead"
        not in subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, check=True
        ).stderr
    )


@pytest.mark.fault("U1")
@pytest.mark.fault("U4")
def test_no_slot_is_lost_to_a_reload_and_a_long_skip_can_be_stopped(page, tmp_path):
    with Dev(tmp_path, FILES) as dev:
        beside(tmp_path, "hold").touch()
        assert "is moving 3d" in dev.confirm(dev.ask("advance", by="3d")).text
        assert "still skipping" in refusal(dev.ask("advance", by="1h"))
        wait_until(lambda: runs(tmp_path), "the first run")
        dev.edit("app.py", "VERSION = 1", "VERSION = 2", then="Waiting for running events")
        beside(tmp_path, "hold").unlink()
        dev.wait_for_log("Reloaded.")
        page.goto(dev.dashboard)
        expect(page.get_by_label("Time to skip")).to_be_visible()
        assert len(runs(tmp_path)) == 3

        # The next slot passes while the code does not load.
        slot = runs(tmp_path)[-1] + timedelta(days=1)
        dev.skip_ahead(f"{(slot - now_of(dev)).total_seconds() - 4:.0f}s")
        dev.edit("app.py", "VERSION = 2", "VERSION = (", then="Events wait")
        wait_until(lambda: now_of(dev) > slot, "the slot to pass")
        dev.edit("app.py", "VERSION = (", "VERSION = 3")
        wait_until(lambda: len(runs(tmp_path)) == 4, "the slot to run")
        assert runs(tmp_path)[-1] == slot

        beside(tmp_path, "hold").touch()
        page.get_by_label("Time to skip").fill("5000d")
        press(page, "Skip ahead")
        confirm(page, "Move the clock", "over 1,000 times")
        wait_until(lambda: len(runs(tmp_path)) == 5, "the skip to begin")
        press(page, "Stop")
        expect(confirm(page, "Stop skipping", "usual pace")).to_contain_text("has stopped")
        beside(tmp_path, "hold").unlink()
        job_in(dev, "done", "nap", [])
        assert len(runs(tmp_path)) == 5
