"""`timeout: 5m` on a task, on the local platform."""

import asyncio
import json
from datetime import timedelta

import pytest

from fedify_netlify import operations
from fedify_netlify.backends.netlify import long_tasks
from fedify_netlify.cli import main
from fedify_netlify.core.events import current_event
from fedify_netlify.errors import DoNotRetry, PayloadTooLargeError, ServiceError
from fedify_netlify.export import export
from fedify_netlify.invocation.attempts import current_attempt
from fedify_netlify.testing import LocalPlatform
from tests.durable import conftest
from tests.support.dev import Dev
from tests.support.messages import task_message

LONG = "    tasks: {slow: {timeout: 5m%s}}\n"


def minutes_left():
    return round((current_attempt.get().deadline - asyncio.get_running_loop().time()) / 60)


def define(owing):
    """Each run is noted as its payload, and the minutes that it has."""
    ran = []

    async def note(ctx, name):
        ran.append((name, minutes_left()))

    return owing.task("slow")(note), owing.task("quick")(note), ran


@pytest.mark.parametrize("more", ["", ", job: false"])
async def test_only_the_long_task_runs_in_the_background_function(open_site, more):
    owing = await open_site(LONG % more)
    slow, quick, ran = define(owing)
    await slow.enqueue("a")
    await quick.enqueue("b")
    await slow.enqueue("c", delay="1h")
    await owing.drain(within="2h")
    assert sorted(ran) == [("a", 5), ("b", 0), ("c", 5)]
    assert [name async for name in owing.notes.names()] == []


@pytest.mark.parametrize(("timeout", "takes"), [("22s", "all"), ("23s", "long")])
async def test_a_task_is_long_if_the_usual_function_cannot_give_it_its_time(
    open_site, timeout, takes
):
    owing = await open_site(f"    tasks: {{slow: {{timeout: {timeout}}}}}\n")
    job = await owing.task("slow")(lambda ctx: current_event.get().takes).enqueue()
    await owing.settle()
    assert await job.result("0s") == takes


async def test_a_backlog_of_long_and_short_tasks_keeps_its_order(open_site):
    owing = await open_site(LONG % "")
    slow, quick, ran = define(owing)
    kinds = "qssqqsqsss"
    for number, kind in enumerate(kinds):
        # All but the first are parked by the time that it runs.
        delay = None if number else "1m"
        await (slow if kind == "s" else quick).enqueue(number, ordering_key="k", delay=delay)
    await owing.settle()
    assert ran == []
    owing.platform.clock.advance("1m")
    await owing.settle()
    assert ran == [(number, 5 * (kind == "s")) for number, kind in enumerate(kinds)]


async def test_its_limits_hold(open_site):
    owing, running, seen = await open_site(LONG % ", concurrency: 1, rate: 2/h"), set(), []

    @owing.task("slow")
    async def slow(ctx, number: int):
        running.add(number)
        await asyncio.sleep(0.01)
        seen.append((len(running), minutes_left()))
        running.remove(number)

    await slow.enqueue_many(range(4))
    await owing.drain(within="10m")
    assert 0 < len(seen) < 3
    await owing.drain(within="3h")
    assert seen == [(1, 5)] * 4


async def test_wake_ups_and_children_reach_it(open_site):
    owing = await open_site(LONG % "")

    @owing.task("slow")
    async def slow(ctx, waits: bool) -> list[int]:
        async def look() -> int:
            return minutes_left()

        found = [await ctx.step("first", look)]
        if waits:
            await ctx.sleep("1d")
            found.append(await ctx.step("slept", look))
            await ctx.wait_for("go")
            found.append(await ctx.step("woken", look))
        return found

    @owing.task("parent")
    async def parent(ctx):
        found = [await ctx.call("one", slow, False), *await ctx.map("all", slow, [False] * 3)]
        return found, minutes_left()

    waiting, family = await slow.enqueue(True, ordering_key="k"), await parent.enqueue()
    await owing.drain(within="2d")
    await waiting.send("go")
    await owing.settle()
    assert await waiting.result("0s") == [5, 5, 5]
    assert list(await family.result("0s")) == [[[5]] * 4, 0]


async def test_it_is_retried_and_its_dead_letter_is_its_queues(open_site):
    owing, tries, told = await open_site(LONG % ", retries: 1"), [], []
    conftest.federation.on_task_failure(lambda ctx, failure: told.append(failure.reason))

    @owing.task("slow")
    async def slow(ctx):
        tries.append((ctx.attempt, minutes_left()))
        if len(tries) < 3:
            raise OSError("closed")

    job = await slow.enqueue()
    await owing.settle()
    status = await operations.read_status(owing.site)
    assert (sum(status.queues[0].counts.values()), status.other_events) == (1, {})
    await owing.drain(within="1h")
    [letter] = await operations.list_dead_letters(owing.site)
    assert (letter.queue, letter.reason, told) == ("main", "OSError: closed", ["OSError: closed"])
    await operations.retry_dead_letters(owing.site, [letter])
    await owing.settle()
    assert (tries, (await job.status()).state) == ([(0, 5), (1, 5), (0, 5)], "done")


