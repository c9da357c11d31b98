"""Odd but honest user code, through the one pipeline."""

import asyncio
import functools
import logging
import sqlite3
import subprocess
import sys
import threading
from datetime import timedelta

import pytest
from sentry_sdk.integrations.asyncio import patch_asyncio

from fedify_netlify import (
    AsyncWorkloadsClient,
    DoNotRetry,
    Federation,
    MemoryKvStore,
    NetlifyMessageQueue,
    RetryAfter,
    Runtime,
    Verdict,
    WorkloadEvent,
    blocking,
    create_netlify_queue_handler,
    load,
)
from fedify_netlify.concurrency import bridge
from fedify_netlify.concurrency.loops import run_past_exits
from fedify_netlify.core.events import verdict_to_wire
from fedify_netlify.federation import Context, encode_task_data
from fedify_netlify.invocation.outcomes import Suspension
from fedify_netlify.testing import LocalPlatform
from tests.support.messages import task_message
from tests.support.project import Project


async def run(task, *, kind=Federation, runtime=None, ordered=False, jobs_kv=None, **options):
    queue = NetlifyMessageQueue(AsyncWorkloadsClient(runtime=runtime), ordering_kv=MemoryKvStore())
    federation = kind(queue, stores={"main": MemoryKvStore()}, jobs_kv=jobs_kv)
    federation.task("t")(task)
    handler = create_netlify_queue_handler(queue=queue, federation=federation, **options)
    envelope = {"message": task_message("t", data=encode_task_data(None))}
    envelope |= {"orderingKey": "k", "orderingSequence": 1} if ordered else {}
    return await handler(WorkloadEvent("fedify:queue", "id", envelope))


async def fail(error):
    raise error


@pytest.mark.fault("H1")
@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize(
    ("errors", "verdict"),
    [
        ([DoNotRetry("no")], Verdict("dead-letter", "DoNotRetry: no")),
        (
            [ValueError("a"), RetryAfter(timedelta(hours=1), "busy")],
            Verdict("retry", "RetryAfter: busy", timedelta(hours=1)),
        ),
        ([RetryAfter(timedelta(0)), DoNotRetry("no")], Verdict("dead-letter", "DoNotRetry: no")),
        ([ValueError("a")], Verdict("retry", "ValueError: a")),
    ],
)
async def test_an_error_in_a_task_group_takes_effect(errors, verdict, ordered):
    async def inner():
        async with asyncio.TaskGroup() as group:
            for error in errors:
                group.create_task(fail(error))

    async def task(ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(inner())

    assert await run(task, ordered=ordered) == verdict


@pytest.mark.fault("H2")
@pytest.mark.parametrize("kind", [Federation, blocking.Federation])
@pytest.mark.parametrize("wraps", [functools.wraps, lambda _: lambda wrapper: wrapper])
async def test_an_async_task_under_a_plain_decorator_awaits(kind, wraps):
    async def task(ctx):
        await ctx.stores["main"].set(("a",), 1)
        assert await ctx.stores["main"].get(("a",)) == 1

    assert await run(wraps(task)(lambda ctx: task(ctx)), kind=kind) == Verdict("done")


@pytest.mark.parametrize("kind", [Federation, blocking.Federation])
async def test_a_plain_task_gets_the_same_blocking_context_from_either_federation(kind):
    def task(ctx):
        assert isinstance(ctx, Context)
        store = ctx.federation.stores["main"].strong()
        store.set_many(
            ((str(number),), ctx.stores["main"].get(("x",), number)) for number in (1, 2)
        )
        assert [entry.value for entry in ctx.stores["main"].list()] == [1, 2]

    assert await run(task, kind=kind) == Verdict("done")


def with_an_option(*, debug=False):
    return "made"


async def with_a_store():
    return await MemoryKvStore().get(("a",), "made")


async def test_a_blocking_call_in_context_data_is_refused_with_its_remedy():
    verdict = await run(lambda ctx: None, context_data=lambda: blocking.MemoryKvStore().get(("a",)))
    assert "or a factory, await the async object" in verdict.reason


@pytest.mark.fault("H3")
@pytest.mark.parametrize("make", [with_an_option, with_a_store])
async def test_context_data_is_any_function(make):
    async def task(ctx):
        assert ctx.data == "made"

    assert await run(task, context_data=make) == Verdict("done")


async def test_plain_context_data_is_made_on_the_thread_of_an_async_task():
    async def task(ctx):
        connection, loop = ctx.data
        connection.close()
        assert loop is asyncio.get_running_loop()

    def make():
        return sqlite3.connect(":memory:"), asyncio.get_running_loop()

    assert await run(task, context_data=make) == Verdict("done")


FORKING = """
import asyncio, os, sys
from tests.invocation.test_handlers import run

async def task(ctx):
    for leave in (lambda: sys.exit(3), lambda: None):
        if not (copy := os.fork()):
            return leave()
        print(os.waitstatus_to_exitcode(os.waitpid(copy, 0)[1]), flush=True)

print(asyncio.run(run(task)).kind)
"""


def test_a_copy_that_a_task_forked_ends_and_gives_no_verdict(request):
    command = [sys.executable, "-c", FORKING]
    result = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, timeout=60)
    assert result.stdout.split() == [b"3", b"0", b"done"], result.stderr


