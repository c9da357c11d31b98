"""The exported producer and functions: under tsc, and against Netlify's router and Blobs."""

import base64
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

from fedify_netlify import ABSENT, Runtime, blocking, load
from fedify_netlify.durable.job_ids import was_made_before
from fedify_netlify.export import export
from fedify_netlify.federation import decode_task_data
from fedify_netlify.operations.doctor.schedules import check_schedules
from fedify_netlify.operations.schedules import record_store
from fedify_netlify.ordering.ledger import DUE_PREFIX, digest_of_key
from fedify_netlify.testing import VirtualClock
from tests.support.function import unpack
from tests.support.netlify import NetlifyServers
from tests.support.node import node, node_environ, peer
from tests.support.postgres import PostgresServer
from tests.support.project import Project
from tests.support.worker import WorkerProcess

HERE = Path(__file__).parent
ORDER = {
    "type": "object",
    "required": ["id"],
    "properties": {
        "id": {"type": "integer"},
        "size": {"enum": ["s", "m"]},
        "due": {"type": ["string", "null"], "format": "date-time"},
        "parts": {"type": "array", "items": {"$ref": "#"}},
        "at": {"$ref": "#/$defs/point"},
        "a tag": {"type": "object", "additionalProperties": {"type": "boolean"}},
    },
    "$defs": {"point": {"prefixItems": [{"type": "number"}] * 2, "minItems": 2, "items": False}},
}
TASKS = {
    "order": {"schema": "order.json"},
    "digest": {"schedule": {"cron": "30 2 * * *", "timezone": "Europe/Berlin"}},
    "announce": {"trigger": "deploy-succeeded"},
    "contact": {"trigger": "form-submitted"},
}
NAMESAKES = {"step-1": {"schema": "order.json"}, "step1": {"schema": "count.json"}}
GAP = {"gap_timeout": "1h"}
USES = """
    import { queues } from "./netlify/functions/_fedify-netlify/tasks.mts";
    const { main, plain } = queues;
    main.enqueue("order", { id: 1, due: new Date(), at: [1, 2], parts: [{ id: 2, size: "s" }] });
    main.enqueue("order", { id: 1, "a tag": { a: true } }, { delayMs: 5, orderingKey: "k" });
    main.enqueue("digest", { scheduledAt: new Date(), manual: true });
    main.enqueue("contact", { data: { name: "Dan" } });
    main.enqueue("announce", { deploy: { id: "d", context: "production" }, site: { id: "s" } });
    main.enqueue("order", { id: 1 }, { id: "evt_1" });
    plain.enqueue("any");
    plain.enqueue("step-1", { id: 1 });
    plain.enqueue("step1", 1);
"""
WRONG = [
    'main.enqueue("digest")',
    'main.enqueue("contact", { name: "Dan" })',
    'main.enqueue("announce", { deploy: { id: "d" }, site: { id: "s" } })',
    'plain.enqueue("step-1", 1)',
    'main.enqueue("order")',
    'main.enqueue("ordre", { id: 1 })',
    'main.enqueue("order", { id: "1" })',
    'main.enqueue("order", { id: 1, sise: "s" })',
    'main.enqueue("order", { id: 1, parts: [{ id: 2, size: "xl" }] })',
    'main.enqueue("order", { id: 1, at: [1] })',
    'main.enqueue("order", { id: 1, "a tag": { a: 1 } })',
    'plain.enqueue("any", 1, { orderingKey: "k" })',
]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("producer"))
    project.write("package.json", {"type": "module"})
    project.write("order.json", ORDER)
    project.write("count.json", {"type": "integer"})
    project.write("site_app.py", (HERE / "site_app.py").read_bytes())
    (project.root / "node_modules").symlink_to(peer("typescript") / "node_modules")
    consumer = {"type": "remote", "handler": "site_app:federation"}
    project.configure(
        stores={"main": {"type": "netlify-blobs"}, "db": {"type": "postgres"}},
        queues={
            "main": {"ordering": {"store": "main", **GAP}, "tasks": TASKS, "consumer": consumer},
            "plain": {"event": "plain", "tasks": {"any": {}, **NAMESAKES}},
            "db": {
                "event": "On:DB",
                "ordering": {"store": "db", **GAP},
                "jobs": {"store": "db"},
                "tasks": {"any": {}},
            },
        },
    )
    export(load(project.root))
    return project


