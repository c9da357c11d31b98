"""Joins a schema and the files that it refers to, since each task gets one module of models."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from fedify_netlify.errors import ConfigError
from fedify_netlify.payloads.json_schemas import Schema, retrieve_schema
from fedify_netlify.text.hints import letters

if TYPE_CHECKING:
    from referencing._core import Resolver

_DROPPED = {"$id", "$anchor", "$defs", "definitions"}
_DATA = {"const", "default", "enum", "examples"}
_SCHEMAS_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "dependencies"}


def bundled_schema(path: Path, class_name: str) -> Schema:
    """Each `$ref` leads to the root or into its `$defs`, where none is named `class_name`."""

    @cache
    def retrieve(uri: str) -> Resource[Any]:
        return Resource.from_contents(retrieve_schema(uri), DRAFT202012)

    registry: Registry[Any] = Registry(retrieve=retrieve)  # type: ignore[call-arg]
    root = registry.resolver().lookup(path.absolute().as_uri())
    bundle = _Bundle(root.contents, class_name)
    try:
        schema: Schema = bundle.copy(root.contents, root.resolver)
    except Unresolvable as error:
        raise ConfigError(f"{path}: no model can be made of the $ref {error.ref!r}") from None
    return {**schema, "$defs": bundle.definitions}


class _Bundle:
    def __init__(self, root: Schema, class_name: str) -> None:
        self.definitions: dict[str, Any] = {}
        self._pointers = {id(root): "#"}
        self._taken = {letters(class_name)}

    def copy(self, schema: Any, resolver: "Resolver[Any]") -> Any:
        if isinstance(schema, list):
            return [self.copy(item, resolver) for item in schema]
        if not isinstance(schema, dict):
            return schema
        kept = {keyword: value for keyword, value in schema.items() if keyword not in _DROPPED}
        for keyword, value in kept.items():
            if keyword == "$ref":
                kept[keyword] = self._pointer(value, resolver)
            elif keyword in _SCHEMAS_BY_NAME:
                kept[keyword] = {name: self.copy(inner, resolver) for name, inner in value.items()}
            elif keyword not in _DATA:
                kept[keyword] = self.copy(value, resolver)
        return kept

    def _pointer(self, reference: str, resolver: "Resolver[Any]") -> str:
        target = resolver.lookup(reference)
        if id(target.contents) not in self._pointers:
            last = unquote(reference).replace("#", "/").rstrip("/").rpartition("/")[2]
            name = "".join(c if c.isalnum() else "_" for c in last.partition(".")[0])
            while not letters(name) or letters(name) in self._taken:
                name += "_part"
            self._taken.add(letters(name))
            self._pointers[id(target.contents)] = f"#/$defs/{name}"
            self.definitions[name] = self.copy(target.contents, target.resolver)
        return self._pointers[id(target.contents)]
