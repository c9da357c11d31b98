from contextlib import AsyncExitStack

import pytest

from fedify_netlify import load
from fedify_netlify.backend_api import settings
from fedify_netlify.config.site import pipeline_of
from fedify_netlify.invocation.processor import Processor
from fedify_netlify.testing import LocalPlatform

YAML = """\
version: 1
stores:
  main: {{type: netlify-blobs, name: fedify}}
queues:
  main:
    ordering: {{store: main}}
    deduplication: {{store: main}}
    retries: {{max: 2, backoff: [1m]}}
    {more}
"""


class Shop:
    """A queue on the local platform, whose tasks the test defines."""

    def __init__(self, site, platform):
        self.site, self.platform = site, platform
        self.federation = site.federation("main")
        self.task = self.federation.task
        self.drain, self.settle = platform.drain, platform.settle
        self.store = site.stores["main"]

    @property
    def waiting_events(self):
        counts = self.platform.counts()
        return sum(counts.values()) - counts["dead-lettered"]

    async def stored(self, kind):
        return [entry async for entry in self.store.list(("fedify-netlify", kind))]


@pytest.fixture
async def open_shop(tmp_path):
    async with AsyncExitStack() as stack:

        async def open_shop(*lines, jobs="jobs: {store: main, keep: 1h}", **options):
            path = tmp_path / "fedify-netlify.yaml"
            path.write_text(YAML.format(more="\n    ".join([jobs, *lines])))
            site = load(path)
            shop = Shop(site, await stack.enter_async_context(LocalPlatform(site, **options)))
            shop.platform.add_consumer(
                "fedify:queue",
                pipeline_of(site, "main", Processor(shop.federation)).handle,
                max_retries=settings.most_retries(site.queue_configs["main"]),
                backoff=["1m"],
            )
            return shop

        yield open_shop


@pytest.fixture
async def shop(open_shop):
    return await open_shop()