@pytest.fixture(scope="module")
def deployed(project):
    """Netlify's servers, with the queue's function and its worker."""
    worker, functions = WorkerProcess(project.root), [project.root / "netlify/functions/main.mts"]
    with (
        NetlifyServers(functions, environ={"WORKER_URL": worker.url}) as servers,
        worker.start(servers.environ),
    ):
        yield servers


@pytest.fixture
def servers(deployed, store):
    deployed.clear_faults()
    store.delete(("seen",))
    return deployed


@pytest.fixture(scope="module")
def store(project, deployed):
    with blocking.load(project.root, runtime=deployed.runtime) as site:
        yield site.stores["main"]


def run(folder, *arguments, stdin=None, **environ):
    options = {"capture_output": True, "text": True, "timeout": 120, "input": stdin}
    return subprocess.run([node(), *arguments], cwd=folder, env=node_environ(**environ), **options)


def evaluate(project, environ, *expressions):
    """Each one's value, or its error's outcome, sequence and message."""
    calls = "".join(f"async () => {expression}," for expression in expressions)
    script = f"""
        const {{ queues }} = await import("./netlify/functions/_fedify-netlify/tasks.mts");
        const {{ main, db }} = queues;
        const failed = (error) => [error.outcome, error.reservedSequence, error.message];
        for (const call of [{calls}]) console.log(JSON.stringify(await call().catch(failed)));"""
    result = run(project.root, "--input-type=module", "-e", script, **environ)
    assert result.returncode == 0, result.stderr
    return list(map(json.loads, result.stdout.splitlines()))


def order(number, key, **options):
    return f"main.enqueue('order', {{id: {number}}}, {json.dumps({'orderingKey': key, **options})})"


def seen(servers, store):
    servers.drain()
    assert servers.events("dead-lettered") == [], servers.log()
    return store.get(("seen",), [])


def due_sequences(site, queue, key):
    """Those that a gap's timeout will wait for. Their notes must end."""
    config = site.queue_configs[queue]
    prefix = (*DUE_PREFIX, digest_of_key(config.event.lower(), key))
    notes = list(site.stores[config.ordering.store].list(prefix))
    assert all(note.expires_at.timestamp() * 1000 > note.value["dueAt"] for note in notes)
    return sorted(note.value["first"] for note in notes)


def test_tsc_takes_right_payloads_and_refuses_each_wrong_one(project):
    project.write("uses.mts", USES + "".join(f"// @ts-expect-error\n{use};\n" for use in WRONG))
    options = "--strict --noEmit --noUnusedLocals --noUncheckedIndexedAccess --skipLibCheck"
    options += " --module nodenext --target es2023 --allowImportingTsExtensions --types node"
    files = ["uses.mts", *project.root.glob("netlify/functions/[st]*.mts")]
    result = run(project.root, "node_modules/typescript/bin/tsc", *options.split(), *files)
    assert result.returncode == 0, result.stdout
    for file in project.root.glob("netlify/**/*.mts"):
        assert [line for line in file.read_text().splitlines() if len(line) > 100] == []


def test_both_languages_share_a_key_and_a_delay_holds_it(project, servers, store):
    evaluate(project, servers.environ, order(0, "é/k", delayMs=600_000))
    with blocking.load(project.root, runtime=servers.runtime) as site:
        site.federation("main").enqueue_task("order", {"id": 1}, ordering_key="é/k")
        assert due_sequences(site, "main", "é/k") == [1]
    together = ",".join(order(number, "é/k") for number in range(2, 6))
    evaluate(project, servers.environ, f"Promise.all([{together}])")
    servers.settle()
    assert store.get(("seen",)) is None
    assert seen(servers, store) == [[number] for number in range(6)]


def test_a_refused_send_frees_its_sequence(project, servers, store):
    servers.fault("router", status=400)
    failure, _ = evaluate(project, servers.environ, order(1, "refused"), order(2, "refused"))
    assert failure[:2] == ["refused", None]
    assert seen(servers, store) == [[2]]


