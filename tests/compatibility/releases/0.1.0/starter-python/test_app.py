"""Run with `pytest`. The platform is in memory, and its clock skips every wait."""

import asyncio

from fedify_netlify.testing import LocalPlatform

import producer
from app import Welcome, federation, site
from inboxes import Inbox


def test_a_newcomer_is_welcomed():
    async def scenario():
        async with LocalPlatform(site) as platform:
            await federation.enqueue_task("welcome", Welcome("Dan"), delay="1h")
            await platform.drain()
            assert await site.stores["main"].get(("welcomed", "Dan")) is True

    asyncio.run(scenario())


def test_a_failing_inbox_gets_a_post_in_order():
    async def scenario(inbox):
        async with LocalPlatform(site) as platform:
            await producer.publish([inbox.url])
            await platform.drain()
            assert platform.dead_letters == []

    with Inbox("flaky", failures=2) as inbox:
        asyncio.run(scenario(inbox))
    assert inbox.accepted == ["Create", "Update", "Delete"]
