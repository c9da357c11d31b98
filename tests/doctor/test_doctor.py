"""Each cause that `doctor` names, on Netlify's own router, scheduler and Blobs server."""

import asyncio
import json
import subprocess
import sys
from datetime import timedelta

import httpx
import pytest

from fedify_netlify import Runtime, load
from fedify_netlify.backends.netlify.doctor import platform
from fedify_netlify.generated.models.doctor_report import DoctorReport
from tests.support.clock import FakeClock
from tests.support.doctor import diagnose_while_ticking
from tests.support.netlify import WAITING_STATES, WORKER_SECRET, NetlifyServers, link_node_modules
from tests.support.processes import free_port
from tests.support.project import Project
from tests.support.worker import WorkerProcess, export_remote_functions

CRASHING = """
import { asyncWorkloadFn, ErrorDoNotRetry } from "@netlify/async-workloads";
export default asyncWorkloadFn(() => { throw new ErrorDoNotRetry("it crashes"); });
export const asyncWorkloadConfig = { events: ["fedify:queue"] };
"""
STORES = {"main": {"type": "netlify-blobs", "name": "fedify"}}
OWN_STORE = ["cas-race fedify-netlify", "cas-large fedify-netlify"]
APP = """
    from pathlib import Path

    def federation(event):
        Path("ran").touch()
"""


def queue(name, **settings):
    consumer = {"type": "remote", "handler": "app:federation", "url": f"${{WORKER_URL}}/{name}"}
    return {"event": name, "consumer": consumer, **settings}


QUEUES = {
    "main": queue("main", event="fedify:queue", ordering={"store": "main"}),
    "plain": queue("plain"),
    "slow": queue("slow", background=True),
    "picky": queue("picky", filter={"type": ["task"], "task": ["mail"]}),
    "long": queue("long", tasks={"a": {"timeout": "5m"}}),
    "half": queue("half", tasks={"a": {"timeout": "5m"}}),
    "sandbox": queue("sandbox", contexts=["dev"]),
}


class Deployed:
    """The function of `main` crashes."""

    def __init__(self, project, servers, worker):
        self.project, self.servers, self.worker = project, servers, worker

    async def doctor(self, queues=None, *, ticking=True, timeout=30, **environ):
        sections = {"stores": STORES, "queues": queues or {"plain": QUEUES["plain"]}}
        path = self.project.write("local.yaml", {"version": 1, **sections})
        async with load(path, runtime=Runtime(environ=self.servers.environ | environ)) as site:
            return await diagnose_while_ticking(
                site, self.servers, ticking=ticking, timeout=timeout
            )

    def leftovers(self):
        self.servers.settle()
        states = (*WAITING_STATES, "processing", "dead-lettered")
        listing = httpx.get(
            f"{self.servers.blobs_url}/site-id/site:fedify",
            headers={"authorization": "Bearer blobs-token"},
            trust_env=False,
        )
        return [e for state in states for e in self.servers.events(state)] + listing.json()["blobs"]


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("site"))
    project.configure(stores=STORES, queues=QUEUES)
    project.write("app.py", APP)
    link_node_modules(project.root)
    functions, worker = export_remote_functions(project.root), WorkerProcess(project.root)
    project.write("netlify/functions/main.mts", CRASHING)
    functions.remove(project.root / "netlify/functions/half-long-tasks-background.mts")
    with (
        NetlifyServers(functions, environ={"WORKER_URL": worker.url}) as servers,
        worker.start(servers.environ),
    ):
        yield Deployed(project, servers, worker)


@pytest.fixture
def site(deployed, monkeypatch):
    monkeypatch.setattr(platform, "SCHEDULER_DELAY", timedelta(seconds=1.5))
    yield deployed
    deployed.servers.clear_faults()
    deployed.servers.set_environ(
        WORKER_URL=deployed.worker.url, FEDIFY_NETLIFY_WORKER_SECRET=WORKER_SECRET
    )
    assert not (deployed.project.root / "ran").exists()


def having(status, checks):
    return [name for name, check in checks.items() if check["status"] == status]


async def test_the_function_of_long_tasks_must_answer_too(site):
    checks = await site.doctor({name: QUEUES[name] for name in ("long", "half")}, timeout=10)
    assert having("failed", checks) == ["function half"], checks
    assert "half-long-tasks-background" in str(checks["function half"])


