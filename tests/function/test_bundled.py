"""The scenarios on Netlify's own servers, with no Python process serving the functions.

The starter, with the scenarios' YAML and tasks, goes through Netlify's own build. Its zips are
unpacked read-only elsewhere, and all else that was built is deleted.
"""

import shutil

import pytest
import yaml

from fedify_netlify import Runtime
from fedify_netlify.activitypub.signatures.scheme_names import CAVAGE, RFC_9421
from fedify_netlify.federation import encode_task_data
from fedify_netlify.ordering.ledger import Ledger
from fedify_netlify.ordering.record import CUT_SHORT
from tests.scenarios.stage import APP, NetlifyStage, write_project
from tests.scenarios.suite import Scenarios
from tests.support.delivery_costs import cold_stage, post_to_healthy_servers
from tests.support.fedify import FedifyServer
from tests.support.function import netlify_build, prepare, unpack
from tests.support.messages import task_message
from tests.support.netlify import NetlifyServers
from tests.support.welcome_site import write_welcome_site

CRASHING_TASK = """

@federation.task("crashing")
async def crashing(ctx, case):
    import os

    await note(case, f"crashing@{ctx.attempt}")
    if ctx.attempt in (0, 3):
        os.abort()
    raise RuntimeError("it failed without a crash")


@federation.task("long")
async def long(ctx, case):
    import asyncio, logging

    await asyncio.sleep(28)
    logging.getLogger("mine").warning("it has outlasted a function")
    await note(case, f"long@{ctx.attempt}")
"""


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    project, elsewhere = (
        tmp_path_factory.mktemp("project") / "site",
        tmp_path_factory.mktemp("zips"),
    )
    write_welcome_site(project)
    prepare(write_project(project, consumer="python"))
    config = yaml.safe_load((project / "fedify-netlify.yaml").read_text())
    config["queues"]["main"]["tasks"] = {"long": {"timeout": "5m"}}
    (project / "fedify-netlify.yaml").write_text(yaml.safe_dump(config))
    with (project / f"{APP}.py").open("a") as app:
        app.write(CRASHING_TASK)
    netlify_build(project)
    functions = unpack(project / ".netlify/functions", elsewhere)
    unpacked = set(elsewhere.rglob("*"))
    for built in (".fedify-netlify", ".netlify", "netlify", "node_modules"):
        shutil.rmtree(project / built)
    yield project, functions
    # Modes do not stop root.
    assert set(elsewhere.rglob("*")) == unpacked


@pytest.fixture(scope="module")
def stage(deployed):
    project, functions = deployed
    with NetlifyServers(functions.values()) as servers, NetlifyStage(project, servers) as stage:
        yield stage


def test_an_ordered_post_to_1000_healthy_servers_from_cold_functions(deployed, tmp_path):
    project, functions = deployed
    with cold_stage(project, functions["main"], tmp_path) as stage:
        cost = post_to_healthy_servers(stage, 1000)
    assert len(list(tmp_path.glob("*/"))) == cost.invocations <= 20
    assert cost.blobs_requests <= 150
    assert cost.lasting_blobs <= 10


class TestPythonConsumer(Scenarios):
    def test_real_fedify_verifies_both_signature_schemes(self, deployed, stage, case):
        """Nothing in the site says that it will sign, so the packed OpenSSL does."""
        bundle = next(p for p in deployed[1]["main"].parents if (p / ".fedify-netlify").exists())
        assert not list(bundle.rglob("cryptography"))
        for refused, accepted in ((None, RFC_9421), (RFC_9421, CAVAGE)):
            with FedifyServer() as fedify:
                fedify.refuse_scheme(refused)
                activities = [fedify.activity(kind) for kind in ("Create", "Update", "Delete")]
                for activity in activities:
                    case.federation.send_activity(
                        activity, keys=fedify.keys, inboxes=[fedify.inbox()], ordering_key=case.id
                    )
                stage.drain()
                assert [a["id"] for a in fedify.take_received()] == [a["id"] for a in activities]
                requests = fedify.take_requests()
                assert [r["scheme"] for r in requests if r["status"] == 202] == [accepted] * 3
        assert case.dead_letters() == []

    def test_a_long_task_outlasts_a_function_and_keeps_its_place(self, stage, case):
        long = task_message("long", data=encode_task_data(case.id))
        case.reserve(3)
        for sequence, message in ((3, case.step("c")), (2, long), (1, case.step("a"))):
            case.arrive(sequence, message)
        stage.settle()
        assert (case.ran(), case.dead_letters()) == (["a@0", "long@0", "c@0"], [])
        assert f"WARNING: [long {long['id']} attempt 1] it has outlasted" in stage.log()

    def test_a_fatal_crash_uses_an_attempt_and_keeps_the_keys_order(self, stage, case):
        store = stage.site.stores["state"]
        record_key = Ledger(store.asynchronous, "scenario:main", case.id, Runtime()).record_key

        def expire_claim():
            """Skipping Netlify's clock does not move the one of the Python process."""
            record = store.get(record_key)
            if claim := record.get("head", {}).get("claim"):
                claim["expiresAt"] = 1
                store.set(record_key, record)

        crashing = task_message("crashing", data=encode_task_data(case.id))
        case.reserve(3)
        # It first crashes within its predecessor's invocation, and last within its own.
        for sequence, message in ((3, case.step("c")), (2, crashing), (1, case.step("a"))):
            case.arrive(sequence, message)
        assert "Python was ended by SIGABRT" in stage.log()
        stage.advance(30)
        assert case.ran() == ["a@0", "crashing@0"]
        for _ in range(50):
            expire_claim()
            if not stage.servers.step():
                break
        assert case.ran() == ["a@0", *(f"crashing@{attempt}" for attempt in range(4)), "c@0"]
        assert [event["eventData"]["message"] for event in case.dead_letters()] == [crashing]
        [reason] = case.reasons()
        assert CUT_SHORT in reason
        assert stage.waiting() == []
