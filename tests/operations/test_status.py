import asyncio
import json
import os
import shlex
import signal
import subprocess
import sys
import uuid
from contextlib import aclosing

import pytest

from fedify_netlify import blocking, load
from fedify_netlify.backend_api.command_lines import shell_word
from fedify_netlify.backends.netlify.admin import key_facts, waiting
from fedify_netlify.hosts.local.service import PlatformService
from fedify_netlify.http.messages import Response
from fedify_netlify.operations import read_status, watch_status
from tests.operations.faults import kill_head, lose
from tests.support.internals import dispatcher_of
from tests.support.messages import task_message
from tests.support.operating import CONFIG
from tests.support.processes import stop, wait_until


def keys_of(result):
    return {key["key"]: key for key in result.json["queues"][0]["keys"]}


def test_an_idle_site_passes_the_check(cli, platform):
    result = cli("status", "--check")
    assert (result.status, result.out) == (
        0,
        "main: 0 pending, 0 delayed, 0 hibernating, 0 processing, 0 dead-lettered\n",
    )


def test_every_state_is_counted_with_the_oldest_age(cli, platform, app, producer):
    app.broken.add("bad")
    producer.send("later", delay="3d")
    platform.clock.advance("2h")
    producer.send("soon", delay="5s")
    producer.send("hour", "hour", delay="1h")
    producer.send("bad")
    platform.settle_blocking()
    app.held.add("slow")
    producer.send("slow")
    result = cli("status")
    app.held.clear()
    assert result.status == 0
    assert result.out.startswith(
        "main: 1 pending, 2 delayed, 1 hibernating, 1 processing, 1 dead-lettered; "
        "the oldest was sent 2h ago\n"
    )
    assert cli("status", "--check").status == 1


def test_each_key_says_what_it_waits_for(cli, platform, app, producer):
    app.flaky.add("flaky")
    producer.send("flaky", "b", key="retrying")
    producer.send("c", key="queued", delay="10m")
    producer.reserve("gap", 3)
    producer.send("d", "e", key="gap")
    producer.send("f", key="drained")
    platform.settle_blocking()
    app.held.add("slow")
    producer.send("slow", key="running")
    wait_until(lambda: platform.counts()["processing"], "the slow one")
    keys, text = keys_of(cli("status", "--json")), cli("status").out
    app.held.clear()
    assert {key: (k["cause"], k["behind"], k["stuck"]) for key, k in keys.items()} == {
        "gap": ("never-arrived", 4, True),
        "retrying": ("retrying", 1, False),
        "queued": ("queued", 0, False),
        "running": ("running", 0, False),
    }
    assert next(iter(keys)) == "gap"
    assert "last error: OSError: flaky is flaky" in text
    assert "due in 30s" in text
    assert "fedify-netlify dev -- fedify-netlify ordering skip --queue main gap 1-3\n" in text


def test_a_message_that_waits_after_its_retry_is_no_longer_retrying(cli, platform, app, producer):
    def head():
        platform.settle_blocking()
        key = keys_of(cli("status", "--json"))["k"]
        return key["cause"], key["error"]

    app.flaky.add("a")
    producer.send("a", key="k")
    assert head() == ("retrying", "OSError: a is flaky")
    app.flaky.clear()
    app.sleepy.add("a")
    platform.clock.advance("5m")
    assert head() == ("queued", None)
    app.flaky.add("a")
    platform.clock.advance("1d")
    assert head() == ("retrying", "OSError: a is flaky")


@pytest.mark.parametrize(
    "key", ["post/1\nhttps://a.example", "-x", "it's $HOME `a` \\n", "\x1b[2J\u202e한"]
)
def test_the_remedy_can_be_pasted_into_a_shell(cli, platform, app, producer, key):
    producer.reserve(key)
    producer.send("next", key=key)
    platform.settle_blocking()
    text = cli("status").out
    assert text.replace("\n", "").isprintable()
    command = text.partition("if it cannot arrive: ")[2].partition("\n")[0]
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {command}"]).decode()
    assert cli(*words.split("\0")[4:-1]).status == 0
    platform.settle_blocking()
    assert app.ran == ["next"]