async def test_two_doctors_at_once_pass_a_sound_site_and_leave_nothing(site):
    queues = {name: QUEUES[name] for name in ("plain", "slow", "picky", "sandbox")}
    queues["theirs"] = {"event": "theirs", "deduplication": {"store": "main"}}
    queues["fedify"] = {"event": "fedify", "consumer": {"type": "fedify"}}
    both = asyncio.gather(*(site.doctor(queues, ticking=False) for _ in range(2)))
    while not (await asyncio.wait([both], timeout=1))[0]:
        await asyncio.to_thread(site.servers.tick)
    for checks in await both:
        assert having("failed", checks) == [], checks
        assert having("ok", checks) == [
            *("site", "router", "key", "blobs", "scheduler"),
            *(f"{c} {q}" for q in ("plain", "slow", "picky") for c in ("function", "handler")),
            *("cas-race main", "cas-large main"),
            *OWN_STORE,
        ]
        assert checks["function sandbox"]["detail"] == "its `contexts` leave out production"
        assert len(having("not-checked", checks)) == 7
    assert site.leftovers() == []


@pytest.mark.parametrize(
    ("fault", "failing", "remedy"),
    [
        ({"status": 404}, "router", "the extension is installed"),
        ({"status": 401}, "site", "private"),
        ({"status": 302, "headers": {"location": "https://app.netlify.com/x"}}, "site", "private"),
        ({"status": 301, "headers": {"location": "/elsewhere"}}, "router", "the final one"),
    ],
)
async def test_what_stands_in_for_the_router_is_named(site, fault, failing, remedy):
    site.servers.fault("router", **fault)
    checks = await site.doctor()
    assert having("failed", checks) == [failing]
    assert remedy in checks[failing]["remedy"]
    assert set(having("ok", checks)) <= {"site", *OWN_STORE}


@pytest.mark.parametrize(
    ("environ", "failing", "remedy"),
    [
        ({"AWL_API_KEY": "not-the-key"}, "key", "AWL_API_KEY"),
        ({"AWL_API_KEY": ""}, "key", "AWL_API_KEY"),
        ({"URL": ""}, "site", "URL"),
        ({"URL": "my site"}, "site", "URL"),
        ({"NETLIFY_BLOBS_CONTEXT": ""}, "blobs", "NETLIFY_AUTH_TOKEN"),
        ({"AWL_STORAGE_NAMESPACE": "other"}, "blobs", "AWL_STORAGE_NAMESPACE"),
    ],
)
async def test_a_wrong_variable_is_named_and_the_rest_is_not_called_fine(
    site, environ, failing, remedy
):
    checks = await site.doctor(timeout=5, **environ)
    also = OWN_STORE if "NETLIFY_BLOBS_CONTEXT" in environ else []
    assert having("failed", checks) == [failing, *also]
    assert remedy in checks[failing]["remedy"]
    assert {"scheduler", "function plain", "handler plain"} <= set(having("not-checked", checks))
    assert "not-the-key" not in json.dumps(checks)
    assert site.leftovers() == []


async def test_a_site_that_cannot_be_reached(tmp_path):
    path = Project(tmp_path).configure(queues={"plain": QUEUES["plain"]})
    environ = {"URL": f"http://127.0.0.1:{free_port()}", "AWL_API_KEY": "key"}
    async with load(path, runtime=Runtime(environ=environ, clock=FakeClock())) as site:
        checks = await diagnose_while_ticking(site, None, ticking=False)
    assert (having("failed", checks), having("ok", checks)) == (["site", *OWN_STORE], [])
    assert "check URL" in checks["site"]["remedy"]


async def test_a_stopped_scheduler_and_a_missing_function(site):
    checks = await site.doctor({"new": queue("new")}, ticking=False, timeout=3)
    assert having("failed", checks) == ["scheduler", "function new"]
    assert "AWL_SCHEDULER_PAUSED" in checks["scheduler"]["remedy"]
    assert "no function answered the event 'new'" in checks["function new"]["detail"]
    assert site.leftovers() == []


