"""What `check` finds beyond `load()`, and what it prints."""

import httpx
import jsonschema_rs
import pytest

from fedify_netlify import load
from fedify_netlify.core.runtime import Runtime
from fedify_netlify.errors import ConfigError, ServiceError
from fedify_netlify.payloads.json_schemas import own_schema

PYTHON = {"type": "python", "handler": "app:federation"}
REMOTE = {**PYTHON, "type": "remote"}
FEDIFY = {"type": "fedify"}
BLOBS = {"type": "netlify-blobs"}
POSTGRES = {"type": "postgres"}
D1 = {"type": "cloudflare-d1", "database_id": "id"}
CLOUDFLARE = {"type": "cloudflare", "queue_id": "id"}
ORDERED = {"ordering": {"store": "s"}}


def check(project, store, queue, **more_stores):
    project.write("app.py", "raise SystemExit('check must not run this')")
    project.write("src/federation.ts", "")
    project.write("any.schema.json", {})
    project.configure(stores={"s": store, **more_stores}, queues={"q": queue})
    outcome = project.run("check", "--json")
    report = outcome.json()
    jsonschema_rs.validate(own_schema("check_report"), report)
    assert (outcome.status, report["ok"]) == ((1, False) if report["problems"] else (0, True))
    return [[found["message"] for found in report[kind]] for kind in ("problems", "warnings")]


@pytest.mark.parametrize(
    ("store", "queue", "path", "cause"),
    [
        ({"type": "memory"}, ORDERED, "ordering.store", "ends with its process"),
        ({**POSTGRES, "unlogged": True}, ORDERED, "ordering.store", "is unlogged"),
        ({**BLOBS, "scope": "deploy"}, ORDERED, "ordering.store", "each deploy"),
        (BLOBS, {"retries": {"backoff": ["1s", "8d"]}}, "backoff[1]", "over a week"),
        (BLOBS, {"retries": {"backoff": {"max_delay": "2w"}}}, "max_delay", "over a week"),
        (BLOBS, {"retries": {"backoff": {"initial": "2m", "max_delay": "1m"}}}, "initial", "max_"),
        (BLOBS, {**CLOUDFLARE, "retries": {"backoff": ["25h"]}}, "backoff[0]", "24 hours"),
        (BLOBS, {**CLOUDFLARE, "retries": {"max": 101}}, "retries.max", "100 times"),
        (BLOBS, {**CLOUDFLARE, "consumer": {**REMOTE, "timeout": "12h"}}, "timeout", "11h58m"),
        (BLOBS, {"tasks": {"t": {"schema": "none.json"}}}, "tasks.t.schema", "cannot read"),
        (BLOBS, {"tasks": {"t": {"schema": "app.py"}}}, "tasks.t.schema", "app.py:1:1: not JSON"),
        (BLOBS, {"function": "deploy-succeeded", "consumer": REMOTE}, "function", "own use"),
        (BLOBS, {"filter": {"type": ["inbox"], "task": ["t"]}}, "filter.task", "every task"),
        (BLOBS, {"event": "${EVENT}"}, "event", "only in addresses"),
        (BLOBS, {"consumer": {**REMOTE, "url": "worker.example"}}, "consumer.url", "https://"),
        ({**D1, "table": "a b"}, {}, "s.table", "table"),
        ({**POSTGRES, "table": "db.public.kv"}, {}, "s.table", "SCHEMA.TABLE"),
        (D1, {**ORDERED, "consumer": FEDIFY}, "consumer.store", "`fedify` consumer cannot"),
    ],
)
def test_what_loads_but_would_fail_once_deployed(project, store, queue, path, cause):
    (problem,), _ = check(project, store, queue)
    assert problem.partition(": ")[0].endswith(path)
    assert cause in problem
    assert "q" in load().queues


@pytest.mark.parametrize(
    ("store", "queue", "cause"),
    [
        (BLOBS, {"delivery": {"allow_private_address": True}}, "private network"),
        (
            {**BLOBS, "previews": "shared"},
            {**ORDERED, "contexts": ["production", "deploy-preview"]},
            "previews share",
        ),
        ({"type": "memory"}, {"deduplication": {"store": "s"}}, "no other process"),
        (BLOBS, {"consumer": {**REMOTE, "handler": "ap:f"}}, "no module 'ap'"),
        (BLOBS, {**ORDERED, "consumer": {**FEDIFY, "builder": "x.ts:b"}}, "no file 'x.ts'"),
        ({**POSTGRES, "initialized": True}, {**ORDERED, "consumer": FEDIFY}, "values twice"),
        (BLOBS, {**ORDERED, "deduplication": {"store": "t"}, "consumer": FEDIFY}, "marks in 's'"),
        (
            BLOBS,
            {"filter": {"task": ["a"]}, "tasks": {"b": {"schema": "any.schema.json"}}},
            "drops",
        ),
    ],
)
def test_a_warning_does_not_fail_the_check(project, store, queue, cause):
    problems, (warning,) = check(project, store, queue, t=BLOBS)
    assert problems == []
    assert cause in warning


