"""A preview leaves production alone: against Netlify's router and Blobs server."""

import pytest

from fedify_netlify import Runtime, WorkloadEvent, load
from fedify_netlify.core.events import current_event
from fedify_netlify.errors import DeployContextError, FedifyNetlifyError
from tests.support.netlify import NetlifyServers
from tests.support.project import Project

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
        ({"type": "postgres"}, 0),
    ):
        project.configure(stores={"pg": store}, queues=queues)
        assert project.run("check").status == status
