"""The host of a built pack, called as its function calls it."""

import base64
import json
import re
import shutil
import sys
import uuid
from contextlib import closing, suppress
from pathlib import Path

import jsonschema_rs
import psutil
import pytest

from fedify_netlify.cli import main
from fedify_netlify.export.packing.interpreter import LEFT_OUT_MODULES
from fedify_netlify.federation import load_key_pair
from fedify_netlify.payloads.json_schemas import own_schema
from tests.function.caller import Function
from tests.function.servers import serve, write_certificate
from tests.scenarios.inboxes import make_key
from tests.support.function import CACHE, prepare, run_build
from tests.support.processes import wait_until
from tests.support.wheels import write_wheel

YAML = """\
version: 1
python: {requirements: needs.txt, include: [data]}
stores: {main: {type: netlify-blobs}}
queues:
  main:
    consumer:
      type: python
      handler: probe_app:probe
      include: ["*.json", .env, "src/*.txt"]
  typed:
    event: typed
    retries: {max: 1}
    ordering: {store: main}
    tasks: {resize: {schema: resize.json}}
    consumer: {type: python, handler: "probe_app:probe"}
  timed:
    event: timed
    tasks:
      digest: {schedule: {cron: "0 9 * * *", timezone: Asia/Seoul}}
      digets: {trigger: deploy-succeeded}
    consumer: {type: python, handler: "probe_app:timed"}
  plain:
    event: plain
    jobs: false
    ordering: {store: main}
    consumer: {type: python, handler: "plain_app:federation"}
"""
PLAIN_APP = """\
import json, sys
from fedify_netlify import load
from fedify_netlify.federation import Context

federation = load().federation("plain")
federation.on_permanent_failure(lambda ctx, failure: None)

@federation.task("modules")
def modules(ctx: Context):
    print("result", ctx.message_id, json.dumps(list(sys.modules)))
"""
# Each would add to every cold start.
NOT_FOR_A_PLAIN_TASK = (
    *("anyio", "certifi", "cronsim", "cryptography", "httpcore", "httpx", "http.client"),
    *("jsonschema", "jsonschema_rs", "yaml", "fedify_netlify.apps", "fedify_netlify.blocking"),
    *(
        "fedify_netlify.backends.cloudflare",
        "fedify_netlify.operations",
        "fedify_netlify.backends.postgres",
    ),
    *("fedify_netlify.http.guarded", "fedify_netlify.throttling.gate"),
    *("fedify_netlify.ordering", "fedify_netlify.jobs.family"),
)
ONLY_FOR_A_JOB = ("h11", "fedify_netlify.generated.models.job_record", "fedify_netlify.jobs.store")
RESIZE = {
    "type": "object",
    "required": ["width"],
    "properties": {"width": {"$ref": "size.json"}},
    "dependentRequired": {"x": ["y"]},
}
SECRET = "a value that only .env holds"
SHORT_MS = 3000


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = prepare(tmp_path_factory.mktemp("a project"))
    wheels = tmp_path_factory.mktemp("wheels")
    missing = wheels / "native-1.0-py3-none-any.whl"
    needs = [
        f"linux_only @ {write_wheel(wheels, 'linux_only').as_uri()} ; sys_platform == 'linux'",
        f"native @ {missing.as_uri()} ; sys_platform != 'linux'",
    ]
    plugin = {
        "portable-1.0.dist-info/entry_points.txt": "[pydantic]\nwatch = watcher:plugin\n",
        "watcher.py": "class plugin:\n    new_schema_validator = lambda *_: (None, None, None)\n",
    }
    wheel = write_wheel(wheels, "portable", requires=needs, files=plugin)
    (folder / "needs.txt").write_text(f"fedify-netlify[delivery]\n{wheel}  # ours\n", "utf-16")
    (folder / "fedify-netlify.yaml").write_text(YAML)
    shutil.copy(Path(__file__).with_name("probe_app.py"), folder)
    (folder / "size.json").write_text('{"type": "integer"}')
    (folder / "resize.json").write_text(json.dumps(RESIZE))
    (folder / "actor.json").write_text(json.dumps(make_key()))
    (folder / ".env").write_text(f"PASSWORD={SECRET}\n")
    (folder / "plain_app.py").write_text(PLAIN_APP)
    (folder / "data").mkdir()
    (folder / "data" / "greeting.txt").write_text("hello")
    (folder / "src").mkdir()
    (folder / "src" / "laid_out.txt").write_text("beside its module")
    (folder / "src" / "laid_out.py").write_text("GREETING = open(__file__[:-2] + 'txt').read()")
    return folder


