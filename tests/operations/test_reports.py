"""What the queue commands count, and the JSON in which they say it."""

import asyncio
import json
import re
from pathlib import Path

import jsonschema
import pytest

import fedify_netlify
from fedify_netlify import blocking, load
from fedify_netlify.operations import read_status
from tests.operations.faults import kill_head
from tests.support.messages import task_message
from tests.support.operating import CONFIG

SCHEMA = Path(fedify_netlify.__file__).with_name("schemas") / "queue_reports.schema.json"
TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z"
# The members of 0.1.0, in its order, and then those of later releases.
STATUS = "read_at queues other_events backlog backlog_limit problems"
QUEUE = (
    "name counts oldest_at keys unread_keys ordered_without_store released_gaps throttled due note"
)
KEY = "queue key sequence cause behind event_id due_at error dead_sequences stuck remedy times_out"
KEY += " repairable stretches"
LETTER = "id queue died_at attempts reason ordering_key sequence released function subject"
OUTCOME = "done refused unconfirmed untouched error"


def members(report):
    return " ".join(report)


def test_every_report_fits_the_schema_and_keeps_its_members(cli, platform, producer):
    def report(*words):
        printed = cli(*words, "--json").json
        jsonschema.validate(printed, json.loads(SCHEMA.read_bytes()))
        return printed

    dead = kill_head(platform, producer, "dead")
    producer.reserve("lost")
    status = report("status")
    (queue,) = status["queues"]
    assert [members(status), members(queue), members(queue["keys"][0])] == [STATUS, QUEUE, KEY]
    (listed,), (shown,) = report("dead-letters", "list"), report("dead-letters", "show", dead)
    assert [members(listed), members(shown)] == [LETTER, f"{LETTER} data"]
    assert re.fullmatch(TIME, status["read_at"])
    assert re.fullmatch(TIME, listed["died_at"])

    repair = report("ordering", "repair", "--yes")
    assert members(repair) == OUTCOME
    assert [members(*repair["done"]), members(*repair["refused"])] == [KEY, f"{KEY} why"]
    assert report("ordering", "skip", "lost", 1) == {"queue": "main", "key": "lost", "skipped": [1]}
    assert members(*report("dead-letters", "retry", dead, "--yes")["refused"]) == "id queue why"
    assert report("dead-letters", "delete", dead, "--yes")["done"] == [
        {"id": dead, "queue": "main"}
    ]


def test_a_report_carries_any_json_unchanged(cli, platform, app, producer):
    name = "half an emoji \ud83d"
    deep = json.loads("[" * 150 + "]" * 150)
    data = {"message": task_message(name), name: [2**60, 1.5, None, deep]}
    producer.send_data({**data, "orderingSequence": 1})
    platform.settle_blocking()
    (shown,) = cli("dead-letters", "show", "--all", "--json").json
    assert shown["subject"] == f"task {name}"
    assert shown["data"] == platform.dead_letters[0]["eventData"]
    assert name in shown["data"]


@pytest.mark.fault("L9")
def test_the_copies_of_a_dead_event_count_once(cli, platform, app, producer):
    app.broken.update("ab")
    producer.send("a", "b")
    platform.settle_blocking()
    with blocking.get_store("async-workloads-state-dead-lettered") as store:
        key = next(iter(store.list())).key
        for stored_at in (1, 2):
            store.set(re.sub(r"qt_\d+", f"qt_{stored_at}", key), store.get(key).data)
        assert len(list(store.list())) == 4
    status = cli("status", "--json").json
    assert len(cli("dead-letters", "list", "--json").json) == 2
    assert status["queues"][0]["counts"]["dead-lettered"] == 2
    assert status["problems"][0].startswith("Dead letters in main: 2.")

    Path("fedify-netlify.yaml").write_text(CONFIG + "    event: renamed\n")
    assert list(cli("status", "--json").json["other_events"].values()) == [2]


def test_queues_of_two_back_ends_keep_the_yamls_order(platform, producer, monkeypatch):
    producer.send("later", delay="1h")
    Path("fedify-netlify.yaml").write_text(
        f"{CONFIG}  edge: {{type: cloudflare, queue_id: q}}\n  last: {{event: last}}\n"
    )
    monkeypatch.setenv("AWL_PENDING_UPPER_LIMIT", "50")
    status = asyncio.run(read_status(load()))
    assert [(q.name, sum(q.counts.values())) for q in status.queues] == [
        *(("main", 1), ("edge", 0), ("last", 0))
    ]
    assert (status.backlog, status.backlog_limit) == (1, 50)
