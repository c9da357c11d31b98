"""The exported files, and the proxy Worker's own behaviour on workerd."""

import json

import httpx
import pytest

from fedify_netlify import WorkersD1KvStore, WorkersKvStore, load
from fedify_netlify.backends.cloudflare.exporting import cloudflare_files
from fedify_netlify.cli.app import main
from fedify_netlify.errors import AuthenticationError, ConfigError, ServiceError
from tests.support.cloudflare import CONFIG, TOKEN

QUERY = "/accounts/-/d1/database/database/query"


def call(workerd, path, *, worker="proxy", authorization=f"Bearer {TOKEN}", **options):
    headers = {"authorization": authorization} if authorization else {}
    return httpx.post(workerd.urls[worker] + path, headers=headers, trust_env=False, **options)


@pytest.mark.parametrize(
    ("worker", "authorization"),
    [
        ("proxy", None),
        ("proxy", TOKEN),
        ("proxy", "Bearer wrong"),
        ("proxy", f"Bearer {TOKEN[:-1]}"),
        ("proxy", f"Bearer {TOKEN}x"),
        ("secretless", None),
        ("secretless", "Bearer undefined"),
    ],
)
def test_nothing_runs_without_the_token(workerd, key, worker, authorization):
    table = f"t{key[0]}"
    body = {"batch": [{"sql": f"CREATE TABLE {table} (a)"}]}
    exists = ("sql", "SELECT name FROM sqlite_master WHERE name = ?", table)
    refused = call(workerd, QUERY, worker=worker, authorization=authorization, json=body)
    assert refused.status_code == 401
    assert workerd.js(*exists) == []
    assert call(workerd, QUERY, json=body).status_code == 200
    assert workerd.js(*exists) == [{"name": table}]


async def test_a_wrong_token_is_named_and_not_shown(workerd, transport):
    client = workerd.client(token="not-the-secret", transport=transport)
    with pytest.raises(AuthenticationError, match="Wrong proxy token.*token argument") as caught:
        await WorkersKvStore("namespace", client=client).get(("k",))
    assert "not-the-secret" not in str(caught.value)
    assert len(transport.requests) == 1


async def test_only_declared_resources_are_served(workerd):
    # "namespace" is declared, but as Workers KV.
    async with WorkersD1KvStore("namespace", client=workerd.client()) as store:
        with pytest.raises(ServiceError, match="no binding for namespace: export and deploy"):
            await store.get(("k",))


@pytest.mark.parametrize(
    ("path", "content", "status"),
    [
        ("/", "{}", 404),
        (QUERY, "{", 400),
        ("/accounts/-/queues/queue/messages/pull", "{}", 501),
        ("/accounts/-/storage/kv/namespaces/namespace/bulk/get", '{"keys":[""]}', 400),
    ],
)
def test_bad_calls_are_refused_in_cloudflares_envelope(workerd, path, content, status):
    response = call(workerd, path, content=content)
    assert (response.status_code, response.json()["success"]) == (status, False)


def exported(tmp_path, text):
    (tmp_path / "fedify-netlify.yaml").write_text(text)
    return cloudflare_files(load(tmp_path))


def test_the_export_command_writes_the_files_and_no_variables_value(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("DATABASE_ID", "PROXY_URL", "CLOUDFLARE_API_TOKEN", "CLOUDFLARE_PROXY_TOKEN"):
        monkeypatch.setenv(name, "from-the-environment")
    (tmp_path / "fedify-netlify.yaml").write_text(CONFIG)
    assert main(["export", "--check"]) == 1
    assert main(["export"]) == 0
    assert main(["export", "--check"]) == 0
    files = {path.name: path.read_text() for path in tmp_path.glob("cloudflare/**/*.*")}
    assert set(files) == {"proxy.mjs", "wrangler.jsonc", "0001_fedify_kv.sql", "0001_migrated.sql"}
    # The copy that the file asks for is not taken for a stale export.
    copy = files["wrangler.jsonc"].partition("\n")[2]
    (tmp_path / "cloudflare/wrangler.local.jsonc").write_text(copy)
    assert main(["export", "--check"]) == 0
    assert not any("from-the-environment" in text for text in files.values())
    # They are found even when the YAML names Cloudflare no more.
    (tmp_path / "fedify-netlify.yaml").write_text("version: 1")
    assert main(["export", "--remove-stale"]) == 0
    assert [path.name for path in tmp_path.glob("cloudflare/*.*")] == ["wrangler.local.jsonc"]


def test_wrangler_gets_one_binding_for_each_resource(tmp_path):
    text = exported(tmp_path, CONFIG)["cloudflare/wrangler.jsonc"]
    config = json.loads(text[text.index("\n{") :])
    assert config["d1_databases"] == [
        {"binding": "D1_D1", "database_id": "${DATABASE_ID}", "migrations_dir": "migrations/D1_D1"}
    ]
    assert config["kv_namespaces"] == [{"binding": "CACHE", "id": "namespace"}]
    assert config["queues"] == {"producers": [{"binding": "QUEUE_JOBS", "queue": "fedify-jobs"}]}


def test_the_proxy_claims_only_what_wrangler_binds(tmp_path):
    text = """\
version: 1
stores:
  a: {type: cloudflare-kv, namespace_id: "${NAMESPACE:-fallback}"}
queues:
  unnamed: {type: cloudflare, queue_id: one}
  named: {type: cloudflare, queue_id: one, queue_name: real-name}
"""
    files = exported(tmp_path, text)
    # envsubst knows no defaults, so with the variable unset the binding is not the default's.
    assert not any("fallback" in content for content in files.values())
    assert '"queue": "real-name"' in files["cloudflare/wrangler.jsonc"]


@pytest.mark.parametrize(
    ("message", "status"),
    [
        ("D1_ERROR: D1 DB is overloaded. Too many requests queued.", 429),
        ("D1_ERROR: Exceeded maximum DB size.", 400),
        ("D1_ERROR: D1 DB exceeded its CPU time limit and was reset.", 502),
        ("Queue sendBatch failed: Too Many Requests", 429),
        ("KV PUT failed: 429 Too Many Requests", 429),
        ("KV PUT failed: 500 Internal Server Error", 502),
    ],
)
def test_only_a_failure_that_surely_wrote_nothing_is_a_4xx(workerd, message, status):
    response = call(workerd, QUERY, worker="failing", json={"batch": [{"sql": message}]})
    assert response.status_code == status


def test_a_binding_cannot_serve_two_resources(tmp_path):
    text = """\
version: 1
stores:
  a: {type: cloudflare-kv, namespace_id: one, binding: SAME}
  b: {type: cloudflare-d1, database_id: two, binding: SAME}
"""
    with pytest.raises(ConfigError, match="SAME twice"):
        exported(tmp_path, text)
