"""What a queue with no options does about lost events, and about what has ended."""

import asyncio
import json
import random

import pytest
import respx

from fedify_netlify import (
    DoNotRetry,
    NetlifyMessageQueueSendError,
    create_netlify_queue_handler,
    operations,
)
from fedify_netlify.errors import ServiceError
from tests.support.internals import dispatcher_of

WEBHOOK = "http://127.0.0.1:9/hook"


@pytest.mark.fault("L10")
async def test_of_a_batch_only_what_was_lost_runs_again(owing):
    ran = []
    mail = owing.task("mail")(lambda ctx, n: ran.append(n))
    await mail.enqueue_many(range(6), delay="1m")
    events = dispatcher_of(owing.platform).events
    for row in [*events.in_state("delayed"), *events.in_state("pending")][:2]:
        events.remove(row)
    await owing.live(5)
    assert len(ran) == 4
    await owing.live(20)
    assert sorted(ran) == list(range(6))
    assert "owed" not in await owing.kinds_stored()


@pytest.mark.fault("L10")
@pytest.mark.parametrize("lost_at", ["inbox", "accept", "post"])
async def test_a_lost_activity_is_still_heard_or_delivered(open_site, lost_at):
    owing = await open_site("actors:\n  blog: {queue: main}\n")
    remote, dispatcher = owing.platform.remote_server(), dispatcher_of(owing.platform)
    kinds = iter(["inbox", "accept", "post"])
    lost, start = [], dispatcher.events.start

    def start_unless_lost(count):
        rows = list(start(count))
        for row in rows[:]:
            if next(kinds, None) == lost_at:
                lost.append(row)
                rows.remove(row)
                dispatcher.events.remove(row)
        return rows

    dispatcher.events.start = start_unless_lost
    await asyncio.to_thread(remote.account("alice").follow, "blog")
    await owing.live(20)
    await owing.site.actors["blog"].publish({"content": "Hello"})
    await owing.live(20)
    assert len(lost) == 1
    assert [activity["type"] for activity in remote.received] == ["Accept", "Create"]


async def test_two_sweeps_at_once_send_one_event(owing):
    await owing.task("mail")(lambda ctx: None).enqueue(delay="1m")
    assert owing.lose_events() == 1
    dispatcher_of(owing.platform).paused = True
    owing.platform.clock.advance("10m")
    await asyncio.gather(owing.sweep(), owing.sweep())
    assert sum(owing.platform.counts().values()) == 1
    dispatcher_of(owing.platform).paused = False


async def test_an_event_that_netlify_still_holds_is_not_sent_again(owing):
    await owing.task("mail")(lambda ctx: None).enqueue(delay="1m")
    dispatcher_of(owing.platform).paused = True
    owing.platform.clock.advance("30m")
    await owing.sweep()
    assert sum(owing.platform.counts().values()) == 1
    dispatcher_of(owing.platform).paused = False


@pytest.mark.parametrize("seed", range(8))
async def test_jobs_with_keys_and_limits_all_end_whatever_is_lost(open_site, seed):
    owing = await open_site("    tasks: {order: {rate: 2/1m, retries: 5}}\n")
    chance, effects, failed = random.Random(seed), [], set()

    def act(what):
        if what not in failed and chance.random() < 0.2:
            failed.add(what)
            raise OSError
        effects.append(what)

    @owing.task("order")
    async def order(ctx, n: int):
        await ctx.step("charge", act, (n, "charge"))
        await ctx.sleep("7m")
        await ctx.step("ship", act, (n, "ship"))

    jobs = [await order.enqueue(n, ordering_key=[None, "a", "b"][n % 3]) for n in range(9)]
    for _ in range(12):
        await owing.settle()
        if chance.random() < 0.5:
            owing.lose_events()
        await owing.live(5)
    await owing.live(6 * 60)
    assert [(await job.status()).state for job in jobs] == ["done"] * 9
    assert sorted(effects) == [(n, step) for n in range(9) for step in ("charge", "ship")]
    for key in (1, 2):
        of_key = [effect for effect in effects if effect[0] % 3 == key]
        assert of_key == sorted(of_key)
    assert (owing.platform.dead_letters, "owed" in await owing.kinds_stored()) == ([], False)


@pytest.mark.fault("L11")
async def test_a_key_goes_on_after_a_producer_was_killed(owing):
    ran = []
    queue = owing.site.queues["main"]
    reserved = {"nextSequence": 2, "completedSequence": 0, "cancelledSequences": []}
    await queue.ordering_kv.set(queue.driver.ledger("k").state_key, reserved)
    await owing.task("mail")(lambda ctx: ran.append(1)).enqueue(ordering_key="k")
    await owing.drain(within="3h")
    assert ran == [1]


@pytest.mark.fault("L16")
async def test_ended_jobs_leave_the_store(owing):
    @owing.task("report")
    async def report(ctx, n: int):
        for _ in range(3):
            await ctx.step("part", str, "x" * 4000)

    await report.enqueue_many(range(3))
    await report.enqueue(3, deduplication_key="d", ordering_key="k")
    await owing.settle()
    assert {"job", "job-steps"} <= set(await owing.kinds_stored())
    for _ in range(3):
        owing.platform.clock.advance("34d")
        await owing.live(10)
    assert not {"job", "job-steps", "owed"} & set(await owing.kinds_stored())
    assert len(await owing.kinds_stored()) == 4, "the sweep's record, the key's two, and a marker"


