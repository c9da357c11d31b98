"""What `check` says where a consumer or back end cannot offer jobs, or a task's options."""

from collections.abc import Iterator
from typing import Any

from pydantic_core import MISSING

from fedify_netlify.backend_api.settings import setting
from fedify_netlify.backend_api.traits import QueueTraits, store_traits
from fedify_netlify.core.durations import format_duration, parse_duration
from fedify_netlify.core.wire import given
from fedify_netlify.text.hints import Flaw

_NEEDS_PYTHON = "a `fedify` consumer {}: use a `python` or `remote` one, or remove this"


def job_failures(traits: QueueTraits[Any]) -> Iterator[Flaw]:
    queue = traits.config
    if setting(queue, "consumer", "type") == "fedify":
        if queue.jobs is not MISSING:
            yield ("jobs",), _NEEDS_PYTHON.format("keeps no record of jobs")
        for name, task in given(queue.tasks, {}).items():
            for key in ("retries", "timeout"):
                if getattr(task, key) is not MISSING:
                    yield ("tasks", name, key), _NEEDS_PYTHON.format(f"ignores a task's `{key}`")
    for name, task in given(queue.tasks, {}).items():
        if task.debounce is not MISSING and (queue.jobs is MISSING or task.job is False):
            yield (
                ("tasks", name, "debounce"),
                "it needs the task to be a job, with a Python consumer",
            )
        elif task.debounce is not MISSING and (
            parse_duration(task.debounce.period) > traits.longest_delay
        ):
            yield (
                ("tasks", name, "debounce", "period"),
                f"this queue delays a message by {format_duration(traits.longest_delay)} at most",
            )
    store = store_traits(traits.site).get(setting(queue, "jobs", "store") or "")
    if store and store.is_shared and (loss := store.loss()):
        yield ("jobs", "store"), f"steps would run again, since {store.name!r} {loss}"


def job_doubts(traits: QueueTraits[Any]) -> Iterator[Flaw]:
    queue, longest = traits.config, traits.longest_run
    if queue.jobs is not MISSING and queue.ordering is not MISSING and not traits.keeps_turns:
        yield ("jobs",), "on this queue, a job that waits lets others of its ordering key pass"
    for name, task in given(queue.tasks, {}).items():
        if longest and task.timeout is not MISSING and parse_duration(task.timeout) > longest:
            yield (
                ("tasks", name, "timeout"),
                f"one invocation gives a task only {format_duration(longest)}: "
                + traits.longer_run_advice,
            )