@pytest.mark.parametrize(
    ("store", "consumer"),
    [(BLOBS, PYTHON), (D1, PYTHON), (POSTGRES, REMOTE), (POSTGRES, FEDIFY), (BLOBS, FEDIFY)],
)
def test_what_works_is_passed_in_silence(project, store, consumer):
    queue = {**ORDERED, "consumer": consumer, "retries": {"backoff": ["1 week"]}}
    assert check(project, store, queue) == [[], []]


def test_fedify_must_be_told_which_of_two_stores_is_its_own(project):
    (problem,), _ = check(project, BLOBS, {"consumer": FEDIFY}, t=BLOBS)
    assert "Fedify needs a store" in problem


@pytest.mark.fault("Q12")
def test_the_timeline_starts_at_the_first_wait_and_counts_the_scheduler(project):
    project.configure("queues: {main: {retries: {max: 4, backoff: [5s, 2m, 10m]}}}")
    outcome = project.run("check")
    assert [line.split() for line in outcome.lines[1:6]] == [
        ["retry", "wait", "earliest", "latest"],
        ["1", "5s", "5s", "1m5s"],
        ["2", "2m", "2m5s", "5m5s"],
        ["3", "10m", "12m5s", "17m5s"],
        ["4", "10m", "22m5s", "29m5s"],
    ]
    assert outcome.lines[0] == "queue main: 5 attempts, then a dead letter"
    assert (outcome.status, outcome.lines[-1]) == (0, "fedify-netlify.yaml: ok")
    assert project.run("check", "--json").json()["timelines"]["main"][1] == {
        "retry": 2,
        "wait_seconds": 120,
        "earliest_seconds": 125,
        "latest_seconds": 305,
    }


def test_a_long_timeline_is_shown_by_its_ends(project):
    project.configure("queues: {main: {retries: {max: 1000}}}")
    numbers = [line.split()[0] for line in project.run("check").lines if line.startswith("  ")]
    assert numbers[-3:] == ["10", "...", "1000"]


def test_problems_are_lines_with_places(project):
    project.write("other.yaml", 'version: 1\nqueues: {main: {"\\e[2J": 1}}\n')
    for call in (["check", "--config", "other.yaml"], ["--config", "other.yaml", "check"]):
        outcome = project.run(*call)
        assert (outcome.status, outcome.lines[-1]) == (1, "other.yaml: 1 problem")
        assert outcome.out.startswith("other.yaml:2:17: queues.main: unknown key")
        assert "\x1b" not in outcome.out


def test_without_a_file(project):
    outcome = project.run("check")
    assert (outcome.status, outcome.out) == (1, "")
    assert outcome.err.startswith("error: There is no fedify-netlify.yaml")


@pytest.mark.fault("H8")
@pytest.mark.parametrize(
    ("sections", "path"),
    [
        ({"site": {"url": "https://example.com:99999"}}, "site.url"),
        ({"site": {"url": "https://example.com:80a/"}}, "site.url"),
        ({"site": {"url": "https://example.com:99999/@blog"}}, "site.url"),
        ({"site": {"url": "${URL:-http://[::1]:65536}"}}, "site.url"),
        ({"stores": {"s": {**D1, "url": "https://${HOST}:99999/"}}}, "stores.s.url"),
        ({"stores": {"s": {**POSTGRES, "url": "postgres://me@a:99999,b/db"}}}, "stores.s.url"),
        ({"stores": {"s": {**POSTGRES, "url": "postgres:///db?port=99999"}}}, "stores.s.url"),
        ({"stores": {"s": {**POSTGRES, "url": "host=a port=99999"}}}, "stores.s.url"),
        ({"queues": {"q": {"consumer": {**REMOTE, "url": "http://a:-1"}}}}, "consumer.url"),
    ],
)
def test_an_address_with_an_impossible_port_is_refused(project, sections, path):
    with pytest.raises(ConfigError, match=f"{path}: its port must be a number from 0 to 65535"):
        load(project.configure(**sections))


@pytest.mark.parametrize(
    "url",
    [
        "https://example.com:65535/a:99999",
        "https://example.com:/?port=99999",
        "http://[::1]",
        "http://localhost:${PORT}",
        "postgres://me:99999@a:5432,b:5433/db",
        "postgres://me:pass/word@a/db",
    ],
)
def test_what_only_looks_like_a_wrong_port_loads(project, url):
    store = {**(POSTGRES if url.startswith("postgres") else D1), "url": url}
    assert load(project.configure(stores={"s": store})).store_configs["s"].url == url


@pytest.mark.fault("H8")
async def test_an_impossible_port_from_a_variable_is_refused_before_a_request(project):
    file = project.configure(stores={"s": {**D1, "account_id": "a", "url": "${API}"}})
    environ = {"API": "http://127.0.0.1:99999", "CLOUDFLARE_API_TOKEN": "t"}
    transport = httpx.MockTransport(lambda request: pytest.fail("a request was sent"))
    async with load(file, runtime=Runtime(environ=environ, transport=transport)) as site:
        with pytest.raises(ServiceError, match="url must be an address like"):
            await site.stores["s"].get(["k"])
