"""A task's JSON Schema as a TypeScript type. What a type cannot say is left to the consumer."""

from collections.abc import Iterable, Iterator
from typing import Any

from fedify_netlify.backend_api.typescript import literal, member_name
from fedify_netlify.payloads.json_schemas import Schema

_PLAIN = {"string": "string", "integer": "number", "number": "number", "boolean": "boolean"}
_IMPLIED = {"properties": "object", "required": "object", "items": "array", "prefixItems": "array"}
_ROOM = 60


def declarations(name: str, bundled: Schema) -> Iterator[str]:
    """The type `name`, and one for each schema that it refers to."""
    parts = bundled["$defs"]
    names = {f"#/$defs/{part}": f"{name}_{part}" for part in parts} | {"#": name}
    for pointer, schema in (("#", bundled), *((f"#/$defs/{p}", s) for p, s in parts.items())):
        yield f"export type {names[pointer]} = {_Writer(names).type_of(schema, '')};".replace(
            " \n", "\n"
        )


class _Writer:
    def __init__(self, names: dict[str, str]) -> None:
        self._names = names

    def type_of(self, schema: Any, indent: str) -> str:
        if isinstance(schema, bool):
            return "unknown" if schema else "never"
        if "const" in schema or "enum" in schema:
            values = [schema["const"]] if "const" in schema else schema["enum"]
            return _union(map(literal, values), indent)
        parts = [self._names[schema["$ref"]]] if "$ref" in schema else []
        implied = [kind for keyword, kind in _IMPLIED.items() if keyword in schema]
        kinds = schema.get("type", implied)
        # Members that other branches declare are no strangers.
        is_alone = not schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "if", "dependentSchemas"}
        if kinds:
            listed = [kinds] if isinstance(kinds, str) else kinds
            parts.append(_union((self._kind(k, schema, indent, is_alone) for k in listed), indent))
        parts += [self.type_of(part, indent) for part in schema.get("allOf", ())]
        for keyword in ("anyOf", "oneOf"):
            if keyword in schema:
                parts.append(_union((self.type_of(b, indent) for b in schema[keyword]), indent))
        if len(parts) > 1:
            return " & ".join(f"({part})" for part in parts)
        return parts[0] if parts else "unknown"

    def _kind(self, kind: str, schema: Schema, indent: str, is_alone: bool) -> str:
        if kind == "object":
            return self._object(schema, indent, is_alone)
        if kind == "array":
            return self._array(schema, indent)
        if kind == "string" and schema.get("format") == "date-time":
            return "string | Date"
        return _PLAIN.get(kind, "null")

    def _array(self, schema: Schema, indent: str) -> str:
        first, rest = schema.get("prefixItems", []), schema.get("items", True)
        if isinstance(rest, list):
            first, rest = rest, schema.get("additionalItems", True)
        others = f"({self.type_of(rest, indent)})[]"
        if not first:
            return f"readonly {others}"
        needed = schema.get("minItems", 0)
        items = [f"({self.type_of(s, indent)}){'?' * (i >= needed)}" for i, s in enumerate(first)]
        return f"readonly [{', '.join([*items, *[f'...{others}'] * (rest is not False)])}]"

    def _object(self, schema: Schema, indent: str, is_alone: bool) -> str:
        inner, required = indent + "  ", schema.get("required", [])
        known = dict.fromkeys(required, True) | schema.get("properties", {})
        lines = [
            f"{member_name(name)}{'?' * (name not in required)}: {self.type_of(member, inner)}"
            for name, member in known.items()
        ]
        # Unless the schema asks for other members, a stray one is more likely a misspelling.
        others = schema.get("additionalProperties", is_alone and not known)
        if "patternProperties" in schema or "if" in schema or (others is not False and known):
            lines.append("[name: string]: unknown")
        elif others is not False or (is_alone and not known):
            lines.append(f"[name: string]: {self.type_of(others, inner)}")
        body = "".join(f"{inner}{line};\n" for line in lines)
        return f"{{\n{body}{indent}}}" if lines else "object"


def _union(types: Iterable[str], indent: str) -> str:
    distinct = list(dict.fromkeys(types))
    line = " | ".join(distinct) or "never"
    if len(distinct) < 2 or max(map(len, line.splitlines())) <= _ROOM:
        return line
    return "".join(f"\n{indent}  | {kind}" for kind in distinct)
