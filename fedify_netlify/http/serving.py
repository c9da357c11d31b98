"""Serves one framework-neutral `Service` as an ASGI or a WSGI app."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from dataclasses import replace
from http import HTTPStatus
from itertools import chain
from typing import Any
from urllib.parse import parse_qsl, quote
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from fedify_netlify.concurrency import bridge
from fedify_netlify.http.messages import Refusal, Request, Response

_Message = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[_Message]]
_Send = Callable[[_Message], Awaitable[None]]
AsgiApp = Callable[[_Message, _Receive, _Send], Awaitable[None]]


class Service(ABC):
    max_body_bytes: int

    def admit(self, request: Request) -> None:
        """Raises Refusal for a request whose body is not worth reading."""
        self.check_size(request.declared_length or 0)

    def check_size(self, size: int) -> None:
        if size > self.max_body_bytes:
            raise Refusal(413, f"a request may take {self.max_body_bytes:,} bytes")

    @abstractmethod
    async def respond(self, request: Request) -> Response:
        """It may raise Refusal."""

    @abstractmethod
    def refuse(self, request: Request, refusal: Refusal) -> Response: ...

    async def aclose(self) -> None:  # noqa: B027 - not every service holds anything
        """Called when the server shuts down."""


def asgi_app(service: Service) -> AsgiApp:
    async def app(scope: _Message, receive: _Receive, send: _Send) -> None:
        if scope["type"] == "http":
            await _serve_asgi(service, scope, receive, send)
        elif scope["type"] == "lifespan":
            await receive()
            await send({"type": "lifespan.startup.complete"})
            await receive()
            await service.aclose()
            await send({"type": "lifespan.shutdown.complete"})
        else:
            await send({"type": "websocket.close"})

    return app


def wsgi_app(service: Service) -> WSGIApplication:
    """The service runs on one background event loop in each process."""

    def app(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        headers = {
            name.removeprefix("HTTP_").replace("_", "-").lower(): value
            for name, value in environ.items()
            if name.startswith("HTTP_") or name in ("CONTENT_LENGTH", "CONTENT_TYPE")
        }
        path = environ.get("PATH_INFO", "").encode("latin-1").decode(errors="replace")
        query = dict(parse_qsl(environ.get("QUERY_STRING", "")))
        request = Request(environ["REQUEST_METHOD"], path, query, headers)
        try:
            service.admit(request)
            request = replace(request, body=_read_wsgi_body(service, request, environ))
            response = bridge.start(lambda: service.respond(request), service).result()
        except Refusal as refusal:
            response = service.refuse(request, refusal)
        start_response(f"{response.status} {HTTPStatus(response.status).phrase}", _fields(response))
        return chain([response.body], bridge.iterate(response.stream) if response.stream else ())

    return app


def request_of(scope: _Message) -> Request:
    """Without its body."""
    return Request(
        scope["method"],
        scope["path"].removeprefix(scope.get("root_path", "")),
        dict(parse_qsl(scope.get("query_string", b"").decode("latin-1"))),
        {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]},
        raw_target=_raw_target(scope),
    )


async def _serve_asgi(service: Service, scope: _Message, receive: _Receive, send: _Send) -> None:
    request = request_of(scope)
    try:
        service.admit(request)
        body = bytearray()
        part: _Message = {"more_body": True}
        while part.get("more_body"):
            part = await receive()
            if part["type"] != "http.request":
                return
            body += part.get("body", b"")
            service.check_size(len(body))
        response = await service.respond(replace(request, body=bytes(body)))
    except Refusal as refusal:
        response = service.refuse(request, refusal)
    fields = [(name.encode(), value.encode("latin-1")) for name, value in _fields(response)]
    await send({"type": "http.response.start", "status": response.status, "headers": fields})
    more = response.stream is not None
    await send({"type": "http.response.body", "body": response.body, "more_body": more})
    if response.stream:
        async for chunk in response.stream:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})


def _raw_target(scope: _Message) -> str:
    path = (scope.get("raw_path") or b"").decode("latin-1") or quote(scope["path"], "/@:")
    return f"{path.partition('?')[0]}?{scope.get('query_string', b'').decode('latin-1')}"


def _read_wsgi_body(service: Service, request: Request, environ: WSGIEnvironment) -> bytes:
    wanted = request.declared_length
    if wanted is None and environ.get("wsgi.input_terminated"):
        wanted = service.max_body_bytes + 1
    elif wanted is None and request.method in ("POST", "PUT", "PATCH"):
        raise Refusal(411, "the request needs a Content-Length")
    body = bytearray()
    while (left := (wanted or 0) - len(body)) > 0 and (chunk := environ["wsgi.input"].read(left)):
        body += chunk
        service.check_size(len(body))
    return bytes(body)


def _fields(response: Response) -> list[tuple[str, str]]:
    if response.stream or response.status in (204, 304):
        return list(response.headers.items())
    return list({**response.headers, "content-length": str(len(response.body))}.items())
