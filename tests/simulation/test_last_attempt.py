"""A job that is killed on its last attempt, after which Netlify sends its event no more."""

import asyncio

import pytest

from fedify_netlify.jobs.records import CUT_SHORT
from fedify_netlify.jobs.store import PAGE_PREFIX
from tests.simulation.jobs import JobSchedule, JobWorld
from tests.simulation.loop import current_process, run_virtually


class Doomed(JobWorld):
    def __init__(self, key, retries, *, has_hook=True, steps=4, kills=True):
        super().__init__(JobSchedule(store="database", key=key, retries=retries))
        self.has_hook, self.step_count, self.kills = has_hook, steps, kills
        self.told, self.ran, self.sent = [], [], []

    def accept(self, event_id, data, delay_until=None):
        self.sent.append((event_id, data))
        super().accept(event_id, data, delay_until)

    async def run(self):
        await self._insist(lambda f: f.enqueue_task("doomed", ordering_key=self.schedule.key))
        await self.rest()

    async def rest(self):
        while self._tasks:
            await asyncio.wait(self._tasks)
        assert self.complaints == []
        self.states = [record["state"] for record in self.job_records()]

    def has_pages(self):
        return any(map(self.entries.text, self.entries.keys(PAGE_PREFIX)))

    def _define(self, federation):
        async def fill(number: int) -> str:
            self.ran.append(number)
            return "x" * 4000

        @federation.task("doomed")
        async def doomed(ctx):
            for number in range(self.step_count):
                await ctx.step("fill", fill, number)
            if self.kills:
                current_process.get().kill()
                raise asyncio.CancelledError

        if self.has_hook:

            @federation.on_task_failure
            async def hook(ctx, failure):
                self.told.append((failure.reason, failure.error))


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("retries", [0, 1])
@pytest.mark.parametrize("has_hook", [True, False])
def test_it_fails_with_its_hook_called_and_its_pages_expiring(key, retries, has_hook):
    world = Doomed(key, retries, has_hook=has_hook)

    async def play():
        await world.run()
        assert world.told == [(CUT_SHORT, None)] * has_hook
        assert world.states == ["failed"]
        assert world.dead_letters == ["killed"]
        await asyncio.sleep(29 * 86400)
        assert world.has_pages()
        await asyncio.sleep(2 * 86400)
        assert (world.has_pages(), world.job_records()) == (False, [None])

    run_virtually(play())


def test_its_dead_letter_goes_on_after_the_recorded_steps():
    world = Doomed(None, 0)

    async def play():
        await world.run()
        world.kills = False
        world.accept(*world.sent[0])
        await world.rest()

    run_virtually(play())
    assert world.states == ["done"]
    assert (world.ran, len(world.told)) == ([0, 1, 2, 3], 1)


@pytest.mark.parametrize(("has_hook", "events"), [(True, 2), (False, 1)])
def test_a_last_attempt_that_succeeds_is_watched_only_for_a_hook(has_hook, events):
    world = Doomed(None, 0, has_hook=has_hook, steps=1, kills=False)
    run_virtually(world.run())
    assert world.states == ["done"]
    assert (len(world.sent), world.told, world.dead_letters) == (events, [], [])


def test_the_watch_goes_on_while_the_lease_lasts_longer_than_was_thought():
    class Early(Doomed):
        def accept(self, event_id, data, delay_until=None):
            super().accept(event_id, data)

    world = Early(None, 0)
    run_virtually(world.run())
    assert (world.told, world.states) == ([(CUT_SHORT, None)], ["failed"])
