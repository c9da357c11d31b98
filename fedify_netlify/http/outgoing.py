"""A request to a back end, and its address."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from fedify_netlify.errors import ServiceError
from fedify_netlify.http.errors import AddressRefusedError
from fedify_netlify.http.messages import DEFAULT_PORTS, Response, netloc_of

_LONGEST_CONNECTING_SECONDS = 10
# A signature may cover the exact spelling of a URL.
_SENT_AS_GIVEN = "%/:@!$&'()*+,;=?[]{}|^`\\"


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    @property
    def netloc(self) -> str:
        return netloc_of(*self)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.netloc}"


class Outgoing(NamedTuple):
    method: str
    origin: Origin
    target: str
    """The path and query, escaped."""
    headers: Mapping[str, str]
    content: bytes | None
    timeout: float
    """The seconds for which the server may be silent."""

    @property
    def connecting_timeout(self) -> float:
        return min(self.timeout, _LONGEST_CONNECTING_SECONDS)

    def __repr__(self) -> str:
        # The rest may hold credentials.
        return f"<{self.method} to {self.origin}>"


class TakesOutgoing(ABC):
    """A transport that is spared the making of httpx's request."""

    @abstractmethod
    async def send(self, outgoing: Outgoing) -> Response:
        """With its whole body. Raises NoResponseError."""

    @abstractmethod
    async def aclose(self) -> None: ...


@lru_cache(maxsize=16)
def split_url(url: str, name: str = "A back end's URL") -> tuple[Origin, str]:
    """Its origin, and its escaped path and query. `name` says where it came from."""
    try:
        parts = urlsplit(url.strip())
        host = parts.hostname or ""
        if not host.isascii():
            # Not Python's own codec, for which "straße" is "strasse": someone else's name.
            from fedify_netlify.http.addresses import parse_target

            host = parse_target(f"https://{host}").host
        is_a_name = all(0 < len(label) < 64 for label in host.removesuffix(".").split("."))
        if not (is_a_name and host.isprintable()) or " " in host:
            raise ValueError(host)
        default_port = DEFAULT_PORTS[parts.scheme]
        origin = Origin(parts.scheme, host, default_port if parts.port is None else parts.port)
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        return origin, quote(target, safe=_SENT_AS_GIVEN)
    except (ValueError, KeyError, AddressRefusedError):
        raise ServiceError(f"{name} must be an address like https://example.netlify.app.") from None


def origin_of(url: str, name: str) -> str:
    """The scheme, host and port of an address."""
    return str(split_url(url, name)[0])


def fits_a_header(value: str) -> bool:
    return value.isascii() and value.isprintable()