def test_a_send_in_doubt_keeps_its_sequence_and_runs_once(project, servers, store):
    servers.fault("router", applied=True)
    servers.fault("router", status=400)
    failure, _ = evaluate(project, servers.environ, order(1, "doubt"), order(2, "doubt"))
    assert failure[:2] == ["unknown", 1]
    assert seen(servers, store) == [[1], [2]]


@pytest.mark.parametrize("status", [None, 503])
def test_a_reservation_whose_answer_is_lost_leaves_no_gap(project, servers, store, status):
    servers.fault("blobs", method="PUT", applied=True, status=status)
    key = f"lost {status}"
    evaluate(project, servers.environ, order(1, key), order(2, key))
    assert seen(servers, store) == [[1], [2]]
    assert store.get(("fedify", "netlify", "ordering", "fedify:queue", key))["nextSequence"] == 3


def test_a_reservation_that_stays_in_doubt_is_not_used(project, servers, store):
    servers.fault("blobs", method="PUT")
    servers.fault("blobs", method="PUT", status=412)
    [failure] = evaluate(project, servers.environ, order(1, "unsure"))
    assert failure[:2] == ["refused", 1]
    assert seen(servers, store) == []


def test_a_wrong_call_makes_no_request(project, servers):
    calls = {
        "main.enqueue('ordre')": "There is no task ordre",
        order(1, ""): "not empty",
        order(1, "k" * 600): "too long",
        order(1, "k", delay=5): "no option delay",
        order(1, "k", delayMs="5m"): "milliseconds",
        order("'é'.repeat(250_000)", "k"): "Netlify allows 500000",
        order("new Error()", "k"): "cannot hold",
    }
    servers.take_requests()
    for failure, text in zip(
        evaluate(project, servers.environ, *calls), calls.values(), strict=True
    ):
        assert text in failure[2]
    [failure] = evaluate(project, {**servers.environ, "CONTEXT": "deploy-preview"}, order(1, "k"))
    assert "does not run in deploy-preview" in failure[2]
    assert servers.take_requests() == []


def test_python_reads_what_it_encodes(project):
    value = "{a: [1.5, 'Date', null], b: undefined, c: new Date(0), d: 2n ** 70n, e: new Set([1]),"
    value += " f: new Map([[1, [2]]]), g: Buffer.from('hi')}"
    module = "(await import('./netlify/functions/_fedify-netlify/encoding.mts'))"
    text, nothing = evaluate(project, {}, f"{module}.encode({value})", f"{module}.encode()")
    time = datetime.fromtimestamp(0, UTC)
    expected = {
        "a": [1.5, "Date", None],
        "c": time,
        "d": 2**70,
        "e": {1},
        "f": {1: [2]},
        "g": b"hi",
    }
    assert decode_task_data(text) == expected
    assert decode_task_data(nothing) in (None, ABSENT)


def test_fedify_runs_what_it_sends(project, servers):
    # Earlier tests have moved the servers' clock ahead of the producer's.
    evaluate(project, servers.environ, "queues.plain.enqueue('any', [new Date(0)], {delayMs: 1e7})")
    servers.settle()
    [event] = servers.events("delayed")
    script = """
        import { createFederation, InProcessMessageQueue, MemoryKvStore } from "@fedify/fedify";
        const options = { queue: new InProcessMessageQueue(), manuallyStartQueue: true };
        const federation = createFederation({ kv: new MemoryKvStore(), ...options });
        const validate = (value) => ({ value });
        const schema = { "~standard": { version: 1, vendor: "", validate } };
        federation.defineTask("any", { schema, handler: (_, [at]) => console.log(at.getTime()) });
        await federation.processQueuedTask(null, JSON.parse(process.argv[1]));"""
    message = json.dumps(event["eventData"]["message"])
    result = run(project.root, "--input-type=module", "-e", script, message)
    assert result.stdout == "0\n", result.stderr


