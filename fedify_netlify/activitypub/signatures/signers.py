"""What signs, for code that must not load `cryptography` before it has to."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

Signer = Callable[[Mapping[str, Any], bytes], Awaitable[bytes]]
"""Signs bytes with a private RSA JWK: RSASSA-PKCS1-v1_5 over SHA-256. It caches loaded keys, and
raises InvalidKeyError for one that it cannot load."""


def default_signer() -> Signer:
    from fedify_netlify.activitypub.signatures.rsa_signing import sign

    return sign
