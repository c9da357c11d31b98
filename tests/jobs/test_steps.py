import asyncio
import threading
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

from fedify_netlify import Snooze
from fedify_netlify.errors import JobFailedError, PayloadTooLargeError
from fedify_netlify.jobs.run import Run
from fedify_netlify.testing import DrainError


class Charge(BaseModel):
    amount: Decimal
    at: datetime


class Answer(BaseModel):
    by: str


NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize("style", ["async", "plain"])
async def test_a_job_steps_waits_and_sleeps_in_its_keys_order(shop, style):
    log, threads = [], set()

    def charge(amount: str) -> Charge:
        log.append(f"charge {amount}")
        threads.add(threading.get_ident())
        return Charge(amount=amount, at=NOON)

    async def fulfil(ctx, amount: str) -> tuple[Charge, Answer | None]:
        paid = await ctx.step("charge", charge, amount)
        await ctx.progress(1, 3, "paid")
        answer = await ctx.wait_for("confirmed", Answer, timeout="5h")
        await ctx.sleep("1h")
        log.append(f"end {amount}")
        return paid, answer

    def fulfil_plainly(ctx, amount: str) -> tuple[Charge, Answer | None]:
        before = set(threads)
        paid = ctx.step("charge", charge, amount)
        assert threads - before <= {threading.get_ident()}
        ctx.progress(1, 3, "paid")
        answer = ctx.wait_for("confirmed", Answer, timeout="5h")
        ctx.sleep("1h")
        log.append(f"end {amount}")
        return paid, answer

    task = shop.task("fulfil")(fulfil if style == "async" else fulfil_plainly)
    first, second = await task.enqueue_many(["1.50", "2"], ordering_key="customer/7")
    await shop.drain(within="2h")
    status = await first.status()
    assert (status.state, status.waiting_for) == ("waiting", ("confirmed",))
    assert (status.progress.done, status.progress.total, status.progress.message) == (1, 3, "paid")
    assert (await second.status()).state == "queued"

    assert await first.send("confirmed", {"by": "mail"})
    await shop.drain(within="1h")
    assert await first.result("0s") == (Charge(amount="1.50", at=NOON), Answer(by="mail"))
    assert (await first.status()).attempts == 1
    assert log == ["charge 1.50", "end 1.50", "charge 2"]

    await shop.drain(within="6h")
    assert (await second.result("0s"))[1] is None
    await shop.drain()
    assert log == ["charge 1.50", "end 1.50", "charge 2", "end 2"]
    assert shop.platform.dead_letters == []


async def test_events_sent_before_the_wait_are_kept_in_order(shop):
    @shop.task("collect")
    async def collect(ctx):
        return [await ctx.wait_for(name, timeout="0s") for name in "abaa"]

    job = await collect.enqueue(delay="1m")
    for name, data in (("a", NOON), ("a", 2), ("b", 3)):
        await job.send(name, data)
    await shop.drain()
    assert await job.result() == [NOON, 3, 2, None]
    assert not await job.send("a")


async def test_a_wait_that_timed_out_stays_so_on_replay(shop):
    @shop.task("late")
    async def late(ctx):
        answer = await ctx.wait_for("go", timeout="1m")
        await ctx.sleep(ctx.now() + timedelta(minutes=10))
        return answer, await ctx.wait_for("go")

    job = await late.enqueue()
    await shop.drain(within="2m")
    await job.send("go", "too late")
    await shop.drain(within="10m")
    assert await job.result("0s") == (None, "too late")


async def test_many_events_leave_few_sleepers_and_waits_are_not_polled(shop):
    runs = []

    @shop.task("count")
    async def count(ctx):
        runs.append(ctx.attempt)
        return sum([await ctx.wait_for("add", timeout="30d") or 0 for _ in range(26)])

    job = await count.enqueue(ordering_key="k")
    for _ in range(25):
        await shop.settle()
        await job.send("add", 2)
    await shop.settle()
    assert shop.waiting_events == 1
    await shop.drain(within="29d")
    [event] = [e for state in ("delayed", "hibernating") for e in shop.platform.events(state)]
    assert len(event["stepResults"]) < 15
    assert runs == [0] * 26
    await shop.drain(within="1d")
    assert await job.result("0s") == 50


