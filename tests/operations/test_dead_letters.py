import asyncio
import io
import json
import signal

import pytest

from fedify_netlify import load
from fedify_netlify.backends.netlify import stored_events
from fedify_netlify.backends.netlify.admin import disposal, management
from fedify_netlify.hosts.local.events import EventTable
from fedify_netlify.hosts.local.workloads.router import Router
from fedify_netlify.http.messages import Response, json_response
from fedify_netlify.operations import delete_dead_letters, list_dead_letters, retry_dead_letters
from tests.support.internals import dispatcher_of
from tests.support.messages import task_message
from tests.support.operating import APP, CONFIG

SECRET = "c2VjcmV0LWtleS1tYXRlcmlhbA"
JWK = {"kty": "RSA", "n": "public-modulus", "e": "AQAB", "d": SECRET}
OUTBOX = {"type": "outbox", "keys": [{"keyId": "https://a.example/#k", "privateKey": JWK}]}
RECEIPT = json_response({"workloadResult": {"sendStatus": "succeeded", "eventId": "x"}})
TWO_QUEUES = f"""{CONFIG}
  other: {{event: other, consumer: {{type: remote, handler: "{APP}:consumer"}}}}
"""


@pytest.fixture
def bury(platform, app, producer):
    def bury(*names, key=None):
        app.broken.update(names)
        producer.send(*names, key=key)
        platform.settle_blocking()
        app.broken.clear()
        return [letter["eventId"] for letter in platform.dead_letters[-len(names) :]]

    return bury


@pytest.fixture
def router(monkeypatch):
    """Records the router's requests. `answer(request)` may answer in its place."""

    class Spy:
        def __init__(self):
            self.requests = []
            self.answer = lambda request: None

    spy, real = Spy(), Router.answer

    def answer(router, request):
        spy.requests.append(request)
        return spy.answer(request) or real(router, request)

    monkeypatch.setattr(Router, "answer", answer)
    return spy


def listed(cli, *words):
    return [letter["subject"] for letter in cli("dead-letters", "list", "--json", *words).json]


def test_list_and_show_say_why_an_event_died(cli, platform, app, producer):
    app.flaky.add("resize")
    producer.send("resize", key="k")
    platform.drain_blocking()
    (event_id,) = [letter["eventId"] for letter in platform.dead_letters]
    line = cli("dead-letters", "list").out
    assert line.startswith(event_id)
    assert line.endswith("main  task resize  [k #1, released]: OSError: resize is flaky\n")
    (shown,) = cli("dead-letters", "show", event_id[:8], "--json").json
    assert (shown["attempts"], shown["data"]) == (3, platform.dead_letters[0]["eventData"])
    assert '"taskName": "resize"' in cli("dead-letters", "show", event_id).out


@pytest.mark.parametrize("config", [TWO_QUEUES], ids=["two queues"])
def test_choosing_by_id_queue_and_age(cli, platform, app, producer, bury):
    (old,) = bury("old")
    platform.clock.advance("2d")
    app.broken.add("foreign")
    producer.site.queues["other"].enqueue(task_message("foreign"))
    platform.settle_blocking()
    platform.clock.advance("1m")
    bury("new")
    assert listed(cli) == ["task old", "task foreign", "task new"]
    assert listed(cli, "--older-than", "1d") == listed(cli, old, old[:8]) == ["task old"]
    assert listed(cli, "--newer-than", "1d", "--queue", "main") == ["task new"]
    assert listed(cli, "--limit", 2) == ["task foreign", "task new"]
    assert cli("dead-letters", "delete", "--queue", "other", "--yes").status == 0
    assert cli("dead-letters", "retry", "--older-than", "1d", "--yes").status == 0
    platform.settle_blocking()
    assert (app.ran, listed(cli)) == (["old"], ["task new"])


@pytest.mark.fault("Q14")
@pytest.mark.parametrize("action", ["retry", "delete"])
def test_an_empty_selection_sends_nothing(cli, platform, bury, router, action):
    (event_id,) = bury("a")
    router.requests.clear()
    for words, status in (
        ([], 2),
        ([""], 2),
        (["--queue", ""], 2),
        (["--older-than", "1d"], 0),
        ([event_id, "--older-than", "1d"], 0),
        ([event_id, "no-such-id"], 1),
        ([event_id[:3]], 1),
    ):
        assert cli("dead-letters", action, *words, "--yes").status == status
    act = retry_dead_letters if action == "retry" else delete_dead_letters
    assert asyncio.run(list_dead_letters(load(), ids=[])) == []
    assert asyncio.run(act(load(), [])).complete
    with pytest.raises(ValueError, match="needs event ids"):
        asyncio.run(management.ask(load().queues["main"].client, action, []))
    assert (router.requests, len(platform.dead_letters)) == ([], 1)