class Abort(BaseException):
    pass


async def leave_from_a_thread():
    loop = asyncio.get_running_loop()
    await asyncio.to_thread(lambda: asyncio.run_coroutine_threadsafe(leave(), loop).result())


async def leave():
    sys.exit(3)


@pytest.mark.fault("H4")
@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (lambda: asyncio.gather(leave(), asyncio.sleep(0)), "SystemExit"),
        (lambda: asyncio.wait_for(leave(), 5), "SystemExit"),
        (lambda: asyncio.to_thread(sys.exit, 3), "SystemExit"),
        (lambda: asyncio.gather(fail(Abort("stop"))), "Abort: stop"),
        (lambda: fail(Abort("stop")), "Abort: stop"),
    ],
)
@pytest.mark.parametrize("host", [asyncio.run, run_past_exits, lambda w: bridge.wait(lambda: w)])
def test_no_exit_reaches_the_host_or_its_other_messages(work, cause, host):
    async def task(ctx):
        await work()

    async def neighbour(ctx):
        await asyncio.sleep(0.05)

    async def both():
        return await asyncio.gather(run(task), run(neighbour))

    failed, done = host(both())
    assert (failed.kind, done.kind) == ("retry", "done")
    assert cause in failed.reason


@pytest.mark.fault("H4")
@pytest.mark.parametrize("host", [run_past_exits, lambda w: bridge.wait(lambda: w)])
def test_our_own_loops_outlive_an_exit_in_what_a_thread_hands_them(host):
    async def task(ctx):
        await leave_from_a_thread()

    failed = host(run(task))
    assert (failed.kind, "SystemExit" in failed.reason) == ("retry", True)


@pytest.mark.fault("H4")
async def test_a_servers_task_factory_is_used_and_never_replaced():
    loop, made, left, go = asyncio.get_running_loop(), [], [], asyncio.Event()

    def factory(loop, work, **options):
        made.append(asyncio.Task(work, loop=loop, **options))
        return made[-1]

    async def linger():
        await go.wait()
        await asyncio.gather(leave())

    async def task(ctx):
        assert loop.get_task_factory() is factory
        left.append(asyncio.create_task(linger()))

    loop.set_task_factory(factory)
    assert await run(task) == Verdict("done")
    go.set()
    with pytest.raises(RuntimeError, match="SystemExit"):
        await left[0]
    assert left[0] in made
    assert "create_task" not in vars(loop)


@pytest.mark.fault("H4")
async def test_a_jobs_exit_stops_no_loop_of_another_server_and_sets_no_task_factory():
    async def task(ctx):
        await asyncio.gather(leave(), asyncio.sleep(0))

    verdict = await run(task, jobs_kv=MemoryKvStore())
    assert (verdict.kind, "SystemExit(3)" in verdict.reason) == ("retry", True)
    assert asyncio.get_running_loop().get_task_factory() is None


@pytest.mark.fault("H4")
def test_an_exit_is_contained_under_a_task_factory_that_wraps_each_coroutine():
    async def task(ctx):
        await asyncio.gather(leave(), asyncio.sleep(0))

    async def serve():
        patch_asyncio()
        assert asyncio.get_running_loop().get_task_factory()
        return await run(task)

    assert "SystemExit(3)" in asyncio.run(serve()).reason


@pytest.mark.parametrize("is_a_job", [False, True])
async def test_the_loops_methods_take_their_arguments_by_name(is_a_job):
    async def task(ctx):
        loop, soon, later = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
        assert await loop.create_task(coro=asyncio.sleep(0, 1), name="one") == 1
        assert await loop.run_in_executor(executor=None, func=list) == []
        loop.call_at(when=loop.time(), callback=soon.set)
        loop.call_later(delay=0, callback=later.set)
        await asyncio.gather(soon.wait(), later.wait())

    assert await run(task, jobs_kv=MemoryKvStore() if is_a_job else None) == Verdict("done")


async def test_a_task_that_a_thread_starts_while_a_job_runs_is_no_part_of_the_job():
    loop, made, released = asyncio.get_running_loop(), [], asyncio.Event()

    async def view():
        await released.wait()
        return "served"

    def as_asgiref_does():
        create = loop.create_task
        loop.call_soon_threadsafe(lambda: made.append(create(view())))

    async def task(ctx):
        thread = threading.Thread(target=as_asgiref_does)
        thread.start()
        thread.join()
        await asyncio.sleep(0)
        await ctx.sleep(timedelta(hours=1))

    assert (await run(task, jobs_kv=MemoryKvStore())).kind == "sleep"
    released.set()
    assert await made[0] == "served"


