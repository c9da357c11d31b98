"""What a checked config means once its defaults are filled in."""

import re

from pydantic_core import MISSING

from fedify_netlify.backend_api.parts import part_of
from fedify_netlify.core.durations import Backoff, parse_duration
from fedify_netlify.core.kv import Ttls
from fedify_netlify.core.runtime import Runtime, Setting, split_template
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.config import ExponentialBackoff, RetriesConfig
from fedify_netlify.generated.models.config import QueueConfig as QueueConfig
from fedify_netlify.generated.models.config import StoreConfig as StoreConfig

_PASSWORD = re.compile(
    r"://[^/?#:]*:([^/]*)@|://[^/?#:@]*:(?![0-9\0]*/)(.*)@|password\s*=\s*([^&\s]*)"
)
_STORE_SECTIONS = (
    "ordering",
    "deduplication",
    "jobs",
    "dead_letters",
    "limits",
    "delivery",
    "consumer",
)


def max_retries(queue: QueueConfig) -> int:
    return given(queue.retries, RetriesConfig()).max


def task_retries(queue: QueueConfig) -> dict[str, int]:
    """Of the tasks that have a number of their own. A `fedify` consumer knows only the queue's."""
    tasks = {} if setting(queue, "consumer", "type") == "fedify" else given(queue.tasks, {})
    return {name: task.retries for name, task in tasks.items() if task.retries is not MISSING}


def not_jobs(queue: QueueConfig) -> frozenset[str]:
    return frozenset(name for name, task in given(queue.tasks, {}).items() if not task.job)


def most_retries(queue: QueueConfig) -> int:
    """What the platform must allow, so that every task gets its own."""
    return max([max_retries(queue), *task_retries(queue).values()])


def backoff(queue: QueueConfig) -> Backoff:
    retries = given(queue.retries, RetriesConfig())
    rule = given(retries.backoff, ExponentialBackoff())
    if isinstance(rule, list):
        return Backoff(tuple(map(parse_duration, rule)))
    initial, longest = parse_duration(rule.initial), parse_duration(rule.max_delay)
    if "max_delay" not in rule.model_fields_set:
        longest = max(longest, initial)
    return Backoff.exponential(initial, rule.factor, longest, most_retries(queue))


def dead_letter_store(queue: QueueConfig) -> str | None:
    sections = part_of(queue, "backend").DEAD_LETTER_SECTIONS
    return next(filter(None, (setting(queue, section, "store") for section in sections)), None)


def store_references(queue: QueueConfig) -> dict[str, str]:
    """The stores that a queue names, by section."""
    named = {section: setting(queue, section, "store") for section in _STORE_SECTIONS}
    return {section: name for section, name in named.items() if name}


def setting(owner: object, *keys: str) -> str | None:
    """Text that only some kinds of store, queue or consumer have."""
    for key in keys:
        owner = getattr(owner, key, None)
    return owner if isinstance(owner, str) else None


def only_production_writes(store: StoreConfig, *, has_branch: bool = True) -> bool:
    """Of a store outside Blobs. Netlify gives each preview a branch of the site's own database."""
    address = setting(store, "url") or "${NETLIFY_DB_URL}"
    has_branches = has_branch and store.type == "postgres" and address == "${NETLIFY_DB_URL}"
    is_set_apart = has_branches or store.type == "netlify-blobs"
    return setting(store, "previews") == "apart" and not is_set_apart


def ttls(store: StoreConfig) -> Ttls:
    return {tuple(rule.prefix): rule.ttl for rule in given(store.ttls, ())}


def address(template: str | MISSING, runtime: Runtime) -> Setting | None:
    """Puts off reading `${NAME}` until the address is used."""
    if template is MISSING:
        return None
    text = template
    return lambda: runtime.expand(text)


def spelled(template: str) -> str:
    """An address with each `${NAME}` as its default, or as a NUL if it has none."""
    return "".join(
        part if isinstance(part, str) else part[1] or "\0" for part in split_template(template)
    )


def holds_password(template: str) -> bool:
    """Whether an address spells out a password, even as the default of a `${NAME}`."""
    return any(
        (password or "").strip("\0'")
        for match in _PASSWORD.finditer(spelled(template))
        for password in match.groups()
    )
