"""The YAML's reference page, from its JSON Schema."""

import re
from pathlib import Path
from typing import Any

from fedify_netlify.codegen.models import read_schema

_Schema = dict[str, Any]

_OPENING = """\
<!-- Written by `fedify-netlify generate` from schemas/config.schema.json. Do not edit. -->
# YAML reference

Every key of `fedify-netlify.yaml`. [Configuration](configuration.md) explains how to use them.
A duration is written like `5s`, `2 minutes`, `1h30m` or `PT5S`. Top-level keys that start with
`x-` are ignored, and can hold anchors.
"""
_KINDS = {"string": "text", "integer": "whole number", "number": "number", "boolean": "boolean"}


def render_reference(path: Path) -> str:
    page = _Page(read_schema(path))
    return "\n".join([_OPENING, *page.sections.values()])


class _Page:
    """One section for each kind of mapping, named for the first place where it can stand."""

    def __init__(self, schema: _Schema) -> None:
        self.sections: dict[str, str] = {}
        self._definitions = schema["$defs"]
        self._headings: dict[str, str] = {}
        self._add_section("Top level", schema, "", "")

    def _add_section(self, heading: str, schema: _Schema, path: str, kind: str) -> None:
        # Reserves its place ahead of the sections that its keys lead to.
        self.sections[heading] = ""
        lines = [f"## {heading}", "", schema["description"], ""]
        lines += ["| Key | Value | Default | Meaning |", "|---|---|---|---|"]
        for key, member in schema["properties"].items():
            value = self._value(member, f"{path}.{key}".lstrip("."), kind)
            default = _code(member["default"]) if "default" in member else ""
            if key in schema.get("required", ()):
                default = "required"
            meaning = member.get("description") or self._target(member).get("description", "")
            meaning = re.sub(r"\b[A-Z]+(?:_[A-Z]+)+\b", r"`\g<0>`", meaning)
            lines.append(f"| `{key}` | {value} | {default} | {meaning} |")
        self.sections[heading] = "\n".join(lines) + "\n"

    def _value(self, schema: _Schema, path: str, kind: str) -> str:
        if "oneOf" in self._target(schema):
            schema = self._target(schema)
        if "$ref" in schema:
            return self._link(schema, path, kind)
        if "oneOf" in schema:
            return " or ".join(self._value(branch, path, kind) for branch in schema["oneOf"])
        if "const" in schema or "enum" in schema:
            return ", ".join(map(_code, schema.get("enum") or [schema["const"]]))
        if schema["type"] == "array":
            return f"list of {self._value(schema['items'], f'{path}[]', kind)}"
        if schema["type"] == "object":
            return f"by name: {self._value(schema['additionalProperties'], f'{path}.NAME', kind)}"
        text = "duration" if schema.get("format") == "duration-text" else _KINDS[schema["type"]]
        if "minimum" in schema:
            text += f" from {schema['minimum']}"
        if "maximum" in schema:
            text += f" to {schema['maximum']}"
        return f"{text} like {_code(schema['examples'][0])}" if "examples" in schema else text

    def _link(self, reference: _Schema, path: str, outer_kind: str) -> str:
        schema = self._target(reference)
        own_kind = schema["properties"].get("type", {}).get("const", "")
        if reference["$ref"] not in self._headings:
            heading = f"{path} ({own_kind})" if own_kind else path
            if heading in self.sections:
                heading = f"{path} (on {outer_kind})"
            self._headings[reference["$ref"]] = heading
            self._add_section(heading, schema, path, own_kind or outer_kind)
        anchor = re.sub(r"[^\w -]", "", self._headings[reference["$ref"]]).lower().replace(" ", "-")
        return f"[{own_kind or 'mapping'}](#{anchor})"

    def _target(self, schema: _Schema) -> _Schema:
        target: _Schema = self._definitions.get(schema.get("$ref", "").rpartition("/")[2], {})
        return target


def _code(value: object) -> str:
    if isinstance(value, list):
        return f"`[{', '.join(value)}]`"
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"
