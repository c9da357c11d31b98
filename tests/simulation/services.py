"""The stored entries, and the two ways in which the real code reaches the simulated services."""

import base64
import hashlib
import json
from datetime import timedelta

import httpx
from pydantic_core import from_json

from fedify_netlify import (
    AsyncWorkloadsClient,
    CasKvStore,
    KvEntry,
    NetlifyBlobsKvStore,
    NetlifyMessageQueue,
    OutcomeUnknownError,
    Runtime,
    get_store,
)
from fedify_netlify.backends.netlify.blob_format import decode_key, encode_key
from fedify_netlify.core.kv import same_json
from fedify_netlify.durable.notes import Notes
from fedify_netlify.errors import ServiceError
from tests.simulation.loop import EPOCH, now
from tests.simulation.network import Refused, Unanswered

EVENT_NAME = "fedify:queue"
_ENVIRON = {"URL": "https://router.invalid", "AWL_API_KEY": "key"}
_METADATA = "x-amz-meta-user"
_BLOBS = {
    "site_id": "site",
    "token": "token",
    "edge_url": "https://cached.invalid",
    "uncached_edge_url": "https://uncached.invalid",
}
_CONTEXT = {
    "siteID": "site",
    "token": "token",
    "edgeURL": "https://state.invalid",
    "uncachedEdgeURL": "https://state.invalid",
}
_WITH_CREDENTIALS = _ENVIRON | {
    "NETLIFY_BLOBS_CONTEXT": base64.b64encode(json.dumps(_CONTEXT).encode()).decode()
}


class Entries:
    def __init__(self, on_write):
        self.texts = {}
        self.metadata = {}
        self._values, self._expiries = {}, {}
        self._on_write = on_write

    def text(self, key):
        expiry = self._expiries.get(key)
        return None if expiry and expiry <= now() else self.texts.get(key)

    def value(self, key):
        text = self.text(key)
        return text and from_json(text)

    def keys(self, prefix):
        return [key for key in self.texts if key[: len(prefix)] == prefix]

    def write(self, key, text, lifetime=None):
        before = self._values.pop(key, None)
        self._expiries[key] = now() + lifetime.total_seconds() if lifetime else None
        if text is None:
            self.texts.pop(key, None)
        else:
            self.texts[key], self._values[key] = text, from_json(text)
        self._on_write(key, before, self._values.get(key))

    def swap(self, key, expected, new, lifetime=None):
        if matched := same_json(self.text(key), expected):
            self.write(key, new, lifetime)
        return matched


def connect(world, process, gap_timeout=None):
    """A queue as this process would build it."""
    is_swept = getattr(world.schedule, "is_swept", False)
    environ = _WITH_CREDENTIALS if is_swept else _ENVIRON
    runtime = Runtime(clock=process.clock, environ=environ, transport=_Transport(world))
    if world.schedule.store == "blobs":
        kv = NetlifyBlobsKvStore(get_store("s", consistency="eventual", runtime=runtime, **_BLOBS))
    else:
        kv = _Database(world, runtime)
    queue = NetlifyMessageQueue(
        AsyncWorkloadsClient(runtime=runtime),
        ordering_kv=kv,
        # A shorter sleep would last until the next tick too.
        ordering_retry_delay=timedelta(seconds=55),
        ordering_gap_timeout=gap_timeout and timedelta(seconds=gap_timeout),
    )
    if is_swept:
        queue.driver.notes = Notes(kv.strong(), EVENT_NAME, runtime, lambda message: True)
    return queue


