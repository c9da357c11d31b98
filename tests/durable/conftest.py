from contextlib import AsyncExitStack

import pytest

from fedify_netlify import load
from fedify_netlify.backends.netlify.sweeping import site_sweep
from fedify_netlify.generated.models.owed import SweepRequest
from fedify_netlify.hosts.local.service import PlatformService
from fedify_netlify.testing import LocalPlatform
from tests.support.internals import dispatcher_of
from tests.support.netlify import WAITING_STATES

YAML = """\
version: 1
queues:
  main:
    consumer: {type: python, handler: "tests.durable.conftest:federation"}
"""
federation = None


class Owing:
    """The shortest YAML on the local platform, whose tasks the test defines."""

    def __init__(self, site, platform):
        self.site, self.platform = site, platform
        self.task, self.drain, self.settle = federation.task, platform.drain, platform.settle
        self.notes = site.queues["main"].driver.notes

    async def sweep(self):
        await site_sweep(self.site, "main").run(SweepRequest(sweep=True), 60)

    def lose_events(self):
        events = dispatcher_of(self.platform).events
        lost = [row for state in WAITING_STATES for row in events.in_state(state)]
        for row in lost:
            events.remove(row)
        return len(lost)

    async def live(self, minutes):
        for _ in range(minutes // 5):
            self.platform.clock.advance("5m")
            await self.settle()

    async def kinds_stored(self):
        """Also of the entries that have expired, which still take room."""
        keys = self.notes.kv.list_keys()
        return sorted([key[1] async for key in keys])


@pytest.fixture
async def open_site(tmp_path, monkeypatch):
    async with AsyncExitStack() as stack:

        async def open_site(more=""):
            (tmp_path / "fedify-netlify.yaml").write_text(YAML + more)
            site = load(tmp_path)
            monkeypatch.setitem(globals(), "federation", site.federation("main"))
            return Owing(site, await stack.enter_async_context(LocalPlatform(site)))

        yield open_site


@pytest.fixture
async def owing(open_site):
    return await open_site()


@pytest.fixture
def requests(monkeypatch):
    """The paths of those that reach the local platform's Blobs."""
    paths, answer = [], PlatformService.answer

    def counting(service, request):
        paths.extend([request.path] * ("/.netlify/" not in request.path))
        return answer(service, request)

    monkeypatch.setattr(PlatformService, "answer", counting)
    return paths