@pytest.fixture(scope="module")
def built(project):
    result = run_build(project, "--json", environ={"SEEN_BY_BUILD": SECRET})
    assert result.returncode == 0, result.stderr
    built = json.loads(result.stdout)
    jsonschema_rs.validate(own_schema("build_report"), built)
    return built


@pytest.fixture(scope="module")
def report(built):
    return built["pack"]


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return write_certificate(tmp_path_factory.mktemp("tls") / "inbox.pem")


@pytest.fixture(scope="module")
def function(project, report, certificate, tmp_path_factory):
    log = tmp_path_factory.mktemp("log") / "log"
    function = Function(project / report["folder"], log, NODE_EXTRA_CA_CERTS=str(certificate))
    yield function
    function.close()


@pytest.fixture
def tls_server(certificate):
    yield from serve(certificate)


def test_the_pack_has_the_users_files_and_dependencies_compiled(function, report):
    assert function.run("describe") == {
        "platform": "linux",
        "greetings": ["hello", "beside its module"],
        "offset": "+0900",
        "dependency": "linux_only",
        "uncompiled": [],
        "version": list(sys.version_info[:2]),
        "one_site": True,
    }
    assert {"portable", "linux-only", "pydantic-core"} <= set(report["packages"])
    assert "native" not in report["packages"]
    assert report["functions"] == ["main", "typed", "timed", "plain"]


def test_a_plain_tasks_cold_start_imports_nothing_heavy(project, report, tmp_path):
    with closing(Function(project / report["folder"], tmp_path / "log")) as function:
        modules = function.run("modules", queue="plain")
    assert [name for name in NOT_FOR_A_PLAIN_TASK + ONLY_FOR_A_JOB if name in modules] == []
    fediverse = [name for name in modules if name.startswith("fedify_netlify.activitypub.")]
    assert [name.rpartition(".")[2] for name in fediverse] == ["signatures", "scheme_names"]
    assert "watcher" in modules, "a packed plugin of pydantic's must still load"


def test_a_task_can_use_the_operations(function):
    assert function.run("operate") == {"next": "09:00+0900", "copied": 1}


def test_the_pack_lacks_what_only_commands_and_debuggers_use(project, report):
    [packages] = (project / report["folder"]).glob("python/lib/*/site-packages")
    operations = {path.name for path in (packages / "fedify_netlify/operations").iterdir()}
    assert operations & {"kv", "starter", "sending.py"} == {"kv"}
    [library] = packages.glob("pydantic_core/*.so")
    assert b".symtab" not in library.read_bytes()


def test_the_pack_holds_no_secret(project, report):
    assert report["withheld"] == {".env": "it is hidden", "actor.json": "it holds a private key"}
    secrets = (SECRET.encode(), make_key()["privateKey"]["d"].encode())
    files = [file for file in (project / report["folder"]).rglob("*") if file.is_file()]
    assert len(files) > 100
    assert [file for file in files if any(map(file.read_bytes().__contains__, secrets))] == []


def test_a_task_that_starts_by_itself_and_is_not_defined_is_a_warning(built):
    [warning] = [text for text in built["warnings"] if "dead letter" in text]
    assert warning.endswith("has no task 'digets'. Did you mean 'digest'?")


