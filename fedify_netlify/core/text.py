"""Text as editors save it, and as terminals and logs can safely show it."""

import json


def decode_text(data: bytes) -> str:
    """UTF-8, or UTF-16 as Windows tools write it. What is not text becomes U+FFFD."""
    return data.decode(json.detect_encoding(data), "replace")
