"""The rules for one record, in `validate` and `send`: an envelope, a message or a router event."""

import gc
import math
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import jsonschema_rs

from fedify_netlify.backend_api.parts import platform_part
from fedify_netlify.backend_api.traits import queue_traits
from fedify_netlify.config import Site
from fedify_netlify.core.jsontext import MAX_SAFE_INTEGER, stringify
from fedify_netlify.core.messages import MESSAGE_TYPES
from fedify_netlify.errors import ConfigError
from fedify_netlify.payloads.as_json import check_payload
from fedify_netlify.payloads.declared import TaskSchemas
from fedify_netlify.payloads.json_schemas import own_schema, own_schema_names, user_validator
from fedify_netlify.payloads.problems import schema_flaws
from fedify_netlify.text.hints import Flaw, letters, nearest, quoted, suggestion

# Writing JSON takes three of Python's thousand frames for each level.
MAX_DEPTH = 300
ENVELOPE_MEMBERS = frozenset(own_schema("envelope")["properties"])
_ORDERING = ("orderingKey", "orderingSequence")
# The most that one character of a file can grow on the wire: four bytes, of a key sent twice.
_MOST_GROWTH = 8
_WRAPPING_BYTES = 100
# Quicker to look for than with `in`.
_FLOAT = frozenset({float})
# What every store takes, up to that many bytes.
_PLAIN_KEY, _PLAIN_KEY_BYTES = re.compile("[^\0\ud800-\udfff]+"), 200


def envelope_in(record: dict[str, Any]) -> Any:
    """The envelope that a record stands for. Outside an event, null is the same as absent."""
    if _is_message(record):
        return _around(record)
    return record.get("data") if _is_event(record) else _without_nulls(record)


def _around(message: dict[str, Any]) -> dict[str, Any]:
    # Fedify puts the key in the message as well.
    return _without_nulls({"message": message, "orderingKey": message.get("orderingKey")})


def _without_nulls(record: dict[str, Any]) -> dict[str, Any]:
    if None not in record.values():
        return record
    return {name: value for name, value in record.items() if value is not None or name == "message"}


def _is_message(record: dict[str, Any]) -> bool:
    return "type" in record and ("message" not in record or record["type"] in MESSAGE_TYPES)


def _is_event(record: dict[str, Any]) -> bool:
    return "eventName" in record or "eventId" in record


class _Destination:
    def __init__(self, site: Site, name: str) -> None:
        self._site, self._name = site, name
        self.traits = queue_traits(site.config)[name]
        self.max_bytes, self.task_bytes = self.traits.max_envelope_bytes, self.traits.max_task_bytes
        self.tasks = TaskSchemas(site, name)
        self._takes_keys = self.traits.takes_ordering_keys

    def limit_for(self, message: dict[str, Any]) -> int:
        task = str(message.get("taskName")) if message["type"] == "task" else ""
        return self.task_bytes.get(task, self.max_bytes)

    def key_refusal(self, key: str) -> str | None:
        if not self._takes_keys:
            return "needs a queue with `ordering` in the YAML"
        # Building the queue to ask it is slow, and needs the store's driver.
        if _PLAIN_KEY.fullmatch(key) and len(key.encode()) <= _PLAIN_KEY_BYTES:
            return None
        try:
            self.traits.check_ordering_key(self._site.queues[self._name], key)
        except ValueError as error:
            return str(error)
        except ConfigError:
            pass
        return None