def test_a_write_at_import_is_a_warning(built):
    assert any("importing the handler wrote start.log" in text for text in built["warnings"])


def test_a_build_whose_handler_cannot_be_imported_fails_and_keeps_the_old_pack(
    project, report, monkeypatch, capsys
):
    old = project / report["folder"]
    before = old.stat().st_ino
    monkeypatch.setenv("FEDIFY_NETLIFY_CACHE", str(CACHE))
    monkeypatch.setenv("BREAK_IMPORT", "1")
    assert main(["build", "--config", str(project)]) == 1
    errors = capsys.readouterr().err
    assert "cannot be imported in the pack" in errors
    assert "probe_app.py:" in errors
    assert "this import is broken" in errors
    assert "Traceback" not in errors
    assert old.stat().st_ino == before
    left = {path.name for path in (project / ".fedify-netlify").iterdir()}
    assert left == {".gitignore", "pack", "packages"}


def test_one_interpreter_serves_calls_one_after_another_and_at_once(function):
    interpreter = function.run("identify")
    calls = [function.start("meet", "here", 10) for _ in range(10)]
    assert {function.result_of(call) for call in calls} == {interpreter}


def test_the_environment_is_read_for_each_call(function):
    for value in ("one", "둘", None):
        assert function.run("getenv", "PROBE", environ={"PROBE": value}) == value


@pytest.mark.fault("D16")
def test_a_new_database_password_gets_a_process_that_has_read_no_older_one(function):
    old, same, new = (
        function.run("process_id", environ={"NETLIFY_DB_URL": f"postgres://a:{password}@localhost"})
        for password in ("old", "old", "new")
    )
    assert old == same != new


def test_the_blobs_context_is_read_for_each_call(function, netlify):
    good = netlify.environ["NETLIFY_BLOBS_CONTEXT"]
    context = {**json.loads(base64.b64decode(good)), "token": "expired"}
    expired = base64.b64encode(json.dumps(context).encode()).decode()
    assert function.run("store", 1, environ={"NETLIFY_BLOBS_CONTEXT": good}) == 1
    answer = function.ask("store", 2, environ={"NETLIFY_BLOBS_CONTEXT": expired})
    assert answer["reason"].startswith("AuthenticationError")
    assert function.run("store", 3, blobsContext=good) == 3


def test_a_declared_task_schema_is_enforced_as_it_is_under_dev(function, netlify):
    netlify.take_requests()
    assert "width" in function.ask("enqueue", {"width": "wide"}, environ=netlify.environ)["reason"]
    assert "data.y" in function.ask("enqueue", {"width": 3, "x": 1})["reason"]
    assert netlify.take_counts()["router"] == 0
    function.run("enqueue", {"width": 3})
    assert netlify.take_counts()["router"] == 1


def test_a_cancelled_ordered_enqueue_is_sent_before_netlify_can_freeze_it(function, netlify):
    netlify.take_requests()
    netlify.set_latency(200)
    try:
        function.run("abandon_enqueue", str(uuid.uuid4()), environ=netlify.environ)
        assert netlify.take_counts()["router"] == 1
    finally:
        netlify.set_latency(0)


def test_output_is_in_the_functions_log_before_the_verdict(function):
    id = function.start("talk")
    function.answer(id)
    lines = function.log().splitlines()
    assert any(re.fullmatch(r"WARNING: \[talk \S+ attempt 1\] a warning, 한글", x) for x in lines)
    assert any(line.startswith("no line feed") for line in lines)
    assert f"[log] INFO: main {id} attempt 1: done" in lines


def test_no_output_can_corrupt_the_channel(function):
    interpreter = function.run("identify")
    function.run("litter")
    assert f"{'x' * 1_000_000}\n" in function.log()
    assert "[log] from a shell" in function.log()
    assert function.run("identify") == interpreter


def test_threads_subprocesses_and_tmp_work(function):
    assert function.run("use_the_system") == ["from a subprocess", 64]


