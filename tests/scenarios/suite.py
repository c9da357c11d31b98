"""What a queue does, whichever platform runs it. stage.py says how to run these elsewhere."""

import base64
import json
import uuid
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import pytest

from fedify_netlify import Runtime, blocking
from fedify_netlify.concurrency import bridge
from fedify_netlify.errors import DeployContextError
from fedify_netlify.federation import encode_task_data
from fedify_netlify.invocation.dead_letters import read_reason
from tests.scenarios.inboxes import Inbox, make_key
from tests.support.messages import recorded_envelopes, task_message


class Case:
    """One scenario's view of a stage that all of them share."""

    def __init__(self, stage):
        self.id = str(uuid.uuid4())
        self.stage = stage
        self.queue = stage.site.queues["main"]
        self.federation = stage.site.federation("main")
        self._died_before = {event["eventId"] for event in stage.events("dead-lettered")}

    def payload(self, name, *script, then=()):
        return {"case": self.id, "name": name, "script": list(script), "then": list(then)}

    def step(self, name, *script, then=()):
        return task_message("step", data=encode_task_data(self.payload(name, *script, then=then)))

    def ran(self):
        return self.stage.ran(self.id)

    def dead_letters(self):
        events = self.stage.events("dead-lettered")
        return [event for event in events if event["eventId"] not in self._died_before]

    def reasons(self):
        store = self.stage.site.stores["state"].asynchronous
        ids = [event["eventId"] for event in self.dead_letters()]
        return sorted(bridge.wait(lambda id=id: read_reason(store, id)).reason for id in ids)

    def state_key(self, queue):
        return ("fedify", "netlify", "ordering", f"scenario:{queue}", self.id)

    def reserve(self, count, queue="main"):
        """As a TypeScript producer would, so that events can then be sent in any order."""
        state = {"nextSequence": count + 1, "completedSequence": 0, "cancelledSequences": []}
        self.stage.site.stores["state"].set(self.state_key(queue), state)

    def send(self, data, queue="main"):
        """An event that no check has seen. Returns once it has been handled."""
        result = self.queue.client.send(f"scenario:{queue}", data)
        assert result.send_status == "succeeded"
        self.stage.settle()

    def arrive(self, sequence, message):
        self.send({"message": message, "orderingKey": self.id, "orderingSequence": sequence})


