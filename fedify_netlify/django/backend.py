"""Enqueues Django's tasks as jobs, and reads their results."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any

from django.core import checks
from django.db import transaction
from django.utils import timezone
from pydantic_core import MISSING

from fedify_netlify.concurrency import bridge
from fedify_netlify.config import Site
from fedify_netlify.core.queue import check_options
from fedify_netlify.django.framework import BaseTaskBackend, InvalidTask, exceptions, signals
from fedify_netlify.django.results import (
    Task,
    as_enqueued,
    call_of,
    django_time,
    new_result,
    result_of,
    task_at,
)
from fedify_netlify.django.sites import site_of_project
from fedify_netlify.errors import ConfigError
from fedify_netlify.generated.models.django_call import DjangoCall
from fedify_netlify.jobs.status import status_of
from fedify_netlify.payloads.decoding import decode_task_data
from fedify_netlify.tasks.registry import Sending
from fedify_netlify.text.hints import suggestion

_OPTIONS = ("CONFIG", "QUEUE")


class TaskBackend(BaseTaskBackend):  # type: ignore[misc]
    """Name it as a `BACKEND` in the `TASKS` setting.

    Of its `OPTIONS`, `CONFIG` is the YAML's path, and `QUEUE` is the YAML's queue for a Django
    queue that has none of its own name. By default that is the first.
    """

    task_class = Task
    supports_defer = True
    supports_async_task = True
    supports_priority = True
    supports_get_result = True

    def validate_task(self, task: Any) -> None:
        """Also checks its ordering key."""
        super().validate_task(task)
        try:
            check_options(None, getattr(task, "ordering_key", None))
        except (TypeError, ValueError) as error:
            raise InvalidTask(str(error)) from None

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        """Returns once the queue has accepted the task."""
        self.validate_task(task)
        call, site = call_of(task, args, kwargs), self._site()
        federation = site.federation(self._queue(site, task.queue_name))
        at = task.run_after
        sending = Sending(
            at=timezone.make_aware(at) if at and timezone.is_naive(at) else at,
            # Netlify's range is half of Django's. No priority but 0 becomes 0.
            priority=int(task.priority + (task.priority > 0)) // 2 or None,
            ordering_key=getattr(task, "ordering_key", None),
        )
        now = datetime.fromtimestamp(site.runtime.clock.now(), UTC)
        enqueue = partial(federation._tasks.enqueue, task.module_path, [call.to_wire()], sending)
        [job] = bridge.wait(enqueue, site)
        result = new_result(task, job.id, call, enqueued_at=django_time(now))
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        """From any process, for as long as the queue's `jobs.keep`."""
        site = self._site()
        queues = (
            dict.fromkeys(self._queue(site, name) for name in self.queues) or site.queue_configs
        )
        kept = [jobs for queue in queues if (jobs := site.federation(queue)._tasks.jobs)]
        if not kept:
            raise ConfigError(
                "Results are kept once the queue has `jobs: {store: NAME}` in the YAML."
            )
        for jobs in kept:
            record = bridge.wait(partial(jobs.seen, str(result_id)), site)
            if record and (task := task_at(record.message["taskName"])):
                call = DjangoCall.from_wire(decode_task_data(record.message["data"]) or {})
                value = None if record.result is MISSING else decode_task_data(record.result)
                return result_of(as_enqueued(task, call), call, status_of(record, value))
        raise exceptions.TaskResultDoesNotExist(result_id)

    def check(self, **kwargs: Any) -> Iterator[Any]:
        """For `manage.py check`."""
        for option in self.options.keys() - _OPTIONS:
            hint = suggestion(option, _OPTIONS)
            yield checks.Error(f"No option {option!r}: {hint}", id="fedify_netlify.E001")
        try:
            site = self._site()
            queues = sorted({self._queue(site, name) for name in self.queues or ["default"]})
        except ConfigError as error:
            yield checks.Error(str(error), id="fedify_netlify.E002")
            return
        if site.config.django is MISSING:
            text = "No consumer would find the tasks: add `django: {settings: MODULE}` to the YAML."
            yield checks.Error(text, id="fedify_netlify.E003")
        for queue in queues:
            if site.queue_configs[queue].jobs is MISSING:
                text = f"The queue {queue!r} keeps no results: give it `jobs: {{store: NAME}}`."
                yield checks.Warning(text, id="fedify_netlify.W001")

    def _site(self) -> Site:
        return site_of_project(self.options.get("CONFIG"))

    def _queue(self, site: Site, name: str) -> str:
        if name in site.queue_configs:
            return name
        queue: str = self.options.get("QUEUE") or next(iter(site.queue_configs), name)
        if queue not in site.queue_configs:
            raise ConfigError(f"The YAML has no queue {queue!r}: {suggestion(queue, site.queues)}")
        return queue


def enqueue_on_commit(task: Any, /, *args: Any, **kwargs: Any) -> None:
    """Enqueues a Django task once the default database commits, and not if it rolls back.

    The arguments are checked and copied now. Outside a transaction it enqueues at once.
    """
    call: Any = call_of(task, args, kwargs)
    transaction.on_commit(partial(task.enqueue, *call.args, **call.kwargs))
