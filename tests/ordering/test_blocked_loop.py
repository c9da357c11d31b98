import asyncio
import threading

import pytest

from fedify_netlify.durable import lease
from tests.ordering.rig import ordered
from tests.support.processes import wait_until


@pytest.mark.fault("L4")
@pytest.mark.parametrize("arrivals", [(1, 2, 3), (3, 2, 1)], ids=["its own event", "parked"])
async def test_a_task_that_blocks_its_loop_keeps_its_key_from_a_second_worker(
    rig, monkeypatch, arrivals
):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.01)
    keeping = lease.beside_the_loop
    monkeypatch.setattr(lease, "beside_the_loop", lambda renew, _, end: keeping(renew, 0, end))
    effects = []

    def is_claimed():
        return asyncio.run(rig.ledger.read()).claim.expires_at > rig.runtime.now_ms()

    def second_worker():
        rig.clock.time += 60
        wait_until(is_claimed, "the claim to be renewed", 5)
        for event in (ordered(2, attempt=1), ordered(3)):
            asyncio.run(rig.deliver(event))

    async def create():
        other = threading.Thread(target=second_worker)
        other.start()
        other.join()
        effects.append("Create")

    async def delete():
        effects.append("Delete")

    rig.script = {"2": [create], "3": [delete]}
    await rig.settle(*map(ordered, arrivals))
    await rig.drain()
    assert (effects, rig.ran, rig.dead_letters) == (["Create", "Delete"], ["1", "2", "3"], [])