class Scenarios:
    @pytest.fixture
    def case(self, stage):
        yield Case(stage)
        stage.drain()

    def test_recorded_fedify_messages_arrive_unchanged_and_in_order(self, stage, case):
        expected = defaultdict(list)
        for envelope in recorded_envelopes():
            message, key = envelope["message"], envelope.get("orderingKey")
            stage.site.queues["raw"].enqueue(message, ordering_key=key)
            expected[key or message["id"]].append(message)
        stage.drain()
        assert {key: list(map(json.loads, stage.ran(key))) for key in expected} == expected
        assert {m["type"] for ms in expected.values() for m in ms} == MESSAGE_TYPES
        assert case.dead_letters() == []

    def test_a_delayed_message_waits_for_its_time(self, stage, case):
        case.queue.enqueue(case.step("later"), delay=timedelta(minutes=10))
        stage.settle()
        stage.advance(8 * 60)
        assert case.ran() == []
        stage.advance(3 * 60)
        assert case.ran() == ["later@0"], f"{stage.waiting()}\n{stage.log()[-3000:]}"

    def test_priority_reaches_the_platform(self, stage, case):
        for priority in (-50, 7, 50):
            case.queue.enqueue(case.step(str(priority)), delay="1h", priority=priority)
        stage.settle()
        assert sorted(event["priority"] for event in stage.waiting()) == [-50, 7, 50]
        stage.drain()
        assert sorted(case.ran()) == ["-50@0", "50@0", "7@0"]

    def test_enqueue_many_runs_each_message_once(self, stage, case):
        case.queue.enqueue_many(case.step(f"m{number}") for number in range(8))
        stage.drain()
        assert sorted(case.ran()) == [f"m{number}@0" for number in range(8)]

    def test_enqueue_many_keeps_its_order_under_a_key_without_the_scheduler(self, stage, case):
        case.queue.enqueue_many([case.step(f"m{n}") for n in range(12)], ordering_key=case.id)
        stage.settle()
        assert case.ran() == [f"m{number}@0" for number in range(12)]

    @pytest.mark.fault("Q12")
    @pytest.mark.parametrize("ordered", [False, True], ids=["unordered", "ordered"])
    def test_retries_follow_the_backoff_list_from_its_first_item(self, stage, case, ordered):
        message = case.step("a", "fail", "fail", "fail")
        case.queue.enqueue(message, ordering_key=case.id if ordered else None)
        for wait in (30, 120, 600):
            stage.settle()
            [event] = stage.waiting()
            assert _wait_of(event) == pytest.approx(wait, abs=9)
            stage.advance(wait + 1)
        assert case.ran() == ["a@0", "a@1", "a@2", "a@3"]
        assert (stage.waiting(), case.dead_letters()) == ([], [])

    @pytest.mark.parametrize("seconds", [10, 3600], ids=["sooner", "later"])
    def test_retry_after_takes_the_place_of_the_backoff(self, stage, case, seconds):
        case.queue.enqueue(case.step("a", seconds))
        stage.settle()
        [event] = stage.waiting()
        assert _wait_of(event) == pytest.approx(seconds, abs=9)
        stage.drain()
        assert case.ran() == ["a@0", "a@1"]

    def test_a_message_that_keeps_failing_becomes_a_dead_letter(self, stage, case):
        message = case.step("a", *["fail"] * 9)
        case.queue.enqueue(message)
        stage.drain()
        assert case.ran() == ["a@0", "a@1", "a@2", "a@3"]
        assert [event["eventData"] for event in case.dead_letters()] == [{"message": message}]
        assert case.reasons() == ["RuntimeError: a failed as scripted"]

    def test_do_not_retry_makes_a_dead_letter_at_once(self, stage, case):
        case.queue.enqueue(case.step("a", "refuse"))
        stage.drain()
        assert case.ran() == ["a@0"]
        assert case.reasons() == ["DoNotRetry: a refused as scripted"]

    @pytest.mark.parametrize("data", ["text", {}, {"message": {"type": "other"}}], ids=repr)
    def test_a_malformed_envelope_is_never_retried(self, stage, case, data):
        case.send(data)
        assert stage.waiting() == []
        [reason] = case.reasons()
        assert reason.startswith("malformed envelope")

    def test_context_data_is_made_from_each_event(self, stage, case):
        for _ in range(2):
            case.federation.enqueue_task("describe", {"case": case.id, "value": None})
        stage.drain()
        first, second = (entry["data"] for entry in case.ran())
        assert first["id"] != second["id"]
        assert first["name"] == "scenario:main"
        assert first["headers"]
        assert not {"authorization", "cookie"} & set(first["headers"])
        assert stage.site.runtime.environ["AWL_API_KEY"] not in json.dumps(first)

    def test_a_background_function_runs_and_takes_smaller_events(self, stage, case):
        queue = stage.site.queues["raw"]
        with pytest.raises(ValueError, match="256,000"):
            queue.enqueue(task_message(id=case.id, data="x" * 256_000))
        message = task_message(id=case.id, data="x" * 250_000)
        queue.enqueue(message)
        stage.drain()
        assert list(map(json.loads, case.ran())) == [message]

    def test_reversed_and_repeated_events_run_once_each_in_order(self, stage, case):
        case.reserve(5)
        messages = {sequence: case.step(f"m{sequence}") for sequence in range(1, 6)}
        for sequence in (5, 4, 4, 3, 2):
            case.arrive(sequence, messages[sequence])
        assert case.ran() == []
        for sequence in (1, 1, 3):
            case.arrive(sequence, messages[sequence])
        stage.drain()
        assert case.ran() == [f"m{sequence}@0" for sequence in range(1, 6)]
        assert case.dead_letters() == []

    @pytest.mark.fault("Q3")
    def test_a_delete_waits_for_its_create_and_uses_no_attempt(self, stage, case):
        case.reserve(2)
        case.arrive(2, case.step("delete"))
        for _ in range(5):
            stage.advance(3600)
        case.arrive(1, case.step("create", "fail"))
        assert case.ran() == ["create@0"]
        stage.drain()
        assert case.ran() == ["create@0", "create@1", "delete@0"]
        assert case.dead_letters() == []

    def test_a_dead_letter_frees_its_key(self, stage, case):
        messages = [case.step("a"), case.step("b", *["fail"] * 9), case.step("c")]
        case.queue.enqueue_many(messages, ordering_key=case.id)
        stage.drain()
        assert case.ran() == ["a@0", "b@0", "b@1", "b@2", "b@3", "c@0"]
        assert [event["eventData"]["message"] for event in case.dead_letters()] == [messages[1]]

    @pytest.mark.fault("Q9")
    def test_a_malformed_message_frees_its_sequence(self, stage, case):
        case.reserve(2)
        case.arrive(1, {"type": "nonsense"})
        [reason] = case.reasons()
        assert reason.startswith("malformed envelope")
        case.arrive(2, case.step("good"))
        assert case.ran() == ["good@0"]
        assert stage.waiting() == []

    @pytest.mark.fault("Q11")
    def test_a_stuck_key_does_not_hold_up_the_same_key_of_another_queue(self, stage, case):
        case.reserve(1)
        case.queue.enqueue(case.step("stuck"), ordering_key=case.id)
        message = task_message()
        stage.site.queues["raw"].enqueue(message, ordering_key=case.id)
        stage.settle()
        assert list(map(json.loads, case.ran())) == [message]
        case.queue.skip_ordering_sequence(case.id, 1)
        stage.settle()
        assert case.ran()[1:] == ["stuck@0"]

    @pytest.mark.fault("Q13")
    def test_a_preview_cannot_send_to_a_production_queue(self, stage, case):
        environ = {**stage.site.runtime.environ, "CONTEXT": "deploy-preview"}
        with (
            blocking.load(stage.project, runtime=Runtime(environ=environ)) as preview,
            pytest.raises(DeployContextError, match="deploy-preview"),
        ):
            preview.queues["main"].enqueue(case.step("a"), ordering_key=case.id)
        stage.drain()
        assert stage.site.stores["state"].get(case.state_key("main")) is None
        assert case.ran() == []

    @pytest.mark.fault("Q13")
    def test_an_event_in_the_wrong_context_runs_nothing_and_touches_no_store(self, stage, case):
        before = set(stage.site.stores["state"].list_keys())
        envelope = {"message": task_message(), "orderingKey": case.id, "orderingSequence": 1}
        case.send(envelope, queue="preview")
        assert [event["eventData"] for event in case.dead_letters()] == [envelope]
        assert case.ran() == []
        assert set(stage.site.stores["state"].list_keys()) == before

    @pytest.mark.fault("Q15")
    def test_a_private_key_reaches_no_log_and_no_reason(self, stage, case):
        secret = base64.urlsafe_b64encode(uuid.uuid4().bytes * 3).decode()
        keys = [{"keyId": "https://example.com/key", "privateKey": {"kty": "RSA", "d": secret}}]
        stage.site.queues["raw"].enqueue({"type": "outbox", "keys": keys, "mishandle": True})
        case.send({"message": {"type": "outbox", "keys": keys}})
        case.send({"message": {"type": "nonsense", "keys": keys}})
        stage.drain()
        reasons = case.reasons()
        assert len(reasons) == 3
        assert "handling {" in stage.log()
        assert secret[:16] not in stage.log() + "".join(reasons)

    def test_a_task_gets_the_python_values_that_it_was_given(self, stage, case):
        value = [datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC), {1}, b"\x00\xff", 2**70, "한글", None]
        case.federation.enqueue_task("describe", {"case": case.id, "value": value})
        stage.drain()
        assert [entry["payload"] for entry in case.ran()] == [repr(value)]

    def test_a_task_may_be_a_plain_function(self, stage, case):
        case.federation.enqueue_task("plain", {"n": 1})
        stage.drain()
        assert case.reasons() == ["DoNotRetry: a plain function got {'n': 1}"]

    def test_a_task_enqueues_more_tasks(self, stage, case):
        case.federation.enqueue_task("step", case.payload("parent", then=["a", "b", "c"]))
        stage.drain()
        assert case.ran() == ["parent@0", "a@0", "b@0", "c@0"]

    def test_a_deduplication_key_lets_one_task_through(self, stage, case):
        for name in ("first", "second"):
            case.federation.enqueue_task("step", case.payload(name), deduplication_key=case.id)
        stage.drain()
        assert case.ran() == ["first@0"]

    @pytest.mark.parametrize(
        ("name", "data", "named"),
        [("no-such", "[null]", "no-such"), ("step", "{", "JSON"), ("step", "[{}]", "case")],
        ids=["unknown task", "undecodable payload", "wrong payload"],
    )
    def test_a_task_that_cannot_run_is_a_dead_letter(self, stage, case, name, data, named):
        case.send({"message": task_message(name, data=data)})
        assert stage.waiting() == []
        [reason] = case.reasons()
        assert named in reason

    def test_activities_reach_each_inbox_in_order_although_one_fails(self, stage, case):
        kinds = ["Create", "Update", "Delete"]
        with Inbox() as steady, Inbox(failures=2) as flaky:
            for kind in kinds:
                activity = {
                    "@context": "https://www.w3.org/ns/activitystreams",
                    "id": f"https://example.com/{case.id}/{kind}",
                    "type": kind,
                    "actor": "https://example.com/users/alice",
                    "object": "https://example.com/notes/1",
                }
                case.federation.send_activity(
                    activity,
                    keys=[make_key()],
                    inboxes=[steady.url, flaky.url],
                    ordering_key=case.id,
                )
            stage.settle()
            assert (steady.accepted, flaky.accepted) == (kinds, [])
            stage.drain()
            assert (steady.accepted, flaky.accepted) == (kinds, kinds)
        assert case.dead_letters() == []


MESSAGE_TYPES = {"fanout", "inbox", "outbox", "task"}


def _wait_of(event):
    return (event["delayUntilTime"] - event["enqueuedTime"]) / 1000
