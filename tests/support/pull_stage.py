"""A pull consumer whose pulls and acks go to respx, and whose stores are on workerd."""

import asyncio
import uuid
from contextlib import asynccontextmanager

import httpx
import respx

from fedify_netlify import (
    Runtime,
    load,
)
from fedify_netlify.backends.cloudflare.pull_consumer import PullConsumer
from fedify_netlify.core.events import current_event
from tests.support.cloudflare import NOWHERE, PullApi, refusal
from tests.support.messages import task_message

CONFIG = """\
version: 1
site: {url: "https://site.example"}
stores:
  d1: {type: cloudflare-d1, database_id: database, url: "${PROXY_URL}"}
  kv: {type: cloudflare-kv, namespace_id: namespace, url: "${PROXY_URL}"}
queues:
  jobs:
    type: cloudflare
    queue_id: ${QUEUE_ID}
    account_id: account
    rate_limit: 0
    retries: {max: 2, backoff: [30s, 2m]}
    consumer: {handler: "pulled_app:consumer", concurrency: 4, poll_interval: 5ms, timeout: %s}
"""
STORES = """\
    ordering: {store: kv}
    dead_letters: {store: d1}
"""


class Stage:
    """`work(message)` is the user's handler. `runs` has each run's task name and attempt."""

    def __init__(self, workerd, transport, folder):
        self.api = PullApi()
        self.router = respx.Router(assert_all_called=False)
        self.routes = {
            name: self.router.route(url__regex=f"^{NOWHERE}/.*/{name}$").mock(side_effect=self.api)
            for name in ("consumers", "batch", "pull", "ack")
        }
        self.refused_path = None
        self.runs = []
        self.work = None
        self._transport = transport
        self._folder = folder
        self._runtime = Runtime(
            environ={**workerd.environ, "QUEUE_ID": uuid.uuid4().hex},
            transport=httpx.MockTransport(self._send),
        )

    def open(self, stores=STORES, timeout="1m"):
        (self._folder / "fedify-netlify.yaml").write_text(CONFIG % timeout + stores)
        self.site = load(self._folder, runtime=self._runtime)
        self.queue = self.site.queues["jobs"]
        return PullConsumer(self.site, "jobs")

    def add(self, name="job", key=None, **options):
        body = {"__fedify_payload__": task_message(name)}
        return self.api.add({**body, "__fedify_ordering_key__": key} if key else body, **options)

    async def process_queued_task(self, context_data, message):
        self.runs.append((message["taskName"], current_event.get().attempt))
        if self.work:
            await self.work(message)

    @asynccontextmanager
    async def pulling(self, **options):
        self.stopping = asyncio.Event()
        self._running = asyncio.ensure_future(self.open(**options).run(self.stopping))
        try:
            yield
        finally:
            self.stopping.set()
            await asyncio.wait_for(self._running, 60)

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                assert not self._running.done()
                await asyncio.sleep(0.005)

    async def drain(self, **options):
        async with self.pulling(**options):
            await self.until(lambda: self.api.idle)

    async def letters(self):
        return {letter.id: letter async for letter in self.queue.list_dead_letters()}

    async def _send(self, request):
        if str(request.url).startswith(NOWHERE):
            return await self.router.async_handler(request)
        if self.refused_path and self.refused_path in request.url.path:
            return refusal(400)
        return await self._transport.handle_async_request(request)
