"""Tasks: registering, enqueueing, running, and what becomes a dead letter."""

import functools
import threading
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field, HttpUrl

from fedify_netlify import DoNotRetry, Federation, MemoryKvStore, Runtime, blocking
from fedify_netlify.blocking.faces import wrap
from fedify_netlify.errors import MissingCredentialsError
from fedify_netlify.federation import TaskDataError
from fedify_netlify.generated.models.message import TaskMessage
from tests.support.federation import (
    SITE,
    FakeNetwork,
    ListQueue,
    activity,
    list_federation,
    outbox_message,
    run_all,
)


class Resize(BaseModel):
    image_id: uuid.UUID = Field(alias="imageId")
    width: int = Field(gt=0)
    source: HttpUrl | None = None
    price: Decimal = Decimal("0.10")
    at: datetime = datetime(2026, 1, 2, 3, 4, 5, 678901, UTC)
    crop: tuple[float, float] = (0.0, 1.0)


@dataclass
class Mail:
    to: str
    kind: Literal["plain", "html"] = "plain"
    tags: set[str] = field(default_factory=set)


RESIZE = Resize(imageId=uuid.UUID(int=7), width=80, source="https://a.example/i.png")


@pytest.fixture
def ran():
    return []


@pytest.fixture
def federation(ran):
    federation = list_federation()

    @federation.task("resize")
    async def resize(ctx, payload: Resize):
        ran.append(payload)

    @federation.task("mail")
    def mail(ctx: "OnlyForTypeCheckers", payload: "Mail"):  # noqa: F821
        ran.append(payload)

    return federation


def task(name, data):
    return {"type": "task", "taskName": name, "baseUrl": SITE, "data": data}


async def test_a_typed_payload_arrives_as_its_type(federation, ran):
    assert await federation.enqueue_task("resize", RESIZE)
    await federation.enqueue_task("resize", {"image_id": str(uuid.UUID(int=7)), "width": 1})
    await federation.enqueue_task_many("mail", iter([Mail("a", tags={"x"}), {"to": "b"}]))
    await run_all(federation)
    smallest = Resize(imageId=uuid.UUID(int=7), width=1)
    assert ran == [RESIZE, smallest, Mail("a", tags={"x"}), Mail("b")]


async def test_the_message_has_fedifys_members_and_the_queue_gets_the_options(federation):
    await federation.enqueue_task("elsewhere", [1], delay=timedelta(seconds=5), ordering_key="k")
    [sent] = federation.queue.sent
    assert (sent.delay, sent.ordering_key) == (timedelta(seconds=5), "k")
    message = TaskMessage.from_wire(sent.message).to_wire()
    assert uuid.UUID(message.pop("id"))
    assert message.pop("started").endswith("Z")
    rest = {"attempt": 0, "orderingKey": "k", "traceContext": {}}
    assert message == task("elsewhere", "[[1],1]") | rest


async def test_ctx_has_the_data_the_attempt_the_stores_and_the_federation():
    stores, seen = {"main": MemoryKvStore()}, []
    federation = list_federation(stores=stores)
    federation.task("look")(lambda ctx: seen.append((ctx, threading.current_thread())))
    await federation.process_queued_task("secret", task("look", "-1") | {"attempt": 2, "id": "m"})
    [(ctx, thread)] = seen
    assert (ctx.data, ctx.attempt, ctx.message_id, ctx.base_url) == ("secret", 2, "m", SITE)
    assert ctx.stores["main"].asynchronous is stores["main"]
    assert ctx.federation.asynchronous is federation
    assert thread is not threading.current_thread()
    assert "secret" not in repr(ctx)


@pytest.mark.parametrize("kind", ["task", "listener", "hook"])
async def test_a_plain_function_needs_no_await_to_get_its_work_done(kind):
    kv, network = MemoryKvStore(), FakeNetwork()
    network.answers["https://gone.example/inbox"] = [410]
    federation = list_federation(stores={"main": kv}, host=network.host)
    register, message = {
        "task": (federation.task("work"), task("work", "-1")),
        "listener": (
            federation.on("Create"),
            {"type": "inbox", "baseUrl": SITE, "activity": activity()},
        ),
        "hook": (federation.on_permanent_failure, outbox_message("https://gone.example/inbox")),
    }[kind]

    @register
    def work(ctx, _):
        store = ctx.stores["main"]
        store.set(("n",), 1)
        ctx.federation.stores["main"].update(("n",), lambda n: n + 1)
        assert store.strong().get(("n",)) == 2
        ctx.federation.enqueue_task_many("next", (entry.value for entry in store.list()))
        ctx.federation.queue.enqueue(task("last", "-1"))

    await federation.process_queued_task(None, message)
    assert await kv.get(("n",)) == 2
    assert [message["data"] for message in federation.queue.take()] == ["[2]", "-1"]


async def test_an_async_task_behind_a_plain_decorator_still_awaits(ran):
    federation = list_federation(stores={"main": MemoryKvStore()})

    async def work(ctx):
        await ctx.stores["main"].set(("n",), 1)
        ran.extend([entry.value async for entry in ctx.stores["main"].list()])

    federation.task("work")(lambda ctx: work(ctx))
    await federation.process_queued_task(None, task("work", "-1"))
    assert ran == [1]


async def test_a_blocking_federations_plain_task_keeps_its_typed_ctx(federation, ran):
    wrap(federation).task("look")(lambda ctx: ran.append((ctx.federation, ctx.asynchronous)))
    await federation.process_queued_task(None, task("look", "-1"))
    [(seen, behind)] = ran
    assert isinstance(seen, blocking.Federation)
    assert behind.federation is federation


