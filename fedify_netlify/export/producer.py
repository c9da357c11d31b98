"""The typed module with which JavaScript enqueues the declared tasks, and those that it imports."""

from pathlib import Path, PurePosixPath

from pydantic_core import MISSING

from fedify_netlify.backend_api import settings
from fedify_netlify.backend_api.traits import ProducerStore, store_traits
from fedify_netlify.backend_api.typescript import (
    DEPLOY_FUNCTIONS,
    MARK,
    VARIABLE_FUNCTION,
    address_expression,
    literal,
    member_name,
    members,
    object_type,
    render,
)
from fedify_netlify.backends.netlify import limits, long_tasks
from fedify_netlify.backends.netlify.config import blobs_in_producer
from fedify_netlify.backends.netlify.settings import is_noted, is_swept, netlify_queues
from fedify_netlify.config import Site
from fedify_netlify.core.durations import milliseconds, parse_duration
from fedify_netlify.core.kv import OWN_PREFIX, SHARED_ORDERING_PREFIX
from fedify_netlify.core.runtime import LOCAL_KEY_VARIABLE, LOCAL_URL_VARIABLE
from fedify_netlify.core.wire import given
from fedify_netlify.durable import id_holders
from fedify_netlify.durable.notes import BOOKING_MARK, GRACE_MS, NOTE_PREFIX, OWN_STORE
from fedify_netlify.durable.sweep import RECORD_KEY
from fedify_netlify.export.files import refuse_password
from fedify_netlify.export.payload_types import declarations
from fedify_netlify.export.verdict_function import SHARED_MODULE
from fedify_netlify.generated.models.config import NetlifyQueueConfig, SiteAddress
from fedify_netlify.http.retries import MAX_TRIES
from fedify_netlify.jobs import records as job_records
from fedify_netlify.jobs.store import RECORD_PREFIX
from fedify_netlify.ordering.ledger import DUE_PREFIX, GAP_RETENTION
from fedify_netlify.payloads.declared import declared_tasks
from fedify_netlify.payloads.json_schemas import own_schema, user_validator
from fedify_netlify.tasks.schedules import (
    LATENESS,
    RECORD_STORE,
    RECORD_TTL,
    ScheduledTask,
    given_payloads,
    scheduled_tasks,
)

SHARED_FOLDER = str(PurePosixPath(SHARED_MODULE).parent)
TASKS_MODULE = "tasks.mts"


def deployed_schedules(site: Site) -> list[ScheduledTask]:
    """Netlify fires only the published deploy's."""
    live = [name for name, queue in netlify_queues(site).items() if "production" in queue.contexts]
    return [task for task in scheduled_tasks(site.config) if task.queue in live]


def producer_files(site: Site, functions: Path) -> dict[Path, str]:
    queues = {name: q for name, q in netlify_queues(site).items() if given(q.tasks, {})}
    files = _shared_modules(site, queues | swept_queues(site))
    if queues:
        files |= _tasks_module(site, queues)
    return {functions / SHARED_FOLDER / name: source for name, source in files.items()}


def swept_queues(site: Site) -> dict[str, NetlifyQueueConfig]:
    queues = netlify_queues(site).items()
    return {name: q for name, q in queues if is_swept(q) and "production" in q.contexts}


def _tasks_module(site: Site, queues: dict[str, NetlifyQueueConfig]) -> dict[str, str]:
    stores = {name: _stores(site, queue) for name, queue in queues.items()}
    types, type_names = _payload_types(site, list(queues))
    made = {
        name: _typed_queue(name, queue, stores[name], type_names.get(name, {}))
        for name, queue in queues.items()
    }
    used = [store for each in stores.values() for store in each.values()]
    names = "queue, variable" if any("variable(" in s.arguments for s in used) else "queue"
    imports = {store.file: store.opener for store in used}
    imports |= {"producer.mts": names, "queues.mts": "settings"}
    text = render(
        __package__,
        "tasks_module.mts.template",
        mark=MARK,
        imports="\n".join(
            f"import {{ {names} }} from {literal(f'./{file}')};"
            for file, names in sorted(imports.items())
        ),
        types="".join(f"{declaration}\n\n" for declaration in types),
        queues=members(made),
    )
    return {store.file: store.module for store in used} | {TASKS_MODULE: text}


def _shared_modules(site: Site, queues: dict[str, NetlifyQueueConfig]) -> dict[str, str]:
    if not queues:
        return {}
    sources = members({name: _settings(site, queue) for name, queue in queues.items()})
    notes = blobs_in_producer(OWN_STORE)
    new_record = job_records.queued("", {}, 0).to_wire()
    files = {
        notes.file: notes.module,
        **_module(
            "queues.mts",
            imports='import { variable } from "./producer.mts";\n' * ("variable(" in sources),
            queues=sources,
        ),
        **_module(
            "ordering.mts",
            ordering_prefix=literal(SHARED_ORDERING_PREFIX),
            due_prefix=literal(DUE_PREFIX),
            retention=milliseconds(GAP_RETENTION),
        ),
        **_module("requests.mts", tries=MAX_TRIES, deploy_functions=DEPLOY_FUNCTIONS),
        **_module(
            "ids.mts",
            sending=id_holders.SENDING_MS,
            lifetime=milliseconds(id_holders.LIFETIME),
            id_prefix=literal(id_holders.ID_PREFIX),
            record_prefix=literal(RECORD_PREFIX),
            new_record=members({name: literal(value) for name, value in new_record.items()}),
        ),
        **_module("encoding.mts"),
        **_module(
            "producer.mts",
            variable=f"export {VARIABLE_FUNCTION}",
            own_store=notes.arguments,
            note_prefix=literal(NOTE_PREFIX),
            local_url=LOCAL_URL_VARIABLE,
            local_key=LOCAL_KEY_VARIABLE,
            max_delay=milliseconds(limits.MAX_DELAY),
            max_long_bytes=long_tasks.MAX_ENVELOPE_BYTES,
            max_priority=limits.MAX_PRIORITY,
        ),
    }
    if swept_queues(site):
        files |= _module(
            "sweep.mts",
            note_prefix=literal(NOTE_PREFIX),
            record_key=literal(RECORD_KEY),
            booking_mark=literal(BOOKING_MARK),
            grace=GRACE_MS,
        )
    if deployed_schedules(site):
        records = blobs_in_producer(RECORD_STORE)
        files |= _module(
            "schedule.mts",
            record_type=object_type(own_schema("schedule_record")),
            store=records.arguments,
            prefix=literal((*OWN_PREFIX, "schedule")),
            ttl=milliseconds(RECORD_TTL),
            lateness=milliseconds(LATENESS),
        )
    return files