def test_plain_words_are_quoted_as_usual():
    assert shlex.split(shell_word("a b'c")) == ["a b'c"]


def test_a_message_on_its_way_is_not_reported_missing(cli, platform, producer, monkeypatch):
    producer.reserve("k")

    async def arrives():
        envelope = {"message": task_message(), "orderingKey": "k", "orderingSequence": 1}
        await platform.site.queues["main"].client.send("fedify:queue", envelope, delay="1m")

    monkeypatch.setattr(waiting, "pause_between_looks", arrives)
    result = cli("status", "--check", "--json")
    assert (result.status, keys_of(result)["k"]["cause"]) == (0, "queued")


def test_the_backlog_is_warned_of_before_and_after_the_scheduler_stops(
    cli, platform, producer, monkeypatch
):
    monkeypatch.setenv("AWL_PENDING_UPPER_LIMIT", "2000")
    monkeypatch.setattr(dispatcher_of(platform), "pending_limit", 2000)

    def send(count, delay):
        producer.queue.enqueue_many([task_message()] * count, delay=delay)

    send(1599, "10m")
    send(500, "2h")
    assert cli("status", "--check").status == 0
    send(1, "10m")
    result = cli("status", "--check")
    assert result.status == 1
    assert "1,600 events fall due within one minute. With over 2,000" in result.out
    platform.clock.advance("3h")
    wait_until(lambda: platform.counts()["pending"] == 2100, "all to fall due")
    assert "2,100 events are due, over the limit of 2,000" in cli("status").out


@pytest.mark.parametrize(
    "config", ["version: 1\nstores: {main: {type: memory}}\nqueues: {main: {}}"]
)
def test_overdue_events_foreign_names_and_a_missing_store_are_named(cli, platform, producer):
    producer.deliver("a", "k", 1)
    with blocking.AsyncWorkloadsClient() as client:
        dispatcher_of(platform).consumers.clear()
        client.send("Other", delay="5h")
    platform.clock.advance("1h")
    text = cli("status").out
    assert "overdue by more than 35 minutes: 1" in text
    assert "does not declare: other (1)" in text
    assert "`ordering: {store: NAME}`" in text


def test_many_old_keys_are_not_read_one_by_one(cli, platform, producer, monkeypatch):
    monkeypatch.setattr(key_facts, "MAX_STATES_READ", 10)
    for number in range(40):
        producer.send("a", key=f"old/{number}")
    producer.reserve("unseen")
    producer.reserve("blocked")
    producer.send("b", key="blocked")
    platform.settle_blocking()
    requests, answer = [], PlatformService.answer
    monkeypatch.setattr(PlatformService, "answer", lambda s, r: requests.append(r) or answer(s, r))
    result = cli("status", "--json")
    assert (list(keys_of(result)), result.json["queues"][0]["unread_keys"]) == (["blocked"], 41)
    assert len(requests) < 30
    assert {request.method for request in requests} == {"GET"}
    assert set(keys_of(cli("status", "--json", "--all-keys"))) == {"blocked", "unseen"}


def test_no_key_that_holds_up_a_message_is_passed_over(cli, platform, producer, monkeypatch):
    monkeypatch.setattr(key_facts, "MAX_STATES_READ", 0)
    producer.reserve("parked only")
    producer.send("a", key="parked only")
    platform.settle_blocking()
    lose(platform, "pending")
    producer.reserve("event only")
    producer.send("b", key="event only", delay="1h")
    kill_head(platform, producer, "dead letter only")
    result = cli("status", "--check", "--json")
    stuck = {key for key, found in keys_of(result).items() if found["stuck"]}
    assert (result.status, stuck) == (1, {"parked only", "event only", "dead letter only"})


def test_the_wrong_ordering_store_does_not_pass_for_a_healthy_one(
    cli, platform, app, producer, tmp_path
):
    app.broken.add("dead")
    producer.send("dead", key="k")
    producer.send("later", key="k", delay="1h")
    platform.settle_blocking()
    assert "names the store" not in cli("status").out
    other = CONFIG.replace("netlify-blobs", "netlify-blobs, name: typo")
    (tmp_path / "fedify-netlify.yaml").write_text(other)
    assert "names the store that holds their state" in cli("status").out
    # Its sequence has been released, so @fedify/netlify would discard it.
    assert "needs --out-of-order" in cli("dead-letters", "retry", "--all", "--yes").out