async def test_a_lost_wake_up_only_makes_the_job_late(shop, monkeypatch):
    async def lose(events):
        return "succeeded", None, None

    job = await shop.task("wait")(lambda ctx: ctx.wait_for("go")).enqueue()
    await shop.settle()
    with monkeypatch.context() as patch:
        patch.setattr(shop.federation.queue.client, "deliver", lose)
        await job.send("go", 1)
    await shop.drain(within="90m")
    assert await job.result("0s") == 1


async def test_draining_names_a_job_that_would_wait_for_ever(shop):
    await shop.task("wait")(lambda ctx: ctx.wait_for("go")).enqueue()
    with pytest.raises(DrainError, match="waits for the event 'go'"):
        await shop.drain()


async def test_a_loop_of_steps_survives_retries_and_its_pages_expire(shop):
    calls = []

    async def double(number: int) -> int:
        calls.append(number)
        if calls.count(150) == 1 and number == 150:
            raise OSError("once")
        return number * 2

    @shop.task("loop")
    async def loop(ctx) -> int:
        return sum([await ctx.step("double", double, number) for number in range(200)])

    job = await loop.enqueue()
    await shop.drain()
    assert await job.result() == 199 * 200
    assert calls == [*range(151), *range(150, 200)]
    assert len(await shop.stored("job-steps")) > 1
    shop.platform.clock.advance("1h")
    assert await shop.stored("job-steps") == await shop.stored("job") == []


async def test_a_repeated_name_never_gives_anothers_result(shop):
    names = ["ann", "bob"]

    @shop.task("greet")
    async def greet(ctx):
        greetings = [await ctx.step("upper", str.upper, name) for name in names]
        await ctx.sleep("1m")
        return greetings

    reordered = await greet.enqueue()
    await shop.settle()
    names.reverse()
    await shop.drain()
    assert await reordered.result() == ["BOB", "ANN"]

    changed = await greet.enqueue()
    await shop.settle()
    names[0] = "cy"
    await shop.drain()
    with pytest.raises(JobFailedError, match="The step 'upper' has another function"):
        await changed.result()


async def test_branches_side_by_side_are_recorded_before_the_job_waits(shop):
    calls = []

    async def slow(name: str) -> str:
        calls.append(name)
        await asyncio.sleep(0.02)
        return name

    @shop.task("both")
    async def both(ctx):
        async def chain():
            return await ctx.step("a", slow, "a") + await ctx.step("b", slow, "b")

        return await asyncio.gather(ctx.wait_for("x"), chain(), ctx.wait_for("y", timeout="5m"))

    job = await both.enqueue()
    await shop.settle()
    assert (calls, (await job.status()).waiting_for) == (["a", "b"], ("x", "y"))
    await job.send("x", 1)
    await shop.drain(within="5m")
    assert (await job.result("0s"), calls) == ([1, "ab", None], ["a", "b"])


@pytest.mark.parametrize("key", [None, "k"])
async def test_a_job_outlasts_the_function_without_an_attempt_or_a_tick(
    open_shop, key, monkeypatch
):
    # Each step uses up its invocation, so there are more of them than a chain of events may have.
    monkeypatch.setattr(Run, "seconds_left", lambda run: 1 if run.has_advanced else 22)
    shop = await open_shop("tasks: {long: {retries: 0}}")
    calls = []

    async def work(number: int) -> None:
        calls.append(number)

    @shop.task("long")
    async def long(ctx):
        for number in range(22):
            await ctx.step("work", work, number)

    job = await long.enqueue(ordering_key=key)
    await shop.settle()
    status = await job.status()
    assert (status.state, status.attempts, calls) == ("done", 1, list(range(22)))
    assert len(status.runs) == 20


async def test_an_event_stops_growing_when_its_job_keeps_sleeping(shop):
    @shop.task("tick")
    async def tick(ctx):
        for _ in range(110):
            await ctx.sleep("1m")

    job = await tick.enqueue(ordering_key="k")
    await shop.drain(within="109m")
    events = [e for state in ("delayed", "hibernating") for e in shop.platform.events(state)]
    assert max(len(event.get("stepResults", ())) for event in events) < 20
    await shop.drain(within="1m")
    assert (await job.status()).state == "done"


