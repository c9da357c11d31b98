"""These URLs come from strangers: which ones are well formed, and which may be reached."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import unquote

from fedify_netlify.http.errors import AddressRefusedError
from fedify_netlify.http.messages import DEFAULT_PORTS, netloc_of

Resolver = Callable[[str], Awaitable[Sequence[str]]]
"""Gives every IP address of a host name. Any exception counts as a failure to retry."""

_REFUSED_NETWORKS = tuple(
    ip_network(network)
    for network in (
        *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16"),
        *("172.16.0.0/12", "192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "192.168.0.0/16"),
        *("198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/4", "240.0.0.0/4"),
        *("::/16", "64:ff9b:1::/48", "100::/64", "2001::/32", "2001:db8::/32", "2002::/16"),
        *("fc00::/7", "fe80::/10", "fec0::/10", "ff00::/8"),
    )
)
_NAT64 = ip_network("64:ff9b::/96")
_HOST_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?")
# Resolvers read names such as 2130706433 and 0x7f.1 as IPv4 addresses.
_NUMERIC_ENDING = re.compile(r"(?:^|\.)(?:[0-9]+|0x[0-9a-f]*)\.?$")
_MAX_URL_LENGTH = 4096
# Most inboxes need no normalising, which takes ten times as long as the rest.
_PLAIN_URL = re.compile(r"(https?)://([a-z0-9.-]+)(?::([0-9]{1,5}))?((?:/(?!\.)[\w.~@-]*)+)", re.A)
_ESCAPED_HOST = re.compile(r"\s*(?:https?:)?//([^/?#@:\[%]*%[^/?#@:]*+)(?=[/?#:]|$)", re.IGNORECASE)
_DELIMITER = re.compile(r"[\s/\\?#@:%\[\]]")
_CREDENTIALS = re.compile(r"(?<=//)[^/?#]*@")


@dataclass(frozen=True)
class Target:
    """An http(s) URL, spelled as the server that checks its signature will spell it."""

    scheme: str
    host: str
    port: int
    path: str
    query: str
    """Empty, or with its question mark."""

    @property
    def authority(self) -> str:
        return netloc_of(self.scheme, self.host, self.port)

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    @property
    def url(self) -> str:
        return f"{self.origin}{self.path}{self.query}"


def parse_target(url: str, base: Target | None = None) -> Target:
    """Reads a URL, or a redirect's location from `base`. Raises AddressRefusedError."""
    if plain := _PLAIN_URL.fullmatch(url):
        scheme, host, digits, raw_path = plain.groups()
        port = int(digits) if digits else None
    else:
        scheme, host, port, raw_path = _normalized_parts(url, base)
    port = DEFAULT_PORTS[scheme] if port is None else port
    if len(url) > _MAX_URL_LENGTH or not 0 < port < 65536:
        raise _malformed(url, "it is too long, or its port is out of range")
    if len(host) > 254 or not _HOST_NAME.fullmatch(host) or _NUMERIC_ENDING.search(host):
        if not (address := _as_address(host)) or "%" in host:
            raise _malformed(url, "its host is neither a name nor a plain IP address")
        host = str(address) if ":" in host else host
    path, _, query = raw_path.partition("?")
    query = "?" + query.replace("'", "%27") if query else ""
    return Target(scheme, host, port, path.replace("\\", "%5C"), query)


def _normalized_parts(url: str, base: Target | None) -> tuple[str, str, int | None, str]:
    import httpx

    try:
        plain = _with_unescaped_host(url)
        parsed = httpx.URL(base.url).join(plain) if base else httpx.URL(plain.strip())
        host = parsed.raw_host.decode("ascii").lower()
        raw_path = parsed.raw_path.decode("ascii")
    except (httpx.InvalidURL, ValueError):
        raise _malformed(url, "it is not a URL") from None
    if parsed.scheme not in DEFAULT_PORTS:
        raise _malformed(url, "it does not start with https:// or http://")
    if parsed.userinfo:
        raise _malformed(url, "it holds a user name or password")
    return parsed.scheme, host, parsed.port, raw_path


def _with_unescaped_host(url: str) -> str:
    """As browsers and Fedify read it. Raises ValueError."""
    if not (match := _ESCAPED_HOST.match(url)):
        return url
    host = unquote(match[1], errors="strict")
    if _DELIMITER.search(host):
        raise ValueError(host)
    return url[: match.start(1)] + host + url[match.end(1) :]


@lru_cache(maxsize=1024)
def is_public_address(text: str) -> bool:
    """False also for text that is no IP address."""
    address = _as_address(text)
    if address is None or "%" in text:
        return False
    if address in _NAT64:
        address = IPv4Address(int(address) & 0xFFFFFFFF)
    return not any(address in network for network in _REFUSED_NETWORKS)


async def checked_addresses(
    target: Target, resolver: Resolver, *, allow_private: bool
) -> Sequence[str]:
    """Where the request may connect. One private answer refuses the whole name."""
    if not allow_private and target.host.rstrip(".").rpartition(".")[2] == "localhost":
        raise _private(target, target.host)
    addresses = [target.host] if _as_address(target.host) else list(await resolver(target.host))
    if not addresses:
        raise OSError(f"{target.host} has no address")
    for address in () if allow_private else addresses:
        if not is_public_address(address):
            raise _private(target, address)
    return tuple(dict.fromkeys(addresses))


@lru_cache(maxsize=1024)
def _as_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _malformed(url: str, cause: str) -> AddressRefusedError:
    shown = _CREDENTIALS.sub("", url[:_MAX_URL_LENGTH], count=1)[:120]
    return AddressRefusedError(f"Nothing can be delivered to {shown!r}: {cause}.")


def _private(target: Target, address: str) -> AddressRefusedError:
    return AddressRefusedError(
        f"{target.origin} is at a private address ({address}), so nothing was sent to it. For "
        "tests against local inboxes, set `delivery: {allow_private_address: true}` for the "
        "queue, or pass allow_private_address=True to Federation."
    )
