"""However many tabs are open, watching stays inside Netlify's rate limit."""

import asyncio
import logging

import httpx
import pytest

from fedify_netlify import Runtime, load
from fedify_netlify.backends.netlify.driver import NetlifyDriver
from fedify_netlify.dashboard import board, readings
from fedify_netlify.dashboard.app import create_app
from fedify_netlify.dashboard.board import Board
from fedify_netlify.dashboard.budget import REQUESTS_A_MINUTE, Budget
from fedify_netlify.dashboard.readings import NotReadYetError, Readings
from fedify_netlify.operations.jobs import listing
from fedify_netlify.testing import LocalPlatform
from tests.support.clock import FakeClock

TYPESCRIPT_SITE = """\
version: 1
stores:
  main: {type: netlify-blobs}
queues:
  main: {ordering: {store: main}}
"""


def tab(tmp_path, environ, may_refresh=lambda: True):
    (tmp_path / "fedify-netlify.yaml").write_text(TYPESCRIPT_SITE)
    site = load(tmp_path, runtime=Runtime(environ=environ))
    app = create_app(Board(site, Readings(600, 600, may_refresh), may_change=False))
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")


async def test_thirty_tabs_make_the_requests_of_one(netlify, tmp_path):
    counts = []
    for tabs in (1, 30):
        client = tab(tmp_path, netlify.environ)
        netlify.take_requests()
        for view in ("/", "/dead-letters", "/ordering", "/stores"):
            visits = [client.get(view, headers={"x-refresh": "1"}) for _ in range(tabs)]
            assert {answer.status_code for answer in await asyncio.gather(*visits)} == {200}
        netlify.settle()
        counts.append(netlify.take_counts().total())
    assert 0 < counts[0] == counts[1]


async def test_missing_credentials_are_named_in_the_page(tmp_path):
    answer = await tab(tmp_path, {}).get("/")
    assert (answer.status_code, "NETLIFY_AUTH_TOKEN" in answer.text) == (400, True)


async def test_no_minute_has_more_requests_than_the_budget(respx_mock, caplog):
    caplog.set_level(logging.INFO)
    clock, times = FakeClock(), []
    budget = Budget(clock)
    respx_mock.get().mock(side_effect=lambda _: times.append(clock.now()) or httpx.Response(200))
    request = httpx.Request("GET", "https://api.test/api/v1/blobs/site/store")
    assert budget.has_requests_to_spare()
    for _ in range(2 * REQUESTS_A_MINUTE + 1):
        await budget.handle_async_request(request)
    assert min(b - a for a, b in zip(times, times[REQUESTS_A_MINUTE:], strict=False)) >= 60
    for _ in range(REQUESTS_A_MINUTE // 2):
        await budget.handle_async_request(request)
    assert not budget.has_requests_to_spare()
    assert "api.test" not in caplog.text


async def test_only_a_visit_or_a_change_reads_again_when_requests_are_short():
    shared, numbers = Readings(0, 0, lambda: False), iter(range(9))

    async def read():
        return next(numbers)

    seen = [await shared.get("k", read, is_refresh) for is_refresh in (True, True, False, True)]
    shared.note_change()
    assert [*seen, await shared.get("k", read, True)] == [0, 0, 1, 1, 2]


async def test_what_was_read_before_a_change_is_not_given_after_it(monkeypatch):
    shared, loop = Readings(600, 0), asyncio.get_running_loop()
    answers = [loop.create_future() for _ in range(4)]
    read = iter(answers).__next__
    shared.start("k", read, False)
    shared.note_change()
    visit = asyncio.create_task(shared.get("k", read, False))
    await asyncio.sleep(0)
    answers[0].set_result("before")
    answers[1].set_result("after")
    assert await visit == "after"
    monkeypatch.setattr(readings, "PATIENCE_SECONDS", 0.01)
    assert await shared.get("k", read, False) == "after"
    shared.note_change()
    with pytest.raises(NotReadYetError):
        await shared.get("k", read, False)


@pytest.mark.parametrize("has_spare", [True, False])
async def test_a_refresh_searches_on_while_there_are_requests_to_spare(
    tmp_path, monkeypatch, has_spare
):
    monkeypatch.setattr(listing, "MOST_READS_A_PAGE", 2)
    monkeypatch.setattr(board, "SEARCH_SECONDS", 600)
    (tmp_path / "fedify-netlify.yaml").write_text(TYPESCRIPT_SITE.replace("{ordering:", "{jobs:"))
    async with LocalPlatform(site := load(tmp_path)):
        for task in ["rare", *["usual"] * 9]:
            await site.federation("main").enqueue_task(task, None)
        app = create_app(Board(site, Readings(0, 0, lambda: has_spare), may_change=False))
        client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
        assert "No match so far" in (await client.get("/jobs?task=rare")).text
        refreshed = await client.get("/jobs?task=rare&state=queued", headers={"x-refresh": "1"})
        assert ("<strong>rare</strong>" in refreshed.text) == has_spare


async def test_a_page_of_jobs_reads_only_the_shared_notes_that_it_shows(tmp_path, monkeypatch):
    consumer = '{consumer: {type: python, handler: "paged_app:federation"}}'
    (tmp_path / "fedify-netlify.yaml").write_text(f"version: 1\nqueues: {{main: {consumer}}}")
    (tmp_path / "paged_app.py").write_text(
        "from fedify_netlify import load\nfederation = load().federation('main')"
    )
    read, members = [], NetlifyDriver.owed_group
    monkeypatch.setattr(
        NetlifyDriver, "owed_group", lambda *given: read.append(given) or members(*given)
    )
    async with LocalPlatform(site := load(tmp_path)):
        await site.federation("main").enqueue_task_many("count", range(700), delay="1d")
        page = await listing.list_jobs(site)
        assert 1 <= len(read) <= 2
        seen = page.jobs
        while page.cursor:
            # A site of its own for each page, as each command has.
            page = await listing.list_jobs(load(tmp_path), cursor=page.cursor, limit=100)
            seen += page.jobs
    assert [job.payload_start for job in seen] == [str(n) for n in reversed(range(700))]


async def test_a_slow_reading_goes_on_after_its_page_has_answered(monkeypatch):
    monkeypatch.setattr(readings, "PATIENCE_SECONDS", 0.01)
    shared, answer = Readings(600, 600), asyncio.get_running_loop().create_future()
    with pytest.raises(NotReadYetError):
        await shared.get("k", lambda: answer, False)
    answer.set_result("late")
    assert await shared.get("k", pytest.fail, False) == "late"
