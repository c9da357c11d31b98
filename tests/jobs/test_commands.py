import asyncio
import json
import sys
from datetime import UTC, datetime

import pytest
from jsonschema import validate

from fedify_netlify import DoNotRetry, load, operations
from fedify_netlify.cli import main
from fedify_netlify.federation import TaskDataError, encode_task_data
from fedify_netlify.operations.jobs import listing
from fedify_netlify.payloads.json_schemas import own_schema
from fedify_netlify.testing import LocalPlatform

KEY = {"kty": "RSA", "n": "public", "d": "very-secret-exponent"}
PAYLOAD = {"at": datetime(2030, 1, 1, tzinfo=UTC), "key": KEY, "note": "a\x1b[2Jb"}


def run(words):
    try:
        return main(words)
    except SystemExit as exit:
        return exit.code


@pytest.fixture
def command(shop, capsys):
    async def command(*words, status=0):
        capsys.readouterr()
        assert await asyncio.to_thread(run, ["--config", str(shop.site.path), *words]) == status
        out, err = capsys.readouterr()
        if "--json" in words and words[0] == "jobs":
            validate(json.loads(out), own_schema("job_reports"))
        return json.loads(out) if "--json" in words else out + err

    return command


async def test_list_show_and_cancel(shop, command):
    @shop.task("work")
    async def work(ctx, payload):
        await ctx.step("echo", lambda: payload)
        if payload:
            raise DoNotRetry("refused")
        await ctx.progress(1, 4, "asked")
        await ctx.wait_for("go")

    failed, waiting = await work.enqueue(PAYLOAD), await work.enqueue(None, ordering_key="k")
    await shop.settle()
    lines = (await command("jobs", "list")).splitlines()
    assert lines[0].startswith(waiting.id)
    assert lines[0].endswith("main  work  [k]: waiting for go (1 of 4: asked)")
    assert lines[1].endswith("work: failed, DoNotRetry: refused")
    for option, expected in (
        ("--state=failed", [failed]),
        ("--key=k", [waiting]),
        ("--task=x", []),
    ):
        listed = await command("jobs", "list", option, "--json")
        assert [job["id"] for job in listed] == [job.id for job in expected]

    for words in (("jobs", "show", failed.id), ("dead-letters", "show", "--all")):
        text = await command(*words)
        assert '"at": "2030-01-01T00:00:00+00:00"' in text
        assert KEY["d"] not in text
        assert "\x1b" not in text
        assert (await command(*words, "--json"))[0]["payload"]["key"]["d"] == "<redacted>"
        assert (await command(*words, "--json", "--reveal"))[0]["payload"]["key"] == KEY
    assert 'raise DoNotRetry("refused")' in await command("jobs", "show", failed.id)
    [shown] = await command("jobs", "show", waiting.id, "--json")
    timeline = [(entry["kind"], entry["outcome"]) for entry in shown["timeline"]]
    assert timeline == [("attempt", "suspended"), ("step", "done"), ("event", None)]

    assert "no job 'nope'" in await command("jobs", "cancel", waiting.id, "nope", "-y", status=1)
    reports = await command("jobs", "cancel", waiting.id, failed.id, "-y", "--json", status=1)
    assert [(r["cancelled"], r["state"]) for r in reports] == [
        (True, "cancelled"),
        (False, "failed"),
    ]


async def test_pages_cover_every_job_once_and_read_little(shop, monkeypatch):
    monkeypatch.setattr(listing, "MOST_READS_A_PAGE", 50)
    rare = await shop.task("rare")(lambda ctx: None).enqueue(delay="1h")
    shop.platform.clock.advance("1s")
    foreign = {"type": "task", "id": "ts", "baseUrl": "https://a.example", "taskName": "usual"}
    usual = shop.task("usual")(lambda ctx, number: None)
    await shop.federation.queue.enqueue({**foreign, "data": encode_task_data(1)})
    await shop.settle()
    shop.platform.clock.advance("1s")
    jobs = await usual.enqueue_many(range(70), delay="1h")

    async def pages(**conditions):
        found = [await operations.list_jobs(shop.site, limit=30, **conditions)]
        while cursor := found[-1].cursor:
            found.append(
                await operations.list_jobs(shop.site, limit=30, cursor=cursor, **conditions)
            )
        return [[job.id for job in page.jobs] for page in found]

    assert await pages(task="rare") == [[], [rare.id]]
    assert await pages(task="rare") == [[rare.id]]
    ids = [*(job.id for job in reversed(jobs)), "ts", rare.id]
    assert await pages() == [ids[:30], ids[30:60], ids[60:]]
    with pytest.raises(ValueError, match="cursor"):
        await operations.list_jobs(shop.site, cursor="nonsense")


APP = """\
from datetime import date
from pydantic import BaseModel
from fedify_netlify import load

federation = load(__file__.replace("operated_jobs.py", "fedify-netlify.yaml")).federation("main")

class Visit(BaseModel):
    day: date

@federation.task("visit")
async def visit(ctx, payload: Visit):
    return payload.day.year + await ctx.wait_for("more")
"""
CONFIG = """\
version: 1
stores:
  main: {type: netlify-blobs}
  kv: {type: cloudflare-kv, namespace_id: n, account_id: a}
  deploy: {type: netlify-blobs, scope: deploy}
queues:
  main: %s
"""


