"""Lays a map's items out in chunks, and sends them as the plan says."""

import secrets
from collections.abc import Sequence
from typing import Any

from fedify_netlify.core.jsontext import stringify
from fedify_netlify.core.messages import CHUNK, CHUNK_TASK
from fedify_netlify.core.wire import or_missing, read_stored
from fedify_netlify.errors import PayloadTooLargeError
from fedify_netlify.generated.models.job_record import ChildPlan, Chunk, JobRecord, PlannedChunk
from fedify_netlify.invocation.attempts import current_attempt
from fedify_netlify.jobs import records
from fedify_netlify.jobs.enqueueing import enqueue_with_records
from fedify_netlify.jobs.family import Planned, places_left, report_in
from fedify_netlify.jobs.history.results import store_result
from fedify_netlify.jobs.run import Run
from fedify_netlify.jobs.store import JobEntry
from fedify_netlify.payloads.codec import encode_undeclared
from fedify_netlify.payloads.task_definition import TaskDefinition
from fedify_netlify.tasks.registry import Tasks

PLANNED_A_STEP = 1000
# Fewer cost less with an event each.
_FEWEST_IN_A_CHUNK = 8
MOST_IN_A_CHUNK = 250
# Within what every queue takes.
_CHUNK_BYTES = 80_000


class ChildSender:
    """For children of one task and one parent."""

    def __init__(self, tasks: Tasks, run: Run, task: TaskDefinition) -> None:
        self._tasks, self._run, self._task = tasks, run, task

    async def plan(self, items: Sequence[Any], digests: str, total: int) -> dict[str, Any]:
        """Raises for an item that could not be sent."""
        payloads = [self._task.encode(item) for item in items]
        plan = ChildPlan(
            children_at=self._run.now(),
            seed=secrets.token_hex(16),
            items=digests,
            total=total,
            chunks=[],
        )
        ids = Planned(plan).children
        messages = self._messages(payloads, ids)
        # Where an event costs no invocation, the consumer's own concurrency should hold.
        lines = self._by_line(messages) if self._run.jobs.driver.charges_for_events else {}
        for line, places in lines.items():
            for part in _parts(places, payloads):
                chunk = self._chunk_message(ids[0], part, payloads, ids, ids[0])
                if len(part) >= _FEWEST_IN_A_CHUNK and self._fits(chunk):
                    plan.chunks.append(PlannedChunk(places=part, line=or_missing(line)))
        for place in Planned(plan).alone:
            self._run.jobs.driver.check(messages[place], None, None)
        return plan.to_wire()

    async def start(self, planned: Planned, items: Sequence[Any], after: dict[str, str]) -> None:
        """`after` gives the chunk that a chunk is to wait for."""
        payloads, ids = [self._task.encode(item) for item in items], planned.children
        chunks = [
            self._chunk_message(chunk_id, chunk.places, payloads, ids, after.get(chunk_id))
            for chunk_id, chunk in planned.chunks.items()
        ]
        alone = self._messages(
            [payloads[p] for p in planned.alone], [ids[p] for p in planned.alone]
        )
        await enqueue_with_records(self._run.jobs, chunks + alone)

    async def take_over(self, failed: JobEntry) -> None:
        """Gives events to the children that a chunk has left, and makes it one that is done.

        A retry of its dead letter then starts none of them again.
        """
        assert failed.record is not None
        chunk = read_stored(Chunk, failed.record.message[CHUNK], "A chunk")
        report = report_in(await failed.history())
        left = places_left(len(chunk.ids), report)
        messages = self._messages(chunk.payloads, chunk.ids)
        await enqueue_with_records(failed.jobs, [messages[place] for place in left])
        report.detached += left
        result, now = store_result(report.to_wire(), None, failed.jobs), self._run.now()

        def finish(record: JobRecord | None) -> JobRecord | None:
            record = record and records.with_kill_noted(record, now, failed.jobs.keep_ms)
            if record is None or record.state != "failed":
                return record
            return records.end(record, "done", now, failed.jobs.keep_ms, result=result)

        await failed.change(finish)

    def _by_line(self, messages: Sequence[dict[str, Any]]) -> dict[str | None, list[int]]:
        """So no key of a limit waits behind another."""
        attempt, lines = current_attempt.get(), dict[str | None, list[int]]()
        for place, message in enumerate(messages):
            gate = attempt and attempt.pipeline and attempt.pipeline.gate(attempt.event, message)
            lines.setdefault(gate.line.digest[:16] if gate else None, []).append(place)
        return lines

    def _messages(self, payloads: Sequence[str], ids: Sequence[str]) -> list[dict[str, Any]]:
        return self._tasks.child_messages(self._task.name, payloads, ids, self._run.job_id)

    def _chunk_message(
        self,
        chunk_id: str,
        places: Sequence[int],
        payloads: Sequence[str],
        ids: Sequence[str],
        after: str | None,
    ) -> dict[str, Any]:
        chunk = Chunk(
            task=self._task.name,
            ids=[ids[place] for place in places],
            payloads=[payloads[place] for place in places],
            after=or_missing(after),
        )
        shown = encode_undeclared({"task": chunk.task, "items": len(places)})
        [message] = self._tasks.child_messages(CHUNK_TASK, [shown], [chunk_id], self._run.job_id)
        return {**message, CHUNK: chunk.to_wire()}

    def _fits(self, message: dict[str, Any]) -> bool:
        try:
            self._run.jobs.driver.check(message, None, None)
        except PayloadTooLargeError:
            return False
        return True


def _parts(places: Sequence[int], payloads: Sequence[str]) -> list[list[int]]:
    parts: list[list[int]] = [[]]
    size = 0
    for place in places:
        own = len(stringify(payloads[place]).encode(errors="replace"))
        if parts[-1] and (len(parts[-1]) == MOST_IN_A_CHUNK or size + own > _CHUNK_BYTES):
            parts.append([])
            size = 0
        parts[-1].append(place)
        size += own
    return parts
