"""Reads YAML nodes as config.schema.json says, noting each mistake and where each value stands.

It knows only the keywords that this one schema uses, which keeps `load()` quick.
"""

import math
import re
from collections.abc import Iterator
from typing import Any

from fedify_netlify.config.yaml_nodes import Items, Members, Node, Place, Scalar
from fedify_netlify.core.durations import parse_duration
from fedify_netlify.core.hints import KeyPath, nearest, quoted, suggestion
from fedify_netlify.core.json_schemas import Schema

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "y"), True) | dict.fromkeys(
    ("false", "no", "off", "n"), False
)
_INTEGER = re.compile(r"([-+]?[0-9](?:_?[0-9]){0,17})(?:\.0*)?")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_SECRET_NAME = re.compile(r"token|secret|password|api.?key", re.IGNORECASE)
_KINDS = {
    "object": "a mapping (`key: value` lines)",
    "array": "a list, such as [a, b]",
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
}


class _MistakeError(Exception):
    pass


class ShapeReader:
    def __init__(self, schema: Schema) -> None:
        self.places: dict[KeyPath, Place] = {}
        self.mistakes: list[tuple[Place, KeyPath, str]] = []
        self._schema = schema

    def read(self, node: Node) -> Any:
        """The plain value. It is incomplete if there are `mistakes`."""
        return self._value(node, self._schema, (), node.place, None)

    def _value(
        self, node: Node, schema: Schema, path: KeyPath, key: Place, parent: Schema | None
    ) -> Any:
        schema = self._resolved(schema)
        empty = isinstance(node, Scalar) and node.is_null
        self.places[path] = node.place if isinstance(node, Scalar) and not empty else key
        branches = [
            self._resolved(branch) for branch in self._resolved(schema).get("oneOf", [schema])
        ]
        by_kind = {branch["type"]: branch for branch in branches}
        if empty and by_kind.keys() & {"object", "array"}:
            node = Members(key, {}) if "object" in by_kind else Items(key, [])
        try:
            if isinstance(node, Members) and "object" in by_kind:
                objects = [branch for branch in branches if branch["type"] == "object"]
                return self._object(node, objects, path, parent)
            if isinstance(node, Items) and "array" in by_kind:
                if len(node.items) < by_kind["array"].get("minItems", 0):
                    raise _MistakeError("the list is empty: add an item, or remove the key")
                return [
                    self._value(item, by_kind["array"]["items"], (*path, index), item.place, None)
                    for index, item in enumerate(node.items)
                ]
            if empty:
                raise _MistakeError("it has no value: give one, or remove the key")
            if isinstance(node, Scalar) and (kinds := by_kind.keys() - {"object", "array"}):
                return _scalar(node.text, by_kind[kinds.pop()])
            raise _MistakeError(f"expected {' or '.join(_KINDS[kind] for kind in by_kind)}")
        except _MistakeError as mistake:
            self.mistakes.append((self.places[path], path, str(mistake)))
            return None

    def _object(
        self, node: Members, branches: list[Schema], path: KeyPath, parent: Schema | None
    ) -> dict[str, Any] | None:
        schema = self._branch(node, branches, path)
        if schema is None:
            return None
        known = schema.get("properties", {})
        others = schema.get("additionalProperties")
        value: dict[str, Any] = {}
        meant: set[str | None] = set()
        for name, (place, member) in node.members.items():
            if any(re.search(pattern, name) for pattern in schema.get("patternProperties", ())):
                continue
            if name not in known and not others:
                meant.add(nearest(name, known))
                advice = self._advice(name, schema, branches, parent)
                self.mistakes.append((place, path, f"unknown key {quoted(name)}: {advice}"))
            elif unfit := _pattern_mistake(name, schema.get("propertyNames", {})):
                self.mistakes.append((place, path, f"the name {unfit}"))
            else:
                value[name] = self._value(
                    member, known.get(name, others), (*path, name), place, schema
                )
        for name in schema.get("required", ()):
            if name not in node.members and name not in meant:
                about = known[name].get("description", "")
                self.mistakes.append((self.places[path], path, f"{name!r} is missing. {about}"))
        return value

    def _branch(self, node: Members, branches: list[Schema], path: KeyPath) -> Schema | None:
        """The alternative that `type` names."""
        if len(branches) == 1:
            return branches[0]
        by_type = {_type_of(branch): branch for branch in branches}
        if "type" in node.members:
            key, given = node.members["type"]
            choice = {"type": "string", "enum": list(by_type)}
            return by_type.get(self._value(given, choice, (*path, "type"), key, None))
        for branch in branches:
            if "type" not in branch.get("required", ()):
                return branch
        for name, (place, _) in node.members.items():
            if nearest(name, ["type"]):
                message = f"unknown key {quoted(name)}: did you mean 'type'?"
                self.mistakes.append((place, path, message))
                return None
        raise _MistakeError(f"'type' is missing: give one of {', '.join(by_type)}")

    def _advice(
        self, name: str, schema: Schema, branches: list[Schema], parent: Schema | None
    ) -> str:
        known = schema["properties"]
        if _SECRET_NAME.search(name):
            return "secrets come only from the environment, never from this file"
        if re.fullmatch(r"\w+:\S.*", name):
            return "put a space after the colon"
        if name.startswith("\xa0"):
            return "no-break spaces indent this line: use ordinary ones"
        if owners := [_type_of(branch) for branch in branches if name in branch["properties"]]:
            return f"it goes with `type: {'` or `type: '.join(owners)}`"
        if parent and name in parent.get("properties", ()):
            return "it belongs one level up: check the indentation"
        nested = dict(self._nested_keys(known))
        if homes := [home for home, (_, key) in nested.items() if key == name]:
            return f"did you mean {' or '.join(map(repr, homes))}? Check the indentation"
        words = set(re.findall(r"[a-z]+", re.sub(r"(?=[A-Z])", " ", name).lower()))
        for home, keys in nested.items():
            if words == set(keys):
                return f"did you mean {home!r}?"
        return suggestion(name, known)

    def _nested_keys(self, known: Schema) -> Iterator[tuple[str, tuple[str, str]]]:
        for section, schema in known.items():
            for branch in self._resolved(schema).get("oneOf", [schema]):
                for key in self._resolved(branch).get("properties", ()):
                    yield f"{section}.{key}", (section, key)

    def _resolved(self, schema: Schema) -> Schema:
        if "$ref" not in schema:
            return schema
        target: Schema = self._schema["$defs"][schema["$ref"].removeprefix("#/$defs/")]
        return target


