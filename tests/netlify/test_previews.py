"""A preview leaves production alone: against Netlify's router and Blobs server."""

import json
from datetime import UTC, datetime

import httpx
import pytest
from standardwebhooks import Webhook

from fedify_netlify import Runtime, WorkloadEvent, load
from fedify_netlify.core.events import current_event
from fedify_netlify.errors import DeployContextError, FedifyNetlifyError
from fedify_netlify.federation import encode_task_data
from tests.support.messages import task_message
from tests.support.netlify import WORKER_SECRET, NetlifyServers
from tests.support.postgres import PostgresServer
from tests.support.project import Project
from tests.support.worker import WorkerProcess

CONTEXTS = ["production", "deploy-preview"]
CLOSED = "http://127.0.0.1:9"
OUTSIDE = {
    "pg": {"type": "postgres", "url": "host=/no-socket"},
    "d1": {"type": "cloudflare-d1", "database_id": "a", "account_id": "a", "url": CLOSED},
    "kv": {"type": "cloudflare-kv", "namespace_id": "a", "account_id": "a", "url": CLOSED},
}

pytestmark = pytest.mark.fault("D11")


@pytest.fixture
async def sites(tmp_path, netlify):
    """Production's, and a preview's."""
    consumer = {"type": "python", "handler": "app:federation"}
    blobs = {"type": "netlify-blobs"}
    Project(tmp_path).configure(
        site={"url": netlify.url},
        stores={"own": blobs, "shared": {**blobs, "previews": "shared"}, **OUTSIDE},
        queues={"main": {"consumer": consumer, "contexts": CONTEXTS}},
    )
    environ = netlify.environ | {"CONTEXT": "deploy-preview"}
    async with (
        load(tmp_path, runtime=netlify.runtime) as live,
        load(tmp_path, runtime=Runtime(environ=environ)) as preview,
    ):
        yield live, preview


async def test_a_store_is_the_previews_own_unless_it_is_shared(sites):
    live, preview = sites
    for name in ("own", "shared"):
        await live.stores[name].set(("a",), "live")
        await preview.stores[name].set(("a",), "draft")
    assert [await live.stores[name].get(("a",)) for name in ("own", "shared")] == ["live", "draft"]


async def test_a_preview_cannot_cancel_or_signal_productions_job(sites):
    live, preview = sites
    job = await live.federation("main").enqueue_task("pay", 1, delay="1h")
    before = [entry.value async for entry in live.stores["fedify-netlify"].list()]
    twin = preview.federation("main").job(job.id)
    for call in (twin.cancel, lambda: twin.send("paid", 1)):
        with pytest.raises(FedifyNetlifyError, match="no job"):
            await call()
    assert [entry.value async for entry in live.stores["fedify-netlify"].list()] == before


async def test_a_worker_goes_by_the_deploy_of_its_event(sites, netlify):
    live, _ = sites
    netlify.take_counts()
    with NetlifyServers() as own:
        headers = {"x-nf-deploy-id": "c" * 24}
        event = WorkloadEvent("e", "1", None, 0, headers, (), "deploy-preview", None, own.url)
        mark = current_event.set(event)
        await live.stores["own"].set(("b",), "draft")
        await live.federation("main").enqueue_task("pay", 1)
        current_event.reset(mark)
        assert own.take_counts()["router"] == 1
    assert not netlify.take_counts().get("router")
    assert await live.stores["own"].get(("b",)) is None


@pytest.mark.parametrize("name", OUTSIDE)
async def test_a_store_with_no_copy_refuses_a_previews_writes(sites, name):
    store = sites[1].stores[name]
    for call in (lambda: store.set(("a",), 1), lambda: store.delete(("a",))):
        with pytest.raises(DeployContextError, match="previews: shared"):
            await call()


def test_check_refuses_a_queue_that_previews_could_not_use(tmp_path):
    project = Project(tmp_path)
    queues = {"main": {"store": "pg", "contexts": CONTEXTS}}
    for store, status in (
        (OUTSIDE["pg"], 1),
        ({**OUTSIDE["pg"], "previews": "shared"}, 0),
        ({"type": "postgres"}, 1),
    ):
        project.configure(stores={"pg": store}, queues=queues)
        assert project.run("check").status == status
    assert "npm install @netlify/database" in project.run("check").out
    project.write("package.json", '{"devDependencies": {"@netlify/database": "2"}}')
    assert project.run("check").status == 0


