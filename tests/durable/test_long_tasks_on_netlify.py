"""Every sender of a long task, and `id` in both languages, on Netlify's own router."""

import json
import subprocess

import pytest

from fedify_netlify import operations
from fedify_netlify.concurrency import bridge
from fedify_netlify.core.kv import OWN_PREFIX
from fedify_netlify.durable.cleaning import clean_for_queue
from tests.durable.deployment import deploy
from tests.support.node import node, node_environ

YAML = """\
version: 1
queues:
  main:
    retries: {max: 1, backoff: [30s]}
    jobs: {keep: 1h}
    consumer: {type: remote, handler: "owing_app:federation", url: "${WORKER_URL}/main"}
    tasks:
      short: {}
      long: {timeout: 5m}
      long-cheap: {timeout: 5m, job: false}
      long-daily: {timeout: 5m, schedule: "0 9 * * *"}
"""


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    with deploy(tmp_path_factory.mktemp("project"), YAML) as site:
        yield site


@pytest.fixture
def site(deployed):
    deployed.servers.clear_faults()
    deployed.take_runs()
    return deployed


def in_javascript(site, *calls):
    """What each list of `enqueue`'s arguments resolves to, or its error. All start at once."""
    script = f"""
        Date.now = (now => () => now() + {site.servers.now_ms()} - started)(Date.now);
        const started = +new Date();
        const {{ queues }} = await import("./netlify/functions/_fedify-netlify/tasks.mts");
        const calls = JSON.parse(await new Response(process.stdin).text());
        const answers = calls.map((call) => queues.main.enqueue(...call).catch(String));
        console.log(JSON.stringify(await Promise.all(answers)));
    """
    done = subprocess.run(
        [node(), "--input-type=module", "-e", script],
        cwd=site.stage.project,
        env=node_environ(**site.servers.environ),
        input=json.dumps(calls),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    site.servers.settle()
    return json.loads(done.stdout)


def in_python(site, task, payload, **options):
    job = site.federation.enqueue_task(task, payload, **options)
    site.servers.settle()
    return job


def test_it_costs_one_send_and_one_invocation_more(site):
    counts = {}
    for task in ("short", "long", "long-cheap"):
        site.servers.take_requests()
        in_python(site, task, task)
        counts[task] = site.servers.take_counts()
    assert site.take_runs() == ["short:0", "long:15", "long-cheap:15"]
    assert [(c["router"], c["function"]) for c in counts.values()] == [(1, 1), (2, 2), (2, 2)]
    assert counts["long-cheap"]["blobs"] == 0


def test_javascript_sends_it_in_its_turn(site):
    order = {"orderingKey": "k"}
    *_, refused = in_javascript(
        site,
        ["short", "a", {**order, "delayMs": 60_000}],
        *([task, word, order] for task, word in (("long", "b"), ("long", "c"), ("short", "d"))),
        ["long", "x" * 260_000],
    )
    assert "RangeError" in refused
    site.advance(2)
    assert site.take_runs() == ["a:0", "b:15", "c:15", "d:0"]


def test_a_parent_and_a_wake_up_reach_it(site):
    parent, waiting = site.enqueue("parent"), site.enqueue("long", "waits")
    site.servers.settle()
    waiting.send("go")
    site.servers.settle()
    assert sorted(site.take_runs()) == ["child:15", "waits:15", "waits:15"]
    assert (parent.status().state, waiting.status().state) == ("done", "done")


def test_its_retry_is_lost_and_sent_again_and_its_dead_letter_is_retried(site):
    (site.stage.project / "broken").touch()
    job, whole = in_python(site, "long", "broken"), site.stage.site.asynchronous
    assert "main-long-tasks-background" in [event.get("fnName") for event in site.stage.waiting()]
    # As Netlify does with the events of a function that is no longer deployed.
    site.servers.forget_waiting_events()
    site.live(15)
    assert (site.take_runs(), job.status().state) == (["broken:15"] * 2, "failed")
    (site.stage.project / "broken").unlink()
    [letter] = bridge.wait(lambda: operations.list_dead_letters(whole))
    assert (letter.queue, letter.reason) == ("main", "OSError")
    bridge.wait(lambda: operations.retry_dead_letters(whole, [letter]))
    site.advance(1)
    assert (site.take_runs(), job.status().state) == (["broken:15"], "done")


def test_an_id_gives_one_job_in_both_languages(site):
    odd = 'é "😀" \\ \u2028 \ud800'
    delayed = in_python(site, "short", "a", id="waits", delay="10m")
    done = in_python(site, "short", "b", id=odd)
    answers = in_javascript(
        site,
        ["short", "no", {"id": "waits"}],
        ["short", "no", {"id": odd}],
        ["long", "c", {"id": odd}],
        *[["short", "d", {"id": "raced", "delayMs": 600_000}]] * 5,
    )
    assert answers[:2] == [delayed.id, done.id]
    assert (len(set(answers)), len(set(answers[3:]))) == (4, 1)
    for task, id, job_id in (("long", odd, answers[2]), ("short", "raced", answers[3])):
        again = in_python(site, task, "no", id=id)
        assert (again.id, again.duplicate) == (job_id, True)
    assert site.federation.job(answers[3]).status().state == "queued"
    site.advance(11)
    assert sorted(site.take_runs()) == ["a:0", "b:0", "c:15", "d:0"]

    site.advance(61)
    [fresh] = in_javascript(site, ["short", "e", {"id": odd}])
    assert (site.take_runs(), in_python(site, "short", "no", id=odd).id) == (["e:0"], fresh)


def test_javascript_refuses_a_wrong_id_and_frees_one_that_it_could_not_send(site):
    site.servers.fault("router", status=400)
    *wrong, refused = in_javascript(
        site,
        *(["short", "no", {"id": id}] for id in ("", 7, None)),
        ["long-cheap", "no", {"id": "a"}],
        ["short", "no", {"id": "refused"}],
    )
    assert [text.partition(":")[0] for text in wrong] == ["TypeError"] * 4
    assert "was not enqueued" in refused
    assert not in_python(site, "short", "sent", id="refused").duplicate
    assert site.take_runs() == ["sent:0"]


def test_a_schedule_sends_it(site):
    site.advance((9 * 60 - site.servers.now_ms() // 60_000) % 1440)
    [function] = site.stage.project.glob("netlify/functions/*long-daily*.mts")
    site.fire(function.stem)
    assert site.take_runs() == ["long-daily:15"]


def test_no_blob_is_left_of_an_id_once_its_job_is_gone(site):
    in_javascript(site, ["short", "a", {"id": "gone"}])
    [waiting] = in_javascript(site, ["short", "b", {"id": "stays", "delayMs": 86_400_000}])
    site.advance(130)
    whole = site.stage.site.asynchronous
    bridge.wait(lambda: clean_for_queue(whole, "main"))

    async def holders():
        kv = whole.stores["fedify-netlify"]
        return [await kv.get(key) async for key in kv.list_keys((*OWN_PREFIX, "job-id"))]

    assert [holder["job"] for holder in bridge.wait(holders)] == [waiting]
