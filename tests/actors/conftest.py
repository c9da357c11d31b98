import sys
import uuid
from contextlib import AsyncExitStack
from functools import cache
from unittest import mock

import pytest

from fedify_netlify import load
from fedify_netlify.activitypub.actors.stored import keys
from fedify_netlify.federation import generate_key_pair
from fedify_netlify.federation.fediverse import Fediverse
from fedify_netlify.testing import LocalPlatform
from tests.support.actor_costs import platform_requests
from tests.support.project import project  # noqa: F401 - a fixture

APP = """
from fedify_netlify import load

federation = load().federation("main")
heard = []

@federation.on("Activity")
async def listen(ctx, activity):
    heard.append(activity["type"])
"""
QUEUE = {
    "ordering": {"store": "main"},
    "consumer": {"type": "python", "handler": "actors_app:federation"},
}
STORES = {"main": {"type": "netlify-blobs", "name": "blog"}}
PUBLIC = "https://www.w3.org/ns/activitystreams#Public"
one_key = cache(generate_key_pair)


def note(account, **members):
    """Sends a public post, which its server also serves."""
    post = {"id": f"{account.id}/notes/{uuid.uuid4().hex}", "type": "Note", "to": [PUBLIC]}
    post |= {"attributedTo": account.id, "content": "Hi", **members}
    account.server.documents[post["id"]] = post
    account.send({"type": "Create", "object": post})
    return post


def router_away():
    """While it lasts, no activity can be enqueued."""
    return mock.patch.object(Fediverse, "send", side_effect=OSError("the router is away"))


class Stage:
    """A site with the actor `blog`, and a remote server with `alice` and `bob`."""

    def __init__(self, platform):
        self.platform, self.site, self.url = platform, platform.site, platform.url
        self.blog = self.site.actors["blog"]
        self.profile = self.site.config.actors["blog"]
        self.kv = self.site.stores["main"]
        self.app = sys.modules["actors_app"]
        self.remote = platform.remote_server()
        self.alice, self.bob = self.remote.account("alice"), self.remote.account("bob")
        self.http = platform.client()

    def get(self, url, accept="application/activity+json", **params):
        return self.http.get(url, headers={"accept": accept}, params=params or None)

    async def drain(self, **options):
        await self.platform.drain(**options)
        assert self.platform.dead_letters == []

    async def arrived(self, server=None):
        """What a server has got since the last call."""
        await self.drain()
        received = (server or self.remote).received
        taken, received[:] = received[:], []
        return taken

    async def types(self, server=None):
        return [activity["type"] for activity in await self.arrived(server)]

    async def followed_by(self, *accounts):
        for account in accounts:
            account.follow(self.blog)
        for server in {account.server for account in accounts}:
            assert set(await self.types(server)) == {"Accept"}

    async def followers(self, actor=None):
        await self.drain()
        return {follower.id async for follower in (actor or self.blog).followers()}

    store_requests = staticmethod(platform_requests)

    async def told_of(self):
        await self.drain()
        return [notification async for notification in self.blog.notifications()]

    async def stored(self, kind):
        return [entry async for entry in self.kv.list(("fedify-netlify", "actors", kind))]


@pytest.fixture
async def start(project, monkeypatch):  # noqa: F811
    monkeypatch.setattr(keys, "generate_key_pair", one_key)
    monkeypatch.setattr(sys, "path", sys.path[:])
    async with AsyncExitStack() as stack:

        async def start(code="", *, others=None, sections=None, **blog):
            actors = {"blog": blog, **(others or {})}
            actors = {name: {"queue": "main", **actor} for name, actor in actors.items()}
            project.configure(
                stores=STORES, queues={"main": QUEUE}, actors=actors, **sections or {}
            )
            project.write("actors_app.py", APP + code)
            project.write("netlify.toml", '[build]\npublish = "public"\n')
            project.write("public/index.html", "home")
            stack.callback(sys.modules.pop, "actors_app", None)
            stage = Stage(await stack.enter_async_context(LocalPlatform(load())))
            stack.callback(stage.http.close)
            return stage

        yield start
