import asyncio
from unittest.mock import AsyncMock

import pytest

from fedify_netlify import operations
from fedify_netlify.activitypub.actors.feeds import sync as feed_sync
from fedify_netlify.activitypub.actors.sending.publishing import Publisher
from fedify_netlify.activitypub.actors.stored import keys
from fedify_netlify.config.actors import DEPLOY_TASK
from fedify_netlify.errors import ContentionError
from fedify_netlify.federation import Federation
from tests.actors.conftest import one_key
from tests.durable.conftest import Owing
from tests.support.actor_costs import ORIGIN, Cost, counted_blog
from tests.support.internals import after_deploy, is_up_to_date


@pytest.fixture
async def blog(project, monkeypatch):
    monkeypatch.setattr(keys, "generate_key_pair", one_key)
    async with counted_blog(project.root) as blog:
        yield blog


@pytest.mark.fault("F18")
async def test_what_the_inbox_costs(blog):
    assert await blog.inbox_costs() == {
        "deletion": Cost(reads=5, writes=0, events=0, fetches=0),
        "blocked": Cost(reads=1, writes=0, events=0, fetches=0),
        "cold": Cost(reads=3, writes=2, events=1, fetches=0),
        # Its first write fails, as the consumer has moved the ordering key on since.
        "second": Cost(reads=2, writes=3, events=1, fetches=0),
        "warm": Cost(reads=2, writes=2, events=1, fetches=0),
    }


async def test_a_deploy_of_a_long_feed_with_nothing_new_takes_four_requests(blog, monkeypatch):
    # Only the feed's own record matters here. The benchmark stores the posts too.
    monkeypatch.setattr(Publisher, "publish", AsyncMock(return_value={"id": ""}))
    monkeypatch.setattr(feed_sync, "read_post", AsyncMock(return_value=None))
    monkeypatch.setattr(feed_sync, "SAVE_EVERY", 3000)
    assert await blog.deploy_cost(range(3000)) == Cost(reads=2, writes=2, events=1, fetches=0)


async def slugs(blog):
    return {post["object"]["id"].rpartition("/")[2] for post in await blog.outbox()}


async def test_a_deploy_whose_event_is_lost_still_publishes(blog):
    await blog.deploy_cost([1])
    blog.list_entries([2, 1])
    await blog.platform.site.federation("actors").enqueue_task(DEPLOY_TASK, delay="1m")
    assert Owing.lose_events(blog) == 1
    blog.platform.clock.advance("15m")
    await blog.platform.drain(within="10m")
    assert await slugs(blog) == {"1", "2"}


async def test_deploys_of_a_short_feed_stay_cheap_and_come_to_each_page(blog, monkeypatch):
    monkeypatch.setattr(feed_sync, "MAX_PAGES_CHECKED", 2)
    await blog.deploy_cost(range(7))
    assert await blog.deploy_cost([6]) == Cost(reads=2, writes=3, events=1, fetches=0)
    for number in range(6):
        blog.missing.add(f"{ORIGIN}/{number}/")
        for _ in range(3):
            blog.platform.clock.advance("1s")
            await blog.deploy()
        assert await slugs(blog) == set(map(str, range(number + 1, 7)))


async def test_the_exported_trigger_notes_its_event(blog, project):
    assert (await asyncio.to_thread(project.run, "export")).status == 0
    exported = "".join(path.read_text() for path in project.root.rglob("*.mts"))
    assert f'noted: ["{DEPLOY_TASK}"]' in exported


async def test_a_deploy_waits_for_a_store_that_fails(blog, monkeypatch):
    blog.list_entries([1])
    await operations.fire_trigger(blog.platform.site, "deploy-succeeded", {})
    with monkeypatch.context() as patch:
        patch.setattr(Federation, "enqueue_task", AsyncMock(side_effect=ContentionError("busy")))
        await blog.platform.drain(within="10m")
    await blog.platform.drain()
    assert await slugs(blog) == {"1"}


async def test_a_deploy_is_not_skipped_while_an_earlier_one_is_at_work(blog, monkeypatch):
    await blog.deploy_cost([1])
    actor, answers = blog.platform.site.actors["blog"], []

    async def look(*arguments):
        answers.append(await is_up_to_date(actor))

    await look()
    monkeypatch.setattr(feed_sync, "sync_feed", look)
    await after_deploy(actor)
    await look()
    monkeypatch.setattr(blog.platform.site.config.actors["blog"], "name", "Renamed")
    await look()
    assert answers == [True, False, True, False]
