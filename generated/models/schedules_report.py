# Written by `fedify-netlify generate` from schemas/schedules_report.schema.json. Do not edit.
from fedify_netlify.generated.base import Model
from pydantic import AwareDatetime, StrictStr


class ScheduleStatus(Model):
    """
    A scheduled task. Its times have its time zone's offset.
    """

    queue: StrictStr
    task: StrictStr
    cron: StrictStr
    timezone: StrictStr
    next_runs: list[AwareDatetime]
    last_run: AwareDatetime | None
    last_message_id: StrictStr | None


class EnqueuedReport(Model):
    """
    What `schedules run` and `schedules trigger` print with `--json`.
    """

    message_ids: list[StrictStr]


class SchedulesReport(Model):
    """
    What `schedules list --json` prints.
    """

    schedules: list[ScheduleStatus]
