from unittest.mock import AsyncMock

import pytest

from fedify_netlify.activitypub.actors import feed_sync, keys
from fedify_netlify.activitypub.actors.publishing import Publisher
from tests.actors.conftest import one_key
from tests.support.actor_costs import Cost, counted_blog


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
        "warm": Cost(reads=2, writes=3, events=1, fetches=0),
    }


async def test_a_deploy_of_a_long_feed_with_nothing_new_reads_five_entries(blog, monkeypatch):
    # Only the feed's own record matters here. The benchmark stores the posts too.
    monkeypatch.setattr(Publisher, "publish", AsyncMock(return_value={"id": ""}))
    monkeypatch.setattr(feed_sync, "read_post", AsyncMock(return_value=None))
    monkeypatch.setattr(feed_sync, "_SAVE_EVERY", 3000)
    own, _ = await blog.deploy_costs(3000)
    assert own == Cost(reads=5, writes=0, events=0, fetches=0)