def test_an_ordering_key_works_from_outside_netlify(project, servers, store):
    api = {"siteID": "site-id", "token": "blobs-token", "apiURL": servers.blobs_url}
    context = base64.b64encode(json.dumps(api).encode()).decode()
    environ = {**servers.environ, "NETLIFY_BLOBS_CONTEXT": context}
    evaluate(project, environ, order(1, "api"), order(2, "api"))
    assert seen(servers, store) == [[1], [2]]


@pytest.mark.fault("D11")
def test_a_previews_sequences_are_its_own(project, servers, store):
    script = """
        import { blobsStore } from "./netlify/functions/_fedify-netlify/blobs.mts";
        await blobsStore("main").set(["own"], 1);
        await blobsStore("main", { shared: true }).set(["shared"], 2);"""
    environ = {**servers.environ, "CONTEXT": "deploy-preview"}
    assert run(project.root, "--input-type=module", "-e", script, **environ).returncode == 0
    assert [store.get(("own",)), store.get(("shared",))] == [None, 2]
    with blocking.load(project.root, runtime=Runtime(environ=environ)) as preview:
        assert preview.stores["main"].get(("own",)) == 1


@pytest.mark.fault("D16")
def test_the_producer_follows_the_databases_address(project, servers):
    call = "db.enqueue('any', 1, {delayMs: 9e9, orderingKey: 'k'})"
    with PostgresServer() as database:
        mend = f"(process.env.NETLIFY_DB_URL = {json.dumps(database.url)}, {call})"
        environ = servers.environ | {"NETLIFY_DB_URL": f"{database.url}?database=gone"}
        stale, fresh = evaluate(project, environ, call, mend)
    assert (type(stale), type(fresh)) == (list, str), (stale, fresh)


def test_an_id_in_postgres_gives_one_job_also_where_nothing_is_noted(project, servers):
    def call(id):
        return f"db.enqueue('any', 1, {{delayMs: 9e9, id: '{id}'}})"

    with PostgresServer() as database:
        environ = servers.environ | database.environ
        with blocking.load(project.root, runtime=Runtime(environ=environ)) as site:
            enqueue = site.federation("db").enqueue_task
            first = enqueue("any", 1, delay="100d", id="python's")
            same, new, again = evaluate(project, environ, call("python\\'s"), call("b"), call("b"))
            job = enqueue("any", 1, id="b")
            assert (same, again, job.id, job.status().state) == (first.id, new, new, "queued")


def test_job_ids_tell_the_order_of_their_enqueues(project):
    module = 'import("./netlify/functions/_fedify-netlify/ids.mts")'
    (ids,) = evaluate(project, {}, f"Array.from(Array(500), (await {module}).newJobId)")
    assert all(map(was_made_before, ids, ids[1:]))


def test_rival_processes_reserve_in_postgres(project, servers):
    with PostgresServer() as database, ThreadPoolExecutor() as threads:
        environ = servers.environ | database.environ
        calls = ["""db.enqueue('any', 1, {delayMs: 9e9, orderingKey: 'a"{,}\\\\b'})"""] * 4
        answers = list(threads.map(lambda _: evaluate(project, environ, *calls), range(2)))
        assert all(isinstance(answer, str) for part in answers for answer in part), answers
        with blocking.load(project.root, runtime=Runtime(environ=environ)) as site:
            state = site.stores["db"].get(("fedify", "netlify", "ordering", "on:db", 'a"{,}\\b'))
            assert due_sequences(site, "db", 'a"{,}\\b') == list(range(1, 9))
        assert state == {"nextSequence": 9, "completedSequence": 0, "cancelledSequences": []}


@pytest.fixture(scope="module")
def bundled(project, tmp_path_factory):
    """What Netlify's bundler says of each function, and where they are unpacked."""
    folder = tmp_path_factory.mktemp("bundled")
    script = """
        import { zipFunction } from "@netlify/zip-it-and-ship-it";
        const [out, ...names] = process.argv.slice(1);
        const zip = (name) =>
          zipFunction(`netlify/functions/${name}.mts`, out, { basePath: process.cwd() });
        console.log(JSON.stringify(await Promise.all(names.map(zip))));"""
    names = ["schedule-main-digest", "deploy-succeeded", "submission-created"]
    result = run(project.root, "--input-type=module", "-e", script, folder / "zips", *names)
    assert result.returncode == 0, result.stderr
    unpack(folder / "zips", folder)
    return json.loads(result.stdout), folder


