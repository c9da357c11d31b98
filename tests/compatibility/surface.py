"""Describes what a program can rely on: names, signatures, flags and YAML keys."""

import argparse
import dataclasses
import inspect
import json
import pkgutil
from importlib import import_module
from pathlib import Path

import fedify_netlify
from fedify_netlify.cli.app import COMMANDS, build_parser


def public_modules():
    found = pkgutil.walk_packages(fedify_netlify.__path__, "fedify_netlify.")
    names = ["fedify_netlify", *(m.name for m in found if not m.name.endswith("__main__"))]
    return [name for name in names if hasattr(import_module(name), "__all__")]


def public_names(modules):
    """By dotted name. A Blobs store is public through the functions that return it."""
    objects = {
        f"{module}.{name}": getattr(import_module(module), name)
        for module in modules
        for name in import_module(module).__all__
    }
    for module in ("fedify_netlify", "fedify_netlify.blocking"):
        objects[f"{module}.get_store()"] = type(import_module(module).get_store("name"))
    described = {}
    for name, value in objects.items():
        described[name] = _describe(value)
        for member in _members(value) if inspect.isclass(value) else ():
            described[f"{name}.{member}"] = _describe(getattr(value, member, None))
    return described


def commands():
    described = {}
    for name in COMMANDS:
        described |= dict(_arguments("fedify-netlify", build_parser([name])))
    return described


def yaml_keys():
    path = Path(fedify_netlify.__file__).with_name("schemas") / "config.schema.json"
    schema = json.loads(path.read_bytes())
    return dict(_keys(schema, schema["$defs"], ""))


def _members(kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("fedify_netlify")]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    return sorted(name for name in names if not name.startswith(("_", "model_")))


def _describe(value):
    description = {}
    if inspect.isclass(value) and issubclass(value, BaseException):
        description["bases"] = [base.__name__ for base in value.__mro__]
    if inspect.isclass(value) or inspect.isroutine(value):
        try:
            parameters = inspect.signature(value).parameters.values()
        except ValueError:
            return description
        description["async"] = inspect.iscoroutinefunction(value)
        description["parameters"] = [[p.name, p.kind.name, _default(p)] for p in parameters]
    return description


def _default(parameter):
    if parameter.default is parameter.empty:
        return None
    return "<object>" if " at 0x" in repr(parameter.default) else repr(parameter.default)


def _arguments(command, parser):
    yield command, {}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from _arguments(f"{command} {name}", inner)
            continue
        for name in action.option_strings or [f"<{action.dest}>"]:
            takes = {"nargs": action.nargs, "required": action.required}
            yield f"{command} {name}", {**takes, "choices": sorted(action.choices or ())}


def _keys(schema, definitions, path):
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for branch in schema.get("oneOf", ()):
        yield from _keys(branch, definitions, path)
    properties = schema.get("properties", {})
    if kind := properties.get("type", {}).get("const"):
        path += f"({kind})"
    for name, inner in properties.items():
        facts = {key: inner[key] for key in ("default", "enum") if key in inner}
        yield f"{path}.{name}", {**facts, "required": name in schema.get("required", ())}
        yield from _keys(inner, definitions, f"{path}.{name}")
    for inner in (schema.get("additionalProperties"), schema.get("items")):
        if isinstance(inner, dict):
            yield from _keys(inner, definitions, f"{path}.*")
