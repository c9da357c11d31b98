"""Counts what a site with only an actor pays, on the local platform. The benchmark shares it."""

import json
import uuid
from contextlib import asynccontextmanager, contextmanager
from typing import NamedTuple
from unittest import mock

import httpx

from fedify_netlify import load, operations
from fedify_netlify.hosts.local.service import PlatformService
from fedify_netlify.http.messages import Response
from fedify_netlify.testing import LocalPlatform
from tests.support.internals import after_deploy, signed_headers

ORIGIN = "https://blog.test"
CONFIG = f"""\
version: 1
site: {{url: "{ORIGIN}"}}
actors:
  blog: {{feed: /feed.json, reactions: true}}
"""


class Cost(NamedTuple):
    reads: int
    writes: int
    events: int
    fetches: int

    @property
    def store_requests(self):
        return self.reads + self.writes


@contextmanager
def platform_requests():
    """The methods of all requests to Blobs and to the queue. A POST is an event."""
    methods, answer = [], PlatformService.answer

    def counted(service, request, *rest):
        methods.append(request.method)
        return answer(service, request, *rest)

    with mock.patch.object(PlatformService, "answer", counted):
        yield methods


class Blog:
    def __init__(self, platform, root):
        self.platform, self.root = platform, root
        self.remote = platform.remote_server()
        self._feed, self.missing = b"", set()
        platform.runtime.stand_ins["blog.test"] = self._serve_feed

    def process(self):
        """A site that has read nothing yet."""
        return load(self.root, runtime=self.platform.runtime)

    async def receive(self, site, account, **members):
        url = f"{ORIGIN}/ap/inbox"
        activity = {"id": f"{account.id}#{uuid.uuid4()}", "actor": account.id, **members}
        body = json.dumps(activity).encode()
        headers = signed_headers(
            account, "POST", url, {"content-type": "application/activity+json"}, body
        )
        transport = httpx.ASGITransport(site.federation("actors").actor_routes())
        async with httpx.AsyncClient(transport=transport) as client:
            cost, answer = await self._cost(client.post(url, headers=headers, content=body))
        assert answer.status_code == 202, answer.text
        await self.platform.drain()
        return cost

    async def inbox_costs(self):
        alice, troll, stranger = map(self.remote.account, ("alice", "troll", "stranger"))
        like = {"type": "Like", "object": "https://else.test/1"}
        async with self.process() as site:
            await site.actors["blog"].block(troll.id)
            await self.receive(site, alice, **like)
        costs = {}
        for name, account, activity in [
            ("deletion", stranger, {"type": "Delete", "object": stranger.id}),
            ("blocked", troll, like),
            ("cold", alice, like),
        ]:
            async with self.process() as site:
                costs[name] = await self.receive(site, account, **activity)
                if name == "cold":
                    costs["second"] = await self.receive(site, account, **activity)
                    costs["warm"] = await self.receive(site, account, **activity)
        return costs

    async def outbox(self):
        """The newest activities."""
        transport = httpx.ASGITransport(self.platform.site.federation("actors").actor_routes())
        headers = {"accept": "application/activity+json"}
        async with httpx.AsyncClient(transport=transport, headers=headers) as client:
            found = self.platform.site.actors["blog"].id
            for member in ("outbox", "first", "orderedItems"):
                found = (await client.get(found)).json()[member]
        return found

    def list_entries(self, numbers):
        items = [{"id": n, "url": f"/{n}/", "content_text": "Hi"} for n in numbers]
        feed = {"version": "https://jsonfeed.org/version/1.1", "items": items}
        self._feed = json.dumps(feed).encode()

    async def deploy_cost(self, numbers):
        """All from the trigger on, for a feed that the deploy before had too."""
        self.list_entries(numbers)
        async with self.process() as site:
            await after_deploy(site.actors["blog"])
        await self.deploy()
        return (await self._cost(self.deploy()))[0]

    async def deploy(self):
        await operations.fire_trigger(self.platform.site, "deploy-succeeded", {})
        await self.platform.drain()
        assert self.platform.dead_letters == []

    async def _cost(self, work):
        before = self.remote.requests
        with platform_requests() as methods:
            result = await work
        reads, events = methods.count("GET") + methods.count("HEAD"), methods.count("POST")
        fetches = self.remote.requests - before
        return Cost(reads, len(methods) - reads - events, events, fetches), result

    async def _serve_feed(self, sent):
        if sent.url.endswith("/feed.json"):
            return Response(200, body=self._feed)
        return Response(404 if sent.url in self.missing else 200)


@asynccontextmanager
async def counted_blog(root):
    (root / "fedify-netlify.yaml").write_text(CONFIG)
    async with LocalPlatform(load(root)) as platform:
        yield Blog(platform, root)
