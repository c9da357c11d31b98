"""Generated programs do as a job what they do on a plain model, whatever interrupts them."""

from collections import Counter

import pytest
from pydantic_core import MISSING

from fedify_netlify.jobs.history import entries, requests
from fedify_netlify.jobs.history.branches import Branch
from fedify_netlify.jobs.history.scheduler import Scheduler
from tests.history.checking import disagreement


@pytest.mark.parametrize("first", [1, 101])
def test_a_job_agrees_with_the_model(first):
    counts = Counter()
    complaints = {seed: disagreement(seed, counts) for seed in range(first, first + 100)}
    assert {seed: complaint for seed, complaint in complaints.items() if complaint} == {}
    assert counts["programs"] > 90
    assert counts["bursts"] > 10
    assert counts["children"] > 10
    assert counts["runs"] > 5 * counts["programs"]


def reorder(monkeypatch, change):
    in_order = entries.in_order
    monkeypatch.setattr(entries, "in_order", lambda stored: change(in_order(stored)))


def keep_only_successes(monkeypatch):
    reorder(monkeypatch, lambda items: [i for i in items if i.entry.outcome != "failed"])


def pair_sleeps_by_their_order(monkeypatch):
    sleep, next_place = requests.sleep, Branch.next_place

    def anonymous(*arguments):
        call = sleep(*arguments)
        call.digest = ""
        return call

    monkeypatch.setattr(requests, "sleep", anonymous)
    monkeypatch.setattr(
        Branch,
        "next_place",
        lambda b, kind, name: "" if kind == "sleep" else next_place(b, kind, name),
    )
    reorder(monkeypatch, lambda items: sorted(items, key=lambda item: item.entry.started_at))


def run_steps_while_unwinding(monkeypatch):
    call = Scheduler.call

    async def heedless(self, request, **options):
        if self._calls.is_over and request.kind == "step":
            return await request.function(*request.args), None
        return await call(self, request, **options)

    monkeypatch.setattr(Scheduler, "call", heedless)


def forget_the_order_of_ends(monkeypatch):
    def as_called(item):
        return item.entry.started_at, item.entry.number, item.entry.ended_at is not MISSING

    reorder(monkeypatch, lambda items: sorted(items, key=as_called))


def know_steps_by_name_and_data_alone(monkeypatch):
    next_place = Branch.next_place
    monkeypatch.setattr(
        Branch,
        "next_place",
        lambda b, kind, name: "" if name == "charge" else next_place(b, kind, name),
    )


@pytest.mark.parametrize(
    "sabotage",
    [
        pytest.param(keep_only_successes, marks=pytest.mark.fault("J1")),
        pytest.param(pair_sleeps_by_their_order, marks=pytest.mark.fault("J2")),
        pytest.param(run_steps_while_unwinding, marks=pytest.mark.fault("J3")),
        pytest.param(forget_the_order_of_ends, marks=pytest.mark.fault("J4")),
        pytest.param(know_steps_by_name_and_data_alone, marks=pytest.mark.fault("J5")),
    ],
)
def test_a_fix_that_is_taken_out_is_noticed(sabotage, monkeypatch):
    sabotage(monkeypatch)
    assert any(map(disagreement, range(1, 300)))