async def test_a_yaml_that_was_changed_after_the_deploy(site):
    checks = await site.doctor(
        {
            "plain": queue("plain", retries={"max": 9}),
            "slow": {**QUEUES["slow"], "deduplication": {"store": "main"}},
        }
    )
    assert having("failed", checks) == ["function plain", "handler plain", "handler slow"]
    assert checks["handler plain"]["detail"].endswith("in retries")
    assert "deduplication, " in checks["handler slow"]["detail"]
    assert checks["handler slow"]["detail"].endswith("stores.main")


@pytest.mark.parametrize(
    ("variable", "cause"),
    [("WORKER_URL", "ECONNREFUSED"), ("FEDIFY_NETLIFY_WORKER_SECRET", "wrong signature")],
)
async def test_a_worker_that_gives_no_verdict(site, variable, cause):
    site.servers.set_environ(**{variable: f"http://127.0.0.1:{free_port()}"})
    checks = await site.doctor({name: QUEUES[name] for name in ("plain", "main")})
    assert having("failed", checks) == ["handler plain", "function main"]
    assert cause in checks["handler plain"]["detail"]
    assert site.leftovers() == []


async def test_a_probe_that_died_is_deleted_or_else_named(site):
    checks = await site.doctor({"main": QUEUES["main"]})
    assert having("failed", checks) == ["function main"]
    assert site.leftovers() == []

    site.servers.fault("scheduler", method="DELETE", status=400)
    checks = await site.doctor({"main": QUEUES["main"]}, timeout=4)
    [dead] = site.servers.events("dead-lettered")
    assert f"dead-letters delete {dead['eventId']}" in checks["cleanup"]["remedy"]
    headers = {"authorization": f"Bearer {site.servers.environ['AWL_API_KEY']}"}
    url = f"{site.servers.url}/.netlify/functions/async-workloads-api/events"
    ids = [event["eventId"] for event in site.leftovers()]
    httpx.request("DELETE", url, json={"eventIds": ids}, headers=headers, trust_env=False)


@pytest.mark.parametrize(
    ("fault", "failing", "cause"),
    [
        ({"containing": '"0.', "applied": True, "status": 200}, "cas-race", "racing writers won"),
        ({"containing": "b" * 100, "status": 200}, "cas-large", "could not be replaced"),
        ({"containing": "a" * 100, "status": 413}, "cas-large", "413"),
    ],
)
async def test_a_store_whose_cas_is_unsound(site, fault, failing, cause):
    site.servers.fault("blobs", method="PUT", times=100, **fault)
    checks = await site.doctor({"main": {**QUEUES["main"], "store": "main"}}, AWL_API_KEY="")
    assert having("failed", checks) == ["key", f"{failing} main"]
    assert cause in checks[f"{failing} main"]["detail"]
    assert site.leftovers() == []


@pytest.mark.parametrize("section", ["jobs", "limits"])
async def test_every_store_that_needs_cas_is_tried(site, section):
    checks = await site.doctor({"theirs": {section: {"store": "main"}}}, AWL_API_KEY="")
    assert {"cas-race main", "cas-large main"} <= set(having("ok", checks))


def test_the_command_prints_remedies_and_its_statuses_tell_the_cases_apart(tmp_path):
    project = Project(tmp_path)
    project.configure(queues={"plain": QUEUES["plain"]})
    result = project.run("doctor")
    assert (result.status, result.lines[-1]) == (1, "0 ok, 3 failed, 7 not checked")
    assert result.lines[0].startswith("FAILED       site: Set URL")
    assert "to mend it: set URL" in result.lines[1]
    assert project.run("doctor", "--timeout", "0s").status == 2
    project.configure(stores=STORES)
    assert project.run("doctor").status == 2


def test_it_works_under_dev(tmp_path):
    project = Project(tmp_path)
    project.configure(stores=STORES, queues=QUEUES)
    project.write("app.py", APP)
    command = [sys.executable, "-m", "fedify_netlify"]
    result = subprocess.run(
        [*command, "dev", "--strict", "--", *command, "doctor", "--json"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    checks = DoctorReport.from_wire(json.loads(result.stdout)).checks
    assert [check.name for check in checks if check.status != "ok"] == [
        *["function"] * len(QUEUES),
        "sweep",
    ]
    assert "worker" not in result.stdout
    assert not (tmp_path / "ran").exists()
