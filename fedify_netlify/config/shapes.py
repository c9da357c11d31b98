"""Checks YAML against config.schema.json, and words what the validator finds."""

import re
from collections.abc import Iterator

import jsonschema_rs
from jsonschema_rs import ValidationError
from yaml import ScalarNode

from fedify_netlify.config.yaml_nodes import Place, is_null, members_of, place_of
from fedify_netlify.config.yaml_values import ValueOrigin, YamlValues, kinds_of, tag_of
from fedify_netlify.core.durations import parse_duration
from fedify_netlify.payloads.json_schemas import Schema
from fedify_netlify.payloads.problems import keyword_cause
from fedify_netlify.text.hints import KeyPath, nearest, quoted, suggestion

PlacedFlaw = tuple[Place, KeyPath, str]

# The schema's own `format`.
_DURATION = "duration-text"
_SECRET_NAME = re.compile(r"token|secret|password|api.?key", re.IGNORECASE)
_KINDS = {
    "object": "a mapping (`key: value` lines)",
    "array": "a list, such as [a, b]",
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "null": "nothing",
}


def shape_flaws(values: YamlValues, validator: jsonschema_rs.Validator) -> Iterator[PlacedFlaw]:
    for error in validator.iter_errors(values.root):
        yield from _explained(error, values)


def validator_of(schema: Schema) -> jsonschema_rs.Validator:
    formats = {_DURATION: lambda text: not _duration_flaw(text)}
    return jsonschema_rs.validator_for(schema, formats=formats, validate_formats=True)


def _duration_flaw(text: str) -> str | None:
    # The parser's own message would quote it, though it is long or may hold a secret.
    if quoted(text) != repr(text):
        return "expected a duration, such as 5s, 2 minutes, 1h30m or PT5S"
    try:
        parse_duration(text)
    except ValueError as error:
        return str(error)
    return None


def _explained(error: ValidationError, values: YamlValues) -> Iterator[PlacedFlaw]:
    path, keyword, details = tuple(error.instance_path), error.kind.name, error.kind.as_dict()
    origin = values.origins[path]
    keys = members_of(origin.node)
    known = origin.schema.get("properties", {})
    branches = list(_branch_errors(error))
    if len(branches) == len(origin.alternatives) and all(branches) and origin.schema:
        for cause in branches[origin.alternatives.index(origin.schema)]:
            yield from _explained(cause, values)
    elif branches and origin.tags and not origin.schema:
        yield _without_tag(path, origin)
    elif keyword == "additionalProperties":
        for name in details["unexpected"]:
            yield keys[name][0], path, f"unknown key {quoted(name)}: {_advice(name, path, values)}"
    elif keyword == "propertyNames":
        name = details["error"].instance
        unfit = _cause(details["error"], name, origin.schema.get("propertyNames", {}))
        yield keys[name][0], path, f"the name {unfit.removeprefix('it ')}"
    elif keyword == "required":
        name = details["property"]
        if all(nearest(key, known) != name for key in keys if key not in known):
            about = known.get(name, {}).get("description", "")
            yield origin.place, path, f"{name!r} is missing. {about}"
    elif error.instance is None:
        yield origin.place, path, "it has no value: give one, or remove the key"
    else:
        text = origin.node.value if isinstance(origin.node, ScalarNode) else None
        if origin.schema or not origin.alternatives:
            yield origin.place, path, _cause(error, text, origin.schema)
        else:
            kinds = dict.fromkeys(k for other in origin.alternatives for k in kinds_of(other))
            given = "" if text is None or kinds.keys() <= {"object", "array"} else quoted(text)
            expected = f"expected {' or '.join(_KINDS[kind] for kind in kinds)}"
            yield origin.place, path, f"{expected}, not {given}" if given else expected


def _branch_errors(error: ValidationError) -> Iterator[list[ValidationError]]:
    """For each alternative of a union, as `ValueOrigin.alternatives` lists them."""
    for errors in error.kind.as_dict().get("context", ()):
        nested = len(errors) == 1 and errors[0].instance_path == error.instance_path
        yield from (nested and list(_branch_errors(errors[0]))) or [errors]


def _cause(error: ValidationError, text: str | None, schema: Schema) -> str:
    keyword, details = error.kind.name, error.kind.as_dict()
    if text is None:
        empty = keyword == "minItems" and not error.instance
        return "the list is empty: add an item, or remove the key" if empty else _plain(error)
    if keyword == "enum":
        options = [str(option) for option in details["options"]]
        return f"unknown value {quoted(text)}: {suggestion(text, options)}"
    if not text and schema.get("minLength"):
        return "it must not be empty"
    if keyword == "format" and details["format"] == _DURATION:
        return str(_duration_flaw(text))
    if keyword in ("pattern", "format") and "examples" in schema:
        form = f"{schema['examples'][0]} ({schema.get(keyword, details[keyword])})"
        return f"{quoted(text)} has the wrong form: write it like {form}"
    return _plain(error) + ("" if isinstance(error.instance, str) else f", not {text}")


def _plain(error: ValidationError) -> str:
    return f"it {keyword_cause(error)}"


def _without_tag(path: KeyPath, origin: ValueOrigin) -> PlacedFlaw:
    """For a mapping whose `type` names none of the alternatives."""
    keys = members_of(origin.node)
    choice = f"give one of {', '.join(origin.tags)}"
    if "type" in keys:
        place, given = keys["type"]
        if isinstance(given, ScalarNode) and not is_null(given):
            cause = f"unknown value {quoted(given.value)}: {suggestion(given.value, origin.tags)}"
            return place_of(given), (*path, "type"), cause
        return (
            place,
            (*path, "type"),
            f"it has no value: {choice}" if isinstance(given, ScalarNode) else choice,
        )
    for name, (place, _) in keys.items():
        if nearest(name, ["type"]):
            return place, path, f"unknown key {quoted(name)}: did you mean 'type'?"
    return origin.place, path, f"'type' is missing: {choice}"


def _advice(name: str, path: KeyPath, values: YamlValues) -> str:
    origin = values.origins[path]
    known = origin.schema.get("properties", {})
    if _SECRET_NAME.search(name):
        return "secrets come only from the environment, never from this file"
    if re.fullmatch(r"\w+:\S.*", name):
        return "put a space after the colon"
    if name.startswith("\xa0"):
        return "no-break spaces indent this line: use ordinary ones"
    having = [other for other in origin.alternatives if name in other.get("properties", ())]
    if owners := [tag for other in having if (tag := tag_of(other))]:
        return f"it goes with `type: {'` or `type: '.join(owners)}`"
    if path and name in values.origins[path[:-1]].schema.get("properties", ()):
        return "it belongs one level up: check the indentation"
    nested = {
        f"{section}.{key}": (section, key)
        for section, schema in known.items()
        for alternative in values.alternatives(schema)
        for key in alternative.get("properties", ())
    }
    if homes := [home for home, (_, key) in nested.items() if key == name]:
        return f"did you mean {' or '.join(map(repr, homes))}? Check the indentation"
    words = set(re.findall(r"[a-z]+", re.sub(r"(?=[A-Z])", " ", name).lower()))
    if homes := [home for home, keys in nested.items() if words == set(keys)]:
        return f"did you mean {homes[0]!r}?"
    return suggestion(name, known)
