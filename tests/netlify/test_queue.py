"""The producer, against a mocked router."""

import asyncio
import itertools
import json
import ssl
import uuid
from datetime import timedelta

import httpx
import pytest
from jsonschema import validate

from fedify_netlify import (
    AsyncWorkloadsClient,
    MemoryKvStore,
    NetlifyMessageQueue,
    NetlifyMessageQueueSendError,
    OutcomeUnknownError,
    Runtime,
    WorkloadEvent,
)
from fedify_netlify.core.events import current_event
from fedify_netlify.errors import (
    DeployContextError,
    EventChainError,
    MissingCredentialsError,
    PayloadTooLargeError,
    ServiceError,
)
from fedify_netlify.generated.models.message import TaskMessage
from tests.support.clock import FakeClock
from tests.support.messages import recorded_envelopes, task_message
from tests.support.node import CHECKOUT

ACK = httpx.Response(200, headers={"x-awl-ack": "ack"}, text="ack")
STATE_KEY = ("fedify", "netlify", "ordering", "fedify:queue", "k")


class Rig:
    def __init__(self, respx_mock):
        self.clock = FakeClock()
        self.environ = {"URL": "https://site.test/path", "AWL_API_KEY": "key"}
        self.kv = MemoryKvStore()
        self.client = AsyncWorkloadsClient(runtime=Runtime(environ=self.environ, clock=self.clock))
        self.router = respx_mock.post("https://site.test/.netlify/functions/async-workloads-router")
        self.router.mock(return_value=ACK)

    def queue(self, **options):
        return NetlifyMessageQueue(self.client, **{"ordering_kv": self.kv, **options})

    @property
    def events(self):
        return [event for call in self.router.calls for event in json.loads(call.request.content)]

    def answer_by_task(self, **answers):
        def answer(request):
            name = json.loads(request.content)[0]["data"]["message"]["taskName"]
            if isinstance(result := answers.get(name, ACK), Exception):
                raise result
            return result

        self.router.mock(side_effect=answer)


@pytest.fixture
async def rig(respx_mock):
    rig = Rig(respx_mock)
    async with rig.client:
        yield rig


async def test_an_event_is_what_netlifys_client_sends(rig):
    message = task_message()
    await rig.queue().enqueue(message)
    request, [event] = rig.router.calls.last.request, rig.events
    assert dict(request.url.params) == {
        "events": '["fedify:queue"]',
        "client-context": "awl-client",
    }
    assert request.headers["authorization"] == "Bearer key"
    validate(event, json.loads((CHECKOUT / "schemas/event.schema.json").read_text()))
    assert uuid.UUID(event.pop("eventId")).version == 4
    assert event == {
        "eventName": "fedify:queue",
        "data": {"message": message},
        "baseUrl": "https://site.test",
        "eventChain": ["fedify:queue"],
    }


async def test_recorded_messages_get_the_envelopes_that_they_were_recorded_in(rig):
    queue = rig.queue()
    for envelope in recorded_envelopes():
        await queue.enqueue(envelope["message"], ordering_key=envelope.get("orderingKey"))
    assert [event["data"] for event in rig.events] == recorded_envelopes()


async def test_a_model_is_sent_under_its_wire_names(rig):
    message = task_message(unknownMember=[1])
    await rig.queue().enqueue(TaskMessage.from_wire(message))
    assert rig.events[0]["data"] == {"message": message}


async def test_event_name_delay_and_priority(rig):
    queue = rig.queue(event_name="Mail:Out", priority=5)
    await queue.enqueue(task_message(), delay=timedelta(seconds=30), ordering_key="k")
    await queue.enqueue(task_message(), priority=-50, delay=timedelta(0))
    delayed, immediate = rig.events
    assert (delayed["eventName"], delayed["priority"]) == ("Mail:Out", 5)
    assert delayed["delayUntil"] == (rig.clock.now() + 30) * 1000
    assert immediate["priority"] == -50
    assert "delayUntil" not in immediate
    assert await rig.kv.get(["fedify", "netlify", "ordering", "mail:out", "k"]) == {
        "nextSequence": 2,
        "completedSequence": 0,
        "cancelledSequences": [],
    }


