"""From the file to runtime objects."""

import json
import subprocess
import sys
from datetime import timedelta

import jsonschema
import pytest
import yaml

from fedify_netlify import (
    ConfigError,
    NetlifyBlobsKvStore,
    Runtime,
    load,
)
from fedify_netlify.backend_api import settings
from fedify_netlify.errors import MissingCredentialsError
from fedify_netlify.testing import LocalPlatform
from tests.support.messages import task_message

FULL = """
    site:
      url: ${SITE_ADDRESS}
    stores:
      main:
        type: netlify-blobs
        name: fedify
        ttls:
          - {prefix: [cache], ttl: 5m}
          - {prefix: [cache, keys], ttl: 1h}
    queues:
      main:
        event: site:jobs
        retries: {max: 6, backoff: {initial: 5s, factor: 3, max_delay: 1m}}
        ordering: {store: main, retry_delay: 7s}
        deduplication: {store: main, ttl: 1h}
        consumer: {type: remote, handler: "app:federation"}
"""


def test_the_runtime_objects_need_no_credentials(project):
    site = load(project.configure(FULL), runtime=Runtime(environ={}))
    queue = site.queues["main"]
    assert isinstance(site.stores["main"], NetlifyBlobsKvStore)
    assert (queue.event_name, queue.ordering_kv) == ("site:jobs", site.stores["main"])
    assert queue.ordering_retry_delay == timedelta(seconds=7)
    waits = settings.backoff(site.queue_configs["main"])
    assert [waits.before(retry).seconds for retry in range(1, 7)] == [5, 15, 45, 60, 60, 60]


async def test_a_variable_is_read_at_first_use_and_named_if_unset(project):
    site = load(project.configure(FULL), runtime=Runtime(environ={"AWL_API_KEY": "key"}))
    with pytest.raises(MissingCredentialsError, match="SITE_ADDRESS"):
        await site.queues["main"].enqueue(task_message())


async def test_the_longest_ttl_prefix_wins(project):
    site = load(project.configure(FULL.partition("    queues:")[0]))
    async with LocalPlatform(site), site:
        kv = site.stores["main"]
        for key in (("cache", "a"), ("cache", "keys", "b"), ("other",)):
            await kv.set(key, 1)
        ends = {entry.key[-1]: entry.expires_at async for entry in kv.list()}
    assert ends["other"] is None
    assert (ends["b"] - ends["a"]).total_seconds() == pytest.approx(55 * 60, abs=60)


def test_an_undeclared_name_suggests_the_nearest(project):
    with pytest.raises(KeyError, match="did you mean 'main'"):
        load(project.configure(FULL)).queues["mian"]


def test_the_file_is_found_in_config_and_the_root_is_its_parent(project):
    project.write("config/fedify-netlify.yaml", "version: 1\nqueues: {inner: }")
    assert (list(load().queues), load().root) == (["inner"], project.root)
    project.configure("queues: {outer: }")
    assert (list(load().queues), load().root) == (["outer"], project.root)


def test_the_variable_names_the_file(project, monkeypatch):
    path = project.write("elsewhere/site.yaml", "version: 1")
    monkeypatch.setenv("FEDIFY_NETLIFY_CONFIG", str(path))
    assert load().root == path.parent


def test_a_missing_file_says_what_to_do(project):
    with pytest.raises(ConfigError, match="fedify-netlify init"):
        load()
    with pytest.raises(ConfigError, match="nowhere.yaml does not exist"):
        load("nowhere.yaml")
    project.write("fedify-netlify.yml", "version: 1")
    with pytest.raises(ConfigError, match="fedify-netlify.yml: rename it"):
        load()


@pytest.mark.parametrize(
    ("module", "source", "cause"),
    [
        ("absent_app", None, "there is no module absent_app"),
        ("empty_app", "", "empty_app has no federation"),
        ("numeric_app", "federation = 1", "has no process_queued_task"),
        ("broken_app", "\nimport not_installed", r"broken_app.py:2: ModuleNotFoundError"),
    ],
)
def test_a_handler_that_cannot_be_used(project, monkeypatch, module, source, cause):
    monkeypatch.setattr(sys, "path", list(sys.path))
    if source is not None:
        project.write(f"{module}.py", source)
    with pytest.raises(ConfigError, match=cause):
        load(project.configure(FULL.replace("app:", f"{module}:"))).handler("main")


def test_loading_imports_no_back_end_that_is_not_used(project):
    project.configure("stores: {db: {type: postgres}}\nqueues: {main: }")
    script = "import sys, fedify_netlify; fedify_netlify.load(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "yaml" in modules
    assert not {"psycopg", "httpx", "jsonschema", "cryptography"} & set(modules)


def test_an_editor_can_use_the_printed_schema(project):
    schema = json.loads(project.run("check", "--print-schema").out)
    jsonschema.Draft202012Validator.check_schema(schema)
    document = yaml.safe_load(project.configure(FULL).read_text())
    jsonschema.validate(document, schema)
    document["queues"]["main"]["retrys"] = {}
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, schema)
