"""Reads the package's JSON Schemas, and the user's."""

import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin, urlsplit

from fedify_netlify.errors import ConfigError

if TYPE_CHECKING:
    from jsonschema_rs import Validator

Schema = dict[str, Any]

_OWN = Path(__file__).parents[1] / "schemas"


def own_schema_names() -> list[str]:
    return sorted(path.name.partition(".")[0] for path in _OWN.glob("*.schema.json"))


def own_schema_text(name: str) -> str:
    return (_OWN / f"{name}.schema.json").read_text("utf-8")


@cache
def own_schema(name: str) -> Schema:
    schema: Schema = json.loads(own_schema_text(name))
    return schema


def read_user_schema(path: Path) -> Schema:
    try:
        schema = json.loads(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"cannot read the schema {path}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise ConfigError(f"{path}:{error.lineno}:{error.colno}: not JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        raise ConfigError(f"{path} is not JSON in UTF-8 or UTF-16") from None
    if not isinstance(schema, dict):
        raise ConfigError(f"{path} is not a JSON Schema: it must be an object")
    return schema


def user_validator(path: Path) -> "Validator":
    """A `$ref` may name another file, relative to this one. Nothing is fetched."""
    import jsonschema_rs

    schema = _located(path)
    try:
        return jsonschema_rs.validator_for(
            schema,
            retriever=retrieve_schema,
            base_uri=path.absolute().as_uri(),
            validate_formats=True,
        )
    except jsonschema_rs.ValidationError as error:
        steps, cause = _flaw_in(schema) or (error.instance_path, error.message)
        where = "".join(f"/{step}" for step in steps)
        raise ConfigError(f"{path}#{where} is not a valid schema: {cause}") from None
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ConfigError(f"{path} is not a valid schema: {error}") from None


def _flaw_in(schema: Schema) -> tuple[list[str | int], str] | None:
    """jsonschema names the cause inside a union, where jsonschema-rs says only that none fit."""
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from jsonschema.validators import validator_for

    dialect = validator_for({"$schema": str(schema.get("$schema"))}, default=Draft202012Validator)
    flaw = best_match(dialect(dialect.META_SCHEMA).iter_errors(schema))
    while flaw and flaw.context:
        flaw = flaw.context[0]
    return (list(flaw.absolute_path), flaw.message) if flaw else None


def _located(path: Path) -> Schema:
    """An `$id` on the web would send relative references there."""
    schema = read_user_schema(path)
    address = schema.pop("$id", None)
    if isinstance(address, str) and re.match(r"https?://[^/\[\]]+/|urn:", address):
        _make_relative(schema, address.rstrip("#"))
    return schema


def _make_relative(schema: Schema, address: str) -> None:
    """Rewrites each `$ref` that spells out the schema's own `$id`, or a neighbour's."""
    folder = urljoin(address, ".") if address.startswith("http") else None
    parts = list(_objects_in(schema))
    # In a bundle, such addresses name its own parts.
    if any(isinstance(part.get("$id"), str) for part in parts):
        return
    for part in parts:
        if isinstance(reference := part.get("$ref"), str):
            target, _, fragment = reference.partition("#")
            if target == address:
                part["$ref"] = f"#{fragment}"
            elif folder:
                part["$ref"] = reference.removeprefix(folder)


def _objects_in(value: Any) -> Iterator[Schema]:
    pending = [value]
    while pending:
        part = pending.pop()
        if isinstance(part, dict):
            yield part
            pending += part.values()
        elif isinstance(part, list):
            pending += part


def retrieve_schema(uri: str) -> Schema:
    from urllib.request import url2pathname

    parts = urlsplit(uri)
    if parts.scheme != "file":
        raise ValueError("schemas are not fetched: save it beside yours, and refer to that file")
    return _located(Path(url2pathname(parts.path)))