async def test_the_highest_numbered_key_is_used_during_a_rotation(rig):
    rig.environ.update(AWL_API_KEY_P2="two", AWL_API_KEY_P10="ten", AWL_API_KEY_P11="")
    await rig.queue().enqueue(task_message())
    assert rig.router.calls.last.request.headers["authorization"] == "Bearer ten"


def test_flags_and_listen():
    queue = NetlifyMessageQueue(AsyncWorkloadsClient())
    assert (queue.native_retrial, queue.atomic_enqueue_many) == (True, False)
    with pytest.raises(TypeError, match="create_netlify_queue_handler"):
        queue.listen(print)
    with pytest.raises(ValueError, match="Latin-1"):
        NetlifyMessageQueue(AsyncWorkloadsClient(), event_name="큐")


@pytest.mark.parametrize("store", [None, object()], ids=["no store", "no cas"])
async def test_an_ordering_key_needs_cas(rig, store):
    with pytest.raises(TypeError, match="compare-and-set"):
        await rig.queue(ordering_kv=store).enqueue(task_message(), ordering_key="k")
    assert not rig.router.called


@pytest.mark.fault("Q4")
@pytest.mark.parametrize(
    ("message", "options", "error"),
    [
        (task_message(data="é" * 250_000), {}, PayloadTooLargeError),
        (task_message(data=float("nan")), {}, ValueError),
        (task_message(data=b"bytes"), {}, TypeError),
        (task_message(type="other"), {}, ValueError),
        ("text", {}, TypeError),
        (task_message(), {"delay": timedelta(days=366)}, ValueError),
        (task_message(), {"delay": timedelta(seconds=-1)}, ValueError),
        (task_message(), {"delay": 30}, TypeError),
        (task_message(), {"priority": 51}, ValueError),
        (task_message(), {"ordering_key": ""}, ValueError),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
async def test_a_bad_message_is_refused_before_a_sequence_is_reserved(rig, message, options, error):
    with pytest.raises(error):
        await rig.queue().enqueue_many(
            [*[task_message()] * 1001, message], **{"ordering_key": "k", **options}
        )
    assert [entry async for entry in rig.kv.list()] == []
    assert not rig.router.called


@pytest.mark.fault("Q4")
@pytest.mark.parametrize(("background", "limit"), [(False, 500_000), (True, 256_000)])
async def test_the_size_limit_is_exact(rig, background, limit):
    queue = rig.queue(background=background)
    room = limit - len('{"message":{"type":"task","data":""}}')
    await queue.enqueue({"type": "task", "data": "x" * room})
    with pytest.raises(PayloadTooLargeError, match=f"{limit + 1:,} bytes"):
        await queue.enqueue({"type": "task", "data": "x" * (room + 1)})


@pytest.mark.parametrize("variable", ["URL", "AWL_API_KEY"])
async def test_missing_credentials_reserve_nothing(rig, variable):
    del rig.environ[variable]
    with pytest.raises(MissingCredentialsError, match=f"Set {variable}"):
        await rig.queue().enqueue(task_message(), ordering_key="k")
    assert await rig.kv.get(STATE_KEY) is None


@pytest.mark.fault("Q5")
@pytest.mark.parametrize(
    ("variable", "value"), [("AWL_API_KEY", "“key”"), ("URL", "https://site.test:99999")]
)
async def test_unusable_credentials_reserve_nothing(rig, variable, value):
    rig.environ[variable] = value
    with pytest.raises((MissingCredentialsError, ServiceError), match=variable):
        await rig.queue().enqueue(task_message(), ordering_key="k")
    assert await rig.kv.get(STATE_KEY) is None


@pytest.mark.fault("Q5")
async def test_an_unusable_proxy_setting_releases_the_sequence(rig, monkeypatch):
    monkeypatch.setenv("https_proxy", "gopher://user:secret@proxy.test")
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(NetlifyMessageQueueSendError, match="HTTPS_PROXY") as failure:
        await rig.queue().enqueue(task_message(), ordering_key="k")
    assert "secret" not in str(failure.value)
    assert (await rig.kv.get(STATE_KEY))["completedSequence"] == 1


@pytest.mark.fault("Q6")
async def test_a_broken_tls_connection_is_tried_again(rig):
    rig.router.mock(side_effect=[ssl.SSLError("bad record mac"), ACK])
    await rig.queue().enqueue(task_message())
    assert rig.router.calls.last.response.status_code == 200


@pytest.mark.fault("Q6")
async def test_any_failure_of_a_send_names_what_stays_reserved(rig):
    surprise = RuntimeError("from a transport")
    rig.answer_by_task(b=surprise)
    with pytest.raises(NetlifyMessageQueueSendError, match="RuntimeError") as failure:
        await rig.queue().enqueue_many([task_message(name) for name in "ab"], ordering_key="k")
    error = failure.value
    assert (error.acknowledged, error.unknown, error.reserved_sequences) == ((0,), (1,), (2,))
    assert error.__cause__ is surprise


@pytest.mark.fault("Q13")
async def test_a_preview_cannot_send_to_a_production_queue(rig):
    rig.environ["CONTEXT"] = "deploy-preview"
    with pytest.raises(DeployContextError, match="deploy-preview"):
        await rig.queue(contexts=["production"]).enqueue(task_message(), ordering_key="k")
    assert await rig.kv.get(STATE_KEY) is None
    assert not rig.router.called


@pytest.mark.fault("Q5")
@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (httpx.Response(401), "AWL_API_KEY"),
        (httpx.Response(200, headers={"x-awl-reason": "no workloads"}), "no workloads"),
        (httpx.Response(508), "loop"),
        (httpx.Response(429), "429"),
        (httpx.ConnectError("refused"), "no answer"),
    ],
)
async def test_a_sure_refusal_releases_its_sequence(rig, answer, said):
    rig.answer_by_task(job=answer)
    with pytest.raises(NetlifyMessageQueueSendError, match=said) as failure:
        await rig.queue().enqueue(task_message(), ordering_key="k")
    assert (failure.value.refused, failure.value.reserved_sequences) == ((0,), ())
    assert (await rig.kv.get(STATE_KEY))["completedSequence"] == 1