def _type_of(branch: Schema) -> str:
    return str(branch["properties"]["type"]["const"])


def _scalar(text: str, schema: Schema) -> Any:
    value = _converted(text, schema["type"])
    if value is None:
        raise _MistakeError(f"expected {_KINDS[schema['type']]}, not {quoted(text)}")
    if "const" in schema and value != schema["const"]:
        raise _MistakeError(f"it must be {schema['const']}, not {quoted(text)}")
    if "enum" in schema and value not in schema["enum"]:
        raise _MistakeError(f"unknown value {quoted(text)}: {suggestion(text, schema['enum'])}")
    if isinstance(value, str):
        _check_text(value, schema)
    elif value < schema.get("minimum", value):
        raise _MistakeError(f"it must be at least {schema['minimum']}, not {text}")
    elif value > schema.get("maximum", value):
        raise _MistakeError(f"it must be at most {schema['maximum']}, not {text}")
    return value


def _converted(text: str, kind: str) -> Any:
    if kind == "string":
        return text
    if kind == "boolean":
        return _BOOLEANS.get(text.lower())
    if integer := _INTEGER.fullmatch(text):
        return int(integer[1])
    if kind == "number" and _NUMBER.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return None


def _check_text(text: str, schema: Schema) -> None:
    if len(text) < schema.get("minLength", 0):
        raise _MistakeError("it must not be empty")
    if len(text) > schema.get("maxLength", len(text)):
        raise _MistakeError(f"it must be at most {schema['maxLength']} characters long")
    if unfit := _pattern_mistake(text, schema):
        raise _MistakeError(unfit)
    if schema.get("format") == "duration-text":
        if quoted(text) != repr(text):
            raise _MistakeError("expected a duration, such as 5s, 2 minutes, 1h30m or PT5S")
        try:
            parse_duration(text)
        except ValueError as error:
            raise _MistakeError(str(error)) from None


def _pattern_mistake(text: str, schema: Schema) -> str | None:
    # Python's `$` also matches before a last line feed, which JSON Schema's does not.
    if "pattern" not in schema or re.search(re.sub(r"\$$", r"\\Z", schema["pattern"]), text):
        return None
    example = schema["examples"][0]
    return f"{quoted(text)} has the wrong form: write it like {example} ({schema['pattern']})"
