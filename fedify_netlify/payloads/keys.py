"""The member of a payload by which a task is limited or debounced."""

import hashlib

from fedify_netlify.payloads.as_json import decoded_payload, shown_as_json


def key_digest(data: object, member: str) -> str | None:
    """None if the payload lacks it."""
    try:
        value = shown_as_json(decoded_payload(data)[member])
    except (LookupError, TypeError, ValueError):
        return None
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
