"""Exported files under the compiler, Netlify's bundler, and Node."""

import json
import shutil
import stat
import subprocess
import tempfile
import zipfile
from pathlib import Path

import pytest

from fedify_netlify import load
from fedify_netlify.backends.netlify.settings import takes_event
from fedify_netlify.export import export
from tests.support.netlify import NetlifyServers
from tests.support.node import node, node_environ, peer
from tests.support.postgres import PostgresServer
from tests.support.processes import wait_until
from tests.support.project import Project

AWKWARD = "a\"b'c`${d}\\ */ </script>\n@@{mark} \xe9"
REMOTE = {"type": "remote", "handler": "app:federation"}
STORES = {
    "blobs": {"type": "netlify-blobs", "name": AWKWARD.replace("/", "") + "\u2028"},
    "deploy": {"type": "netlify-blobs", "scope": "deploy", "region": "us-east-2"},
    "db": {"type": "postgres", "table": "exported_kv", "initialized": True},
    "other-db": {"type": "postgres", "url": "${OTHER_DB}", "unlogged": True},
    "memory": {"type": "memory"},
}
QUEUES = {
    "remote": {
        "event": AWKWARD,
        "retries": {"max": 7, "backoff": ["30s", "2m", "10m"]},
        "filter": {"type": ["task", "inbox"], "task": [AWKWARD, "\u2028😀"]},
        "consumer": {**REMOTE, "url": "https://${WORKER_HOST}/remote"},
    },
    "long": {"event": "long", "tasks": {"a": {"timeout": "5m"}}, "consumer": REMOTE},
    "slow": {"event": "slow", "background": True, "ordering": {"store": "db"}, "consumer": REMOTE},
    "python": {"event": "python", "consumer": {**REMOTE, "type": "python"}},
    "on-postgres": {
        "event": "postgres",
        "retries": {"max": 1},
        "ordering": {"store": "db"},
        "deduplication": {"store": "db"},
        "delivery": {"first_knock": "draft-cavage-http-signatures-12"},
        "consumer": {"type": "fedify", "context_data": "src/federation.ts:describe"},
    },
    **{
        f"on-{store}": {
            "event": f"{store} {AWKWARD}",
            "consumer": {"type": "fedify", "store": store, "builder": "src/plain.ts:default"},
        }
        for store in ("blobs", "deploy", "other-db", "memory")
    },
}
APPS = {"web": {"app": "web:app", "paths": ["/*"], "rate_limit": {"requests": 5}}}
FEDERATION = """
    import { createFederationBuilder } from "@fedify/fedify";
    import type { AsyncWorkloadEvent } from "@netlify/async-workloads";
    import { stores } from "../netlify/fedify-netlify.mts";

    export const builder = createFederationBuilder<{ attempt: number }>();
    export const describe = (event: AsyncWorkloadEvent) => ({ attempt: event.attempt });
    const validate = (value: unknown) => ({ value });
    builder.defineTask("note", {
      schema: { "~standard": { version: 1, vendor: "test", validate } },
      async handler(context, payload) {
        if (context.data.attempt === 0) throw new Error("once");
        await stores.db().set(["noted"], { payload, attempt: context.data.attempt });
      },
    });
"""
PLAIN = """
    import { createFederationBuilder, type FederationOptions } from "@fedify/fedify";
    import type { federationOptions } from "../netlify/fedify-netlify.mts";

    export default createFederationBuilder<void>();
    // The compiler passes an unknown member of a variable, so ask for its name.
    type Option = keyof ReturnType<(typeof federationOptions)["on-postgres"]>;
    export const isKnown = (name: Option): keyof FederationOptions<void> => name;
"""
# Netlify gives functions this global.
NETLIFY = "globalThis.Netlify = { env: { get: (name) => process.env[name] } };"
BLOBS_CONTEXT = """globalThis.netlifyBlobsContext =
    btoa(JSON.stringify({siteID: 's', token: 't', deployID: 'd'.repeat(24)}));"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("exported"))
    project.write("package.json", {"type": "module"})
    project.write("src/federation.ts", FEDERATION)
    project.write("src/plain.ts", PLAIN)
    (project.root / "node_modules").symlink_to(peer("typescript") / "node_modules")
    # As YAML in JSON's style, where an emoji cannot be written as two escapes.
    document = {"version": 1, "stores": STORES, "queues": QUEUES, "apps": APPS}
    text = json.dumps(document).replace("\\ud83d\\ude00", "😀")
    site = load(project.write("fedify-netlify.yaml", text))
    export(site)
    return site


def run(folder, *arguments, **environ):
    result = subprocess.run(
        [node(), *arguments],
        cwd=folder,
        env=node_environ(**environ),
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def evaluate(folder, file, expression, **environ):
    """The value of an expression in which `module` is the file."""
    script = f"""{NETLIFY}{BLOBS_CONTEXT}
        const module = await import("./{file}");
        const attempt = async (call) => call();
        const value = await attempt(() => {expression}).catch((error) => error.message);
        console.log(JSON.stringify(value));"""
    return json.loads(run(folder, "--input-type=module", "-e", script, **environ))


def unzip(archive, folder):
    with zipfile.ZipFile(archive) as opened:
        for member in opened.infolist():
            path = Path(opened.extract(member, folder))
            if stat.S_ISLNK(member.external_attr >> 16):
                path.unlink()
                path.symlink_to(opened.read(member).decode())


def test_tsc_strict(site):
    options = "--strict --noEmit --noUnusedLocals --noUncheckedIndexedAccess --skipLibCheck"
    options += " --module nodenext --target es2023 --allowImportingTsExtensions --types node"
    functions = sorted(site.root.glob("netlify/functions/*.mts"))
    # With the sweep, and the function of the long tasks.
    assert len(functions) == len(QUEUES) + len(APPS) + 2
    run(site.root, "node_modules/typescript/bin/tsc", *options.split(), *functions)


def test_bundled_functions_run_away_from_the_project(site, tmp_path):
    chosen = ["remote", "on-postgres"]
    script = """
        import { zipFunction } from "@netlify/zip-it-and-ship-it";
        const [project, out, ...names] = process.argv.slice(1);
        for (const name of names) {
          const file = `${project}/netlify/functions/${name}.mts`;
          const zipped = await zipFunction(file, out, { basePath: process.cwd() });
          console.log(zipped.runtimeAPIVersion);
        }"""
    # Beside the real node_modules, since the bundler packs only what lies under one root.
    base = peer("typescript")
    (base / ".netlify").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=base / ".netlify") as copy:
        for folder in ("netlify", "src"):
            shutil.copytree(site.root / folder, f"{copy}/{folder}")
        versions = run(base, "--input-type=module", "-e", script, copy, tmp_path, *chosen)
    assert versions.split() == ["2", "2"]
    for name in chosen:
        unzip(tmp_path / f"{name}.zip", tmp_path / name)
        (entry,) = (tmp_path / name).rglob(f"{name}.mjs")
        seen = "[typeof module.default, module.asyncWorkloadConfig.events]"
        assert evaluate(entry.parent, entry.name, seen) == ["function", [QUEUES[name]["event"]]]


@pytest.mark.fault("Q12")
def test_the_workload_config(site):
    expression = """{
        const config = module.asyncWorkloadConfig;
        return { ...config, waits: [1, 2, 3, 7].map(config.backoffSchedule) };
    }"""
    expected = {"events": [AWKWARD], "maxRetries": 7, "waits": [30_000, 120_000, 600_000, 600_000]}
    file = "netlify/functions/remote.mts"
    assert evaluate(site.root, file, expression, CONTEXT="production") == expected
    assert evaluate(site.root, file, expression, CONTEXT="deploy-preview") == expected


@pytest.mark.fault("D16")
def test_fedifys_store_follows_the_databases_address(site):
    expression = """(() => {
        const [first, same, rotated] = ["old", "old", "new"].map((password) => {
            process.env.OTHER_DB = `postgres://a:${password}@127.0.0.1/a`;
            return module.stores["other-db"]();
        });
        return [first === same, first === rotated];
    })()"""
    assert evaluate(site.root, "netlify/fedify-netlify.mts", expression) == [True, False]


def test_the_filter_takes_the_same_events_as_the_local_platform(site):
    cases = [
        ({"message": {"type": "inbox"}}, True),
        ({"message": {"type": "outbox"}}, False),
        ({"message": {"type": "task", "taskName": AWKWARD}}, True),
        ({"message": {"type": "task", "taskName": "\u2028😀"}}, True),
        ({"message": {"type": "task", "taskName": "other"}}, False),
        ({"message": {"type": "unknown"}}, True),
        ({"message": 1}, True),
        (None, True),
    ]
    events, taken = map(list, zip(*cases, strict=True))
    call = "(eventData) => module.asyncWorkloadConfig.eventFilter({ eventData })"
    expression = f"{json.dumps(events)}.map({call})"
    assert evaluate(site.root, "netlify/functions/remote.mts", expression) == taken
    assert [takes_event(site.queue_configs["remote"], event) for event in events] == taken


@pytest.mark.fault("Q13")
def test_the_module_for_web_code(site):
    expression = """Promise.all([
        attempt(() => module.stores.blobs().store.name),
        attempt(() => module.queues["on-blobs"]().eventName),
        attempt(() => module.stores["other-db"]()).catch((error) => error.message),
        module.queues["on-memory"]().enqueue({}).catch((error) => error.message),
    ])"""
    environ = {"CONTEXT": "deploy-preview", "URL": "https://site.invalid"}
    store, event, unset, refusal = evaluate(
        site.root, "netlify/fedify-netlify.mts", expression, **environ
    )
    assert (store, event) == (
        f"deploy:{'d' * 24}:{STORES['blobs']['name']}",
        QUEUES["on-blobs"]["event"],
    )
    assert unset == "Set OTHER_DB for this site."
    assert refusal.endswith("does not run in deploy-preview.")


async def test_fedify_runs_a_python_task_and_shares_the_postgres_table(site):
    function = site.root / "netlify/functions/on-postgres.mts"
    with (
        PostgresServer() as database,
        NetlifyServers([function], environ={"NETLIFY_DB_URL": database.url}) as netlify,
    ):
        netlify.environ["NETLIFY_DB_URL"] = database.url
        async with load(site.path, runtime=netlify.runtime) as producer:
            federation = producer.federation("on-postgres")
            await federation.enqueue_task("note", {"text": "héllo"})
            netlify.drain()
            noted = await producer.stores["db"].get(("noted",))
            assert noted == {"payload": {"text": "héllo"}, "attempt": 1}, netlify.log()

            netlify.set_environ(CONTEXT="deploy-preview", AWL_PERSISTENCE_CONTEXT="global")
            await federation.enqueue_task("note", {"text": "from a preview"})
            # Not `drain`: outside production, the scheduler keeps itself running for 35 s.
            dead = wait_until(lambda: netlify.events("dead-lettered"), "a dead letter")
            assert [event["attemptNumber"] for event in dead] == [0]
            assert await producer.stores["db"].get(("noted",)) == noted


def test_exported_files_are_short_and_narrow(project):
    queues = {
        kind: {"event": kind, "ordering": {"store": "s"}, "consumer": {"type": kind}}
        for kind in ("python", "remote", "fedify")
    }
    for kind in ("python", "remote"):
        queues[kind]["consumer"]["handler"] = "app:federation"
    project.configure(stores={"s": {"type": "netlify-blobs"}}, queues=queues)
    assert project.run("export").status == 0
    files = {path: path.read_text().splitlines() for path in project.root.rglob("*.mts")}
    assert [line for lines in files.values() for line in lines if len(line) > 100] == []
    assert max(len(files[project.root / f"netlify/functions/{kind}.mts"]) for kind in queues) < 40
