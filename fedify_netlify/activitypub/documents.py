"""Reads JSON that a stranger wrote, within bounds."""

import math
from typing import Any

from fedify_netlify.core.jsontext import parse

MAX_DEPTH = 32


def read_document(body: bytes) -> dict[str, Any]:
    """Raises ValueError, whose text follows "it is"."""
    try:
        document = parse(body.decode("utf-8-sig"))
    except ValueError:
        raise ValueError("not JSON, or nested too deeply") from None
    if not isinstance(document, dict):
        raise ValueError("not a JSON object")
    level: list[Any] = [document]
    for _ in range(MAX_DEPTH):
        values = [v for node in level for v in (node.values() if type(node) is dict else node)]
        if any(type(value) is float and math.isinf(value) for value in values):
            raise ValueError("JSON with a number that is out of range")
        if not (level := [value for value in values if type(value) in (dict, list)]):
            return document
    raise ValueError(f"nested over {MAX_DEPTH} levels deep")
