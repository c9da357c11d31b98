"""Enforces the payload schemas that a queue declares for its tasks.

`export` writes each one's typed model into the package MODELS_PACKAGE in the project root:
`send-digest` becomes `SendDigest` in task_models/send_digest.py.
"""

import keyword
import re
import unicodedata
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

from pydantic_core import MISSING

from fedify_netlify.backend_api.parts import SiteView
from fedify_netlify.core.queue import MessageCheck
from fedify_netlify.core.wire import given
from fedify_netlify.payloads.as_json import payload_as_json
from fedify_netlify.payloads.errors import TaskDataError
from fedify_netlify.payloads.json_schemas import user_validator
from fedify_netlify.payloads.problems import schema_flaws
from fedify_netlify.text.hints import Flaw, dotted

if TYPE_CHECKING:
    from jsonschema_rs import Validator

MODELS_PACKAGE = "task_models"
# Names that a module of models may import, and so cannot give to its class.
_IMPORTED = {"annotated", "any", "decimal", "field", "literal", "model", "optional", "union"}


@dataclass(frozen=True)
class DeclaredTask:
    queue: str
    name: str
    schema: Path
    module: str
    class_name: str


def declared_tasks(site: SiteView) -> list[DeclaredTask]:
    """Those with a schema. Where two would share a module, its name also tells them apart."""
    found = [
        (queue, name, task.schema_)
        for queue, config in site.queue_configs.items()
        for name, task in given(config.tasks, {}).items()
        if task.schema_ is not MISSING
    ]
    tasks = []
    for queue, name, schema in found:
        module = _identifier(name)
        class_name = module.title().replace("_", "")
        rivals = [other for other in found if _identifier(other[1]) == module]
        if any(other[2] != schema for other in rivals):
            module += f"_{zlib.crc32(ascii((queue, name)).encode()):08x}"
        tasks.append(DeclaredTask(queue, name, site.root / schema, module, class_name))
    return tasks


def message_check(site: SiteView, queue: str) -> MessageCheck | None:
    schemas = TaskSchemas(site, queue)
    if not schemas.paths:
        return None

    def check(message: Mapping[str, Any]) -> None:
        name = message.get("taskName")
        if message.get("type") != "task" or not schemas.declares(name):
            return
        if flaws := schemas.flaws(name, message.get("data")):
            causes = "; ".join(f"{dotted(('data', *path))}: {cause}" for path, cause in flaws)
            raise TaskDataError(f"The task {name!r} does not fit its declared schema: {causes}.")

    return check


class TaskSchemas:
    """One queue's schemas, each read at its first use."""

    def __init__(self, site: SiteView, queue: str) -> None:
        self.paths = {t.name: t.schema for t in declared_tasks(site) if t.queue == queue}
        self._validators: dict[str, Validator] = {}

    def declares(self, name: object) -> TypeGuard[str]:
        return isinstance(name, str) and name in self.paths

    def read_all(self) -> None:
        self._validators = {name: user_validator(path) for name, path in self.paths.items()}

    def flaws(self, name: str, data: object) -> list[Flaw]:
        """What is wrong with a declared task's `data`. No cause quotes a value."""
        if name not in self._validators:
            self._validators[name] = user_validator(self.paths[name])
        try:
            payload = payload_as_json(data)
        except ValueError as error:
            return [((), str(error))]
        return schema_flaws(self._validators[name], payload)


def _identifier(task_name: str) -> str:
    ascii_name = unicodedata.normalize("NFKD", task_name).encode("ascii", "ignore").decode()
    words = re.findall(r"[A-Z]+(?![a-z])[0-9]*|[A-Z]?[a-z]+[0-9]*|[0-9]+", ascii_name)
    name = "_".join(words).lower()
    reserved = keyword.iskeyword(name) or keyword.iskeyword(name.title()) or name in _IMPORTED
    if reserved or not name[:1].isalpha():
        return f"task_{name}".rstrip("_")
    return name
