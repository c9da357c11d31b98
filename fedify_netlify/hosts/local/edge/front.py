"""Plays Netlify's edge: each request goes to the platform, to an app or to a static file."""

import asyncio
import re
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing
from urllib.parse import quote, unquote

from fedify_netlify.apps.exchange import (
    AppRequest,
    Asgi,
    Message,
    Part,
    Receive,
    Send,
    plain_answer,
)
from fedify_netlify.apps.limits import MAX_REQUEST_BYTES
from fedify_netlify.apps.routes import normal_path
from fedify_netlify.config import Site
from fedify_netlify.config.apps import site_apps
from fedify_netlify.core.runtime import Clock
from fedify_netlify.hosts.local.edge.app_thread import AppThread
from fedify_netlify.hosts.local.edge.apps import HostType, LocalApp
from fedify_netlify.hosts.local.edge.static import StaticFiles
from fedify_netlify.hosts.local.lines import logger
from fedify_netlify.hosts.local.service import PlatformService
from fedify_netlify.http.serving import asgi_app, request_of

_HOST = re.compile(r"([\w.-]+|\[[0-9a-f:]+\])(:[0-5]?\d{1,4}|:6[0-4]\d{3}|:65[0-5]\d\d)?", re.I)
_TEXT_TYPE = re.compile(r"text/|application/([\w.-]+\+)?(json|xml|javascript|x-www-form-url)")
# What the URL standard leaves unescaped in a query, beside letters and digits.
_KEPT_IN_QUERY = "!$%&()*+,/:;=?@[\\]^`{|}"


class Entrance:
    """An ASGI app. It answers for the platform at once, since importing an app may read a store.

    Visitors wait for the front.
    """

    def __init__(self, service: PlatformService) -> None:
        self._service = service
        self._platform = asgi_app(service)
        self._front: Future[Front | None] = Future()
        # Or one visitor's leaving would cancel it.
        self._front.set_running_or_notify_cancel()

    def open(self, new_front: Callable[[PlatformService], "Front"]) -> "Front":
        front = None
        try:
            front = new_front(self._service)
            return front
        finally:
            self._front.set_result(front)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if self._service.is_addressed(request_of(scope)):
            return await self._platform(scope, receive, send)
        if front := await asyncio.wrap_future(self._front):
            return await front(scope, receive, send)
        return await _send(plain_answer(503, "The project's code cannot be loaded."), send)


class Front:
    """An ASGI app for visitors. It imports the user's apps."""

    def __init__(
        self, service: PlatformService, site: Site | None, clock: Clock, host: HostType = AppThread
    ) -> None:
        self.mounts: dict[str, Asgi] = {}
        """The platform's own pages, by a reserved prefix such as `routes.DASHBOARD_PREFIX`."""
        self.outage: str | None = None
        """Why the user's code is not loaded."""
        self._platform = asgi_app(service)
        self._static = StaticFiles(site.root if site else None)
        self._apps: list[LocalApp] = []
        with ExitStack() as hosts:
            for app in site_apps(site.config) if site else ():
                assert site is not None
                running = hosts.enter_context(closing(host(site, app)))
                self._apps.append(LocalApp(app, clock, running))
            self._hosts = hosts.pop_all()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        request = request_of(scope)
        prefix = "/".join(request.path.split("/")[:2])
        if mounted := self.mounts.get(prefix):
            return await mounted({**scope, "root_path": prefix}, receive, send)
        if self.outage:
            return await _send(plain_answer(503, self.outage), send)
        path = normal_path(scope["raw_path"].decode("latin-1"))
        app = next((app for app in self._apps if app.declared.route.takes(path)), None)
        has_file = self._static.find(unquote(path)) is not None
        if app and not (has_file and app.declared.config.prefer_static):
            return await _visit(app, path, scope, receive, send)
        if not has_file and ("authorization" in request.headers or "signature" in request.query):
            # Probably a Blobs client with another site's credentials, which is told so.
            return await self._platform(scope, receive, send)
        query = quote(scope["query_string"], _KEPT_IN_QUERY)
        return await _send(self._static.answer(request.method, unquote(path), query), send)

    async def finish_afterwork(self) -> None:
        for app in self._apps:
            for work in app.afterwork.copy():
                await asyncio.wrap_future(work)

    def close(self) -> None:
        self._hosts.close()


async def _visit(app: LocalApp, path: str, scope: Message, receive: Receive, send: Send) -> None:
    client, sent = scope["client"][0], request_of(scope).headers
    label = f"{app.declared.name} {scope['method']} {path}"
    host = sent.get("host") or "{}:{}".format(*scope["server"])
    is_text = _TEXT_TYPE.match(sent.get("content-type", "").lower())
    most = MAX_REQUEST_BYTES if is_text else MAX_REQUEST_BYTES * 3 // 4
    if not _HOST.fullmatch(host):
        return await _refuse(label, 400, "The Host header names no host.", send)
    if not app.admits(client):
        return await _refuse(label, 429, "The app's rate limit is reached.", send)
    body, more = bytearray(), True
    while more:
        message = await receive()
        if message["type"] != "http.request":
            return None
        body += message["body"]
        more = message["more_body"]
        if len(body) > most:
            text = f"The request is over Netlify's limit of {most / 1e6:g} MB."
            return await _refuse(label, 413, text, send)
    headers = [(name.decode(), value.decode("latin-1")) for name, value in scope["headers"]]
    edge = {"x-nf-client-connection-ip": client, "x-forwarded-proto": "http"}
    headers = [*(field for field in headers if field[0] not in edge), *edge.items()]
    query = quote(scope["query_string"], _KEPT_IN_QUERY)
    # JavaScript's Request has no body with these methods.
    content = b"" if scope["method"] in ("GET", "HEAD") else bytes(body)
    call = AppRequest(scope["method"], f"http://{host}{path}?{query}", headers, content, client)
    return await _relay(app, call, send)


async def _relay(app: LocalApp, call: AppRequest, send: Send) -> None:
    """A stream goes on after its visitor has left, since nothing tells a function of that."""
    parts: asyncio.Queue[Part] = asyncio.Queue()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(app.invoke(call, parts.put_nowait))
        await _send(part := await parts.get(), send)
        while part.more:
            if not (part := await parts.get()).broken:
                await _send(part, send)


async def _refuse(label: str, status: int, text: str, send: Send) -> None:
    logger.warning("%s: %s", label, text)
    await _send(plain_answer(status, text), send)


async def _send(part: Part, send: Send) -> None:
    if part.status:
        headers = [(name.encode(), value.encode("latin-1")) for name, value in part.headers]
        await send({"type": "http.response.start", "status": part.status, "headers": headers})
    await send({"type": "http.response.body", "body": part.body, "more_body": part.more})
