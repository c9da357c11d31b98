"""What delivery needs from the platform: signing, name resolution and one HTTP POST.

The address rules are not the host's concern: for each hop, delivery asks the resolver, checks
every answer, and hands the transport only checked addresses.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

MAX_RESPONSE_BYTES = 16_384


@dataclass(frozen=True)
class DeliveryRequest:
    """A POST. Header names are in lower case, and `host` and `content-length` are among them."""

    url: str
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    addresses: Sequence[str]
    """The only IP addresses to connect to. It is empty, meaning any, only where private addresses
    are allowed and no resolver was given."""
    timeout: float
    """Seconds, after which the call is also cancelled."""
    max_response_bytes: int = MAX_RESPONSE_BYTES


@dataclass(frozen=True)
class DeliveryResponse:
    """Header names are in lower case. `body` stops at the request's `max_response_bytes`."""

    status: int
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""


Signer = Callable[[Mapping[str, Any], bytes], Awaitable[bytes]]
"""Signs bytes with a private RSA JWK: RSASSA-PKCS1-v1_5 over SHA-256. It caches loaded keys, and
raises InvalidKeyError for one that it cannot load."""

Resolver = Callable[[str], Awaitable[Sequence[str]]]
"""Gives every IP address of a host name. Any exception counts as a failure to retry."""

Transport = Callable[[DeliveryRequest], Awaitable[DeliveryResponse]]
"""Sends one request to one of its `addresses`, checking TLS against the URL's host. It resolves
nothing, follows no redirect and decompresses nothing. Any exception counts as no answer."""


@dataclass(frozen=True)
class DeliveryHost:
    """Replaces the parts of delivery that reach outside. What is left out has its default."""

    signer: Signer | None = None
    resolver: Resolver | None = None
    transport: Transport | None = None
