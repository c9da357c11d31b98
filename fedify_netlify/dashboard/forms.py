"""Makes a form from a JSON Schema, and a task's payload or an event's data from that form."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, unquote

Schema = Mapping[str, Any]

_MEMBER = "member-"
_TYPES = {"string": "text", "boolean": "true or false", "array": "list", "integer": "whole number"}


class Field(NamedTuple):
    name: str
    kind: Literal["text", "number", "decimal", "choice", "json"]
    is_required: bool
    is_null_if_empty: bool
    """It has no default, but may be null."""
    hint: str
    choices: list[Any]
    default: Any
    schema: Any

    @property
    def control(self) -> str:
        """By name and not by place, since the type may change while its form is open."""
        return _MEMBER + quote(self.name, errors="surrogatepass")


class _Fraction(str):
    """A number as it was typed, until its schema says whether it is a float."""


def form_fields(schema: Schema | None) -> list[Field] | None:
    """None if the value is no object with known members, and so is one piece of JSON."""
    whole = _plain(schema, schema or {})
    if not (schema and whole.get("properties")):
        return None
    return [
        _field(name, member, schema, name in whole.get("required", ()))
        for name, member in whole["properties"].items()
    ]


def type_text(schema: Schema | None) -> str:
    whole = _plain(schema, schema or {})
    if choices := whole.get("enum"):
        return " or ".join(map(json.dumps, choices))
    kind = "decimal" if whole.get("format") == "decimal" else whole.get("type")
    return str(whole.get("title") or (_TYPES.get(kind, kind) if isinstance(kind, str) else "JSON"))


def is_text(schema: Schema | None) -> bool:
    return _plain(schema, schema or {}).get("type") == "string"


def payload_in(form: Mapping[str, str], schema: Schema | None, *, usual: str = "null") -> Any:
    """An empty field is left out. Whether the value fits is for its reader to say."""
    fields, root = form_fields(schema), schema or {}
    known = {"payload"} if fields is None else {field.control for field in fields}
    for control in form:
        if control not in known and (control == "payload" or control.startswith(_MEMBER)):
            name = unquote(control.removeprefix(_MEMBER))
            raise ValueError(f"The type has changed, and has no field {name!r} any more.")
    if fields is None:
        text = form.get("payload", "")
        # A browser sends each line break as CR LF.
        if is_text(schema):
            return text.replace("\r\n", "\n")
        return _json_in(text or usual, "The value", root, root)
    return {
        field.name: _value(field, form[field.control], root) if field.control in form else None
        for field in fields
        if field.control in form or field.is_null_if_empty
    }


def _value(field: Field, text: str, root: Schema) -> Any:
    if field.kind == "text":
        return text
    if field.kind == "decimal":
        with suppress(InvalidOperation):
            Decimal(text)
            return text
        raise ValueError(f"{field.name} must be a number.")
    if field.kind != "number":
        return _json_in(text, field.name, field.schema, root)
    # A browser takes numbers that JSON does not, such as .5 and 007.
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    raise ValueError(f"{field.name} must be a number.")


def _json_in(text: str, what: str, schema: Any, root: Schema) -> Any:
    try:
        return _with_numbers(json.loads(text, parse_float=_Fraction), [schema], root)
    except (ValueError, RecursionError) as error:
        raise ValueError(f'{what} must be JSON, with text in "quotes": {error}') from None


def _with_numbers(value: Any, schemas: Iterable[Any], root: Schema) -> Any:
    """A decimal stays text, as a float would make 19.9 of 19.90."""
    options = [option for schema in schemas for option in _options(schema, root)]
    if isinstance(value, _Fraction):
        is_decimal = any(option.get("format") == "decimal" for option in options)
        return str(value) if is_decimal else float(value)
    if isinstance(value, list):
        return [
            _with_numbers(item, (_item(option, place) for option in options), root)
            for place, item in enumerate(value)
        ]
    if isinstance(value, dict):
        return {
            name: _with_numbers(member, (_member(option, name) for option in options), root)
            for name, member in value.items()
        }
    return value


def _item(schema: Schema, place: int) -> Any:
    first = schema.get("prefixItems", ())
    return first[place] if place < len(first) else schema.get("items")


def _member(schema: Schema, name: str) -> Any:
    return schema.get("properties", {}).get(name, schema.get("additionalProperties"))


def _field(name: str, member: Any, root: Schema, is_listed: bool) -> Field:
    schema = _plain(member, root)
    kind, form = schema.get("type"), schema.get("format")
    choices = [True, False] if kind == "boolean" else schema.get("enum", [])
    hint = " ".join(filter(None, [schema.get("description"), form]))
    takes_null = any("null" in _types(option) for option in _options(member, root))
    needs = (is_listed and not takes_null, is_listed and takes_null)
    shared = (*needs, hint, choices, schema.get("default"), member)
    if choices:
        return Field(name, "choice", *shared)
    if form == "decimal":
        return Field(name, "decimal", *shared)
    if kind in ("integer", "number"):
        return Field(name, "number", *shared)
    return Field(name, "text" if kind == "string" else "json", *shared)


def _plain(schema: Any, root: Schema, depth: int = 5) -> Schema:
    """Without the wrappings of a definition's reference, and of an optional value."""
    if not (isinstance(schema, Mapping) and depth):
        return {}
    inner = [option for option in _inner(schema, root) if option != {"type": "null"}]
    kinds = [kind for kind in _types(schema) if kind != "null"]
    return {
        **(_plain(inner[0], root, depth - 1) if len(inner) == 1 else {}),
        **schema,
        **({"type": kinds[0]} if len(kinds) == 1 else {}),
    }


def _options(schema: Any, root: Schema, depth: int = 5) -> list[Schema]:
    """The schema, and all that it refers to or is a union of."""
    if not (isinstance(schema, Mapping) and depth):
        return []
    return [
        schema,
        *(o for inner in _inner(schema, root) for o in _options(inner, root, depth - 1)),
    ]


def _inner(schema: Schema, root: Schema) -> list[Any]:
    folder, _, name = str(schema.get("$ref", "")).removeprefix("#/").partition("/")
    definition = root.get(folder, {}).get(name) if folder in ("$defs", "definitions") else None
    return [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *filter(None, [definition])]


def _types(schema: Schema) -> list[Any]:
    kind = schema.get("type", [])
    return kind if isinstance(kind, list) else [kind]