class QueueCheck:
    """Without a `queue`, a record that names none passes if a queue that it could be for takes it.

    Without a site there are no event names or task schemas to check. Without `whole_messages`, a
    message needs only what `enqueue` asks of it: a known type, and a declared task's payload.
    """

    split_arrays = True

    def __init__(
        self,
        site: Site | None,
        queue: str | None,
        max_bytes: int | None = None,
        *,
        whole_messages: bool = True,
        are_to_be_sent: bool = False,
    ) -> None:
        self._event = jsonschema_rs.validator_for(own_schema("event"))
        self._envelope = jsonschema_rs.validator_for(own_schema("envelope"))
        # Quicker than trying all four types.
        kinds = own_schema("message")["$defs"]
        self._message_of = {
            kind: jsonschema_rs.validator_for({**kinds[f"{kind.title()}Message"], "$defs": kinds})
            for kind in MESSAGE_TYPES
        }
        self._whole_messages, self._are_to_be_sent = whole_messages, are_to_be_sent
        self._knows_events = site is not None
        self._destinations = (
            [_Destination(site, name) for name in site.queue_configs if queue in (None, name)]
            if site
            else []
        )
        self._by_event = {
            event.lower(): d for d in self._destinations if (event := d.traits.event_name)
        }
        self._has_filters = any(d.traits.has_filter for d in self._destinations)
        self._has_schemas = any(d.tasks.paths for d in self._destinations)
        for destination in self._destinations:
            if max_bytes:
                destination.max_bytes, destination.task_bytes = max_bytes, {}
        limits = [d.max_bytes for d in self._destinations] or [max_bytes or _usual_limit()]
        self.max_bytes = max(limits)
        limits += [limit for d in self._destinations for limit in d.task_bytes.values()]
        self._surely_small = (min(limits) - _WRAPPING_BYTES) // _MOST_GROWTH

    def read_task_schemas(self) -> "QueueCheck":
        """Now, where a broken one would otherwise cut a report short."""
        for destination in self._destinations:
            destination.tasks.read_all()
        return self

    def flaws(self, record: Any, characters: int) -> list[Flaw]:
        if not isinstance(record, dict):
            return [((), "must be an object: an envelope, a message or a router event")]
        is_message = _is_message(record)
        if not is_message and _is_event(record):
            return self._of_event(record, characters)
        if not is_message and "message" not in record and "orderingSequence" not in record:
            return [((), "has no `message`, `type` or `eventName`, so it is no queue payload")]
        envelope = _around(record) if is_message else _without_nulls(record)
        if (is_message or self._are_to_be_sent) and "orderingKey" in envelope:
            # Sending gives it one.
            envelope = {"orderingSequence": 1, **envelope}
        found = self._of_envelope(envelope, characters, self._destinations)
        if is_message:
            return [(path[1:] if path[:1] == ("message",) else path, why) for path, why in found]
        return found

    def _of_event(self, event: dict[str, Any], characters: int) -> list[Flaw]:
        found = _in_words(schema_flaws(self._event, event), "a version 4 UUID in lower case")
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
    ) -> list[Flaw]:
        found = schema_flaws(self._envelope, envelope)
        # Only a known type tells which of the four messages to expect.
        if found and any(path[:1] in ((), ("message",)) for path, _ in found):
            return found
        message = envelope["message"]
        if cause := _unwritable(message):
            return [*found, (("message",), cause)]
        if not found and destinations and (key := envelope.get("orderingKey")):
            if ordered := [d for d in destinations if not d.key_refusal(key)]:
                destinations = ordered
            else:
                found.append((("orderingKey",), str(destinations[0].key_refusal(key))))
        if not ENVELOPE_MEMBERS.issuperset(envelope):
            found += _misspelled(envelope)
        if self._whole_messages and (
            wrong := schema_flaws(self._message_of[message["type"]], message)
        ):
            found += _under("message", _in_words(wrong, "a time like 2026-01-02T03:04:05Z"))
        if self._has_filters:
            if not (taking := [d for d in destinations if d.traits.takes_envelope(envelope)]):
                found.append((("message",), "the queue's `filter` would drop it"))
            destinations = taking or destinations
        if message["type"] == "task":
            name, data = message.get("taskName"), message.get("data")
            declaring = self._has_schemas and [d for d in destinations if d.tasks.declares(name)]
            destinations = declaring or destinations
            if declaring and (isinstance(data, str) or not self._whole_messages):
                wrong = min((d.tasks.flaws(name, data) for d in declaring), key=len)
            else:
                wrong = _undecodable(data) if self._whole_messages else []
            if wrong:
                found += _under("message", _under("data", wrong))
        if characters > self._surely_small:
            widest = {"orderingSequence": MAX_SAFE_INTEGER} if "orderingKey" in envelope else {}
            limit = max((d.limit_for(message) for d in destinations), default=self.max_bytes)
            found += _size_flaws(envelope | widest, limit)
        return found


class SchemaCheck:
    """Checks each record against a schema file, or one of this package's by name."""

    def __init__(self, schema: str, max_bytes: int | None) -> None:
        if schema in own_schema_names() and not Path(schema).is_file():
            self._validator = jsonschema_rs.validator_for(own_schema(schema))
        elif not Path(schema).exists() and not Path(schema).suffix:
            hint = suggestion(schema, own_schema_names())
            raise ConfigError(f"{schema} is neither a file nor a built-in schema: {hint}")
        else:
            self._validator = user_validator(Path(schema))
        self.max_bytes = max_bytes or _usual_limit()
        # An array is one record if the schema refuses everything else for its type.
        self.split_arrays = ((), "must be an array, not null") not in self.flaws(None, 0)

    def flaws(self, record: Any, characters: int) -> list[Flaw]:
        found = schema_flaws(self._validator, record)
        if characters * _MOST_GROWTH > self.max_bytes:
            found += _size_flaws(record, self.max_bytes)
        return found


def _usual_limit() -> int:
    """Where no queue states one."""
    limit: int = platform_part("limits").MAX_EVENT_BYTES
    return limit


def _unwritable(value: Any) -> str | None:
    """The collector lists a whole level's values in one call, far quicker than a walk."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if not (level := gc.get_referents(*level)):
            return None
        if not _FLOAT.isdisjoint(map(type, level)) and (math.inf in level or -math.inf in level):
            return "holds a number that is too large for JSON"
    return f"nests more than {MAX_DEPTH} levels deep"


def _undecodable(data: object) -> list[Flaw]:
    if not isinstance(data, str):
        return []
    try:
        check_payload(data)
    except ValueError as error:
        return [((), str(error))]
    return []


def _size_flaws(value: Any, limit: int) -> list[Flaw]:
    try:
        size = len(stringify(value).encode())
    except ValueError:
        return [((), "holds a number that is too large, or nests too deeply")]
    return [((), f"takes {size:,} bytes, and the limit is {limit:,}")] if size > limit else []


def _misspelled(envelope: dict[str, Any]) -> list[Flaw]:
    """Unknown members are passed on, so `ordering_key` would silently order nothing."""
    meant = ((name, _member_meant(name[:40])) for name in envelope if name not in ENVELOPE_MEMBERS)
    return [((name,), f"is ignored: write {right}") for name, right in meant if right]


@lru_cache(maxsize=1024)
def _member_meant(name: str) -> str | None:
    if letters(name).startswith("order"):
        return nearest(name, _ORDERING)
    return next((member for member in ENVELOPE_MEMBERS if letters(member) == letters(name)), None)


def _in_words(flaws: list[Flaw], form: str) -> list[Flaw]:
    """For a schema whose patterns all describe one form."""
    return [
        (path, f"must be {form}" if cause.startswith("must match") else cause)
        for path, cause in flaws
    ]


def _under(step: str, flaws: list[Flaw]) -> list[Flaw]:
    return [((step, *path), cause) for path, cause in flaws]