def test_an_unreadable_state_hides_no_other_key(cli, platform, producer):
    producer.kv.set(producer.state_key("damaged"), {"nextSequence": "x"})
    producer.reserve("gap")
    causes = {key: k["cause"] for key, k in keys_of(cli("status", "--json")).items()}
    assert causes == {"damaged": "unreadable", "gap": "never-arrived"}
    assert "STUCK damaged: The ordering state" in cli("status").out


def test_a_changed_shape_of_netlifys_stores_fails_clearly(cli, platform):
    event = {"eventId": str(uuid.uuid4()), "eventName": "x", "attemptNumber": 0}
    times = dict.fromkeys(["enqueuedTime", "originalEnqueuedTime", "delayUntilTime"], 1)
    with blocking.get_store("async-workloads-state-dead-lettered") as store:
        store.set("v2/something", json.dumps(event | times))
    result = cli("status")
    assert result.status == 1
    assert "'v2/something' has an unexpected shape" in result.err


async def test_watching_reads_an_unmoved_event_once(platform, monkeypatch):
    site = load()
    await site.queues["main"].enqueue(task_message(), delay="1h")
    reads, answer = [], PlatformService.answer
    monkeypatch.setattr(
        PlatformService, "answer", lambda s, r: reads.append(r.path) or answer(s, r)
    )
    async with site, aclosing(watch_status(site, interval="1ms")) as rounds:
        first = await anext(rounds)
        await site.queues["main"].enqueue(task_message(), delay="1h")
        second = await anext(rounds)
    assert [status.queues[0].counts["delayed"] for status in (first, second)] == [1, 2]
    assert sum(path.endswith(".json") for path in reads) == 2


def test_watch_prints_json_lines_until_ctrl_c(platform):
    process = subprocess.Popen(
        [sys.executable, "-m", "fedify_netlify", "status", "--watch", "10ms", "--json"],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        assert [json.loads(process.stdout.readline())["problems"] for _ in "12"] == [[], []]
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
        assert process.returncode == 0
    finally:
        stop(process)


def test_wrong_calls_and_missing_credentials(cli, tmp_path, monkeypatch):
    (tmp_path / "fedify-netlify.yaml").write_text(CONFIG)
    monkeypatch.chdir(tmp_path)
    assert "NETLIFY_BLOBS_CONTEXT" not in os.environ
    for words in (["--queue", "nope"], ["--watch", "0s"], ["--watch", "5"], ["--check", "--watch"]):
        assert cli("status", *words).status == 2
    result = cli("status")
    assert result.status == 1
    assert "NETLIFY_SITE_ID" in result.err
    with pytest.raises(ValueError, match="no queue 'nope'"):
        asyncio.run(read_status(load(), queue="nope"))


@pytest.mark.parametrize("config", [CONFIG.replace("netlify-blobs", "memory")], ids=["memory"])
async def test_a_store_that_lists_values_is_always_read_whole(platform, monkeypatch):
    monkeypatch.setattr(key_facts, "MAX_STATES_READ", 0)
    state = {"nextSequence": 3, "completedSequence": 1, "cancelledSequences": []}
    prefix = ("fedify", "netlify", "ordering", "fedify:queue")
    await platform.site.stores["main"].set((*prefix, "open"), state)
    await platform.site.stores["main"].set((*prefix, "drained"), {**state, "completedSequence": 2})
    (queue,) = (await read_status(platform.site)).queues
    assert [(key.key, key.sequence) for key in queue.keys] == [("open", 2)]


def test_watch_goes_on_through_an_outage(cli, platform, monkeypatch):
    def interrupt(line):
        print(line)
        raise KeyboardInterrupt

    outage, answer = [Response(400)], PlatformService.answer
    monkeypatch.setattr(
        PlatformService, "answer", lambda s, r: outage.pop() if outage else answer(s, r)
    )
    monkeypatch.setattr("fedify_netlify.cli.status.say", interrupt)
    result = cli("status", "--watch", "1ms")
    assert (result.status, result.out.endswith("Z\n")) == (0, True)
    assert "answered 400" in result.err
