"""Text as editors save it."""

import json


def decode_saved(data: bytes) -> str:
    """UTF-8, or UTF-16 as Windows tools write it. A comment may be in neither, and gets U+FFFD."""
    return data.decode(json.detect_encoding(data), "replace")
