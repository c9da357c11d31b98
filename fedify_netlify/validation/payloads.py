"""Checks one record: an envelope, a bare message or a router event."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jsonschema_rs
from pydantic_core import MISSING

from fedify_netlify.config import Site
from fedify_netlify.core.hints import KeyPath, letters, quoted, suggestion
from fedify_netlify.core.json_schemas import own_schema, own_schema_names, user_validator
from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.settings import QueueConfig
from fedify_netlify.errors import ConfigError
from fedify_netlify.generated.models.config import NetlifyQueueConfig
from fedify_netlify.netlify import limits
from fedify_netlify.netlify.settings import takes_event
from fedify_netlify.payloads.declared import TaskSchemas
from fedify_netlify.payloads.plain import plain_payload
from fedify_netlify.payloads.problems import Mistake, schema_mistakes

# The most that one character of a file can grow on the wire, as `1e20` does.
_MOST_GROWTH = 6
# Cloudflare's 128,000, less its own overhead and the longer names of its wrapping.
_CLOUDFLARE_BYTES = 128_000 - 128 - 28
_ENVELOPE_MEMBERS = frozenset(own_schema("envelope")["properties"])
_BY_LETTERS = {letters(name): name for name in _ENVELOPE_MEMBERS}


@dataclass(frozen=True)
class _Destination:
    max_bytes: int
    tasks: TaskSchemas | None = None
    config: QueueConfig | None = None

    def takes(self, envelope: Any) -> bool:
        queue = self.config
        return not isinstance(queue, NetlifyQueueConfig) or takes_event(queue, envelope)

    @property
    def takes_ordered(self) -> bool:
        queue = self.config
        return not isinstance(queue, NetlifyQueueConfig) or queue.ordering is not MISSING


class QueueRecords:
    """Without a `queue`, a record that names none passes if a queue that it could be for takes it.

    Without a site there are no event names or task schemas to check.
    """

    split_arrays = True

    def __init__(self, site: Site | None, queue: str | None, max_bytes: int | None) -> None:
        self._event = jsonschema_rs.validator_for(own_schema("event"))
        self._envelope = jsonschema_rs.validator_for(own_schema("envelope"))
        self._message = jsonschema_rs.validator_for(own_schema("message"))
        self._knows_events = site is not None
        self._by_event: dict[str, _Destination] = {}
        self._destinations: list[_Destination] = []
        for name, config in site.queue_configs.items() if site else ():
            if site and queue in (None, name):
                limit = max_bytes or _limit(config)
                tasks = TaskSchemas(site, name)
                # Now, since a broken one would otherwise cut the report short.
                tasks.read_all()
                destination = _Destination(limit, tasks, config)
                self._destinations.append(destination)
                if isinstance(config, NetlifyQueueConfig):
                    self._by_event[config.event.lower()] = destination
        if not self._destinations:
            self._destinations.append(_Destination(max_bytes or limits.MAX_EVENT_BYTES))
        self._has_filters = any(
            isinstance(d.config, NetlifyQueueConfig) and d.config.filter is not MISSING
            for d in self._destinations
        )
        self._surely_small = min(d.max_bytes for d in self._destinations) // _MOST_GROWTH - 3

    def mistakes(self, record: Any, characters: int) -> list[Mistake]:
        if not isinstance(record, dict):
            return [((), "must be an object: an envelope, a message or a router event")]
        if "type" in record and "message" not in record:
            found = self._of_envelope({"message": record}, characters, self._destinations)
            return [(path[1:], cause) for path, cause in found]
        if "eventName" in record or "eventId" in record:
            return self._of_event(record, characters)
        if record.keys().isdisjoint(("message", "orderingSequence")):
            return [((), "has no `message`, `type` or `eventName`, so it is no queue payload")]
        return self._of_envelope(record, characters, self._destinations)

    def _of_event(self, event: dict[str, Any], characters: int) -> list[Mistake]:
        found = _in_words(schema_mistakes(self._event, event), "a version 4 UUID in lower case")
        destinations = self._destinations
        name = event.get("eventName")
        if isinstance(name, str) and name:
            if name.lower() in self._by_event:
                destinations = [self._by_event[name.lower()]]
            elif self._knows_events:
                hint = suggestion(name, self._by_event)
                found.append((("eventName",), f"no queue has the event {quoted(name)}: {hint}"))
            elif max(name) > "\xff":
                found.append((("eventName",), "must be in Latin-1"))
        if "data" not in event:
            return [*found, (("data",), "is missing")]
        return found + _under("data", self._of_envelope(event["data"], characters, destinations))

    def _of_envelope(
        self, envelope: Any, characters: int, destinations: list[_Destination]
    ) -> list[Mistake]:
        found = schema_mistakes(self._envelope, envelope)
        # Only a known type tells which of the four messages to expect.
        if found and any(path[:1] in ((), ("message",)) for path, _ in found):
            return found
        if not found and "orderingKey" in envelope:
            if ordered := [d for d in destinations if d.takes_ordered]:
                destinations = ordered
            else:
                found.append((("orderingKey",), "needs a queue with `ordering` in the YAML"))
        if not envelope.keys() <= _ENVELOPE_MEMBERS:
            found += _misspelled(envelope)
        message = envelope["message"]
        if wrong := schema_mistakes(self._message, message):
            found += _under("message", _in_words(wrong, "a time like 2026-01-02T03:04:05Z"))
        if self._has_filters:
            if taking := [d for d in destinations if d.takes(envelope)]:
                destinations = taking
            else:
                found.append((("message",), "the queue's `filter` would drop it"))
        if message["type"] == "task" and isinstance(message.get("data"), str):
            name = message.get("taskName")
            declaring = [d for d in destinations if d.tasks and d.tasks.declares(name)]
            destinations = declaring or destinations
            wrong = min((_task_mistakes(message, d.tasks) for d in destinations), key=len)
            found += _under("message", _under("data", wrong))
        if characters > self._surely_small:
            found += _size_mistakes(envelope, max(d.max_bytes for d in destinations))
        return found


class SchemaRecords:
    """Checks each record against a schema file, or one of this package's by name."""

    def __init__(self, schema: str, max_bytes: int | None) -> None:
        if schema in own_schema_names() and not Path(schema).is_file():
            self._validator = jsonschema_rs.validator_for(own_schema(schema))
        elif not Path(schema).exists() and not Path(schema).suffix:
            hint = suggestion(schema, own_schema_names())
            raise ConfigError(f"{schema} is neither a file nor a built-in schema: {hint}")
        else:
            self._validator = user_validator(Path(schema))
        self._max_bytes = max_bytes or limits.MAX_EVENT_BYTES
        # An array is one record if the schema refuses everything else for its type.
        self.split_arrays = ((), "must be an array, not null") not in self.mistakes(None, 0)

    def mistakes(self, record: Any, characters: int) -> list[Mistake]:
        found = schema_mistakes(self._validator, record)
        if characters * _MOST_GROWTH > self._max_bytes:
            found += _size_mistakes(record, self._max_bytes)
        return found