async def test_a_task_is_enqueued_by_its_schema_and_sent_an_event(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    queue = "{jobs: {store: main}, consumer: {type: python, handler: 'operated_jobs:federation'}}"
    (tmp_path / "fedify-netlify.yaml").write_text(CONFIG % queue)
    (tmp_path / "operated_jobs.py").write_text(APP)
    site = load(tmp_path)
    async with LocalPlatform(site) as platform:
        [task] = operations.list_tasks(site)
        assert (task.name, task.payload_schema["required"]) == ("visit", ["day"])
        with pytest.raises(TaskDataError, match="day"):
            await operations.enqueue_job(site, "main", "visit", {"day": "soon"})
        job_id = await operations.enqueue_job(site, "main", "visit", {"day": "2030-01-02"})
        assert await operations.send_job_event(site, job_id, "more", 5)
        await platform.drain()
        assert (await operations.read_job(site, job_id)).result == 2035


FEDIFY = "consumer: {type: fedify, builder: 'f.ts:builder', store: main}"
CLOUDFLARE = "type: cloudflare, queue_id: q, account_id: a"
PYTHON = "consumer: {type: python, handler: 'json:x'}"
PULLED = f"{CLOUDFLARE}, consumer: {{type: remote, handler: 'json:x'}}"


@pytest.mark.parametrize(
    ("queue", "complaint"),
    [
        (f"jobs: {{store: main}}, {FEDIFY}", "keeps no record of jobs"),
        (f"tasks: {{a: {{retries: 1}}}}, {FEDIFY}", "ignores a task's `retries`"),
        ("jobs: {store: kv}", "jobs needs compare-and-set"),
        ("jobs: {store: deploy}", "steps would run again"),
        ("jobs: {store: main, keep: 0s}", "longer than zero"),
        (f"{PYTHON}, tasks: {{a: {{timeout: 15m}}}}", "only 14m55s: split longer work"),
        ("tasks: {a: {timeout: 1m}}", "only 22s: give the queue a `python` or `remote`"),
        (f"{FEDIFY}, tasks: {{a: {{timeout: 5m}}}}", "ignores a task's `timeout`"),
        (f"{PULLED}, tasks: {{a: {{timeout: 6m}}}}", "only 5m: raise `consumer.timeout`"),
        (f"{PYTHON}, event: 'a#Long-Tasks'", "#long-tasks is taken"),
        (f"{FEDIFY}, tasks: {{a: {{debounce: {{period: 1m}}}}}}", "task to be a job"),
        (f"{PYTHON}, tasks: {{a: {{job: false, debounce: {{period: 1m}}}}}}", "task to be a job"),
        (f"{PULLED}, tasks: {{a: {{debounce: {{period: 1m}}}}}}", "task to be a job"),
        (
            f"{PULLED}, jobs: {{store: main}}, tasks: {{a: {{debounce: {{period: 2d}}}}}}",
            "delays a message by 1d at most",
        ),
        (f"{FEDIFY}, tasks: {{a: {{rate: {{limit: 1/s, key: k}}}}}}", "does not hold tasks to it"),
        (f"{PULLED}, tasks: {{a: {{concurrency: {{limit: 1, key: k}}}}}}", "counted in a store"),
        (f"{CLOUDFLARE}, jobs: {{store: main}}, ordering: {{store: kv}}", "lets others of its"),
        (f"{CLOUDFLARE}, tasks: {{a: {{retries: 500}}}}", "tasks.a.retries: Cloudflare retries"),
    ],
)
def test_check_says_what_cannot_be_offered(tmp_path, capsys, queue, complaint):
    (tmp_path / "fedify-netlify.yaml").write_text(CONFIG % f"{{{queue}}}")
    main(["check", "--config", str(tmp_path / "fedify-netlify.yaml")])
    assert complaint in "".join(capsys.readouterr())


async def test_send_and_retry(shop, command):
    tries = []

    def ship(where):
        tries.append(where)
        if len(tries) == 1:
            raise DoNotRetry("closed")

    @shop.task("work")
    async def work(ctx):
        await ctx.step("charge", tries.count, "")
        await ctx.step("ship", ship, await ctx.wait_for("address"))

    job = await work.enqueue(ordering_key="k")
    await shop.settle()
    assert "Put text in quotes" in await command(
        "jobs", "send", job.id, "address", "Oslo", status=2
    )
    assert "not retried: it is waiting" in await command("jobs", "retry", job.id, "--yes", status=1)
    assert (await command("jobs", "send", job.id, "address", '"Oslo"', "--json"))["sent"]
    await shop.settle()
    assert "not sent: it ended as failed" in await command("jobs", "send", job.id, "x", status=1)
    assert "no step 'x'" in await command(
        "jobs", "retry", job.id, "--rerun", "x", "--yes", status=2
    )
    [report] = await command("jobs", "retry", job.id, "--rerun", "charge", "--yes", "--json")
    await shop.settle()
    assert (report["retried"], (await job.status()).state) == (True, "done")
    assert (tries, shop.platform.dead_letters) == (["Oslo", "Oslo"], [])
