import re
from typing import Any
from urllib.parse import urlencode

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from fedify_netlify.dashboard.board import Board, Change, Form, Notice
from fedify_netlify.dashboard.forms import payload_in, type_text
from fedify_netlify.dashboard.keys import key_in, key_text
from fedify_netlify.dashboard.views.jobs import task_named
from fedify_netlify.operations import (
    JobDetails,
    RefusedError,
    cancel_job,
    read_job,
    retry_job,
    send_job_event,
)
from fedify_netlify.operations.jobs.actions import check_mailbox, is_job, prepare_job
from fedify_netlify.operations.queues.admins import check_context
from fedify_netlify.tasks.registry import Sending
from fedify_netlify.text.printing import printable_json
from fedify_netlify.text.redaction import redacted

_HAD_ENDED = Notice(["The job had already ended."], is_good=False)


async def enqueue(board: Board, form: Form) -> Change:
    task = await task_named(board, form.get("queue", ""), form.get("task", ""))
    payload = payload_in(form, task.payload_schema) if task.takes_payload else None
    delay, key = form.get("delay"), key_in(form.get("key", "")) or None
    sending = Sending(delay=delay, ordering_key=key)
    send = await prepare_job(board.site, task.queue, task.name, payload, sending, board.in_consumer)

    async def perform() -> Notice:
        return enqueued(board, task.queue, task.name, await send())

    when = f", in {delay}" * bool(delay) + (f", on the key {key_text(key)}" if key else "")
    plan = [f"Enqueue {task.name} in {task.queue}{when}.", *_json_lines(payload)]
    return Change("Enqueue", plan, perform)


def enqueued(board: Board, queue: str, task: str, job_id: str) -> Notice:
    page = f"job?{urlencode({'id': job_id, 'queue': queue})}"
    return Notice([f"Enqueued {task}."], then=page if is_job(board.site, queue, task) else None)


async def cancel(board: Board, form: Form) -> Change:
    job = await _unfinished(board, form, "cancelled")

    async def perform() -> Notice:
        is_cancelled = await cancel_job(board.site, job.id, queue=job.queue)
        return Notice([f"Cancelled {job.task}."]) if is_cancelled else _HAD_ENDED

    plan = [f"Cancel {job.task} ({job.id}).", "What it has already done is not undone."]
    plan += ["Its children are cancelled too."] * bool(job.children)
    return Change("Cancel the job", plan, perform)


async def retry(board: Board, form: Form) -> Change:
    job, rerun = await _job(board, form), form.getlist("rerun")
    if job.state != "failed":
        raise RefusedError(f"Only a job that has failed can be retried, and this is {job.state}.")
    if unknown := {*rerun} - {entry.name for entry in job.timeline if entry.kind == "step"}:
        raise RefusedError(f"The job has no step {min(unknown)!r}.")

    async def perform() -> Notice:
        if await retry_job(board.site, job.id, rerun=rerun, queue=job.queue):
            return Notice([f"Retried {job.task}."])
        return Notice(["The job had already been retried."], is_good=False)

    plan = [
        f"Retry {job.task} ({job.id}), with all its attempts.",
        *[f"The step {name} runs again, even if it has had its effect." for name in rerun],
        f"{'Other steps' if rerun else 'Steps'} that have returned do not run again.",
    ]
    if job.ordering_key:
        plan.append(f"It goes to the end of its key, {key_text(job.ordering_key)}.")
    return Change("Retry the job", plan, perform, job.finished_at)


async def send(board: Board, form: Form) -> Change:
    job, name = await _unfinished(board, form, "sent an event"), form.get("name", "")
    if "awaited" in form and name not in job.waiting_for:
        raise RefusedError(f"The job no longer waits for {name}.")
    expected = job.expects.get(name)
    data = payload_in(form, expected if "awaited" in form else None, usual="true")
    await check_mailbox(board.site, job.id, name, data, queue=job.queue)
    plan = [f"Send {name} to {job.task} ({job.id}).", *_json_lines(data)]
    if expected and (misfit := _misfit(data, expected)):
        if "awaited" in form:
            raise RefusedError(misfit)
        # A deploy may have changed the type since the job last ran.
        plan += [misfit, "Unless its code has changed, the job will set the event aside."]
    elif name not in job.waiting_for:
        plan.append("The job does not wait for it now, and keeps it until it does.")

    async def perform() -> Notice:
        is_sent = await send_job_event(board.site, job.id, name, data, queue=job.queue)
        return Notice([f"Sent {name}."]) if is_sent else _HAD_ENDED

    return Change("Send", plan, perform)


async def _job(board: Board, form: Form) -> JobDetails:
    job = await read_job(board.site, form.get("id", ""), queue=form.get("queue"))
    check_context(board.site, job.queue)
    return job


async def _unfinished(board: Board, form: Form, participle: str) -> JobDetails:
    job = await _job(board, form)
    if job.finished_at or job.cancelling:
        state = "being cancelled" if job.cancelling else job.state
        raise RefusedError(f"The job is {state}, so it cannot be {participle}.")
    return job


def _misfit(data: object, schema: dict[str, Any]) -> str | None:
    try:
        # With a registry of its own, it fetches no reference.
        flaw = best_match(Draft202012Validator(schema, registry=Registry()).iter_errors(data))
    except (Unresolvable, re.error):
        return None
    if flaw is None:
        return None
    where = ".".join(map(str, flaw.absolute_path)) or "the value"
    # Its message quotes the value, which may be a secret.
    rule = f"{flaw.validator} {printable_json(flaw.validator_value)[:200]}"
    cause = flaw.message if flaw.validator == "required" else f"{where} does not meet {rule}"
    return f"The job expects {type_text(schema)}, and this is none: {cause}."


def _json_lines(value: object) -> list[str]:
    return [] if value is None else printable_json(redacted(value), indent=2).split("\n")
