"""A WSGI app as an ASGI one, through a2wsgi."""

import asyncio
import sys
from collections.abc import Callable, Iterator
from typing import Any, cast
from urllib.parse import unquote

from a2wsgi import WSGIMiddleware

from fedify_netlify.apps.exchange import Asgi, Disconnected, Message, Receive, Send

_FAILURES = "fedify_netlify.failures"


def from_wsgi(app: Callable[..., Any]) -> Asgi:
    adapter = cast(Asgi, WSGIMiddleware(lambda environ, start: _Response(app, environ, start)))

    async def asgi(scope: Message, receive: Receive, send: Send) -> None:
        failures: list[Exception] = []

        async def send_or_note(message: Message) -> None:
            """If this raised, a2wsgi would leave the app's thread waiting for good."""
            try:
                if not failures:
                    await send(message)
            except Exception as error:
                failures.append(error)

        # In WSGI, X_Name could pose as X-Name.
        headers = [field for field in scope.get("headers", ()) if b"_" not in field[0]]
        try:
            await adapter({**scope, "headers": headers, _FAILURES: failures}, receive, send_or_note)
        except asyncio.CancelledError:
            failures.append(Disconnected())
            raise
        if failures:
            raise failures[0]

    return asgi


class _Response:
    """Stops when nobody takes it. Until its body begins, the app may still replace the status."""

    def __init__(self, app: Callable[..., Any], environ: Any, start: Callable[..., Any]) -> None:
        scope = environ["asgi.scope"]
        path, query = scope["raw_path"].decode(), environ["QUERY_STRING"]
        target = f"{path}?{query}" if query else path
        environ |= {
            "PATH_INFO": unquote(path, "latin-1"),
            "RAW_URI": target,
            "REQUEST_URI": target,
            "wsgi.errors": sys.stderr,
        }
        self._failures = scope[_FAILURES]
        self._start = start
        self._head: tuple[str, Any] | None = None
        self._write: Callable[[bytes], None] | None = None
        self._chunks = app(environ, self._start_response)

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._chunks:
            if self._failures:
                return
            if chunk:
                self._begin()
                yield chunk
        self._begin()

    def close(self) -> None:
        if hasattr(self._chunks, "close"):
            self._chunks.close()

    def _start_response(self, status: str, headers: Any, exc_info: Any = None) -> Any:
        if exc_info and self._write:
            raise exc_info[1]
        self._head = status, headers
        return lambda chunk: self._begin()(chunk)

    def _begin(self) -> Callable[[bytes], None]:
        if self._head is None:
            raise RuntimeError("The app did not call start_response.")
        if self._write is None:
            self._write = self._start(*self._head)
        return self._write
