"""What a post costs on Netlify's own servers, with the exported function and a worker."""

import pytest

from tests.support.delivery_costs import (
    advance,
    delivery_stage,
    post_to_healthy_servers,
    posts_to_a_failing_server,
)
from tests.support.federation import outbox_message
from tests.support.fedify import InboxSink


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with delivery_stage(tmp_path_factory.mktemp("project")) as stage:
        yield stage


def test_an_ordered_post_to_1000_healthy_servers(stage):
    cost = post_to_healthy_servers(stage, 1000)
    assert cost.invocations <= 20
    # It varies with the order in which the five parts arrive, and a slow run saves its progress.
    assert cost.blobs_requests <= 150
    assert cost.lasting_blobs <= 10


def test_a_backlog_among_many_servers_is_found_and_not_overtaken(stage, fedify):
    federation, key = stage.site.federation("main"), f"post/2\n{fedify.url}"
    older = outbox_message(fedify.inbox(), keys=fedify.keys, activity=fedify.activity("Create"))
    federation.queue.enqueue(older | {"orderingKey": key}, ordering_key=key, delay="1m")
    with InboxSink(5) as sink:
        inboxes = [fedify.inbox(), *sink.inboxes(5)]
        federation.send_activity(
            fedify.activity("Delete"), keys=fedify.keys, inboxes=inboxes, ordering_key="post/2"
        )
        stage.settle()
        assert (len(sink.take_counts()), fedify.take_received()) == (5, [])
    advance(stage, 60)
    assert [received["type"] for received in fedify.take_received()] == ["Create", "Delete"]


def test_real_fedify_gets_what_was_held_for_it_in_order(stage, fedify):
    cost = posts_to_a_failing_server(stage, fedify, hours=1)
    assert (cost.first_requests, cost.probes, cost.dead_letters) == (12, 2, 0)
    assert cost.arrived == cost.sent
