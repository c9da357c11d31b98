"""OpenAPI to a typed client: one method an operation, over a `send` that the caller gives.

It knows the small part of OpenAPI that our files use, and fails on the rest rather than ignore it.
"""

import keyword
import re
from pathlib import Path
from typing import Any

from fedify_netlify.codegen.models import read_schema
from fedify_netlify.errors import FedifyNetlifyError

_METHODS = {"get", "head", "put", "post", "patch", "delete"}
_SCALARS = {"string": "str", "integer": "int", "boolean": "bool"}
_JSON = "application/json"

_Node = dict[str, Any]


def render_client(path: Path) -> str:
    try:
        return _ClientWriter(path).module()
    except KeyError as error:
        raise FedifyNetlifyError(f"{path}: a required member is missing: {error}") from None


def _identifier(name: str) -> str:
    snake = re.sub(r"\W", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name)).lower()
    return f"{snake}_" if keyword.iskeyword(snake) else snake


class _ClientWriter:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._imports: set[str] = set()

    def module(self) -> str:
        document = read_schema(self._path)
        methods = []
        for route, item in document["paths"].items():
            self._only(item, _METHODS | {"parameters"}, route)
            methods += [
                self._method(route, verb, operation, item.get("parameters", []))
                for verb, operation in item.items()
                if verb in _METHODS
            ]
        body = "\n".join(methods)
        helpers = [name for name in ("present", "segment") if f"{name}(" in body]
        names = ", ".join(["HttpCall", "Reply", "Send", *helpers])
        imports = [f"from fedify_netlify.generated.calls import {names}", *sorted(self._imports)]
        info = document["info"]
        return (
            "\n".join(imports)
            + f"\n\n\nclass {info['title']}:\n    {info['description']!r}\n\n"
            + "    def __init__(self, send: Send) -> None:\n        self._send = send\n\n"
            + body
        )

    def _method(self, route: str, verb: str, operation: _Node, shared: list[_Node]) -> str:
        where = f"{verb.upper()} {route}"
        known = {"operationId", "summary", "description", "parameters", "requestBody", "responses"}
        self._only(operation, known, where)
        parameters = shared + operation.get("parameters", [])
        arguments = [self._argument(parameter, where) for parameter in parameters]
        call = [repr(operation["operationId"]), repr(verb.upper()), self._route(route, parameters)]
        for place, name in (("query", "query"), ("header", "headers")):
            pairs = [
                f"{p['name']!r}: {_identifier(p['name'])}" for p in parameters if p["in"] == place
            ]
            if pairs:
                call.append(f"{name}=present({{{', '.join(pairs)}}})")
        if "requestBody" in operation:
            body_type, body_argument = self._body(operation["requestBody"]["content"], where)
            arguments.append(f"body: {body_type}")
            call.append(body_argument)
        result = self._result(operation["responses"], where)
        signature = ["self", *(["*", *arguments] if arguments else [])]
        return (
            f"    async def {_identifier(operation['operationId'])}(\n"
            + "".join(f"        {argument},\n" for argument in signature)
            + f"    ) -> Reply[{result}]:\n        {operation['summary']!r}\n"
            + "        call = HttpCall(\n"
            + "".join(f"            {argument},\n" for argument in call)
            + "        )\n        return Reply(await self._send(call)"
            + (f", {result}.from_wire)\n" if result else ")\n")
        )

    def _argument(self, parameter: _Node, where: str) -> str:
        known = {"name", "in", "required", "schema", "description", "x-unescaped"}
        self._only(parameter, known, where)
        schema = parameter["schema"]
        self._only(schema, {"type", "default"}, where)
        if parameter["in"] not in ("path", "query", "header") or schema["type"] not in _SCALARS:
            raise self._unsupported(f"the parameter {parameter['name']!r}", where)
        declared = f"{_identifier(parameter['name'])}: {_SCALARS[schema['type']]}"
        if "default" in schema:
            return f"{declared} = {schema['default']!r}"
        return declared if parameter.get("required") else f"{declared} | None = None"

    def _route(self, route: str, parameters: list[_Node]) -> str:
        unescaped = {p["name"]: p.get("x-unescaped", "") for p in parameters if p["in"] == "path"}
        filled = re.sub(
            r"\{(.+?)\}",
            lambda match: f"{{segment({_identifier(match[1])}, {unescaped[match[1]]!r})}}",
            route,
        )
        return f'f"{filled}"' if unescaped else repr(route)

    def _body(self, content: _Node, where: str) -> tuple[str, str]:
        if list(content) == ["application/octet-stream"]:
            return "bytes", "content=body"
        self._only(content, {_JSON}, where)
        schema = content[_JSON]["schema"]
        if schema.get("type") != "array":
            return self._model(schema, where), "json=body.to_wire()"
        if schema["items"] == {"type": "string"}:
            return "list[str]", "json=body"
        item = self._model(schema["items"], where)
        return f"list[{item}]", "json=[item.to_wire() for item in body]"

    def _result(self, responses: _Node, where: str) -> str | None:
        content = responses.get("200", {}).get("content", {})
        self._only(content, {_JSON, "application/octet-stream"}, where)
        return self._model(content[_JSON]["schema"], where) if _JSON in content else None

    def _model(self, schema: _Node, where: str) -> str:
        match = re.fullmatch(r"((\w+)\.schema\.json)(?:#/\$defs/(\w+))?", schema.get("$ref", ""))
        if not match:
            raise self._unsupported("a schema that is no $ref into a NAME.schema.json", where)
        document = read_schema(self._path.with_name(match[1]))
        if match[3] and match[3] not in document.get("$defs", {}):
            raise FedifyNetlifyError(f"{self._path}: {where}: {match[0]} does not exist.")
        name: str = match[3] or document["title"]
        self._imports.add(f"from fedify_netlify.generated.models.{match[2]} import {name}")
        return name

    def _only(self, node: _Node, known: set[str], where: str) -> None:
        if unknown := sorted(set(node) - known):
            raise self._unsupported(repr(unknown[0]), where)

    def _unsupported(self, feature: str, where: str) -> FedifyNetlifyError:
        return FedifyNetlifyError(
            f"{self._path}: {where}: the client generator does not support {feature}. "
            "Teach fedify_netlify/codegen/clients.py about it."
        )