async def test_attempts_are_counted_across_wake_ups(shop):
    attempts = []

    @shop.task("flaky")
    async def flaky(ctx):
        if ctx.attempt == 0:
            attempts.append(0)
            raise OSError("early")
        await ctx.wait_for("go", timeout="3d")
        attempts.append(ctx.attempt)
        raise OSError("late")

    job, after = await flaky.enqueue(ordering_key="k"), shop.task("after")(lambda ctx: 1)
    following = await after.enqueue(ordering_key="k")
    await shop.drain(within="5m")
    await job.send("go")
    await shop.drain(within="5m")
    assert ((await job.status()).state, await following.result("0s")) == ("failed", 1)
    await shop.drain()
    assert attempts == [0, 1, 2]
    assert [letter["reason"] for letter in shop.platform.dead_letters] == ["OSError: late"]


async def test_a_snooze_keeps_steps_and_attempts(shop):
    calls = []

    @shop.task("patient")
    async def patient(ctx):
        await ctx.step("once", calls.append, "step")
        calls.append(ctx.attempt)
        if len(calls) < 6:
            raise Snooze("1h")

    job = await patient.enqueue()
    await shop.drain()
    assert ((await job.status()).state, calls) == ("done", ["step", 0, 0, 0, 0, 0])


async def nested(ctx):
    await ctx.step("outer", ctx.sleep, "1h")


async def too_large(ctx):
    await ctx.step("big", lambda: "x" * 300_000)


async def no_data(ctx):
    await ctx.step("lock", threading.Lock)


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (nested, "The step 'outer' makes a step or waits"),
        (too_large, "step 'big' cannot be kept. It takes 300,004 bytes, and the limit is 256,000"),
        (no_data, "step 'lock' cannot be kept"),
    ],
)
async def test_what_no_retry_would_mend_fails_at_once(shop, function, complaint):
    job = await shop.task("wrong")(function).enqueue()
    await shop.settle()
    with pytest.raises(JobFailedError, match=complaint):
        await job.result("0s")


async def test_a_job_whose_result_cannot_be_kept_is_done_and_says_so(shop):
    job = await shop.task("large")(lambda ctx: "é" * 150_000).enqueue()
    await shop.settle()
    assert ((await job.status()).state, shop.platform.dead_letters) == ("done", [])
    with pytest.raises(ValueError, match="It takes 300,004 bytes"):
        await job.result("0s")


async def test_a_large_event_or_a_full_mailbox_is_refused_with_its_size(shop):
    job = await shop.task("idle")(lambda ctx: None).enqueue(delay="1h")
    with pytest.raises(PayloadTooLargeError, match="70,004 bytes, and the limit is 64,000"):
        await job.send("big", "x" * 70_000)
    for _ in range(4):
        await job.send("big", "x" * 60_000)
    with pytest.raises(PayloadTooLargeError, match="unread mail takes 300,"):
        await job.send("big", "x" * 60_000)


class Letter(BaseModel):
    to: str

    def send(self) -> str:
        return self.post(self.to)


@pytest.mark.parametrize("style", ["closure", "default", "method"])
async def test_calls_without_arguments_keep_their_own_results_when_one_fails(
    shop, style, monkeypatch
):
    tried = []

    def post(to):
        tried.append(to)
        if tried == ["a"]:
            raise OSError
        return to

    monkeypatch.setattr(Letter, "post", staticmethod(post), raising=False)
    call_for = {
        "closure": lambda to: lambda: post(to),
        "default": lambda to: lambda to=to: post(to),
        "method": lambda to: Letter(to=to).send,
    }[style]

    @shop.task("mail")
    async def mail(ctx):
        sent = []
        for to in "abc":
            try:
                sent.append(await ctx.step("send", call_for(to)))
            except OSError:
                sent.append(None)
        await ctx.sleep("1m")
        return sent

    job = await mail.enqueue()
    await shop.drain(within="5m")
    assert (await job.result("0s"), tried) == ([None, "b", "c"], ["a", "b", "c"])


async def test_a_closure_that_changes_what_it_holds_does_not_run_again(shop):
    log = []

    @shop.task("count")
    async def count(ctx):
        sizes = [await ctx.step("add", lambda: log.append(1) or len(log)) for _ in range(3)]
        await ctx.sleep("1m")
        return sizes

    job = await count.enqueue()
    await shop.drain(within="5m")
    assert (await job.result("0s"), len(log)) == ([1, 2, 3], 3)


@pytest.mark.parametrize("timeout", ["3d", timedelta(days=3), 30])
async def test_a_timeout_in_the_place_of_an_events_type_is_explained(shop, timeout):
    job = await shop.task("wait")(lambda ctx: ctx.wait_for("go", timeout)).enqueue()
    await shop.drain()
    assert 'ctx.wait_for("confirmed", timeout="3d")' in (await job.status()).error
