"""What an operator reads before a change, in a terminal or in the dashboard."""

from collections import Counter
from collections.abc import Sequence

from fedify_netlify.backend_api.queue_reports import DeadLetter
from fedify_netlify.config import Site
from fedify_netlify.core.durations import time_text
from fedify_netlify.generated.models.queue_reports import WaitingKey
from fedify_netlify.operations.queues.dead_letters import retry_refusal
from fedify_netlify.text.phrases import count, some
from fedify_netlify.text.printing import span

CAUSES = {
    "running": "is running",
    "retrying": "is retrying",
    "queued": "is queued",
    "parked": "is parked, and waits to be woken",
    "throttled": "waits for its task's rate or concurrency",
    "dead-letter": "is a dead letter",
    "never-arrived": "never arrived",
}


def retry_plan(site: Site, letters: Sequence[DeadLetter], *, out_of_order: bool) -> list[str]:
    taken = [x for x in letters if not retry_refusal(site, x, out_of_order=out_of_order)]
    plan = _plan("Retry", taken)
    if unordered := sum(x.sequence is not None and x.released is not False for x in taken):
        plan.append(
            f"To run outside their ordering keys, even after later messages: {unordered:,}."
        )
    if taken and len(taken) < len(letters):
        plan.append(f"To be refused, and kept: {len(letters) - len(taken):,}.")
    return plan


def delete_plan(letters: Sequence[DeadLetter]) -> list[str]:
    plan = _plan("Delete for good", letters)
    if blocking := sum(letter.released is False for letter in letters):
        plan.append(f"Sequences to release first, so that their keys go on: {blocking:,}.")
    return plan


def _plan(verb: str, letters: Sequence[DeadLetter]) -> list[str]:
    if not letters:
        return []
    queues = ", ".join(f"{n:,} of {q}" for q, n in Counter(x.queue for x in letters).items())
    heading = f"{verb} {count(len(letters), 'dead letter')} ({queues}):"
    return [heading, *some([f"  {letter_line(letter)}" for letter in letters])]


def letter_line(letter: DeadLetter) -> str:
    died = time_text(letter.died_at)
    words = [letter.id, died, letter.queue, letter.subject, _place(letter)]
    return f"{'  '.join(filter(None, words))}: {letter.reason or 'no reason was recorded'}"


def _place(letter: DeadLetter) -> str:
    if letter.ordering_key is None:
        return ""
    sequence = f" #{letter.sequence}" if letter.sequence else ""
    state = {True: ", released", False: ", not released", None: ""}[letter.released]
    return f"[{letter.ordering_key}{sequence}{state}]"


def skip_plan(queue: str, key: str, sequences: range, *, force: bool) -> list[str]:
    plan = [f"Skip {count(len(sequences), 'sequence')} of {key} in {queue}: {span(sequences)}."]
    if force:
        plan.append("With --force, even those whose messages can still be delivered.")
    return plan


def repair_plan(keys: Sequence[WaitingKey]) -> list[str]:
    steps = [f"  {key_name(waiting)}: {_steps(waiting)}" for waiting in keys if waiting.repairable]
    return [f"Repair {count(len(steps), 'key')}:", *some(steps)] if steps else []


def key_name(waiting: WaitingKey) -> str:
    return f"{waiting.key} in {waiting.queue}"


def _steps(waiting: WaitingKey) -> str:
    steps = []
    if dead := waiting.dead_sequences:
        listed = ", ".join(map(str, dead[:10])) + ", ..." * (len(dead) > 10)
        steps.append(f"release {count(len(dead), 'dead sequence')} ({listed})")
    if waiting.cause == "parked":
        steps.append(f"wake sequence {waiting.sequence}")
    return "; ".join(steps)
