"""A federation on the local platform, with servers in memory, and a new process for each event."""

import asyncio
import json
from collections import defaultdict
from datetime import timedelta

import httpx

from fedify_netlify import (
    AsyncWorkloadsClient,
    Federation,
    MemoryKvStore,
    NetlifyMessageQueue,
    Runtime,
    Verdict,
    create_netlify_queue_handler,
)
from fedify_netlify.core.kv import CasKvStore
from fedify_netlify.federation import DeliveryHost, DeliveryResponse
from tests.support.federation import PUBLIC_ADDRESS, SITE, activity, sender_keys

EVENT = "fedify:queue"
# How long Netlify takes to notice a killed function.
NOTICED_AFTER = timedelta(minutes=20)


def inbox(server, user="shared"):
    return f"https://{server}.example/{user}/inbox"


class Fediverse:
    """`answers[inbox]` are statuses, responses or async functions, of which the last repeats.

    The process that makes request number `kill_at` dies before it gets the answer.
    """

    def __init__(self, platform, *, max_retries=4, **options):
        self.platform = platform
        self.kv = MemoryKvStore()
        self.answers = {}
        self.asked = defaultdict(list)
        self.accepted = defaultdict(list)
        self.events = []
        self.gone, self.given_up = [], []
        self.requests, self.kill_at = 0, None
        self._options, self._max_retries = options, max_retries
        platform.add_consumer(EVENT, self._handle, max_retries=max_retries)

    def federation(self, process=None):
        process = process or _Process(None)
        kv = _MortalStore(self.kv, process)
        runtime = Runtime(transport=_MortalTransport(self.platform.runtime.transport, process))
        queue = NetlifyMessageQueue(AsyncWorkloadsClient(runtime=runtime), ordering_kv=kv)
        host = DeliveryHost(_sign, _resolve, lambda request: process.do(self._answer, request))
        federation = Federation(queue, kv=kv, base_url=SITE, host=host, **self._options)
        federation.on_permanent_failure(self.on_gone)
        federation.on_host_given_up(self.on_given_up)
        return federation

    async def on_gone(self, ctx, failure):
        self.gone.append(failure.inbox)

    async def on_given_up(self, ctx, server):
        self.given_up.append(server)

    async def post(self, kind, inboxes, key="post"):
        """Sends an activity, and runs what needs no time to pass."""
        send = {"keys": sender_keys(), "inboxes": inboxes, "ordering_key": key}
        await self.federation().send_activity(activity(kind), **send)
        await self.platform.settle()

    async def _answer(self, request):
        kind = json.loads(request.body)["type"]
        self.asked[request.url].append(kind)
        script = self.answers.get(request.url, [202])
        answer = script.pop(0) if len(script) > 1 else script[0]
        answer = await answer() if callable(answer) else answer
        response = DeliveryResponse(answer) if isinstance(answer, int) else answer
        if response.is_success:
            self.accepted[request.url].append(kind)
        return response

    async def _handle(self, event):
        if "message" in event.event_data:
            self.events.append(event.event_data["message"].get("inbox", "fanout"))
        process = _Process(self)
        federation = self.federation(process)
        handle = create_netlify_queue_handler(
            queue=federation.queue, federation=federation, max_retries=self._max_retries
        )
        run = asyncio.ensure_future(handle(event))
        await asyncio.wait([run])
        if not process.is_dead:
            return run.result()
        if event.attempt >= self._max_retries:
            return Verdict("dead-letter", "killed")
        return Verdict("retry", "killed", NOTICED_AFTER)


class _Process:
    """Once dead, nothing that it does gets out."""

    def __init__(self, world):
        self._world = world
        self.is_dead = False

    async def do(self, request, *arguments):
        await asyncio.sleep(0)
        if self.is_dead:
            raise asyncio.CancelledError
        if world := self._world:
            world.requests += 1
            self.is_dead = world.requests == world.kill_at
        result = await request(*arguments)
        if self.is_dead:
            raise asyncio.CancelledError
        return result


class _MortalStore(CasKvStore):
    def __init__(self, kv, process):
        super().__init__()
        self._kv, self._do = kv, process.do

    def check_key(self, key):
        return self._kv.check_key(key)

    async def _get(self, key):
        return await self._do(self._kv._get, key)

    async def _set(self, *arguments):
        await self._do(self._kv._set, *arguments)

    async def _delete(self, key):
        await self._do(self._kv._delete, key)

    async def _cas(self, *arguments):
        return await self._do(self._kv._cas, *arguments)

    async def _list(self, prefix):
        await self._do(asyncio.sleep, 0)
        async for entry in self._kv._list(prefix):
            yield entry


class _MortalTransport(httpx.AsyncBaseTransport):
    def __init__(self, transport, process):
        self._transport, self._process = transport, process

    async def handle_async_request(self, request):
        return await self._process.do(self._transport.handle_async_request, request)


async def _sign(jwk, data):
    return b"signature"


async def _resolve(host):
    return [PUBLIC_ADDRESS]
