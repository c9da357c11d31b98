"""One trace, from producer to consumer and across both languages."""

import json
import subprocess
import sys
import textwrap

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from fedify_netlify import Runtime, WorkloadEvent
from fedify_netlify.concurrency.loops import finish_detached
from fedify_netlify.invocation.attempts import Attempt
from fedify_netlify.invocation.processor import Processor
from fedify_netlify.invocation.traces import flush_telemetry
from tests.support.federation import FakeNetwork, activity, list_federation, sender_keys
from tests.support.node import run_node

PARENT = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}


@pytest.fixture
def take_spans(monkeypatch):
    """Batched, as a real exporter's are, so that none is seen without the host's flush."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=600_000))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)

    async def take():
        flush_telemetry()
        await finish_detached()
        return exporter.get_finished_spans()

    yield take
    provider.shutdown()


async def consume(federation, message, attempt=0):
    event = WorkloadEvent("fedify:queue", "id", {"message": message}, attempt)
    tried = Attempt(event, message, float("inf"), number=attempt)
    return await Processor(federation).run(tried, Runtime())


def in_fedify(messages):
    return json.loads(run_node("fedify", 'import "./traced.mjs"', stdin=json.dumps(messages)))


async def test_one_trace_goes_from_fedify_to_python_and_back(take_spans):
    federation = list_federation()

    @federation.task("in-python")
    def in_python(ctx):
        ctx.federation.enqueue_task("in-typescript")

    first = in_fedify([])
    await consume(federation, first["sent"][0])
    [ours] = await take_spans()
    [request], [theirs] = first["spans"], in_fedify(federation.queue.take())["spans"]

    assert request["traceId"] == f"{ours.context.trace_id:032x}" == theirs["traceId"]
    assert f"{ours.parent.span_id:016x}" == request["spanId"]
    assert theirs["parent"] == f"{ours.context.span_id:016x}"
    assert (ours.name, ours.kind) == (theirs["name"], trace.SpanKind.CONSUMER)
    assert dict(ours.attributes) == theirs["attributes"] | {"fedify.task.name": "in-python"}


async def test_a_delivery_stays_in_its_senders_trace(take_spans):
    federation = list_federation(host=FakeNetwork().host)
    with trace.get_tracer("site").start_as_current_span("request"):
        inboxes = ["https://remote.example/inbox"]
        await federation.send_activity(
            activity(), keys=sender_keys(), inboxes=inboxes, ordering_key="post"
        )
    while federation.queue.sent:
        await consume(federation, *federation.queue.take())
    request, fanout, outbox = await take_spans()
    assert (fanout.name, fanout.parent.span_id) == ("activitypub.fanout", request.context.span_id)
    assert (outbox.name, outbox.parent.span_id) == ("activitypub.outbox", fanout.context.span_id)
    assert outbox.attributes["activitypub.activity.id"] == activity()["id"]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({}, "handler"),
        ({"taskName": "other"}, "unknown_task"),
        ({"data": "{"}, "deserialization"),
        ({"data": '["text"]'}, "validation"),
    ],
)
async def test_a_failed_task_says_why_in_fedifys_words(take_spans, changes, reason):
    federation = list_federation()

    @federation.task("divide")
    async def divide(ctx, by: int):
        return 1 / by

    await federation.enqueue_task("divide", 0)
    await consume(federation, federation.queue.take()[0] | changes, attempt=2)
    [span] = await take_spans()
    assert span.status.status_code is trace.StatusCode.ERROR
    assert span.attributes["fedify.task.failure_reason"] == reason
    assert span.attributes["fedify.task.attempt"] == 2


@pytest.mark.parametrize("carrier", [{}, {"traceparent": "nonsense"}])
async def test_a_message_with_no_trace_starts_its_own(take_spans, carrier):
    federation = list_federation()
    federation.task("idle")(lambda ctx: None)
    await federation.enqueue_task("idle")
    with trace.get_tracer("host").start_as_current_span("another message"):
        await consume(federation, federation.queue.take()[0] | {"traceContext": carrier})
    span, _ = await take_spans()
    assert span.parent is None
    assert span.status.is_ok


def test_unused_it_is_not_imported_and_the_trace_is_still_passed_on():
    script = f"""
        import asyncio, sys
        from fedify_netlify import Runtime, WorkloadEvent
        from fedify_netlify.invocation.attempts import Attempt
        from fedify_netlify.invocation.processor import Processor
        from tests.support.federation import list_federation

        async def main():
            federation = list_federation()
            federation.task("relay")(lambda ctx: ctx.federation.enqueue_task("next"))
            await federation.enqueue_task("relay")
            message = federation.queue.take()[0] | {{"traceContext": {PARENT}}}
            attempt = Attempt(WorkloadEvent("name", "id", None), message, float("inf"))
            await Processor(federation).run(attempt, Runtime())
            assert federation.queue.take()[0]["traceContext"] == {PARENT}

        asyncio.run(main())
        assert not {{"opentelemetry", "django", "asgiref"}} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True)
