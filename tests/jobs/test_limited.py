"""Jobs whose task has a rate."""

import pytest

from fedify_netlify.operations import list_dead_letters, retry_dead_letters


@pytest.mark.parametrize("where", ["on its way", "head of the line", "in line", "behind its key"])
async def test_a_job_cancelled_under_a_limit_frees_its_key_and_uses_no_start(open_shop, where):
    shop, ran = await open_shop("tasks: {mail: {rate: 1/d}}"), []
    mail = shop.task("mail")(lambda ctx, name: ran.append(name))
    free = shop.task("free")(lambda ctx, name: ran.append(name))
    ahead = ["first", "second"] if where == "in line" else ["first"]
    for name in ahead:
        await mail.enqueue(name)
        await shop.settle()
    if where == "behind its key":
        gate = await shop.task("gate")(lambda ctx: ctx.wait_for("open")).enqueue(ordering_key="k")
    delay = "1s" if where == "on its way" else None
    job = await mail.enqueue("cancelled", ordering_key="k", delay=delay)
    await free.enqueue("next", ordering_key="k")
    await shop.settle()
    assert ran == ["first"]
    assert await job.cancel()
    if where == "behind its key":
        await gate.send("open")
    await shop.settle()
    assert ran == ["first", "next"]
    await mail.enqueue("last")
    await shop.drain(within=f"{len(ahead)}d1h")
    assert ran == ["first", "next", *ahead[1:], "last"]
    await shop.drain()
    assert (shop.platform.dead_letters, await shop.stored("throttled")) == ([], [])


@pytest.mark.parametrize("key", [None, "k"])
async def test_a_job_that_failed_in_line_runs_when_its_dead_letter_is_retried(open_shop, key):
    shop, broken = await open_shop("tasks: {mail: {rate: 1/10m}}"), [True]

    @shop.task("mail")
    async def mail(ctx) -> str:
        if broken:
            raise OSError
        return "sent"

    job = await mail.enqueue(ordering_key=key)
    await shop.drain(within="50m")
    assert (await job.status()).state == "failed"
    broken.clear()
    await retry_dead_letters(shop.site, await list_dead_letters(shop.site), out_of_order=True)
    await shop.drain(within="15m")
    assert await job.result("0s") == "sent"


@pytest.mark.parametrize("jobs", ["jobs: {store: main}", ""])
async def test_the_watch_of_an_earlier_release_never_runs_its_task(open_shop, jobs):
    shop, ran = await open_shop(jobs=jobs), []
    shop.task("mail")(lambda ctx: ran.append(ctx))
    message = {"type": "task", "taskName": "mail", "baseUrl": "https://a.test", "data": "[null]"}
    await shop.site.queues["main"].enqueue(message | {"onlyWatches": True, "wakeAt": 1})
    await shop.drain()
    assert (ran, shop.platform.dead_letters) == ([], [])
