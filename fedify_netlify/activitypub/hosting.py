"""The parts of delivery that reach outside, which a user or a test may replace."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fedify_netlify.http.addresses import Resolver
from fedify_netlify.http.guarded import Transport

Signer = Callable[[Mapping[str, Any], bytes], Awaitable[bytes]]
"""Signs bytes with a private RSA JWK: RSASSA-PKCS1-v1_5 over SHA-256. It caches loaded keys, and
raises InvalidKeyError for one that it cannot load."""


def default_signer() -> Signer:
    from fedify_netlify.activitypub.signer import sign

    return sign


@dataclass(frozen=True)
class DeliveryHost:
    """Replaces how deliveries are signed, resolved or sent. What is left out has its default."""

    signer: Signer | None = None
    resolver: Resolver | None = None
    transport: Transport | None = None