@pytest.mark.fault("L17")
async def test_an_enqueue_that_is_cancelled_after_its_first_write_still_runs(owing, monkeypatch):
    ran, write = [], owing.notes.kv.set

    async def write_and_cancel(*arguments):
        await write(*arguments)
        enqueueing.cancel()
        await asyncio.sleep(0.01)

    monkeypatch.setattr(owing.notes.kv, "set", write_and_cancel)
    enqueueing = asyncio.ensure_future(owing.task("mail")(lambda ctx: ran.append(1)).enqueue())
    await asyncio.wait([enqueueing])
    await owing.site.federation("main").aclose()
    await owing.drain()
    assert (enqueueing.cancelled(), ran) == (True, [1])


@pytest.mark.fault("L19")
async def test_the_shortest_yaml_deduplicates_and_keeps_a_dead_letters_reason(owing):
    @owing.task("pay")
    async def pay(ctx):
        raise DoNotRetry("The card is blocked.")

    for _ in range(2):
        await pay.enqueue(deduplication_key="order/7")
    await owing.drain()
    [letter] = await operations.list_dead_letters(owing.site)
    assert "The card is blocked." in letter.reason


async def test_one_alert_names_the_dead_and_the_lost_and_shows_no_payload(open_site):
    owing = await open_site(f"alerts: {{webhook: '{WEBHOOK}'}}\n")

    @owing.task("pay")
    async def pay(ctx, card: str):
        raise DoNotRetry(card)

    with respx.mock(assert_all_called=False) as mock:
        hook = mock.post(WEBHOOK).respond(500)
        mock.route().pass_through()
        await pay.enqueue_many(["4242", "4242"])
        await owing.settle()
        await owing.live(15)
        assert hook.called
        hook.respond(200).reset()
        await owing.live(30)
        [call] = hook.calls
    body = json.loads(call.request.content)
    assert "New dead letters: pay (2)" in body["text"] == body["content"]
    assert "4242" not in body["text"]


async def test_status_warns_of_a_lost_event_that_no_sweep_has_seen_to(owing):
    await owing.task("mail")(lambda ctx: None).enqueue(delay="1m")
    owing.lose_events()
    dispatcher_of(owing.platform).paused = True
    owing.platform.clock.advance("1h")
    [problem] = (await operations.read_status(owing.site)).problems
    dispatcher_of(owing.platform).paused = False
    assert "no sweep has seen to: 1." in problem


@pytest.mark.fault("L11")
async def test_a_short_gap_timeout_does_not_beat_the_sweep_to_a_lost_message(open_site):
    owing, ran = await open_site("    ordering: {gap_timeout: 20s}\n"), []
    mail = owing.task("mail")(lambda ctx, n: ran.append(n))
    await mail.enqueue(1, ordering_key="k", delay="1s")
    assert owing.lose_events() == 1
    await mail.enqueue(2, ordering_key="k")
    await owing.drain(within="30m")
    assert (ran, owing.platform.dead_letters) == ([1, 2], [])


async def test_an_enqueue_whose_note_cannot_be_written_sends_nothing(owing, monkeypatch):
    async def refuse(*arguments):
        raise ServiceError("the store is down")

    monkeypatch.setattr(owing.notes.kv, "set", refuse)
    with pytest.raises(NetlifyMessageQueueSendError, match="the store is down"):
        await owing.task("mail")(lambda ctx: None).enqueue()
    assert not any(owing.platform.counts().values())


@pytest.mark.fault("L21")
async def test_status_calls_no_key_stuck_that_the_sweep_will_move_on(owing):
    wait = owing.task("wait")(lambda ctx, n: ctx.wait_for("go"))
    await wait.enqueue_many(range(2), ordering_key="waits")
    await wait.enqueue_many(range(2), ordering_key="lost", delay="1m")
    await owing.settle()
    assert owing.lose_events()
    status = await operations.read_status(owing.site)
    causes = {key.key: (key.cause, key.stuck) for key in status.queues[0].keys}
    assert causes == {"waits": ("queued", False), "lost": ("never-arrived", False)}
    assert status.problems == []


async def test_a_federation_behind_the_users_own_handler_keeps_its_jobs(owing):
    federation, seen = owing.site.federation("main"), []

    class Logging:
        async def process_queued_task(self, data, message):
            seen.append(message["taskName"])
            await federation.process_queued_task(data, message)

    handler = create_netlify_queue_handler(queue=federation.queue, federation=Logging())
    owing.platform.add_consumer("fedify:queue", handler)
    wait = owing.task("wait")(lambda ctx, n: ctx.wait_for("go", timeout="1d"))
    for job in await wait.enqueue_many(range(2), ordering_key="k"):
        await owing.settle()
        await job.send("go", job.id)
        await owing.settle()
        assert await job.result("0s") == job.id
    await owing.drain()
    assert (len(seen), owing.platform.dead_letters) == (4, [])
