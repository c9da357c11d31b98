"""What the YAML may say of a task's `schedule` and `trigger`."""

from collections.abc import Iterator
from typing import Any
from zoneinfo import ZoneInfo

from pydantic_core import MISSING

from fedify_netlify.backend_api.traits import QueueTraits
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.config import ScheduleConfig
from fedify_netlify.tasks.schedules import schedule_of
from fedify_netlify.text.hints import Flaw


def schedule_contradictions(queue: QueueTraits[Any]) -> Iterator[Flaw]:
    for name, task in given(queue.config.tasks, {}).items():
        for key in ("schedule", "trigger"):
            if getattr(task, key) is MISSING:
                continue
            if not queue.takes_site_events:
                advice = "move the task to a netlify queue"
                yield ("tasks", name, key), f"a {queue.config.type} queue has no {key}s: {advice}"
            elif task.schema_ is not MISSING:
                yield ("tasks", name, "schema"), f"its {key} gives the payload: remove `schema`"
        if schedule := schedule_of(task):
            for key, cause in _unreadable(schedule):
                below = (key,) if schedule is task.schedule else ()
                yield ("tasks", name, "schedule", *below), cause


def schedule_doubts(queue: QueueTraits[Any]) -> Iterator[Flaw]:
    if queue.takes_site_events and queue.is_deployed and "production" not in queue.config.contexts:
        for name, task in given(queue.config.tasks, {}).items():
            if task.schedule is not MISSING:
                yield (
                    ("tasks", name, "schedule"),
                    "Netlify runs schedules only in production, which `contexts` leaves out",
                )


def _unreadable(schedule: ScheduleConfig) -> Iterator[tuple[str, str]]:
    from fedify_netlify.tasks.cron import Cron, read_zone

    try:
        read_zone(schedule.timezone)
    except ValueError as error:
        yield "timezone", str(error)
    try:
        Cron(schedule.cron, ZoneInfo("UTC"))
    except ValueError as error:
        yield "cron", str(error)
