"""The tasks that the YAML starts by a clock or by a site event."""

import re
import zlib
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from pydantic_core import MISSING

from fedify_netlify.core.kv import OWN_PREFIX, KvKey
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.config import ScheduleConfig, SiteConfig, TaskConfig

if TYPE_CHECKING:
    from fedify_netlify.tasks.cron import Cron

RECORD_STORE = "fedify-netlify-schedules"
"""A Blobs store of its own, so that a schedule needs none in the YAML."""
RECORD_TTL = timedelta(days=400)
"""From the last run. It outlasts a yearly schedule's wait, and ends a removed one's records."""
LATENESS = timedelta(minutes=55)
"""How late a slot may still run. Under an hour, when the other season's firing comes."""
# Netlify calls a function by such a name however it was deployed. Its CLI sends no subscriptions.
TRIGGERS = {"deploy-succeeded": "deploy-succeeded", "form-submitted": "submission-created"}
"""With Netlify's name for the handler of each."""

_LONGEST_STEM = 50


@dataclass(frozen=True)
class ScheduledTask:
    queue: str
    name: str
    cron: "Cron"

    @property
    def function(self) -> str:
        """Depends on no other task, since it also names the record."""
        exact = f"schedule-{self.queue}-{self.name}"
        stem = re.sub(r"[^a-z0-9_-]+", "-", exact.lower())[:_LONGEST_STEM]
        if stem == exact and "-" not in self.queue and not stem.endswith("-background"):
            return stem
        return f"{stem.rstrip('-')}-{zlib.crc32(ascii((self.queue, self.name)).encode()):08x}"

    def record_key(self, *, manual: bool = False) -> KvKey:
        return (*OWN_PREFIX, "manual-run" if manual else "schedule", self.function)


def schedule_of(task: TaskConfig) -> ScheduleConfig | None:
    if task.schedule is MISSING:
        return None
    schedule = task.schedule
    return schedule if isinstance(schedule, ScheduleConfig) else ScheduleConfig(cron=schedule)


def given_payloads(task: TaskConfig) -> list[str]:
    """The names of the types that its schedule and its trigger send."""
    triggered = [] if task.trigger is MISSING else [task.trigger.title().replace("-", "")]
    return [*(["ScheduledRun"] if schedule_of(task) else []), *triggered]


def scheduled_tasks(config: SiteConfig) -> list[ScheduledTask]:
    found = []
    for queue, name, task in _tasks(config):
        if schedule := schedule_of(task):
            from fedify_netlify.tasks.cron import Cron

            cron = Cron(schedule.cron, ZoneInfo(schedule.timezone))
            found.append(ScheduledTask(queue, name, cron))
    return found


def triggered_tasks(config: SiteConfig, trigger: str) -> list[tuple[str, str]]:
    """Each one's queue and name."""
    return [(queue, name) for queue, name, task in _tasks(config) if task.trigger == trigger]


def _tasks(config: SiteConfig) -> list[tuple[str, str, TaskConfig]]:
    return [
        (queue, name, task)
        for queue, settings in given(config.queues, {}).items()
        for name, task in given(settings.tasks, {}).items()
    ]