@pytest.mark.parametrize(
    ("variables", "is_apart"),
    [
        ({}, False),
        ({"NETLIFY": "true"}, False),
        ({"NETLIFY_DB_DRIVER": "serverless"}, True),
        ({"NETLIFY_DB_DRIVER": "serverless", "NETLIFY_BRANCH": "production"}, False),
    ],
)
async def test_a_preview_writes_only_to_a_database_that_netlify_gave_it(
    tmp_path, variables, is_apart
):
    Project(tmp_path).configure(stores={"pg": {"type": "postgres"}})
    environ = {"CONTEXT": "deploy-preview", "NETLIFY_DB_URL": "host=/no-socket", **variables}
    async with load(tmp_path, runtime=Runtime(environ=environ)) as site:
        with pytest.raises(FedifyNetlifyError) as failure:
            await site.stores["pg"].set(("a",), 1)
    assert isinstance(failure.value, DeployContextError) != is_apart


THREADED = """\
import asyncio, threading
from concurrent.futures import ThreadPoolExecutor
from fedify_netlify import blocking, load

federation, store = load().federation("main"), blocking.load().stores["own"]
pool = ThreadPoolExecutor(1)


@federation.task("write")
async def write(ctx, text):
    loop = asyncio.get_running_loop()
    await loop.run_in_executor(None, store.set, ("default",), text)
    await loop.run_in_executor(pool, store.set, ("pool",), text)
    thread = threading.Thread(target=store.set, args=(("thread",), text))
    thread.start()
    await asyncio.to_thread(thread.join)
"""


def write_by(worker, text, context, **more):
    call = {"eventName": "fedify:queue", "eventId": text, "attempt": 0}
    call["eventData"] = {"message": task_message("write", data=encode_task_data(text))}
    call |= {"deployContext": context, "headers": {"x-nf-deploy-id": text[0] * 24}}
    body, now = json.dumps({**call, **more, "timeoutMs": 120_000}), datetime.now(UTC)
    headers = {
        "webhook-id": text,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(WORKER_SECRET).sign(text, now, body),
    }
    return httpx.post(f"{worker.url}/main", content=body, headers=headers, timeout=120).json()


async def test_in_a_worker_no_thread_of_a_previews_task_writes_to_production(tmp_path, netlify):
    project = Project(tmp_path)
    consumer = {"type": "remote", "handler": "app:federation"}
    project.configure(
        stores={"own": {"type": "netlify-blobs", "name": "threads"}},
        queues={"main": {"consumer": consumer, "contexts": CONTEXTS, "jobs": False}},
    )
    project.write("app.py", THREADED)
    deploys = {"live": "production", "a": "deploy-preview", "b": "deploy-preview"}
    with WorkerProcess(tmp_path).start(netlify.environ) as worker:
        for text, context in deploys.items():
            assert write_by(worker, text, context) == {"verdict": "done"}, worker.log()
    for text, context in deploys.items():
        environ = netlify.environ | {"CONTEXT": context, "DEPLOY_ID": text[0] * 24}
        async with load(tmp_path, runtime=Runtime(environ=environ)) as site:
            assert [entry.value async for entry in site.stores["own"].list()] == [text] * 3


async def test_a_worker_writes_a_previews_rows_to_its_branch_or_nowhere(tmp_path, netlify):
    project = Project(tmp_path)
    consumer = {"type": "remote", "handler": "app:federation"}
    project.configure(
        stores={"own": {"type": "postgres"}},
        queues={"main": {"consumer": consumer, "contexts": CONTEXTS, "jobs": False}},
    )
    project.write("app.py", THREADED)
    with PostgresServer() as server:
        environ = netlify.environ | {"NETLIFY_DB_URL": server.url_for(database="postgres")}
        with WorkerProcess(tmp_path).start(environ) as worker:
            assert write_by(worker, "live", "production") == {"verdict": "done"}, worker.log()
            verdict = write_by(worker, "a", "deploy-preview")
            server.sql("CREATE DATABASE branch")
            branch = server.url_for(database="branch")
            done = write_by(worker, "b", "deploy-preview", databaseUrl=branch)
            assert done == {"verdict": "done"}, worker.log()
        for text, url in (("live", environ["NETLIFY_DB_URL"]), ("b", branch)):
            async with load(tmp_path, runtime=Runtime(environ={"NETLIFY_DB_URL": url})) as site:
                assert [entry.value async for entry in site.stores["own"].list()] == [text] * 3
    assert "Nothing was written" in verdict["reason"]