@pytest.mark.fault("H10")
@pytest.mark.parametrize("kind", [RuntimeError, DoNotRetry])
async def test_an_errors_text_stays_on_its_line_in_any_log(caplog, kind):
    text = "a\x1b[2J\nERROR: forged"

    async def task(ctx):
        raise kind(text)

    with caplog.at_level(logging.INFO):
        verdict = await run(task)
    for shown in (caplog.text, verdict_to_wire(verdict)["reason"]):
        assert r"a\u001b[2J\nERROR: forged" in shown
        assert "\x1b[2J" not in shown


@pytest.mark.parametrize("ordered", [False, True])
async def test_a_hosts_middleware_surrounds_the_code_and_may_suspend_it(ordered):
    seen = []

    async def middleware(attempt, call_next):
        seen.append(attempt.message["taskName"])
        seen.append(type(await call_next(attempt)).__name__)
        return Suspension("snooze", "later", timedelta(minutes=1))

    async def task(ctx):
        seen.append("ran")

    verdict = await run(task, runtime=Runtime(middleware=[middleware]), ordered=ordered)
    assert (verdict, seen) == (
        Verdict("sleep", "later", timedelta(minutes=1)),
        ["t", "ran", "Result"],
    )


APP = """
    from fedify_netlify import load

    site = load()
    federation = site.federation("main")

    @federation.task("note")
    async def note(ctx):
        for name, store in [("ctx", ctx.stores), ("module", site.stores), ("load", load().stores)]:
            await store["notes"].set((name,), True)

    if __name__ == "__main__":
        import asyncio
        from fedify_netlify.testing import LocalPlatform

        with LocalPlatform(site) as platform:
            asyncio.run(federation.enqueue_task(note))
            platform.drain_blocking()
            print(asyncio.run(site.stores["notes"].get(("ctx",))))
"""


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    consumer = {"type": "python", "handler": "noting_app:federation"}
    project.configure(stores={"notes": {"type": "memory"}}, queues={"main": {"consumer": consumer}})
    project.write("noting_app.py", APP)
    yield project
    sys.modules.pop("noting_app", None)


@pytest.mark.fault("H6")
async def test_the_host_and_the_users_module_share_one_site(project):
    # The second time, the module is one that an earlier Site imported.
    for _ in range(2):
        site = load(project.root)
        async with LocalPlatform(site) as platform:
            await site.federation("main").enqueue_task("note")
            await platform.drain()
        keys = [key async for key in site.stores["notes"].list_keys()]
        assert keys == [("ctx",), ("load",), ("module",)]


@pytest.mark.fault("H6")
def test_the_module_may_be_the_script_that_is_running(project):
    result = subprocess.run(
        [sys.executable, "noting_app.py"], cwd=project.root, capture_output=True
    )
    assert result.stdout == b"True\n", result.stderr


@pytest.mark.fault("H6")
def test_the_platform_takes_a_blocking_site(project):
    site = blocking.load(project.root)
    with LocalPlatform(site) as platform:
        site.federation("main").enqueue_task("note")
        platform.drain_blocking()
    assert list(site.stores["notes"].list_keys()) == [("ctx",), ("load",), ("module",)]


async def run_note(site):
    async with LocalPlatform(site) as platform:
        await site.federation("main").enqueue_task("note")
        await platform.drain()
        assert platform.dead_letters == []


@pytest.mark.fault("H6")
@pytest.mark.parametrize("seeds", [[], [("a seed",)]])
async def test_a_module_that_was_imported_before_its_host_keeps_its_store(
    project, monkeypatch, seeds
):
    monkeypatch.chdir(project.root)
    monkeypatch.syspath_prepend(project.root)
    import noting_app

    for key in seeds:
        await noting_app.site.stores["notes"].set(key, True)
    await run_note(host := load(project.root))
    for site in (noting_app.site, host):
        keys = [key async for key in site.stores["notes"].list_keys()]
        assert keys == [*seeds, ("ctx",), ("load",), ("module",)]


FACTORY = """
    from fedify_netlify import load

    def federation():
        made = load().federation("main")

        @made.task("note")
        async def note(ctx):
            await ctx.stores["notes"].update(("runs",), lambda runs: runs + 1, default=0)

        return made
"""


async def test_a_factory_may_register_its_tasks_for_each_event(project):
    project.write("noting_app.py", FACTORY)
    site = load(project.root)
    for _ in range(2):
        await run_note(site)
    assert await site.stores["notes"].get(("runs",)) == 2


async def test_a_task_that_closes_its_site_leaves_the_hosts_stores_open(project, monkeypatch):
    project.write(
        "noting_app.py",
        APP.replace("        for name", "        await load().aclose()\n        for name"),
    )
    site, closed = load(project.root), []
    monkeypatch.setattr(MemoryKvStore, "aclose", lambda kv: asyncio.sleep(0, closed.append(kv)))
    notes = site.stores["notes"]
    async with LocalPlatform(site) as platform:
        await site.federation("main").enqueue_task("note")
        await platform.drain()
        assert (await notes.get(("ctx",)), closed) == (True, [])
