"""What a log record says of the task that made it."""

import asyncio
import logging
import subprocess
import sys

import pytest

from fedify_netlify.errors import DoNotRetry
from fedify_netlify.invocation.log_records import with_task_facts
from tests.support.messages import task_message

library = logging.getLogger("some.library")


def facts(caplog):
    return [
        (record.getMessage(), record.fedify_task, record.fedify_job_id, record.fedify_attempt)
        for record in caplog.records
        if record.name == library.name
    ]


@pytest.mark.parametrize("is_job", ["true", "false"])
@pytest.mark.parametrize("is_plain", [False, True])
async def test_each_record_names_its_own_task(open_site, caplog, is_plain, is_job):
    owing = await open_site(f"    tasks: {{work: {{job: {is_job}}}}}\n")

    def plain(ctx, word):
        # Names that the user's own records may well have.
        library.warning(word, extra={"task": 1, "job_id": 2, "attempt": 3})
        if ctx.attempt == 0:
            raise OSError

    async def in_async(ctx, word):
        await asyncio.sleep(0)
        await asyncio.create_task(asyncio.to_thread(plain, ctx, word))

    jobs = await owing.task("work")(plain if is_plain else in_async).enqueue_many(["a", "b"])
    await owing.drain(within="1h")
    library.warning("outside")
    expected = [(w, "work", job.id, n) for w, job in zip("ab", jobs, strict=True) for n in (1, 2)]
    assert sorted(facts(caplog)) == [*expected, ("outside", None, None, None)]
    failures = [record for record in caplog.records if "failed on attempt" in record.msg]
    assert {record.fedify_job_id for record in failures} == {job.id for job in jobs}


async def test_steps_children_middleware_and_the_hook_have_them(owing, caplog):
    federation = owing.site.federation("main")
    federation.on_task_failure(lambda ctx, failure: library.warning("hook"))

    @federation.middleware
    async def noisy(ctx, call_next):
        library.warning("middleware")
        return await call_next()

    @owing.task("child")
    def child(ctx):
        library.warning("child")

    @owing.task("parent")
    async def parent(ctx):
        await ctx.call("one", child)
        await ctx.step("say", library.warning, "step")
        raise DoNotRetry("no")

    job = await parent.enqueue()
    await owing.drain(within="1h")
    assert {(text, task, id == job.id) for text, task, id, _ in facts(caplog)} == {
        *((text, "parent", True) for text in ("middleware", "step", "hook")),
        *((text, "child", False) for text in ("middleware", "child")),
    }


async def test_an_events_own_text_cannot_pose_as_a_line(open_site, caplog):
    owing = await open_site("    jobs: false\n")
    owing.task("work")(lambda ctx: library.warning("100%s", "%"))
    await owing.site.queues["main"].enqueue(task_message("work", id="7\nERROR: %s"))
    await owing.settle()
    handler = with_task_facts(logging.NullHandler(), "%(levelname)s: %(message)s")
    [record] = (record for record in caplog.records if record.name == library.name)
    lines = [handler.format(record) for _ in range(2)]
    assert lines == ["WARNING: [work 7\\nERROR: %s attempt 1] 100%"] * 2


def test_the_users_own_factory_stays():
    program = """if True:
        import logging
        logging.setLogRecordFactory(type("Mine", (logging.LogRecord,), {}))
        from fedify_netlify import AsyncWorkloadsClient, Federation, NetlifyMessageQueue
        Federation(NetlifyMessageQueue(AsyncWorkloadsClient()))
        record = logging.makeLogRecord({})
        print(type(record).__name__, record.fedify_task)
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "Mine None\n"