@pytest.mark.fault("Q6")
@pytest.mark.parametrize("first", [httpx.ReadTimeout("lost"), httpx.Response(502)])
async def test_a_send_in_doubt_keeps_its_id_and_its_sequence(rig, first):
    rig.router.mock(side_effect=[first, httpx.Response(401)])
    with pytest.raises(NetlifyMessageQueueSendError, match="stays reserved") as failure:
        await rig.queue().enqueue(task_message(), ordering_key="k")
    error = failure.value
    assert (error.ordering_key, error.ordering_sequence, error.unknown) == ("k", 1, (0,))
    assert rig.events[0] == rig.events[1]
    assert (await rig.kv.get(STATE_KEY))["completedSequence"] == 0


@pytest.mark.fault("S2")
async def test_a_reservation_in_doubt_is_named_and_never_released(rig):
    class LosesAnswers(MemoryKvStore):
        async def cas(self, *arguments, **options):
            await super().cas(*arguments, **options)
            raise OutcomeUnknownError("lost")

    kv = LosesAnswers()
    with pytest.raises(NetlifyMessageQueueSendError, match="sequence 1 of 'k'") as failure:
        await rig.queue(ordering_kv=kv).enqueue(task_message(), ordering_key="k")
    assert (failure.value.ordering_key, failure.value.ordering_sequence) == ("k", 1)
    assert await kv.get(STATE_KEY) == {
        "nextSequence": 2,
        "completedSequence": 0,
        "cancelledSequences": [],
    }
    assert not rig.router.called


async def test_a_partial_failure_accounts_for_every_message(rig):
    async def answer(request):
        name = json.loads(request.content)[0]["data"]["message"]["taskName"]
        await asyncio.sleep(0.01)
        return {"b": httpx.Response(400), "c": httpx.Response(504)}.get(name, ACK)

    rig.router.mock(side_effect=answer)
    with pytest.raises(NetlifyMessageQueueSendError) as failure:
        await rig.queue().enqueue_many([task_message(name) for name in "abcd"], ordering_key="k")
    error = failure.value
    assert (error.acknowledged, error.refused, error.unknown) == ((0, 3), (1,), (2,))
    assert (error.ordering_sequence, error.reserved_sequences) == (3, (3,))
    assert (await rig.kv.get(STATE_KEY))["cancelledSequences"] == [2]


