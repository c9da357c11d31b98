"""Requests and responses, whichever way they travel. Header names are in lower case."""

import hmac
import json
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

DEFAULT_PORTS = {"http": 80, "https": 443}
MAX_RESPONSE_BYTES = 16_384


@dataclass(frozen=True, repr=False)
class Request:
    """One that we serve. `path` is unescaped, and counts from where the service is mounted."""

    method: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    body: bytes = b""
    in_process: bool = False
    raw_target: str = ""
    """The whole path and the query as they were sent, which is what a signature covers."""

    @property
    def declared_length(self) -> int | None:
        length = self.headers.get("content-length", "").strip()
        if not (length.isascii() and length.isdigit()):
            return None
        # Cut short, since int() refuses thousands of digits. It is still too large.
        return int(length.lstrip("0")[:18] or "0")

    def bears(self, token: str) -> bool:
        scheme, _, given = self.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and same_secret(given.strip(), token)


@dataclass(frozen=True)
class PinnedRequest:
    """One that we send to a stranger's server. Its headers include `host`."""

    url: str
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    addresses: Sequence[str]
    """The only IP addresses to connect to. It is empty, meaning any, only where private addresses
    are allowed and no resolver was given."""
    timeout: float
    """Seconds, after which the call is also cancelled."""
    max_response_bytes: int = MAX_RESPONSE_BYTES
    method: str = "POST"
    whole_body: bool = False
    """Whether a response that is too long or broken off is an error. Otherwise it is cut short."""


@dataclass(frozen=True)
class Response:
    """A status, headers with their names in lower case, and a body."""

    status: int
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = field(default=b"", repr=False)
    stream: AsyncGenerator[bytes] | None = field(default=None, repr=False)
    """What follows `body`, as it becomes known."""

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    async def parts(self) -> AsyncGenerator[bytes]:
        """The whole body, as it becomes known."""
        if self.body:
            yield self.body
        if self.stream:
            async with aclosing(self.stream):
                async for part in self.stream:
                    yield part


class Refusal(Exception):
    """Ends a request that we serve, and says why."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def netloc_of(scheme: str, host: str, port: int) -> str:
    host = f"[{host}]" if ":" in host else host
    return host if port == DEFAULT_PORTS[scheme] else f"{host}:{port}"


def json_response(value: object, status: int = 200) -> Response:
    return Response(status, {"content-type": "application/json"}, json.dumps(value).encode())


def same_secret(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())