@pytest.fixture
def invoke(bundled, servers):
    def invoke(name, body, now="2026-01-01T00:00Z", context="production", **headers):
        blobs = {
            "url": servers.blobs_url,
            "url_uncached": servers.blobs_url,
            "token": "blobs-token",
        }
        invocation = {
            "httpMethod": "POST",
            "rawUrl": f"{servers.url}/.netlify/functions/{name}",
            "headers": {"x-nf-site-id": "site-id", "x-nf-deploy-context": context, **headers},
            "body": json.dumps(body),
            "blobs": base64.b64encode(json.dumps(blobs).encode()).decode(),
        }
        program = [
            "--import",
            HERE / "clock.mjs",
            peer("function") / "lambda.mjs",
            bundled[1] / name,
        ]
        environ = {name: servers.environ[name] for name in ("URL", "AWL_API_KEY")}
        return run(bundled[1], *program, stdin=json.dumps(invocation), NOW=now, **environ).stderr

    return invoke


@pytest.mark.fault("D14")
def test_the_bundler_finds_the_schedule_and_no_trigger_needs_a_subscription(bundled):
    scheduled, *triggers = bundled[0]
    assert scheduled["schedule"] == "0,30 0-1 * * *"
    assert [function["name"] for function in triggers] == ["deploy-succeeded", "submission-created"]
    assert not any(function.get("eventSubscriptions") for function in triggers)


async def test_each_slot_runs_once(project, servers, store, invoke):
    def fire(now, **options):
        return invoke("schedule-main-digest", {"next_run": now}, now, **options)

    assert "does not run in deploy-preview" in fire("2025-10-25T00:30Z", context="deploy-preview")
    with ThreadPoolExecutor() as threads:
        logs = "".join(threads.map(fire, ["2025-10-26T00:30Z"] * 3))
    assert logs.count("is enqueued") == 1, logs
    assert "not due" in fire("2025-10-26T01:30Z")
    servers.fault("router", status=401)
    assert "the router answered 401" in fire("2025-10-27T01:30Z")
    servers.fault("blobs", method="PUT", applied=True)
    assert "is enqueued" in fire("2025-10-27T02:10Z")
    assert "already" in fire("2025-10-27T02:20Z")
    servers.drain()
    async with load(project.root, runtime=servers.runtime) as site:
        runs = [run[0] for run in await site.stores["main"].get(("seen",))]
    clock = VirtualClock()
    clock.skipped = datetime(2025, 11, 1, tzinfo=UTC).timestamp() - clock.now()
    then = Runtime(environ=servers.environ, clock=clock)
    async with load(project.root, runtime=then) as site, record_store(site) as records:
        [check] = await check_schedules(site, 30)
        [record] = [entry async for entry in records.list()]
    assert record.expires_at.date() == date(2026, 12, 1)
    assert runs == ["2025-10-26T00:30:00+00:00", "2025-10-27T01:30:00+00:00"]
    assert (check.status, check.detail[-25:]) == ("failed", "2025-10-28T02:30:00+01:00")


@pytest.mark.fault("D14")
def test_events_reach_their_tasks_but_a_previews_deploy_does_not(servers, store, invoke):
    def send(event, payload):
        body = {"payload": payload, "site": {"id": "site-id"}}
        return invoke(event.replace("_", "-"), body)

    deploy = {"id": "d1", "state": "ready", "created_at": "2026-01-01T00:00:00Z", "branch": "main"}
    assert "does not run" in send("deploy_succeeded", {**deploy, "context": "deploy-preview"})
    assert "is enqueued" in send("deploy_succeeded", {**deploy, "context": "production"})
    servers.settle()
    fields = {"name": "Zoë </script>", "likes": ["a", "b"]}
    assert "is enqueued" in send("submission_created", {"data": fields})
    assert seen(servers, store) == [["main", "UTC"], [fields]]
