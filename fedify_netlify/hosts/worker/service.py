"""Answers the calls of exported functions, whatever the web framework."""

import asyncio
import time
from collections.abc import AsyncGenerator
from dataclasses import replace
from functools import partial
from wsgiref.types import WSGIApplication

from fedify_netlify.backend_api.settings import setting
from fedify_netlify.concurrency.blocking import Facade, unwrap
from fedify_netlify.concurrency.loops import detach, finish_detached
from fedify_netlify.config import Site, load
from fedify_netlify.core.events import Handler, WorkloadEvent, event_from_call, verdict_to_wire
from fedify_netlify.core.jsontext import parse
from fedify_netlify.core.wire import given
from fedify_netlify.errors import ConfigError
from fedify_netlify.generated.models.config import RemoteConsumer
from fedify_netlify.generated.models.consumer_call import ConsumerCall, WorkerNotice
from fedify_netlify.hosts.worker import signatures
from fedify_netlify.hosts.worker.admission import Admission
from fedify_netlify.hosts.worker.previews import Previews
from fedify_netlify.http.messages import Refusal, Request, Response, json_response
from fedify_netlify.http.serving import AsgiApp, Service, asgi_app, wsgi_app
from fedify_netlify.text.logs import get_logger
from fedify_netlify.text.secrets import safe_traceback

logger = get_logger()

# Twice the largest event.
MAX_BODY_BYTES = 1_000_000
# A slow answer starts with spaces at this interval, or proxies and fetch would give up on it.
HEARTBEAT_SECONDS = 20.0

AnySite = Site | Facade[Site]


def create_asgi_app(site: AnySite | None = None, *, secret: str | None = None) -> AsgiApp:
    """Serves each `remote` queue at `/<queue>`, below wherever it is mounted.

    `site` is `load()` by default, and `secret` FEDIFY_NETLIFY_WORKER_SECRET.
    """
    return asgi_app(WorkerService(site, secret))


def create_wsgi_app(site: AnySite | None = None, *, secret: str | None = None) -> WSGIApplication:
    """Like `create_asgi_app`. Handlers run on one background event loop in each process."""
    return wsgi_app(WorkerService(site, secret))


def remote_queues(site: Site) -> dict[str, str]:
    """Each one's event name."""
    return {
        name: setting(queue, "event") or ""
        for name, queue in site.queue_configs.items()
        if isinstance(queue.consumer, RemoteConsumer)
    }


class WorkerService(Service):
    max_body_bytes = MAX_BODY_BYTES

    def __init__(self, site: AnySite | None, secret: str | None) -> None:
        self._site: Site = load() if site is None else unwrap(site)
        if not isinstance(self._site, Site):
            raise TypeError(f"site is what load() returns, not a {type(site).__name__}.")
        purpose = f"the secret that the site's functions share; {signatures.HOW_TO_MAKE_ONE}"
        secret = secret or self._site.runtime.require(signatures.SECRET_VARIABLE, purpose)
        self._key = signatures.signing_key(secret)
        queues = remote_queues(self._site)
        if not queues:
            raise ConfigError("No Netlify queue in the YAML has a consumer of type `remote`.")
        self._previews = Previews(self._site, list(queues))
        admit = Admission().handle
        self._handlers = {name: partial(admit, self._site.handler(name)) for name in queues}
        self._queue_of_event = {event.lower(): name for name, event in queues.items()}

    def admit(self, request: Request) -> None:
        is_call = request.method == "POST"
        if not is_call and (request.method not in ("GET", "HEAD") or request.path.strip("/")):
            raise Refusal(405, "only POST is served here")
        super().admit(request)
        if is_call and (fault := signatures.header_fault(request.headers, time.time())):
            raise Refusal(401, fault)

    async def respond(self, request: Request) -> Response:
        if request.method != "POST":
            return json_response(WorkerNotice(ok="the worker is running").to_wire())
        queue, event, branch = self._read_call(request)
        handler: Handler = self._handlers[queue]
        if self._previews.takes(queue, event, branch):
            handler = partial(self._previews.handle, queue, branch)
        # Detached, so that a dropped connection does not cut a message short.
        deciding = detach(_decide(queue, handler, event))
        await asyncio.wait([deciding], timeout=HEARTBEAT_SECONDS)
        if deciding.done():
            return deciding.result()
        # nginx would otherwise hold the heartbeat back.
        headers = {"content-type": "application/json", "x-accel-buffering": "no"}
        return Response(200, headers, b" ", _after_heartbeats(deciding))

    def refuse(self, request: Request, refusal: Refusal) -> Response:
        response = json_response(WorkerNotice(error=str(refusal)).to_wire(), refusal.status)
        allow = {"allow": "POST"} if refusal.status == 405 else {}
        return replace(response, headers={**response.headers, **allow})

    async def aclose(self) -> None:
        # Messages whose callers hung up are still running.
        await finish_detached()
        await self._previews.aclose()
        await self._site.aclose()

    def _read_call(self, request: Request) -> tuple[str, WorkloadEvent, str | None]:
        if not signatures.is_authentic(self._key, request.headers, request.body):
            raise Refusal(
                401, f"wrong signature: both sides need the same {signatures.SECRET_VARIABLE}"
            )
        try:
            event = event_from_call(body := parse(request.body))
            # It holds a password, so it stays out of the event, which the user's code sees.
            branch = given(ConsumerCall.from_wire(body).database_url, None)
        except (ValueError, OverflowError):
            raise Refusal(400, "the body is not a call of an exported function") from None
        queue = request.path.rstrip("/").rpartition("/")[2]
        if not queue or queue in self._handlers:
            # The event's name is signed and the path is not. Several queues may also share a URL.
            queue = self._queue_of_event.get(event.event_name.lower(), queue)
        if queue not in self._handlers:
            raise Refusal(404, f"this worker serves the queues {list(self._handlers)}")
        return queue, event, branch


async def _decide(queue: str, handler: Handler, event: WorkloadEvent) -> Response:
    try:
        verdict = await handler(event)
    except Exception as error:
        message = event.event_data.get("message") if isinstance(event.event_data, dict) else None
        logger.error("Event %s got no verdict:\n%s", event.event_id, safe_traceback(error, message))
        return json_response(WorkerNotice(error="the worker failed: see its log").to_wire(), 500)
    logger.info("%s %s attempt %d: %s", queue, event.event_id, event.attempt + 1, verdict.kind)
    return json_response(verdict_to_wire(verdict))


async def _after_heartbeats(deciding: "asyncio.Task[Response]") -> AsyncGenerator[bytes]:
    while not deciding.done():
        await asyncio.wait([deciding], timeout=HEARTBEAT_SECONDS)
        yield b" "
    yield deciding.result().body
