"""Says why a value fails a JSON Schema. It quotes the schema, and never the value."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from fedify_netlify.text.hints import Flaw, KeyPath, letters, quoted
from fedify_netlify.text.printing import SURROGATE

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError, Validator

# One wrong item type can be wrong thousands of times.
_MOST_FLAWS = 10
_JSON_TYPES = {
    dict: "an object",
    list: "an array",
    str: "a string",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    type(None): "null",
}
_CAUSES = {
    "const": "must be {expected_value}",
    "enum": "must be one of {options}",
    "exclusiveMaximum": "must be less than {limit}",
    "exclusiveMinimum": "must be more than {limit}",
    "falseSchema": "is not allowed",
    "format": "must have the format {format}",
    "maxItems": "must have at most {limit} items",
    "maxLength": "must have at most {limit} characters",
    "maxProperties": "must have at most {limit} members",
    "maximum": "must be at most {limit}",
    "minItems": "must have at least {limit} items",
    "minLength": "must have at least {limit} characters",
    "minProperties": "must have at least {limit} members",
    "minimum": "must be at least {limit}",
    "multipleOf": "must be a multiple of {multiple_of}",
    "pattern": "must match {pattern}",
    "uniqueItems": "must not repeat an item",
}


def schema_flaws(validator: "Validator", value: Any) -> list[Flaw]:
    try:
        return [] if validator.is_valid(value) else _flaws(validator, value)
    except ValueError:
        # JavaScript's strings may hold half a surrogate pair, and the validator's cannot.
        try:
            whole = SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False))
            return _flaws(validator, json.loads(whole))
        except (ValueError, RecursionError):
            return [((), "nests too deeply to be checked")]


def _flaws(validator: "Validator", value: Any) -> list[Flaw]:
    found = (flaw for error in validator.iter_errors(value) for flaw in _explained(error))
    first_causes: dict[KeyPath, str] = {}
    for path, cause in islice(found, _MOST_FLAWS):
        first_causes.setdefault(path, cause)
    return list(first_causes.items())


def _explained(error: "ValidationError") -> Iterator[Flaw]:
    path, keyword = tuple(error.instance_path), error.kind.name
    details: dict[str, Any] = error.kind.as_dict()
    if keyword in ("oneOf", "anyOf"):
        yield from _union(path, details["context"])
    elif keyword == "required":
        yield (*path, details["property"]), _missing(details["property"], error.instance)
    elif keyword in ("additionalProperties", "unevaluatedProperties"):
        yield from (((*path, name), "is not allowed") for name in details["unexpected"])
    else:
        yield path, keyword_cause(error)


def keyword_cause(error: "ValidationError") -> str:
    """For a keyword that judges a value as a whole."""
    keyword = error.kind.name
    details: dict[str, Any] = error.kind.as_dict()
    if keyword == "type":
        found = _JSON_TYPES.get(type(error.instance), "something else")
        return f"must be {' or '.join(map(_with_article, details['types']))}, not {found}"
    if keyword not in _CAUSES:
        return f"fails the schema's `{keyword}`"
    shown = {name: _schema_text(name, detail) for name, detail in details.items()}
    return _CAUSES[keyword].format(**shown).replace(" 1 characters", " 1 character")


def _union(path: KeyPath, branches: list[list["ValidationError"]]) -> Iterator[Flaw]:
    """Explains the branch that was meant: the one whose type and constant members fit."""
    if not all(branches):
        yield path, "fits more than one of the schema's alternatives"
        return
    meant = [errors for errors in branches if not _tags(path, errors)]
    tags = [tag for errors in branches for tag in _tags(path, errors)]
    if len(meant) == 1 or (meant and not _missed_by_all(meant)):
        yield from (flaw for error in min(meant, key=len) for flaw in _explained(error))
    elif meant:
        yield from _missed_by_all(meant)
    elif all(tag.kind.name == "type" for tag in tags):
        kinds = dict.fromkeys(kind for tag in tags for kind in tag.kind.as_dict()["types"])
        yield path, f"must be {' or '.join(map(_with_article, kinds))}"
    else:
        constants = [tag for tag in tags if tag.kind.name == "const"]
        where = constants[0].instance_path
        options = [
            t.kind.as_dict()["expected_value"] for t in constants if t.instance_path == where
        ]
        yield tuple(where), f"must be one of {_schema_text('options', options)}"


def _tags(path: KeyPath, errors: list["ValidationError"]) -> list["ValidationError"]:
    """The errors that rule a branch out."""
    return [
        error
        for error in errors
        if (error.kind.name == "type" and len(error.instance_path) == len(path))
        or (error.kind.name == "const" and _is_tag(path, error))
    ]


def _is_tag(path: KeyPath, error: "ValidationError") -> bool:
    """A member that can only be true is a flag, and tells no branches apart."""
    depth = len(error.instance_path) - len(path)
    return depth == 0 or (
        depth == 1 and not isinstance(error.kind.as_dict()["expected_value"], bool)
    )


def _missed_by_all(branches: list[list["ValidationError"]]) -> list[Flaw]:
    first, *others = [[m for error in errors for m in _explained(error)] for errors in branches]
    return [flaw for flaw in first if all(flaw in other for other in others)]


def _missing(name: str, instance: Any) -> str:
    spelled = [other for other in instance if letters(other) == letters(name)]
    return f"is missing: rename {quoted(spelled[0])}" if spelled else "is missing"


def _with_article(kind: str) -> str:
    return kind if kind == "null" else f"{'an' if kind[0] in 'aeiou' else 'a'} {kind}"


def _schema_text(name: str, detail: Any) -> str:
    if name == "options":
        return ", ".join(json.dumps(option) for option in detail)
    return json.dumps(detail) if name == "expected_value" else str(detail)