def _module(file: str, **values: object) -> dict[str, str]:
    return {file: render(__package__, f"{file}.template", mark=MARK, **values)}


def _stores(site: Site, queue: NetlifyQueueConfig) -> dict[str, ProducerStore]:
    """Those that JavaScript can reach, by their names in its `Settings`."""
    found = {}
    for member, section in (("ordering", "ordering"), ("jobStore", "jobs")):
        name = settings.setting(queue, section, "store")
        if name and (store := store_traits(site.config)[name].in_producer()):
            url = settings.setting(site.store_configs[name], "url") or ""
            refuse_password(url, f"stores.{name}.url", TASKS_MODULE)
            found[member] = store
    return found


def _payload_types(site: Site, queues: list[str]) -> tuple[list[str], dict[str, dict[str, str]]]:
    """The declarations, and each type's name by queue and task."""
    from fedify_netlify.export.schema_bundle import bundled_schema

    declared: dict[str, list[str]] = {}
    names: dict[str, dict[str, str]] = {}
    modules: dict[str, str] = {}
    for task in declared_tasks(site):
        if task.queue in queues:
            user_validator(task.schema)
            # The ending keeps a task named `date` from hiding JavaScript's own type.
            name = f"{task.module.title().replace('_', '')}Payload"
            if modules.setdefault(name, task.module) != task.module:
                name = f"{task.module.title()}_Payload"
            declared[name] = list(declarations(name, bundled_schema(task.schema, task.class_name)))
            names.setdefault(task.queue, {})[task.name] = name
    for queue in queues:
        for task_name, config in given(site.queue_configs[queue].tasks, {}).items():
            if kinds := given_payloads(config):
                declared |= {kind: _given_declarations(kind) for kind in kinds}
                names.setdefault(queue, {})[task_name] = " | ".join(kinds)
    return [text for texts in declared.values() for text in texts], names


def _given_declarations(kind: str) -> list[str]:
    events = own_schema("task_events")
    schema = events["$defs"].get(kind, events)
    inner = schema["properties"].values()
    parts = [member["$ref"].rpartition("/")[2] for member in inner if "$ref" in member]
    return list(declarations(kind, {**schema, "$defs": {p: events["$defs"][p] for p in parts}}))


def _settings(site: Site, queue: NetlifyQueueConfig) -> str:
    largest = limits.MAX_BACKGROUND_EVENT_BYTES if queue.background else limits.MAX_EVENT_BYTES
    tasks = given(queue.tasks, {})
    options = {
        "eventName": literal(queue.event),
        "tasks": "[\n" + "".join(f"      {literal(name)},\n" for name in tasks) + "    ]",
        "contexts": literal(queue.contexts),
        "maxBytes": str(largest),
    }
    if noted := [n for n in tasks if is_swept(queue) and is_noted(queue, _task_message(n))]:
        options["noted"] = literal(noted)
    if jobs := [name for name, task in tasks.items() if task.job and queue.jobs is not MISSING]:
        options["jobs"] = literal(jobs)
    if long := long_tasks.names_of(queue):
        options["long"] = literal(sorted(long))
    if queue.priority is not MISSING:
        options["priority"] = str(queue.priority)
    if url := given(given(site.config.site, SiteAddress()).url, None):
        refuse_password(url, "site.url", TASKS_MODULE)
        options["url"] = f"() => {address_expression(url)}"
    if gap_timeout := settings.setting(queue, "ordering", "gap_timeout"):
        options["gapTimeoutMs"] = str(milliseconds(parse_duration(gap_timeout)))
    return f"{{\n{members(options, '    ')}\n  }}"


def _task_message(name: str) -> dict[str, str]:
    return {"type": "task", "taskName": name}


def _typed_queue(
    name: str, queue: NetlifyQueueConfig, stores: dict[str, ProducerStore], types: dict[str, str]
) -> str:
    tasks = given(queue.tasks, {})
    payloads = "".join(f"    {member_name(n)}: {types.get(n, 'unknown')};\n" for n in tasks)
    keys, options = "string" if "ordering" in stores else "never", f"settings[{literal(name)}]"
    if stores:
        opened = {member: f"{store.opener}({store.arguments})" for member, store in stores.items()}
        options = f"{{\n    ...{options},\n{members(opened, '    ')}\n  }}"
    return f"queue<{{\n{payloads}  }}, {keys}>({options})"