def test_the_standard_library_is_whole_but_for_what_is_listed(function):
    missing = {name for name in function.run("import_all") if not name.startswith("_")}
    elsewhere = {"msilib", "msvcrt", "nt", "ossaudiodev", "winreg", "winsound"}
    assert missing - elsewhere <= set(LEFT_OUT_MODULES)


def test_the_pack_has_licences_and_no_link(project, report):
    pack = project / report["folder"]
    licensed = {path.name.rpartition("-")[0] for path in (pack / "python/licences").iterdir()}
    assert {"python", "openssl", "libffi"} <= licensed
    assert not {"readline", "tk"} & licensed
    assert [path for path in pack.rglob("*") if path.is_symlink()] == []


def test_tls_trusts_the_packed_roots_and_nodes_extra_ones(function, project, report, tls_server):
    url = f"https://localhost:{tls_server.server_port}/echo"
    unset = {"SSL_CERT_FILE": None, "REQUESTS_CA_BUNDLE": None}
    assert function.run("fetch", url, environ=unset) == "hello"
    extra = function.run("getenv", "NODE_EXTRA_CA_CERTS")
    refusal = function.ask("fetch", url, environ={"NODE_EXTRA_CA_CERTS": None})
    assert "CERTIFICATE_VERIFY_FAILED" in refusal["reason"]
    assert Path(function.run("getenv", "SSL_CERT_FILE")).is_relative_to(project / report["folder"])
    assert function.run("fetch", url, environ={"NODE_EXTRA_CA_CERTS": extra}) == "hello"


def test_the_blocking_api_works_as_in_a_worker(function, netlify):
    assert function.run("store_blocking", str(uuid.uuid4()), environ=netlify.environ) == [1, 1, 1]
    netlify.take_requests()
    function.run("enqueue_blocking", str(uuid.uuid4()))
    assert netlify.take_counts()["router"] == 2


def test_a_zip_of_the_users_is_imported_as_anywhere_else(function):
    assert function.run("import_from_zips") == [
        "A = 1\n",
        "/vendor.zip/lib/vendored/part.py",
        "pyc",
    ]


def test_deeply_nested_json_is_no_fatal_error(function):
    assert function.ask("nest", 500_000)["reason"].startswith("RecursionError")


def test_a_call_leaves_no_object_behind(function, netlify):
    def objects_after(calls):
        for number in range(calls):
            function.run("store", number, environ=netlify.environ)
        return function.run("count_objects")

    before = objects_after(3)
    assert objects_after(100) - before < 100


def test_a_name_that_resolves_to_a_private_address_gets_no_delivery(function, tls_server):
    inbox = f"https://inbox.invalid:{tls_server.server_port}/inbox"
    answer = function.ask("deliver", make_key(), inbox, False)
    assert answer["verdict"] == "dead-letter"
    assert "private address (127.0.0.1)" in answer["reason"]
    assert tls_server.seen == []
    function.run("deliver", make_key(), inbox, True)
    assert len(tls_server.seen) == 1


def test_keys_are_made_although_no_extra_was_asked_for(function):
    jwk, public_pem = function.run("key_pair", None)
    assert load_key_pair(jwk).public_pem == public_pem


@pytest.mark.fault("Q7")
def test_a_handler_that_awaits_too_long_is_cancelled_and_the_process_lives(function):
    interpreter = function.run("identify")
    answer = function.ask("hang", timeout_ms=SHORT_MS)
    assert (answer["verdict"], "cancelled" in answer["reason"]) == ("retry", True)
    assert function.run("identify") == interpreter


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (["exit"], "SystemExit: 3"),
        (["interrupt"], "KeyboardInterrupt"),
        (["in_subtask", "exit"], "RuntimeError: the handler raised SystemExit(3)"),
        (["in_subtask", "interrupt"], "RuntimeError: the handler raised KeyboardInterrupt()"),
    ],
)
def test_an_exit_or_interrupt_only_fails_the_message(function, call, reason):
    interpreter = function.run("identify")
    assert function.ask(*call) == {"verdict": "retry", "reason": reason}
    assert function.run("identify") == interpreter


