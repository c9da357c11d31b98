"""Makes a form from a payload's JSON Schema, and a payload from that form."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

Schema = Mapping[str, Any]


class Field(NamedTuple):
    name: str
    kind: Literal["text", "number", "choice", "json"]
    is_required: bool
    hint: str
    choices: list[Any]
    default: Any


def form_fields(schema: Schema | None) -> list[Field] | None:
    """None if the payload is no object with known members, and so is one piece of JSON."""
    whole = _plain(schema, schema or {})
    if not (schema and whole.get("properties")):
        return None
    return [
        _field(name, _plain(member, schema), name in whole.get("required", ()))
        for name, member in whole["properties"].items()
    ]


def payload_in(form: Mapping[str, str], schema: Schema | None) -> Any:
    """An empty field is left out. The task's own checks say whether the payload fits."""
    if (fields := form_fields(schema)) is None:
        text = form.get("payload", "")
        if _plain(schema, schema or {}).get("type") == "string":
            # A browser sends each line break as CR LF.
            return text.replace("\r\n", "\n")
        return json_in(text or "null", "The payload")
    texts = [(field, form.get(f"member-{place}")) for place, field in enumerate(fields)]
    return {field.name: _value(field, text) for field, text in texts if text is not None}


def json_in(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f'{what} must be JSON, with text in "quotes": {error}') from None


def _value(field: Field, text: str) -> Any:
    if field.kind != "number":
        return text if field.kind == "text" else json_in(text, field.name)
    # A browser takes numbers that JSON does not, such as .5 and 007.
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    raise ValueError(f"{field.name} must be a number.")


def _field(name: str, schema: Schema, is_required: bool) -> Field:
    kind = schema.get("type")
    choices = [True, False] if kind == "boolean" else schema.get("enum", [])
    hint = " ".join(filter(None, [schema.get("description"), schema.get("format")]))
    shared = (is_required, hint, choices, schema.get("default"))
    if choices:
        return Field(name, "choice", *shared)
    if kind in ("integer", "number"):
        return Field(name, "number", *shared)
    return Field(name, "text" if kind == "string" else "json", *shared)


def _plain(schema: Any, root: Schema) -> Schema:
    """Without the wrappings of a definition's reference, and of an optional value."""
    if not isinstance(schema, Mapping):
        return {}
    options = [option for option in schema.get("anyOf", ()) if option != {"type": "null"}]
    if len(options) == 1:
        return {**_plain(options[0], root), **schema}
    folder, _, name = str(schema.get("$ref", "")).removeprefix("#/").partition("/")
    definition = root.get(folder, {}).get(name) if folder in ("$defs", "definitions") else None
    return {**definition, **schema} if isinstance(definition, Mapping) else schema