def _limit(queue: QueueConfig) -> int:
    if not isinstance(queue, NetlifyQueueConfig):
        return _CLOUDFLARE_BYTES
    return limits.MAX_BACKGROUND_EVENT_BYTES if queue.background else limits.MAX_EVENT_BYTES


def _task_mistakes(message: dict[str, Any], schemas: TaskSchemas | None) -> list[Mistake]:
    name = message.get("taskName")
    if schemas and schemas.declares(name):
        return schemas.mistakes(name, message["data"])
    if plain_payload(message["data"]) is not None:
        return []
    # Imported late: it is slow to import, and most files need none of it.
    from fedify_netlify.payloads.as_json import decoded_payload

    try:
        decoded_payload(message["data"])
    except ValueError as error:
        return [((), str(error))]
    return []


def _size_mistakes(value: Any, limit: int) -> list[Mistake]:
    try:
        size = len(stringify(value).encode())
    except ValueError:
        return [((), "holds a number that is too large, or nests too deeply")]
    return [((), f"takes {size:,} bytes, and the limit is {limit:,}")] if size > limit else []


def _misspelled(envelope: dict[str, Any]) -> list[Mistake]:
    """Unknown members are passed on, so `ordering_key` would silently order nothing."""
    meant = {name: _BY_LETTERS.get(letters(name), name) for name in envelope}
    return [
        ((name,), f"is ignored: write {right}") for name, right in meant.items() if right != name
    ]


def _in_words(mistakes: list[Mistake], form: str) -> list[Mistake]:
    """For a schema whose patterns all describe one form."""
    return [
        (path, f"must be {form}" if cause.startswith("must match") else cause)
        for path, cause in mistakes
    ]


def _under(step: str, mistakes: list[Mistake]) -> list[Mistake]:
    prefix: KeyPath = (step,)
    return [(prefix + path, cause) for path, cause in mistakes]