@pytest.mark.fault("Q8")
def test_a_released_letter_runs_only_out_of_order(cli, platform, app, producer, bury):
    producer.reserve("k")
    producer.send("second", key="k")
    platform.settle_blocking()
    assert cli("ordering", "skip", "k", 1).status == 0
    late = producer.deliver("first", "k", 1)
    bury("plain")
    assert "would run out of order" in cli("dead-letters", "list", late).out
    refused = cli("dead-letters", "retry", "--all", "--yes")
    platform.settle_blocking()
    assert refused.status == 1
    assert f"refused: {late}: its sequence 1 has been released, so it needs --out" in refused.out
    assert (app.ran, listed(cli)) == (["second", "plain"], ["task first"])
    assert cli("dead-letters", "retry", late, "--out-of-order", "--yes").status == 0
    platform.drain_blocking()
    assert (app.ran, platform.dead_letters) == (["second", "plain", "first"], [])


@pytest.mark.fault("Q15")
def test_private_keys_are_shown_only_on_request(cli, platform, app, producer):
    app.broken.update(["outbox", "job"])
    producer.reserve("k")
    producer.queue.enqueue(OUTBOX, ordering_key="k")
    producer.queue.enqueue({**OUTBOX, "complaint": f"bad key {SECRET}"})
    producer.queue.enqueue(task_message(data=json.dumps([{"kty": 1, "d": 2}, "RSA", SECRET])))
    for malformed in (json.dumps({"message": OUTBOX}), {"message": json.dumps(OUTBOX)}, [OUTBOX]):
        producer.send_data(malformed)
    platform.settle_blocking()
    assert len(platform.dead_letters) == 5
    shown = repr(asyncio.run(list_dead_letters(load())))
    for words in (
        ["status"],
        ["dead-letters", "list"],
        ["dead-letters", "show", "--all"],
        ["dead-letters", "retry", "--all"],
        ["dead-letters", "delete", "--all"],
        ["ordering", "repair"],
        ["kv", "list"],
    ):
        for result in (cli(*words), cli(*words, "--json")):
            shown += result.out + result.err
    assert "https://a.example/#k" in shown
    assert "parked" in shown
    assert SECRET not in shown
    revealed = cli("dead-letters", "show", "--all", "--reveal").out
    assert revealed.count(SECRET) == 7
    assert f'"d": "{SECRET}"' in revealed.partition("payload: ")[2].partition("\ndata: ")[0]


def test_events_cannot_put_control_characters_on_the_terminal(cli, platform, bury):
    bury("\x1b[2J\x9b\u202e\r", key="\x1b]0;title\x07")
    for words in (["list"], ["show", "--all"], ["show", "--all", "--json"], ["delete", "--all"]):
        result = cli("dead-letters", *words)
        assert "\\u001b" in result.out + result.err
        assert (result.out + result.err).replace("\n", "").isprintable()


@pytest.mark.parametrize(("answer", "status", "left"), [("y\n", 0, 0), ("\n", 1, 1), (None, 2, 1)])
def test_a_deletion_prints_its_plan_and_asks(
    cli, platform, bury, monkeypatch, answer, status, left
):
    (event_id,) = bury("a")
    stdin = io.StringIO(answer)
    stdin.isatty = lambda: answer is not None
    monkeypatch.setattr("sys.stdin", stdin)
    result = cli("dead-letters", "delete", "--all")
    assert f"Delete for good 1 dead letter (1 of main):\n  {event_id}" in result.err
    assert (result.status, len(platform.dead_letters)) == (status, left)


def test_a_deletion_names_its_ids_and_spares_live_events(cli, bury, router):
    ids = bury("a")
    assert cli("dead-letters", "delete", "--all", "--yes").out == "deleted 1 dead letter\n"
    assert json.loads(router.requests[-1].body) == {"eventIds": ids, "states": ["dead-lettered"]}


def test_a_letter_that_dies_again_was_still_retried(cli, platform, app, bury):
    bury("a")
    app.broken.add("a")
    platform.clock.advance("1s")
    assert cli("dead-letters", "retry", "--all", "--yes").out == "retried 1 dead letter\n"
    platform.settle_blocking()
    assert listed(cli) == ["task a"]


@pytest.mark.parametrize("action", ["retry", "delete"])
@pytest.mark.parametrize(
    ("answer", "fate", "said"),
    [
        (RECEIPT, "unconfirmed", "still lists 1"),
        (Response(502), "unconfirmed", "answered 502"),
        (Response(401), "untouched", "AWL_API_KEY"),
        (Response(200, {}, b"<html>"), "untouched", "without a receipt"),
    ],
)
def test_a_request_without_effect_is_no_success(cli, bury, router, action, answer, fate, said):
    ids = bury("a")
    router.requests.clear()
    router.answer = lambda request: answer
    result = cli("dead-letters", action, "--all", "--yes", "--wait", "10ms", "--json")
    assert (result.status, result.json["done"], len(router.requests)) == (1, [], 1)
    assert [letter["id"] for letter in result.json[fate]] == ids
    assert said in result.err