async def test_wrapped_functions_are_tasks_too_and_can_stand_for_their_names(ran):
    federation = list_federation()

    async def send(sender, ctx, payload: Mail):
        ran.append((sender, payload))

    class Mailer:
        async def __call__(self, ctx, payload: "Mail"):
            ran.append(("object", payload))

    for name, function in (("partial", functools.partial(send, "partial")), ("object", Mailer())):
        await federation.enqueue_task(federation.task(name)(function), {"to": "a"})
    await run_all(federation)
    assert ran == [("partial", Mail("a")), ("object", Mail("a"))]


async def test_one_wrong_payload_stops_the_whole_batch_and_is_not_quoted(federation):
    with pytest.raises(TaskDataError, match="'mail' is wrong: kind: Input should be") as raised:
        await federation.enqueue_task_many("mail", [Mail("a"), {"to": "b", "kind": "hunter2"}])
    assert "hunter2" not in str(raised.value)
    assert federation.queue.sent == []


async def test_an_instance_that_was_never_validated_is_refused_too(federation):
    with pytest.raises(TaskDataError, match="to: Input should be a valid string"):
        await federation.enqueue_task("mail", Mail(to=5))
    with pytest.raises(TaskDataError, match="width"):
        await federation.enqueue_task("resize", RESIZE.model_copy(update={"width": 0}))


async def test_a_type_that_cannot_read_its_own_encoding_is_refused_when_enqueued(federation):
    class Strict(BaseModel):
        model_config = ConfigDict(strict=True)
        id: uuid.UUID

    @federation.task("strict")
    async def strict(ctx, payload: Strict): ...

    with pytest.raises(TaskDataError, match="once encoded and decoded"):
        await federation.enqueue_task("strict", Strict(id=uuid.uuid4()))


async def test_a_member_with_one_way_aliases_is_not_lost(federation, ran):
    class Page(BaseModel):
        size: int = Field(20, serialization_alias="pageSize")

    @federation.task("page")
    async def page(ctx, payload: Page):
        ran.append(payload)

    await federation.enqueue_task("page", Page(size=5))
    await run_all(federation)
    assert ran == [Page(size=5)]


async def test_a_payload_that_would_arrive_as_another_class_is_refused(federation):
    @dataclass
    class Mute:
        actor: str

    @dataclass
    class Ban:
        actor: str

    @federation.task("moderate")
    async def moderate(ctx, payload: Ban | Mute): ...

    assert await federation.enqueue_task("moderate", Ban("bob"))
    with pytest.raises(TaskDataError, match="this Mute as a Ban"):
        await federation.enqueue_task("moderate", Mute("bob"))


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (task("resise", "-1"), "no task 'resise'. Did you mean 'resize'?"),
        (task("zzz", "-1"), "Define it with @federation.task"),
        (task("mail", '{"to":"a"}'), "cannot be decoded"),
        (task("mail", "[{}]"), "to: Field required"),
        (task("mail", {"to": "a"}), "task message is malformed: data"),
        ({"type": "outbox"}, "outbox message is malformed: baseUrl"),
        ({"type": "fanout"}, "fanout message is malformed"),
        ({"type": "inbox"}, "inbox message is malformed"),
        ({"type": "gossip"}, "type 'gossip'"),
        ([], "type 'None'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_what_can_never_run_is_a_dead_letter_with_the_reason(
    federation, ran, message, reason
):
    with pytest.raises(DoNotRetry, match=reason):
        await federation.process_queued_task(None, message)
    assert ran == []


async def test_a_tasks_own_error_is_left_for_the_queue_to_retry(federation):
    @federation.task("fail")
    async def fail(ctx):
        raise TaskDataError("from the task's own code")

    with pytest.raises(TaskDataError, match="own code"):
        await federation.process_queued_task(None, task("fail", "-1"))
    assert federation.queue.sent == []


def generator(ctx, payload):
    yield


@pytest.mark.parametrize(
    ("misuse", "error", "advice"),
    [
        (lambda f: f.task(print), TypeError, "@federation.task"),
        (lambda f: f.task(""), ValueError, "empty"),
        (lambda f: f.task("mail")(lambda ctx: 0), ValueError, "already"),
        (lambda f: f.task("t")(lambda: 0), TypeError, "ctx, payload"),
        (lambda f: f.task("t")(generator), TypeError, "generator"),
        (lambda f: f.enqueue_task(f.task("t")(lambda job: 0), 1), TaskDataError, "only ctx"),
        (lambda f: f.enqueue_task(print), ValueError, "not a task"),
        (lambda f: f.enqueue_task("t", object()), TypeError, "cannot hold"),
        (lambda f: f.enqueue_task("t", delay=timedelta(-1)), ValueError, "negative"),
        (lambda f: f.enqueue_task("t", ordering_key=""), ValueError, "ordering_key"),
        (lambda f: f.enqueue_task("t", deduplication_key=1), TypeError, "deduplication_key"),
        (lambda f: f.enqueue_task_many("t", {"a": 1}), TypeError, "list of payloads"),
        (lambda f: Federation("main"), TypeError, "queue must be"),
        (lambda f: Federation(f.queue, timeout="0s"), ValueError, "positive"),
        (lambda f: Federation(f.queue, allow_private_address="no"), TypeError, "True or False"),
        (
            lambda f: Federation(ListQueue(), runtime=Runtime(environ={})).enqueue_task("t"),
            MissingCredentialsError,
            "Set URL",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_misuse_is_explained_and_sends_nothing(federation, misuse, error, advice):
    with pytest.raises(error, match=advice):
        await misuse(federation)
    assert federation.queue.sent == []
