"""One request and its response, between a host and an ASGI app."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable, MutableMapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from fedify_netlify.apps.limits import MAX_RESPONSE_BYTES, PART_BYTES
from fedify_netlify.concurrency.awaiting import check_awaits
from fedify_netlify.text.logs import get_logger

logger = get_logger()

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Asgi = Callable[[Message, Receive, Send], Awaitable[None]]
Headers = Sequence[tuple[str, str]]

_OF_A_CONNECTION = frozenset({"connection", "keep-alive", "transfer-encoding", "upgrade"})
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_NOT_IN_A_HEADER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_BODILESS = (204, 205, 304)


class AppRequest(NamedTuple):
    """A request as a function gets it. Header names are in lower case."""

    method: str
    url: str
    headers: Headers
    body: bytes
    client: str


class Part(NamedTuple):
    """A piece of a response. Only the first has a status."""

    body: bytes
    more: bool
    status: int | None = None
    headers: Headers = ()
    broken: bool = False
    """The response ends here, unfinished."""


class Disconnected(OSError):
    """Nobody takes the rest of the response."""


def plain_answer(status: int, text: str) -> Part:
    headers = [("content-type", "text/plain; charset=utf-8"), ("cache-control", "no-store")]
    return Part(f"{text}\n".encode(), False, status, headers)


class Exchange:
    """Holds the status back until the body begins, so that a failure can still replace it."""

    def __init__(self, app_name: str, call: AppRequest, emit: Callable[[Part], None]) -> None:
        self._call = call
        self._url = urlsplit(call.url)
        self._emit = emit
        self.label = f"{app_name} {call.method} {self._url.path}"
        self._is_answered = False
        self.was_interrupted = False
        """`send` has raised Disconnected, so what the app raises is no fault of its own."""
        self._is_abandoned = False
        self._over = asyncio.Event()
        self._was_read = False
        self._has_begun = False
        self._status: int | None = None
        self._headers: Headers = ()
        self._declared: int | None = None
        self._size = 0

    def scope(self) -> Message:
        call, url = self._call, self._url
        sent = dict(_joined(call.headers)) | {"host": url.netloc}
        if call.body or "content-length" in sent:
            sent["content-length"] = str(len(call.body))
        return {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "http_version": "1.1",
            "method": call.method,
            "scheme": url.scheme,
            "path": unquote(url.path),
            "raw_path": url.path.encode(),
            "query_string": url.query.encode(),
            "root_path": "",
            "headers": [(name.encode(), value.encode("latin-1")) for name, value in sent.items()],
            "client": (call.client, 0) if call.client else None,
            "server": (url.hostname, url.port or (443 if url.scheme == "https" else 80)),
        }

    async def receive(self) -> Message:
        if not self._was_read:
            self._was_read = True
            return {"type": "http.request", "body": self._call.body, "more_body": False}
        await self._over.wait()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        if self._is_abandoned:
            self.was_interrupted = True
            raise Disconnected("Nobody takes the rest of the response.")
        kind = message["type"]
        if kind == "http.response.start" and self._status is None:
            check_awaits()
            self._start(message["status"], message.get("headers", ()))
        elif kind == "http.response.body" and self._status and not self._over.is_set():
            more = message.get("more_body", False)
            self._continue(bytes(message.get("body", b"")), more)
            if more:
                # The host must get its turn, even if the app never waits.
                await asyncio.sleep(0)
            else:
                self._over.set()
        else:
            raise RuntimeError(f"The ASGI message {kind!r} is out of place.")

    @property
    def is_left_unfinished(self) -> bool:
        return not (self._is_answered or self._is_abandoned)

    def abandon(self) -> None:
        """Tells the app that the visitor has gone."""
        self._is_abandoned = True
        self._over.set()

    def fail(self, status: int, text: str) -> None:
        """Answers in the app's place, or breaks off what it has begun."""
        if not self._is_answered:
            self._pass_on(
                Part(b"", False, broken=True) if self._has_begun else plain_answer(status, text)
            )
        self.abandon()

    def _start(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        if not 200 <= status <= 599:
            raise ValueError(f"A function cannot answer with the status {status}.")
        fields = [
            (n.decode("latin-1").lower(), v.decode("latin-1").strip(" \t")) for n, v in headers
        ]
        for name, value in fields:
            if not _HEADER_NAME.fullmatch(name) or _NOT_IN_A_HEADER.search(value):
                raise ValueError(f"The header {name!r} holds a character that HTTP does not allow.")
        lengths = {value for name, value in fields if name == "content-length"}
        if len(lengths) > 1 or not all(map(str.isdecimal, lengths)):
            raise ValueError("The response's Content-Length is not one number.")
        fields = [field for field in fields if field[0] != "content-length"]
        if lengths and status not in _BODILESS:
            self._declared = int(*lengths)
            fields.append(("content-length", str(self._declared)))
        self._status, self._headers = int(status), _joined(fields)

    def _continue(self, body: bytes, more: bool) -> None:
        self._size += len(body)
        size, declared = self._size, self._declared
        if self._call.method == "HEAD" or self._status in _BODILESS:
            if not self._is_answered:
                self._pass_on(Part(b"", False))
            elif more and declared is None:
                # A stream may be endless.
                self.abandon()
        elif max(size, declared or 0) > MAX_RESPONSE_BYTES:
            text = f"The response is over Netlify's limit of {MAX_RESPONSE_BYTES // 10**6} MB."
            logger.error("%s: %s", self.label, text)
            self.fail(502, text)
        elif declared is not None and (size > declared or (size < declared and not more)):
            raise RuntimeError(f"The body has {size} bytes, and Content-Length says {declared}.")
        elif not self._is_answered:
            more = more and size != declared
            # An empty part still sends the headers, which a stream of events begins with.
            for start in range(0, len(body) or 1, PART_BYTES):
                end = start + PART_BYTES
                self._pass_on(Part(body[start:end], more or end < len(body)))

    def _pass_on(self, part: Part) -> None:
        if not self._has_begun and part.status is None:
            part = part._replace(status=self._status, headers=self._headers)
        self._has_begun, self._is_answered = True, not part.more
        self._emit(part)


def _joined(headers: Headers) -> Headers:
    """As JavaScript's Headers, through which a function's pass, joins those of one name."""
    joined: dict[str, str] = {}
    for name, value in headers:
        if name != "set-cookie" and name not in _OF_A_CONNECTION:
            separator = "; " if name == "cookie" else ", "
            joined[name] = joined[name] + separator + value if name in joined else value
    return [*joined.items(), *(field for field in headers if field[0] == "set-cookie")]
