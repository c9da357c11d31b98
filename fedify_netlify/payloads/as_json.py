"""A task's payload as a JSON Schema sees it."""

import base64
import json
import math
from array import array
from collections.abc import Mapping, Set
from datetime import date, datetime, time, timedelta
from typing import Any

from fedify_netlify.payloads import values as js
from fedify_netlify.payloads.decoding import Decoder
from fedify_netlify.payloads.errors import TaskDataError
from fedify_netlify.payloads.times import write_time


def decoded_payload(data: object) -> Any:
    """Raises ValueError with a cause that can follow `data:`."""
    return _decoded(data).payload


def check_payload(data: object) -> None:
    """Raises as `decoded_payload` does, but builds no payload that cannot be wrong."""
    _decoded(data, only_checks=True)


def payload_as_json(data: object) -> Any:
    """Times become ISO text, bytes base64, a set an array, and a map an object or its pairs."""
    decoder = _decoded(data)
    if not decoder.is_simple or type(decoder.payload) not in (dict, list):
        return _plain(decoder.payload, 0)
    for container, key in decoder.unusual:
        container[key] = _plain(container[key], 0)
    return decoder.payload


def shown_as_json(value: Any) -> Any:
    """For people: as `payload_as_json`, but of decoded data, and with NaN and Infinity by name."""
    return _plain(value, 0, names_numbers=True)


def _decoded(data: object, only_checks: bool = False) -> Decoder:
    if not isinstance(data, str):
        raise ValueError("must be a string, as encode_task_data writes it")
    try:
        return Decoder(data, omit_undefined=True, only_checks=only_checks)
    except TaskDataError as error:
        raise ValueError(str(error).removeprefix("The task's data ").rstrip(".")) from None


def _plain(value: Any, depth: int, names_numbers: bool = False) -> Any:
    if depth > js.MAX_DEPTH:
        raise ValueError("holds itself, which a JSON Schema cannot describe")
    if type(value) in (str, int):
        return value
    match value:
        case datetime():
            return value.isoformat()
        case Mapping() if all(isinstance(name, str) for name in value):
            return {str(k): _plain(v, depth + 1, names_numbers) for k, v in value.items()}
        case float() if not math.isfinite(value):
            if names_numbers:
                return json.dumps(value)
            raise ValueError("holds NaN or Infinity, which a JSON Schema cannot describe")
        case None | bool() | float():
            return value
        case int():
            return int(value)
        case str():
            return str(value)
        case bytes():
            return base64.b64encode(value).decode()
        case date() | time() | timedelta():
            return write_time(value).text
        case js.JsValue():
            return value.text
        case js.Vocab():
            return _plain(value.json_ld, depth + 1, names_numbers)
        case Mapping():
            return [_plain(pair, depth, names_numbers) for pair in value.items()]
        case list() | tuple() | array() | Set():
            return [_plain(item, depth + 1, names_numbers) for item in value]
    raise ValueError(f"holds a {type(value).__name__}, which a JSON Schema cannot describe")
