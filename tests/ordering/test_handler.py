"""What create_netlify_queue_handler does with any event."""

import asyncio
import threading
from dataclasses import replace
from datetime import timedelta

import pytest

from fedify_netlify import (
    DoNotRetry,
    NetlifyMessageQueue,
    RetryAfter,
    Verdict,
    create_netlify_queue_handler,
)
from fedify_netlify.invocation.dead_letters import read_reason
from tests.ordering.rig import event, ordered
from tests.support.messages import recorded_envelopes, task_message

MESSAGE = task_message("job")


class Recorder:
    def __init__(self):
        self.calls = []

    async def process_queued_task(self, context_data, message):
        self.calls.append((context_data, message))


async def test_each_kind_of_message_reaches_the_federation_unchanged(rig):
    recorder = Recorder()
    rig.configure(federation=recorder, context_data={"fixed": 1})
    messages = [envelope["message"] for envelope in recorded_envelopes()]
    assert {message["type"] for message in messages} == {"fanout", "inbox", "outbox", "task"}
    for message in messages:
        assert await rig.handler(event({"message": message})) == Verdict("done")
    assert recorder.calls == [({"fixed": 1}, message) for message in messages]


@pytest.mark.parametrize("is_async", [False, True])
async def test_the_factory_and_the_context_data_are_resolved_for_each_event(rig, is_async):
    made = []

    def factory(event):
        made.append(Recorder())
        return made[-1]

    def context(event):
        return event.headers

    def awaited(function):
        return lambda event: asyncio.sleep(0, function(event))

    wrap = awaited if is_async else lambda function: function
    rig.configure(federation=wrap(factory), context_data=wrap(context))
    for deploy in "ab":
        headers = {"X-Nf-Deploy-Id": deploy, "Authorization": "Bearer key", "Cookie": "a=b"}
        await rig.handler(event({"message": MESSAGE}, headers=headers))
    assert [each.calls for each in made] == [[({"x-nf-deploy-id": d}, MESSAGE)] for d in "ab"]


async def test_a_parked_message_gets_context_data_from_its_own_event(rig):
    recorder = Recorder()
    rig.configure(federation=recorder, context_data=lambda e: (e.event_id, e.attempt))
    first, second = ordered(1, attempt=1), ordered(2)
    await rig.settle(second, first)
    assert [call[0] for call in recorder.calls] == [(first.event_id, 1), (second.event_id, 0)]


@pytest.mark.parametrize("failing", ["federation", "context_data"])
async def test_a_factory_that_fails_is_retried(rig, failing):
    def broken(event):
        raise ConnectionError("the database is asleep")

    rig.configure(**{failing: broken})
    verdict = await rig.handler(event({"message": MESSAGE}))
    assert (verdict.kind, rig.ran) == ("retry", [])
    assert "the database is asleep" in verdict.reason


@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize(
    ("error", "attempt", "kind", "delay"),
    [
        (RuntimeError("why"), 0, "retry", None),
        (RuntimeError("why"), 2, "dead-letter", None),
        (RetryAfter(timedelta(minutes=5), "why"), 1, "retry", timedelta(minutes=5)),
        (RetryAfter("7s", "why"), 1, "retry", timedelta(seconds=7)),
        (RetryAfter(timedelta(minutes=5), "why"), 2, "dead-letter", None),
        (DoNotRetry("why"), 0, "dead-letter", None),
    ],
)
async def test_a_failure_is_retried_or_a_dead_letter(rig, in_order, error, attempt, kind, delay):
    rig.script["job"] = [error]
    failing = replace(
        ordered(1, "job") if in_order else event({"message": MESSAGE}), attempt=attempt
    )
    verdict = await rig.handler(failing)
    assert (verdict.kind, verdict.delay, rig.ran) == (kind, delay, ["job"])
    assert "why" in verdict.reason
    noted = await read_reason(rig.kv, failing.event_id)
    assert (noted and noted.reason) == (verdict.reason if kind == "dead-letter" else None)
    released = (await rig.ledger.read_state()).completed_sequence
    assert released == (in_order and kind == "dead-letter")


@pytest.mark.parametrize(
    "data",
    [
        None,
        "text",
        [],
        {},
        {"message": None},
        {"message": {}},
        {"message": {"type": "letter"}},
        {"message": MESSAGE, "orderingKey": "k"},
        {"message": MESSAGE, "orderingSequence": 1},
        *({"message": MESSAGE, "orderingKey": key, "orderingSequence": 1} for key in ("", 1, None)),
        *(
            {"message": MESSAGE, "orderingKey": "k", "orderingSequence": sequence}
            for sequence in (0, -1, 1.5, "1", True, None, 2**53)
        ),
    ],
)
async def test_a_malformed_envelope_is_never_retried(rig, data):
    verdict = await rig.handler(event(data))
    assert (verdict.kind, rig.ran) == ("dead-letter", [])
    assert verdict.reason.startswith("malformed envelope")


@pytest.mark.fault("Q9")
async def test_a_malformed_message_frees_its_sequence_and_wakes_its_successor(rig):
    await rig.settle(ordered(2))
    verdict = await rig.handler(event({"orderingKey": "k", "orderingSequence": 1}))
    await rig.settle()
    assert (verdict.kind, rig.ran) == ("dead-letter", ["2"])


async def test_an_ordered_event_is_refused_without_a_cas_store(rig):
    handler = create_netlify_queue_handler(queue=NetlifyMessageQueue(rig.client), federation=rig)
    verdict = await handler(ordered(1))
    assert (verdict.kind, rig.ran) == ("dead-letter", [])
    assert "cas" in verdict.reason


async def test_only_the_queues_own_event_runs_in_any_case_of_letters(rig):
    wrong = await rig.handler(replace(ordered(1), event_name="other:queue"))
    assert (wrong.kind, [key async for key in rig.kv.list_keys()]) == ("dead-letter", [])
    await rig.handler(replace(ordered(1), event_name="Fedify:Queue"))
    assert rig.ran == ["1"]


async def test_an_async_handler_is_cancelled_when_its_time_is_up(rig):
    rig.configure(timeout=timedelta(milliseconds=20))
    rig.script["job"] = [asyncio.Future]
    verdict = await rig.handler(event({"message": MESSAGE}))
    assert verdict.kind == "retry"
    assert "cancelled" in verdict.reason


async def test_a_plain_function_that_overruns_keeps_its_key_and_its_success(rig):
    release, started = threading.Event(), []

    class Plain:
        def process_queued_task(self, context_data, message):
            started.append(message["taskName"])
            assert release.wait(60)

    rig.configure(federation=Plain())
    first = ordered(1, timeout=timedelta(seconds=4))
    try:
        assert (await rig.handler(first)).kind == "sleep"
        await rig.settle(ordered(2), first)
        assert started == ["1"]
    finally:
        release.set()
    while (await rig.ledger.read_state()).completed_sequence < 1:
        await asyncio.sleep(0.01)
    await rig.drain()
    assert (started, rig.dead_letters) == (["1", "2"], [])


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"queue": "main"}, TypeError),
        ({"federation": object()}, TypeError),
        ({"max_retries": -1}, ValueError),
        ({"max_retries": True}, ValueError),
        ({"backoff": []}, ValueError),
        ({"backoff": "5s"}, ValueError),
        ({"timeout": timedelta(0)}, ValueError),
    ],
)
async def test_misuse_is_refused(rig, options, error):
    with pytest.raises(error, match=next(iter(options))):
        create_netlify_queue_handler(**{"queue": rig.queue, "federation": rig, **options})
