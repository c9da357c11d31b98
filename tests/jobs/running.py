"""Runs one function as a job, and has a row for its steps to work on."""

from dataclasses import dataclass

from tests.support.internals import tasks_of


@dataclass
class Customer:
    id: int

    async def charge(self, cents):
        return f"receipt for {self.id}"


def deploy(shop, function):
    tasks_of(shop.federation).by_name["job"].function = function


async def finish(shop, function, within="3d"):
    job = await shop.task("job")(function).enqueue()
    await shop.drain(within=within)
    return await job.result("0s")
