"""What the commands do, as functions of a Site. Those for stores are in `operations.kv`."""

from fedify_netlify.activitypub.delivery.circuits import FailingServer
from fedify_netlify.backend_api.accounting import BulkOutcome, RefusedError
from fedify_netlify.backend_api.queue_reports import DeadLetter
from fedify_netlify.generated.models.actor_reports import ActorStatus
from fedify_netlify.generated.models.doctor_report import DoctorCheck, DoctorReport
from fedify_netlify.generated.models.job_reports import (
    JobDetails,
    JobPage,
    JobSummary,
    TaskDescription,
    TimelineEntry,
)
from fedify_netlify.generated.models.queue_reports import (
    QueueStatus,
    ReleasedGap,
    Status,
    WaitingKey,
)
from fedify_netlify.generated.models.schedules_report import ScheduleStatus
from fedify_netlify.operations.actors import (
    approve_follow,
    list_actors,
    list_follow_requests,
    list_followers,
    reject_follow,
)
from fedify_netlify.operations.doctor import diagnose
from fedify_netlify.operations.jobs.actions import (
    cancel_job,
    enqueue_job,
    list_tasks,
    read_job,
    retry_job,
    send_job_event,
)
from fedify_netlify.operations.jobs.listing import list_jobs
from fedify_netlify.operations.jobs.reports import payload_of
from fedify_netlify.operations.queues.dead_letters import (
    delete_dead_letters,
    list_dead_letters,
    retry_dead_letters,
    retry_refusal,
)
from fedify_netlify.operations.queues.ordering import plan_repair, repair_ordering, skip_sequence
from fedify_netlify.operations.queues.servers import failing_servers
from fedify_netlify.operations.queues.status import read_status, watch_status
from fedify_netlify.operations.schedules import fire_trigger, list_schedules, run_schedule

__all__ = [
    "ActorStatus",
    "BulkOutcome",
    "DeadLetter",
    "DoctorCheck",
    "DoctorReport",
    "FailingServer",
    "JobDetails",
    "JobPage",
    "JobSummary",
    "QueueStatus",
    "RefusedError",
    "ReleasedGap",
    "ScheduleStatus",
    "Status",
    "TaskDescription",
    "TimelineEntry",
    "WaitingKey",
    "approve_follow",
    "cancel_job",
    "delete_dead_letters",
    "diagnose",
    "enqueue_job",
    "failing_servers",
    "fire_trigger",
    "list_actors",
    "list_dead_letters",
    "list_follow_requests",
    "list_followers",
    "list_jobs",
    "list_schedules",
    "list_tasks",
    "payload_of",
    "plan_repair",
    "read_job",
    "read_status",
    "reject_follow",
    "repair_ordering",
    "retry_dead_letters",
    "retry_job",
    "retry_refusal",
    "run_schedule",
    "send_job_event",
    "skip_sequence",
    "watch_status",
]