async def test_an_endless_iterator_is_not_read_far_past_a_failure(rig):
    rig.router.mock(side_effect=[ACK, *[httpx.Response(401)] * 64])
    counter = itertools.count()
    with pytest.raises(NetlifyMessageQueueSendError) as failure:
        await rig.queue(batch_size=1000).enqueue_many(task_message(str(n)) for n in counter)
    assert failure.value.acknowledged == tuple(range(1000))
    assert failure.value.refused == tuple(range(1000, next(counter)))


async def test_a_bad_message_late_in_an_iterator_says_what_was_sent(rig):
    messages = iter([*[task_message()] * 1000, {"type": "other"}])
    with pytest.raises(ValueError, match="first 1000 messages were enqueued"):
        await rig.queue(batch_size=1000).enqueue_many(messages)


async def test_batches_are_opt_in_and_stay_under_6_mb(rig):
    await rig.queue().enqueue_many([task_message()] * 3)
    assert rig.router.call_count == 3
    rig.router.reset()
    big = [task_message(str(n), data="é" * 240_000) for n in range(14)]
    await rig.queue(batch_size=100).enqueue_many(big, ordering_key="k")
    assert [len(call.request.content) < 6_000_000 for call in rig.router.calls] == [True, True]
    sequences = {
        e["data"]["message"]["taskName"]: e["data"]["orderingSequence"] for e in rig.events
    }
    assert sequences == {str(n): n + 1 for n in range(14)}


async def cancel_an_enqueue_and_close(queue):
    with pytest.raises(TimeoutError):
        async with queue, asyncio.timeout(0):
            await queue.enqueue(task_message(), ordering_key="k")


async def test_a_cancelled_caller_leaves_no_gap_once_the_queue_is_closed(rig):
    await cancel_an_enqueue_and_close(rig.queue())
    assert [event["data"]["orderingSequence"] for event in rig.events] == [1]


async def test_a_failure_that_a_cancelled_caller_cannot_see_is_logged(rig, caplog):
    rig.answer_by_task(job=httpx.Response(504))
    await cancel_an_enqueue_and_close(rig.queue())
    assert "Sequence 1 of 'k' stays reserved" in caplog.text


async def test_skipping_folds_into_the_completed_sequence(rig):
    queue = rig.queue()
    await queue.enqueue_many([task_message()] * 4, ordering_key="k")
    for sequence in (4, 2, 2):
        await queue.skip_ordering_sequence("k", sequence)
    assert (await rig.kv.get(STATE_KEY))["cancelledSequences"] == [2, 4]
    await queue.skip_ordering_sequence("k", 1)
    assert await rig.kv.get(STATE_KEY) == {
        "nextSequence": 5,
        "completedSequence": 2,
        "cancelledSequences": [4],
    }
    for unreserved in (0, 5):
        with pytest.raises(ValueError, match="start at 1|not been reserved"):
            await queue.skip_ordering_sequence("k", unreserved)


async def test_a_chain_counts_depth_not_width_and_a_delay_ends_it(rig):
    queue = rig.queue()
    current_event.set(WorkloadEvent("parent", "id", {}, event_chain=("parent",) * 18))
    await queue.enqueue_many([task_message()] * 30)
    assert {len(event["eventChain"]) for event in rig.events} == {19}
    current_event.set(WorkloadEvent("parent", "id", {}, event_chain=("parent",) * 19))
    with pytest.raises(EventChainError, match="with a delay"):
        await queue.enqueue(task_message(), ordering_key="k")
    assert await rig.kv.get(STATE_KEY) is None
    await queue.enqueue(task_message(), delay="1m")
    assert rig.events[-1]["eventChain"] == ["fedify:queue"]


async def test_the_client_reports_a_failed_send_in_its_result(rig):
    assert (await rig.client.send("any", {"a": 1})).send_status == "succeeded"
    rig.router.mock(return_value=httpx.Response(200))
    result = await rig.client.send("any")
    assert (result.send_status, result.event_id) == ("refused", rig.events[-1]["eventId"])


@pytest.mark.parametrize("status", [400, 503])
async def test_a_send_error_names_its_event_and_cause(rig, status):
    rig.router.respond(status)
    with pytest.raises(NetlifyMessageQueueSendError) as caught:
        await rig.queue().enqueue(task_message())
    [event] = json.loads(rig.router.calls.last.request.content)
    assert (caught.value.event_id, caught.value.event_name) == (event["eventId"], "fedify:queue")
    assert caught.value.__cause__.status == status
