"""Compares recorded requests and values with our OpenAPI files and schemas."""

import json
import re

import jsonschema_rs

from fedify_netlify.payloads.problems import schema_flaws
from fedify_netlify.text.hints import dotted
from tests.drift.members import SCHEMAS, is_described, read_schema, schema_members

# Not parameters in OpenAPI's terms.
_TRANSPORT_HEADERS = {"accept", "authorization", "content-type"}
# On the API, metadata travels under this name first.
_HEADER_ALIASES = {"netlify-blobs-metadata": "x-amz-meta-user"}


def value_differences(value, reference, name):
    """Members that the schema lacks, and whatever it refuses."""
    ours = schema_members(reference, name)
    yield from (f"added    {path}" for path in _unknown_members(value, name, ours))
    validator = jsonschema_rs.validator_for(
        {"$ref": f"file:///{reference}"},
        retriever=lambda uri: json.loads((SCHEMAS / uri.rpartition("/")[2]).read_bytes()),
    )
    for path, cause in schema_flaws(validator, value):
        where = dotted((name, *path))
        missing = cause.startswith("is missing")
        yield f"removed  {where}" if missing else f"retyped  {where}: our schema says it {cause}"


def _unknown_members(value, path, ours):
    if isinstance(value, list):
        for item in value:
            yield from _unknown_members(item, f"{path}[]", ours)
    elif isinstance(value, dict) and is_described(path, ours):
        for name, member in value.items():
            if known := next((p for p in (f"{path}.{name}", f"{path}.*") if p in ours), None):
                yield from _unknown_members(member, known, ours)
            else:
                yield f"{path}.{name}"


def request_differences(requests, file, unsent=()):
    """`unsent` names the operations and parameters that no recorded call has reason to use."""
    operations = list(_operations(file))
    used = set(unsent)
    for request in requests:
        path = request["path"].removeprefix("/api/v1/blobs")
        matching = (o for o in operations if o[0].fullmatch(f"{request['method']} {path}"))
        if not (found := next(matching, None)):
            yield f"added    {request['method']} {path}"
            continue
        _, operation, parameters = found
        name = operation["operationId"]
        headers = {_HEADER_ALIASES.get(h, h) for h in request["headers"]} - _TRANSPORT_HEADERS
        sent = {f"{name} query {key}" for key in request["query"]}
        sent |= {f"{name} header {key}" for key in headers}
        used |= {name, *sent}
        yield from (f"added    {parameter}" for parameter in sorted(sent - parameters))
        yield from _body_differences(request["body"], operation)
    for _, operation, parameters in operations:
        if operation["operationId"] not in used:
            yield f"removed  {operation['operationId']}"
        else:
            yield from (f"removed  {parameter}" for parameter in sorted(parameters - used))


def _operations(file):
    for route, item in read_schema(file)[1]["paths"].items():
        pattern = re.sub(r"\\\{.+?\\\}", "[^/]+", re.escape(route).replace(r"\{key\}", ".+"))
        for method, operation in item.items():
            if method != "parameters":
                parameters = {
                    f"{operation['operationId']} {parameter['in']} {parameter['name']}"
                    for parameter in operation.get("parameters", ())
                }
                yield re.compile(f"{method.upper()} {pattern}"), operation, parameters


def _body_differences(body, operation):
    content = operation.get("requestBody", {}).get("content", {})
    if not (schema := content.get("application/json", {}).get("schema")):
        return
    name, value = f"{operation['operationId']}_body", json.loads(body)
    if isinstance(value, list) != ("items" in schema):
        yield f"retyped  {name}: now a {type(value).__name__}"
        return
    for item in value if "items" in schema else [value]:
        yield from value_differences(item, schema.get("items", schema)["$ref"], name)
