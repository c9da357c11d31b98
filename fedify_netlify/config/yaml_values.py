"""Makes plain values of YAML nodes. The schema says whether `no` or `010` is text.

Nothing is judged here: what fits no type stays as it was written, for the validator to refuse.
"""

import math
import re
from typing import Any, NamedTuple

from yaml import Node, ScalarNode, SequenceNode

from fedify_netlify.config.yaml_nodes import Place, is_null, members_of, place_of
from fedify_netlify.payloads.json_schemas import Schema
from fedify_netlify.text.hints import KeyPath

_KINDS = {dict: "object", list: "array", bool: "boolean", int: "integer", float: "number"}
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "y"), True) | dict.fromkeys(
    ("false", "no", "off", "n"), False
)
_INTEGER = re.compile(r"([-+]?[0-9](?:_?[0-9]){0,17})(?:\.0*)?")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


class ValueOrigin(NamedTuple):
    """Where a value stands. `schema` is the alternative that it was meant to fit, or empty."""

    place: Place
    node: Node
    alternatives: list[Schema]
    schema: Schema
    # What a mapping's `type` could name.
    tags: list[str]


class YamlValues:
    def __init__(self, node: Node, schema: Schema) -> None:
        self.origins: dict[KeyPath, ValueOrigin] = {}
        self._definitions = schema.get("$defs", {})
        self.root = self._value(node, schema, (), place_of(node))

    def alternatives(self, schema: Schema | bool) -> list[Schema]:
        if not isinstance(schema, dict):
            return []
        if "$ref" in schema:
            return self.alternatives(self._definitions[schema["$ref"].removeprefix("#/$defs/")])
        union = [] if "properties" in schema else schema.get("oneOf") or schema.get("anyOf", [])
        return [leaf for branch in union for leaf in self.alternatives(branch)] or [schema]

    def _value(self, node: Node, schema: Schema | bool, path: KeyPath, key: Place) -> Any:
        alternatives = self.alternatives(schema)
        value = _outline(node, {kind for other in alternatives for kind in kinds_of(other)})
        fitting = [other for other in alternatives if _is_of_kind(value, other)]
        tags = [tag for other in fitting if (tag := tag_of(other))]
        meant = _meant(node, fitting, tagged=len(tags) == len(fitting) > 1)
        place = place_of(node) if isinstance(node, ScalarNode) and not is_null(node) else key
        self.origins[path] = ValueOrigin(place, node, alternatives, meant, tags)
        if isinstance(node, SequenceNode):
            of_item = meant.get("items", {})
            for index, item in enumerate(node.value):
                value.append(self._value(item, of_item, (*path, index), place_of(item)))
        for name, (at, member) in members_of(node).items():
            if (of_member := _member_schema(meant, name)) is not None:
                value[name] = self._value(member, of_member, (*path, name), at)
        return value


def kinds_of(schema: Schema) -> list[str]:
    if kinds := schema.get("type"):
        return [kinds] if isinstance(kinds, str) else kinds
    options = [schema["const"]] if "const" in schema else schema.get("enum", [])
    return [_kind(option) for option in options] or [*_KINDS.values(), "string", "null"]


def tag_of(schema: Schema) -> str | None:
    tag: str | None = schema.get("properties", {}).get("type", {}).get("const")
    return tag


def _kind(value: object) -> str:
    return "null" if value is None else _KINDS.get(type(value), "string")


def _is_of_kind(value: object, schema: Schema) -> bool:
    return _kind(value) in kinds_of(schema) or (type(value) is int and "number" in kinds_of(schema))


def _outline(node: Node, kinds: set[str]) -> Any:
    """A scalar's value, or a container that is still empty."""
    if not isinstance(node, ScalarNode):
        return [] if isinstance(node, SequenceNode) else {}
    if is_null(node):
        if "null" in kinds:
            return None
        return {} if "object" in kinds else [] if "array" in kinds else None
    text, lowered, may_be_text = node.value, node.value.lower(), "string" in kinds
    if may_be_text and node.style:
        return text
    if "boolean" in kinds and lowered in (("true", "false") if may_be_text else _BOOLEANS):
        return _BOOLEANS[lowered]
    if kinds & {"integer", "number"} and (integer := _INTEGER.fullmatch(text)):
        return int(integer[1])
    if "number" in kinds and _NUMBER.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return text


def _meant(node: Node, fitting: list[Schema], *, tagged: bool) -> Schema:
    """The alternative that `type` names, or else the one that knows most of the keys."""
    keys = members_of(node)
    if tagged and "type" in keys:
        fitting = [s for s in fitting if tag_of(s) == keys["type"][1].value]
    elif tagged:
        fitting = [s for s in fitting if "type" not in s.get("required", ())]
    return max(fitting, key=lambda s: len(keys.keys() & s.get("properties", ())), default={})


def _member_schema(schema: Schema, name: str) -> Any:
    """None for a key that is only a place for anchors."""
    if name in schema.get("properties", ()):
        return schema["properties"][name]
    for pattern, member in schema.get("patternProperties", {}).items():
        if re.search(pattern, name):
            return member if member.keys() - {"description"} else None
    return schema.get("additionalProperties", {})