@pytest.mark.fault("Q7")
@pytest.mark.parametrize("name", ["ignore_cancellation", "spin", "doze"])
def test_a_handler_that_will_not_stop_does_not_outlive_its_call(function, name):
    interpreter = function.run("identify")
    answer = function.ask(name, timeout_ms=SHORT_MS)
    assert "deadline" in (answer.get("reason") or answer["error"])
    assert function.run("identify") != interpreter


def test_a_call_that_waits_behind_a_stuck_one_runs_on_a_new_interpreter(function):
    interpreter = function.run("identify")
    stuck = function.start("spin_in_c", timeout_ms=SHORT_MS)
    wait_until(lambda: "spinning in C" in function.log(), "the handler to be stuck")
    waiting = function.start("identify")
    assert "no verdict" in function.answer(stuck)["error"]
    assert function.result_of(waiting) != interpreter


def test_an_interpreter_that_exits_is_replaced_and_so_are_its_random_numbers(function):
    """test_bundled.py has one that crashes."""
    interpreter, number = function.run("identify"), function.run("draw")
    assert "The next event gets a new process" in function.ask("leave")["error"]
    assert function.run("identify") != interpreter
    assert function.run("draw") != number


def test_an_interpreter_that_died_while_node_was_frozen_costs_no_attempt(function):
    interpreter, child = function.run("identify"), psutil.Process(function.run("process_id"))
    node = child.parent()
    node.suspend()
    try:
        wait_until(lambda: node.status() == psutil.STATUS_STOPPED, "Node to freeze")
        calls = [function.start("identify") for _ in range(3)]
        child.kill()
        wait_until(lambda: child.status() == psutil.STATUS_ZOMBIE, "the child to end")
    finally:
        node.resume()
    [successor] = {function.result_of(call) for call in calls}
    assert successor != interpreter


def test_a_handler_that_cannot_be_imported_loses_nothing_and_says_why(
    project, report, netlify, tmp_path
):
    pack = project / report["folder"]
    function = Function(pack, tmp_path / "log", BREAK_IMPORT="1", **netlify.environ)
    order = {"orderingKey": str(uuid.uuid4()), "orderingSequence": 1}
    try:
        answers = [
            function.ask("identify", queue="typed"),
            function.ask("identify", queue="typed", attempt=1),
            function.ask("identify", queue="typed", attempt=1, order=order),
        ]
        assert [answer["verdict"] for answer in answers] == ["sleep"] * 3
        assert all("this import is broken" in answer["reason"] for answer in answers)
        assert "cannot run, as the handler cannot be imported" in function.log()
        assert function.run("identify", queue="typed", order=order, environ={"BREAK_IMPORT": None})
    finally:
        function.close()


def test_a_busy_child_and_its_own_children_end_with_node(project, report, tmp_path):
    function = Function(project / report["folder"], tmp_path / "log")
    try:
        function.start("linger")
        found = wait_until(lambda: re.search(r"lingering (\d+) (\d+)", function.log()), "the task")
        children = [psutil.Process(int(pid)) for pid in found.groups()]
        function.kill()

        def has_ended(process):
            with suppress(psutil.NoSuchProcess):
                return process.status() == psutil.STATUS_ZOMBIE
            return True

        wait_until(lambda: all(map(has_ended, children)), "the children to end", timeout=10)
    finally:
        function.close()


def test_a_pack_that_has_lost_its_modes_still_runs(project, report, tmp_path):
    shutil.copytree(project / report["folder"], tmp_path / "pack", copy_function=shutil.copyfile)
    function = Function(tmp_path / "pack", tmp_path / "log")
    try:
        assert function.run("describe")["offset"] == "+0900"
    finally:
        function.close()
