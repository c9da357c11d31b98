"""Writes values as TypeScript, so that text from the YAML stays text."""

import json
import re
from collections.abc import Mapping
from importlib.resources import files
from string import Template
from typing import Any

from fedify_netlify.core.runtime import split_template

MARK = "Written by `fedify-netlify export`. Edit the YAML, not this file."
# An unset one throws: left empty, it could turn the rest into another host's address.
DEPLOY_FUNCTIONS = """\
// Any deploy can be published, and then serves production, whatever it was built as.
export function deployContext(): string | undefined {
  const deploy = (globalThis as any).Netlify?.context?.deploy;
  return (deploy?.published && "production") || deploy?.context || process.env.CONTEXT || undefined;
}

export function isPreview(): boolean {
  return !["production", "dev", undefined].includes(deployContext());
}"""
VARIABLE_FUNCTION = """\
function variable(name: string, otherwise?: string): string {
  const value = process.env[name]?.trim() || otherwise;
  if (value === undefined) throw new Error(`Set ${name} for this site.`);
  return value;
}"""

_IDENTIFIER = re.compile(r"(?!__proto__)[A-Za-z_]\w*", re.ASCII)


class _Template(Template):
    # TypeScript has its own use for "$".
    delimiter = "@@"


def render(package: str, template: str, /, **parts: object) -> str:
    """Fills in a file of its templates/. The parts are code: pass text through `literal`."""
    source = files(package).joinpath("templates", template).read_text("utf-8")
    return _Template(source).substitute(parts)


def literal(value: object) -> str:
    return json.dumps(value)


def members(sources: Mapping[str, str], indent: str = "  ") -> str:
    """The lines of an object whose values are source code."""
    return "\n".join(f"{indent}{member_name(name)}: {source}," for name, source in sources.items())


def member_name(name: str) -> str:
    return name if _IDENTIFIER.fullmatch(name) else literal(name)


def object_type(schema: Mapping[str, Any]) -> str:
    """The type of a schema's object, whose members are plain values."""
    lines = []
    for name, member in schema["properties"].items():
        kind = " | ".join(map(literal, member.get("enum", ()))) or member["type"]
        optional = "" if name in schema["required"] else "?"
        lines.append(f"  {name}{optional}: {kind.replace('integer', 'number')};\n")
    return f"{{\n{''.join(lines)}}}"


def address_expression(template: str) -> str:
    """Calls VARIABLE_FUNCTION for each `${NAME}`, so no value is ever exported."""
    return " + ".join(
        literal(part)
        if isinstance(part, str)
        else f"variable({', '.join(literal(text) for text in part if text is not None)})"
        for part in split_template(template)
    )
