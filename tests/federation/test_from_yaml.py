"""The YAML's settings reach the queue's federation."""

import pytest

from fedify_netlify import load
from fedify_netlify.federation import AddressRefusedError
from fedify_netlify.testing import LocalPlatform
from tests.support.federation import FakeNetwork, outbox_message

CONFIG = """\
version: 1
stores:
  marks: {type: memory}
  schemes: {type: memory}
queues:
  plain: {event: plain}
  tuned:
    deduplication: {store: marks, ttl: 2m}
    delivery:
      store: schemes
      allow_private_address: true
      first_knock: draft-cavage-http-signatures-12
      timeout: 3s
"""


@pytest.fixture
async def site(tmp_path):
    (tmp_path / "fedify-netlify.yaml").write_text(CONFIG)
    async with load(tmp_path) as site:
        yield site


async def test_delivery_is_guarded_unless_the_yaml_says_otherwise(site, monkeypatch):
    network = FakeNetwork()
    monkeypatch.setattr("fedify_netlify.activitypub.hosting.DeliveryHost", lambda: network.host)
    message = outbox_message("http://10.0.0.1/inbox")
    with pytest.raises(AddressRefusedError):
        await site.federation("plain").process_queued_task(None, message)
    network.answers[message["inbox"]] = [401, 202]
    await site.federation("tuned").process_queued_task(None, message)
    assert [request.timeout for request in network.requests] == [3, 3]
    assert "signature-input" not in network.requests[0].headers
    assert [entry.value async for entry in site.stores["schemes"].list(["_fedify"])] == ["rfc9421"]


async def test_deduplication_has_its_own_store_and_lifetime(site):
    async with LocalPlatform(site) as platform:
        taken = []
        for pause in ("119s", "2s", "1s"):
            taken.append(await site.federation("tuned").enqueue_task("a", deduplication_key="k"))
            await platform.drain(within=pause)
        assert list(map(bool, taken)) == [True, False, True]
        assert await site.stores["marks"].get(["_fedify", "taskDeduplication", "k"])
