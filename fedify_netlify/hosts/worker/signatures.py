"""Checks calls signed as Standard Webhooks specifies."""

import base64
import hmac
import re
from collections.abc import Mapping

from fedify_netlify.errors import MissingCredentialsError

SECRET_VARIABLE = "FEDIFY_NETLIFY_WORKER_SECRET"
HOW_TO_MAKE_ONE = 'make one with `echo "whsec_$(openssl rand -base64 32)"`'

_TOLERANCE_SECONDS = 300
_SHORTEST_KEY = 16
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")


def signing_key(secret: str) -> bytes:
    """`whsec_` and base64 is the standard's form. Any other text is the key itself."""
    text = secret.strip().removeprefix("whsec_")
    key = base64.b64decode(text) if _BASE64.fullmatch(text) else text.encode()
    if len(key) < _SHORTEST_KEY:
        raise MissingCredentialsError(f"{SECRET_VARIABLE} is too short: {HOW_TO_MAKE_ONE}.")
    return key


def header_fault(headers: Mapping[str, str], now: float) -> str | None:
    """What can be refused before the body is read."""
    if not all(headers.get(f"webhook-{name}") for name in ("id", "timestamp", "signature")):
        return "the call is not signed"
    timestamp = headers["webhook-timestamp"]
    if not re.fullmatch("[0-9]{1,12}", timestamp) or abs(int(timestamp) - now) > _TOLERANCE_SECONDS:
        return "the call's timestamp is more than five minutes from the worker's clock"
    return None


def is_authentic(key: bytes, headers: Mapping[str, str], body: bytes) -> bool:
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode("latin-1") + body
    expected = b"v1," + base64.b64encode(hmac.digest(key, signed, "sha256"))
    offered = headers["webhook-signature"].encode("latin-1").split()
    return any(hmac.compare_digest(expected, signature) for signature in offered)
