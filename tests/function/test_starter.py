"""A project that began with `init`, built, bundled and run through Netlify's own entry point."""

import json
import re
from contextlib import contextmanager
from datetime import UTC, datetime

import httpx
import pytest

from fedify_netlify import Runtime, blocking, load
from fedify_netlify.federation import encode_task_data
from tests.function.servers import serve, write_certificate
from tests.scenarios.inboxes import Inbox, make_key
from tests.support.doctor import diagnose_while_ticking
from tests.support.function import AppLambda, Lambda, netlify_build, run_build, unpack
from tests.support.messages import recorded_envelopes, task_message
from tests.support.netlify import NetlifyServers
from tests.support.node import npm_install
from tests.support.welcome_site import write_welcome_site


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("starter") / "site"
    return npm_install(write_welcome_site(folder))


@pytest.fixture(scope="module")
def built(project):
    assert not (project / "netlify").exists()
    return netlify_build(project, environ={"AWL_API_KEY": "a key"})


@pytest.fixture(scope="module")
def elsewhere(project, built, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployed")
    unpack(project / ".netlify/functions", folder)
    names = sorted(path.name for path in folder.iterdir())
    assert names == ["main", "queue-sweep", "sandbox", "schedule-main-headcount", "web"]
    return folder


@pytest.fixture(scope="module")
def function(elsewhere, netlify):
    with Lambda(elsewhere, "main", netlify) as function:
        yield function


@pytest.fixture
def store(project, netlify):
    with blocking.load(project, runtime=Runtime(environ=netlify.environ)) as site:
        yield site.stores["main"]


def welcome(name):
    return {"message": task_message("welcome", data=encode_task_data({"name": name}))}


@pytest.mark.fault("D1")
def test_it_builds_with_no_warning_and_packs_only_the_handlers_code(built):
    assert "  files: app.py, web.py\n" in built
    assert "\nwarning:" not in built


def test_the_size_that_build_goes_by_is_a_little_over_the_bundlers(project, built):
    estimate = float(re.search(r"about ([\d.]+) MB zipped", built)[1]) * 1e6
    assert 0 < estimate - (project / ".netlify/functions/main.zip").stat().st_size < 2e6


def test_its_npm_packages_are_few(project):
    files = [file for file in (project / "node_modules").rglob("*") if file.is_file()]
    assert sum(file.stat().st_size for file in files) < 5_000_000


def test_the_pages_form_starts_a_task(project, elsewhere):
    with (
        NetlifyServers(elsewhere.glob("main/**/functions/main.mjs")) as servers,
        AppLambda(elsewhere, "web", servers) as web,
        blocking.load(project, runtime=servers.runtime) as site,
    ):
        assert httpx.post(f"{web.url}/api/welcome", data={"name": "Zoë"}, timeout=60).is_success
        servers.settle()
        assert site.stores["main"].get(("welcomed", "Zoë")) is True


def test_netlifys_build_finds_the_schedule(project, built):
    functions = json.loads((project / ".netlify/functions/manifest.json").read_text())["functions"]
    assert [f["schedule"] for f in functions if f.get("schedule")] == ["*/5 * * * *", "0 7-8 * * 1"]


def test_importing_the_function_starts_nothing(function):
    function.invoke("fedify:queue", welcome("Eve"), context="deploy-preview")
    assert len(function.processes()) == 1


def test_a_task_uses_the_invocations_blobs_context_and_writes_to_the_log(function, store):
    function.invoke("fedify:queue", welcome("Dan"))
    assert store.get(("welcomed", "Dan")) is True, function.log()
    assert "Welcome, Dan!" in function.log()


def test_the_scheduled_task_runs_in_the_function(function):
    data = encode_task_data({"scheduledAt": datetime.now(UTC), "manual": False})
    function.invoke("fedify:queue", {"message": task_message("headcount", data=data)})
    assert "Welcomed by" in function.log()


@pytest.mark.fault("Q13")
def test_a_preview_runs_nothing(function, store):
    function.invoke("fedify:queue", welcome("Eve"), context="deploy-preview")
    assert "does not run in deploy-preview" in function.log()
    assert store.get(("welcomed", "Eve")) is None


@pytest.mark.fault("D16")
def test_a_published_preview_runs_productions_queue(function, store):
    published = {"x-nf-deploy-published": "1"}
    function.invoke("fedify:queue", welcome("Pia"), context="deploy-preview", headers=published)
    assert store.get(("welcomed", "Pia")) is True, function.log()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_private_inbox_gets_no_delivery(function, host):
    outbox = next(e["message"] for e in recorded_envelopes() if e["message"]["type"] == "outbox")
    with Inbox() as inbox:
        message = {**outbox, "keys": [make_key()], "inbox": inbox.url.replace("127.0.0.1", host)}
        function.invoke("fedify:queue", {"message": message})
        assert f"is at a private address ({host})" in function.log()
        assert inbox.accepted == []


async def test_doctor_passes_it_and_names_a_pack_that_cannot_import(project, built, tmp_path):
    main_file = unpack(project / ".netlify/functions", tmp_path)["main"]

    async def doctor():
        with NetlifyServers([main_file]) as servers:
            async with load(project, runtime=servers.runtime) as site:
                checks = await diagnose_while_ticking(site, servers)
            assert servers.events("dead-lettered") == []
        return checks

    checks = await doctor()
    others = [name for name, check in checks.items() if check["status"] != "ok"]
    assert others == ["function sandbox", "handler sandbox", "schedule main.headcount", "sweep"], (
        checks
    )

    config = tmp_path / "main/.fedify-netlify/pack/config.json"
    config.chmod(0o644)
    config.write_text(config.read_text().replace("app:federation", "absent:federation"))
    handler = (await doctor())["handler main"]
    assert handler["status"] == "failed"
    assert "there is no module absent" in handler["detail"]


def test_moving_to_a_worker_changes_the_yaml_alone(project, function):
    config = project / "fedify-netlify.yaml"
    # Without its app, the site then needs no Python of its own.
    text = re.sub(r"apps:\n.*\n", "", config.read_text())
    config.write_text(text.replace("type: python", "type: remote"))
    result = run_build(project)
    assert result.returncode == 0, result.stderr
    assert "WORKER_URL" in (project / "netlify/functions/main.mts").read_text()
    assert not (project / ".fedify-netlify/pack").exists()


def test_a_file_that_netlify_toml_includes_reaches_the_function(netlify, tmp_path):
    project = npm_install(write_welcome_site(tmp_path / "site"))
    certificate = write_certificate(project / "extra-ca.pem")
    toml = project / "netlify.toml"
    toml.write_text(f'{toml.read_text()}\n[functions.sandbox]\nincluded_files = ["extra-ca.pem"]\n')
    netlify_build(project)
    unpack(project / ".netlify/functions", tmp_path)
    outbox = next(e["message"] for e in recorded_envelopes() if e["message"]["type"] == "outbox")
    environ = {"NODE_EXTRA_CA_CERTS": "extra-ca.pem"}
    with (
        contextmanager(serve)(certificate) as inbox,
        Lambda(tmp_path, "sandbox", netlify, environ=environ) as function,
    ):
        url = f"https://localhost:{inbox.server_port}/inbox"
        message = {**outbox, "keys": [make_key()], "inbox": url}
        function.invoke("sandbox:queue", {"message": message}, context="dev")
        assert "attempt 1: done" in function.log()
        assert [path for _, path in inbox.seen] == ["/inbox"]