class _Database(CasKvStore):
    """Retries nothing, so that every fault reaches the ordering code."""

    def __init__(self, world, runtime):
        super().__init__(runtime=runtime)
        self._network, self._entries = world.network, world.entries

    async def _ask(self, apply, in_doubt=ServiceError):
        try:
            return await self._network.request("store", apply)
        except Refused as refusal:
            raise (in_doubt if refusal.status == 503 else ServiceError)("refused") from None
        except Unanswered:
            raise in_doubt("no answer") from None

    async def _get(self, key):
        value = await self._ask(lambda: self._entries.value(key))
        return None if value is None else KvEntry(key, value)

    async def _set(self, key, text, expiry):
        await self._ask(lambda: self._entries.write(key, text, expiry))

    async def _delete(self, key):
        await self._ask(lambda: self._entries.write(key, None))

    async def _list(self, prefix):
        def found():
            return [(key, self._entries.value(key)) for key in self._entries.keys(prefix)]

        for key, value in await self._ask(found):
            if value is not None:
                yield KvEntry(key, value)

    async def _cas(self, key, expected, new, expiry):
        return await self._ask(
            lambda: self._entries.swap(key, expected, new, expiry), OutcomeUnknownError
        )

    async def _try_update(self, key, decide, expiry):
        # The same two requests as the base class makes, without converting the text back and forth.
        current = await self._ask(lambda: self._entries.text(key))
        new = decide(current)
        return new is None or await self._cas(key, current, new or None, expiry)


class _Response(httpx.Response):
    """Already read, which spares the streaming and decoding of its body."""

    def __init__(self, status, text="", headers=None):
        super().__init__(status, headers=headers, stream=httpx.ByteStream(b""))
        self._content = text.encode()


class _Transport(httpx.AsyncBaseTransport):
    def __init__(self, world):
        self._world = world

    async def handle_async_request(self, request):
        host = request.url.host
        service = "router" if host == "router.invalid" else "store"
        serve = {"router.invalid": self._router, "state.invalid": self._state}.get(
            host, self._blobs
        )
        try:
            return await self._world.network.request(service, lambda: serve(request))
        except Refused as refusal:
            reset = EPOCH + now() + self._world.random.choice((0, 1, 20))
            return httpx.Response(refusal.status, headers={"x-ratelimit-reset": str(reset)})
        except Unanswered:
            raise httpx.ReadError("the connection was lost") from None

    def _router(self, request):
        for event in from_json(request.content):
            self._world.platform.accept(event["eventId"], event["data"], event.get("delayUntil"))
        return _Response(200, "ack", {"x-awl-ack": "ack"})

    def _state(self, request):
        """Netlify's own stores of events. All that are alive lie in one of them."""
        platform, (_, _, store, *name) = self._world.platform, request.url.path.split("/")
        events = {"pending": platform.events, "lettered": platform.dead_letters}
        encoded = base64.b64encode(EVENT_NAME.encode()).decode()
        by_key = {
            f"pr_050-du_{int((EPOCH + e.due) * 1000)}-qt_0/ei_{e.id}/en_{encoded}.json": e
            for e in events.get(store.rpartition("-")[2], ())
        }
        if not name:
            return httpx.Response(200, json={"blobs": [{"key": key} for key in by_key]})
        if (event := by_key.get("/".join(name))) is None:
            return _Response(404)
        times = dict.fromkeys(("enqueuedTime", "originalEnqueuedTime", "delayUntilTime"), 0)
        names = {"eventId": event.id, "eventName": EVENT_NAME, "attemptNumber": event.attempt}
        return _Response(200, json.dumps({"eventData": from_json(event.text), **names, **times}))

    def _blobs(self, request):
        entries, key = self._world.entries, decode_key(request.url.path.rpartition("/")[2])
        if request.method == "GET" and request.url.host == "cached.invalid":
            # As stale as a cache can be.
            return _Response(404)
        if key is None:
            keys = entries.keys(decode_key(request.url.params["prefix"]))
            return httpx.Response(200, json={"blobs": [{"key": encode_key(key)} for key in keys]})
        text = entries.texts.get(key)
        if request.method == "GET":
            if not text:
                return _Response(404)
            return _Response(200, text, _etag(text) | entries.metadata.get(key, {}))
        if request.method == "DELETE":
            entries.write(key, None)
            return _Response(204)
        wanted = request.headers.get("if-match")
        if wanted and not text:
            return _Response(404)
        if text and (
            "if-none-match" in request.headers or wanted not in (None, _etag(text)["etag"])
        ):
            return _Response(412)
        entries.metadata[key] = {_METADATA: request.headers[_METADATA]}
        entries.write(key, request.content.decode())
        return _Response(200, "", _etag(entries.texts[key]))


def _etag(text):
    return {"etag": hashlib.md5(text.encode()).hexdigest()}