def test_a_refused_send_keeps_the_letter(cli, platform, bury, router):
    bury("a", key="k")
    router.answer = lambda request: Response(401) if request.path.endswith("router") else None
    result = cli("dead-letters", "retry", "--all", "--yes", "--out-of-order")
    assert (result.status, result.out) == (1, "retried 0 dead letters, 1 untouched\n")
    assert len(platform.dead_letters) == 1


def test_a_sent_letter_that_remains_is_not_to_be_retried(cli, bury, router):
    bury("a", key="k")
    router.answer = lambda request: Response(401) if request.method == "DELETE" else None
    result = cli("dead-letters", "retry", "--all", "--yes", "--out-of-order")
    assert result.status == 1
    assert "delete that, do not retry it" in result.out


def test_ctrl_c_half_way_gives_true_counts(cli, platform, bury, router, monkeypatch):
    bury(*"abcde")
    monkeypatch.setattr(disposal, "MAX_IDS", 2)
    router.requests.clear()
    router.answer = lambda _: len(router.requests) == 2 and signal.raise_signal(signal.SIGINT)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        result = cli("dead-letters", "delete", "--all", "--yes")
    finally:
        signal.signal(signal.SIGINT, before)
    assert result.status == 130
    assert result.out.startswith("deleted 2 dead letters, 2 unconfirmed, 1 untouched\n")
    assert len(platform.dead_letters) == 1


def test_hundreds_go_in_a_few_requests(cli, platform, app, producer, router):
    app.broken.add("job")
    producer.queue.enqueue_many([task_message()] * 260)
    platform.settle_blocking()
    app.broken.clear()
    router.requests.clear()
    result = cli("dead-letters", "retry", "--all", "--yes")
    platform.settle_blocking()
    assert (result.out, len(app.ran), len(router.requests)) == (
        "retried 260 dead letters\n",
        260,
        2,
    )
    assert result.err.endswith("  and 240 more\n")


@pytest.mark.parametrize("action", [["delete"], ["retry"], ["retry", "--out-of-order"]])
def test_letters_beyond_netlifys_first_page(cli, platform, app, bury, monkeypatch, action):
    where = EventTable.where

    def on_the_first_page(events, condition, *values):
        if "WHERE event_id = ? AND state = ?" in condition:
            first = "SELECT id FROM events WHERE state = 'dead-lettered' ORDER BY key LIMIT 3"
            condition += f" AND id IN ({first})"
        return where(events, condition, *values)

    monkeypatch.setattr(EventTable, "where", on_the_first_page)
    monkeypatch.setattr(stored_events, "FIRST_PAGE", 3)
    ids = []
    for name in "abcdefg":
        ids += bury(name, key="k" if "--out-of-order" in action else None)
        platform.clock.advance("1s")
    beyond = cli("dead-letters", *action, ids[-1], "--yes", "--wait", "10ms")
    platform.settle_blocking()
    assert (beyond.status, app.ran) == (1, [])
    assert f"refused: {ids[-1]}: Netlify finds only the first 1,000" in beyond.out
    # One free place on the page is enough.
    assert cli("dead-letters", *action, *ids[2:], "--yes", "--wait", "10ms").status == 0
    platform.settle_blocking()
    assert listed(cli) == ["task a", "task b"]
    assert sorted(app.ran) == ([] if action == ["delete"] else [*"cdefg"])


def test_what_netlify_would_drop_is_not_lost(cli, platform, app, bury, tmp_path):
    bury("a")
    yaml = tmp_path / "fedify-netlify.yaml"
    yaml.write_text(
        CONFIG.replace("ordering: {store: main, gap_timeout: false}", "filter: {task: [b]}")
    )
    assert "filter does not take it" in cli("dead-letters", "retry", "--all", "--yes").out
    # The function that it died in is gone, and a retry in place would be addressed to that.
    yaml.write_text(CONFIG + "    function: renamed\n")
    consumers = dispatcher_of(platform).consumers
    object.__setattr__(consumers["fedify:queue"], "function", "renamed")
    assert cli("dead-letters", "retry", "--all", "--yes").status == 0
    platform.settle_blocking()
    assert (app.ran, platform.dead_letters) == (["a"], [])


def test_a_letter_that_has_gone_meanwhile_is_not_sent_again(cli, platform, app, bury):
    bury("a", key="k")
    letters = asyncio.run(list_dead_letters(load()))
    cli("dead-letters", "delete", "--all", "--yes")
    outcome = asyncio.run(retry_dead_letters(load(), letters, out_of_order=True))
    platform.settle_blocking()
    assert (list(outcome.refused), app.ran) == (letters, [])