async def test_the_sweep_sends_again_what_is_lost_on_the_way(open_site, monkeypatch):
    owing = await open_site(LONG % "")
    slow, _, ran = define(owing)
    with monkeypatch.context() as losing:
        losing.setattr(owing.site.queues["main"].driver, "hand_on", lambda _: asyncio.sleep(0))
        await slow.enqueue("a")
        await owing.settle()
    assert ran == []
    await owing.live(20)
    assert ran == [("a", 5)]


async def test_a_router_that_refuses_the_hand_over_costs_no_attempt(open_site, monkeypatch):
    owing = await open_site(LONG % ", job: false" + "    retries: {max: 0}\n")
    slow, _, ran = define(owing)

    async def refuse(event):
        raise ServiceError("the router is down")

    with monkeypatch.context() as refusing:
        refusing.setattr(owing.site.queues["main"].driver, "hand_on", refuse)
        await slow.enqueue("a")
        await owing.live(10)
    await owing.drain(within="1h")
    assert ran == [("a", 5)]


async def test_too_large_a_payload_is_refused_and_one_that_was_sent_still_runs(open_site, caplog):
    owing = await open_site(LONG % "")
    slow, quick, ran = define(owing)
    with pytest.raises(PayloadTooLargeError, match="254,000"):
        await slow.enqueue("x" * 260_000)
    await quick.enqueue("x" * 260_000)
    message = task_message("slow", data='["a"]', padding="x" * 260_000)
    await owing.site.queues["main"].client.send("fedify:queue", {"message": message})
    await owing.settle()
    assert [minutes for _, minutes in ran] == [0, 0]
    assert "too large for a background function" in caplog.text


async def test_a_job_goes_on_in_a_new_invocation_before_its_timeout(open_site, monkeypatch):
    """Its steps take longer than its timeout together, and each takes less."""
    monkeypatch.setattr(long_tasks, "longest_run", lambda background: timedelta(0))
    owing = await open_site("    tasks: {slow: {timeout: 2s, retries: 0}}\n")

    @owing.task("slow")
    async def slow(ctx):
        return [await ctx.step("wait", asyncio.sleep, 0.3, number) for number in range(8)]

    job = await slow.enqueue()
    await owing.drain(within="1h")
    assert await job.result("0s") == list(range(8))


def test_validate_knows_its_size(tmp_path, capsys):
    (tmp_path / "fedify-netlify.yaml").write_text(conftest.YAML + LONG % "")
    data = json.dumps(["x" * 260_000])
    for name, status in (("quick", 0), ("slow", 1)):
        (tmp_path / "event.json").write_text(json.dumps({"message": task_message(name, data=data)}))
        config = ["--config", str(tmp_path / "fedify-netlify.yaml")]
        assert main(["validate", *config, str(tmp_path / "event.json")]) == status
    assert "254,000" in capsys.readouterr().out


def test_export_keeps_the_background_function_for_the_events_that_wait(tmp_path):
    for tasks in (LONG % "", ""):
        (tmp_path / "fedify-netlify.yaml").write_text(conftest.YAML + tasks)
        result = export(conftest.load(tmp_path))
    assert "main-long-tasks-background.mts" in [path.name for path in result.stale]


@pytest.mark.parametrize("job", ["true", "false"])
@pytest.mark.parametrize(("before", "after"), [("10s", "5m"), ("5m", "10s")])
async def test_what_waits_outlives_a_change_of_timeout(tmp_path, monkeypatch, job, before, after):
    ran = []

    async def slow(ctx, name):
        if is_broken:
            raise (DoNotRetry if name == "dead" else OSError)(name)
        ran.append((name, minutes_left()))

    for is_broken, timeout in ((True, before), (False, after)):
        tasks = f"    tasks: {{slow: {{timeout: {timeout}, job: {job}}}}}\n"
        (tmp_path / "fedify-netlify.yaml").write_text(conftest.YAML + tasks)
        site = conftest.load(tmp_path)
        monkeypatch.setattr(conftest, "federation", site.federation("main"))
        task = conftest.federation.task("slow")(slow)
        async with LocalPlatform(site, directory=tmp_path / "state") as platform:
            if is_broken:
                await task.enqueue("dead")
                await task.enqueue("retried", ordering_key="k")
                await task.enqueue("parked", ordering_key="k")
                await task.enqueue("delayed", delay="1h")
                await platform.settle()
            else:
                await operations.retry_dead_letters(site, await operations.list_dead_letters(site))
                await platform.drain(within="2h")
    names = [name for name, _ in ran]
    assert [name for name in names if name != "dead"] == ["retried", "parked", "delayed"]
    assert (len(names), {minutes for _, minutes in ran}) == (4, {5 * (after == "5m")})


def test_dev_gives_it_its_time_and_names_it_in_the_log(tmp_path):
    app = """if True:
        import logging
        from fedify_netlify import load
        from fedify_netlify.core.events import current_event

        federation = load().federation("main")

        @federation.task("slow")
        def slow(ctx):
            logging.warning("its function has %d s", current_event.get().timeout.total_seconds())
    """
    config = conftest.YAML.replace("tests.durable.conftest", "app") + LONG % ""
    with Dev(tmp_path, {"fedify-netlify.yaml": config, "app.py": app}) as dev:
        job = dev.site.federation("main").enqueue_task("slow")
        job.result("60s")
        dev.wait_for_log(f"[slow {job.id} attempt 1] its function has 897 s")
