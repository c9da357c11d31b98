"""The `validate` command."""

import json
import shlex
import subprocess
import sys
import tracemalloc
import uuid

import pytest
import yaml

from fedify_netlify.core.jsontext import stringify
from fedify_netlify.federation import decode_task_data, encode_task_data
from fedify_netlify.validation.checks import QueueCheck
from tests.support.messages import DATA, recorded_envelopes, task_message
from tests.support.node import CHECKOUT

SECRET = "c2VjcmV0LWtleS1tYXRlcmlhbC1mb3ItdGVzdHM"
WIDTH = {"type": "object", "required": ["width"], "properties": {"width": {"type": "integer"}}}


def recorded(kind, **changes):
    message = next(e["message"] for e in recorded_envelopes() if e["message"]["type"] == kind)
    return {name: value for name, value in (message | changes).items() if value is not ...}


def event(name, message):
    return {
        "eventId": str(uuid.uuid4()),
        "eventName": name,
        "baseUrl": "https://example.com",
        "eventChain": [name],
        "data": {"message": message},
    }


def resize(payload):
    return task_message("resize", data=encode_task_data(payload))


def validate(project, records, *options):
    project.write("p.jsonl", "".join(json.dumps(record) + "\n" for record in records))
    outcome = project.run("validate", "p.jsonl", *options)
    assert outcome.status == (1 if outcome.lines else 0), outcome.err
    return outcome.lines


@pytest.fixture(autouse=True)
def configured(project):
    project.write("resize.schema.json", WIDTH)
    project.configure("""
        stores: {main: {type: netlify-blobs}}
        queues:
          main: {ordering: {store: main}, tasks: {resize: {schema: resize.schema.json}}}
          slow: {event: slow-jobs, background: true, filter: {type: [task]}}
    """)


def test_what_fedify_sends_is_valid(project):
    outcome = project.run("validate", DATA / "envelopes.jsonl")
    assert (outcome.status, outcome.out, outcome.err) == (0, "", "30 records in 1 file, none bad\n")


def test_envelopes_messages_and_events_mix(project):
    message = resize({"width": 1})
    assert validate(project, [message, {"message": message}, event("FEDIFY:queue", message)]) == []


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (recorded("outbox", inbox=...), "inbox: is missing"),
        (recorded("outbox", attempt="0"), "attempt: must be an integer, not a string"),
        ({"message": recorded("inbox", identifier=1)}, "message.identifier: must be "),
        (recorded("fanout", keys=[{"keyId": "k"}]), "keys[0].privateKey: is missing"),
        (
            recorded("fanout", inboxes={"https://a.example/": {"actorIds": []}}),
            "inboxes['https://a.example/'].sharedInbox: is missing",
        ),
        (recorded("task", taskName=..., task_name="x"), "taskName: is missing: rename 'task_name'"),
        (task_message(type="job"), 'type: must be one of "fanout", "inbox", "outbox", "task"'),
        (task_message(data="{"), "data: "),
        (resize({"width": "1"}), "data.width: must be an integer, not a string"),
        (event("fedify:queue", resize({})), "data.message.data.width: is missing"),
        (event("slow-job", task_message()), "eventName: no queue has the event 'slow-job': did "),
        (event("slow-jobs", recorded("inbox")), "data.message: the queue's `filter` would drop it"),
        ({**event("slow-jobs", task_message()), "priority": 51}, "priority: must be at most 50"),
        (
            {
                **event("fedify:queue", None),
                "data": {"message": task_message(), "orderingKey": "k"},
            },
            "data.orderingSequence: is missing",
        ),
        ({"message": task_message(), "orderingKey": "k", "orderingSequence": 0}, "orderingSeq"),
        ({"message": task_message(), "ordering_key": "k"}, "ordering_key: is ignored: write order"),
        (task_message(started="today"), "started: must be a time like 2026-01-02T03:04:05Z"),
        ({**event("slow-jobs", task_message()), "eventId": "1"}, "eventId: must be a version 4"),
        ({"message": {"type": []}}, "message.type: must be a string, not an array"),
        ({"message": None}, "message: must be an object, not null"),
        ({"hello": 1}, "$: has no `message`"),
        (7, "$: must be an object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_gets_one_line_on_the_right_branch(project, record, expected):
    (line,) = validate(project, [task_message(), record, task_message()])
    assert line.startswith(f"p.jsonl:2: {expected}")


def test_an_ordered_envelope_needs_an_ordered_queue(project):
    ordered = {"message": task_message(), "orderingKey": "k", "orderingSequence": 1}
    cause = "orderingKey: needs a queue with `ordering` in the YAML"
    assert validate(project, [ordered], "--queue", "slow") == [f"p.jsonl:1: {cause}"]
    records = [ordered, {**event("slow-jobs", None), "data": ordered}]
    assert validate(project, records) == [f"p.jsonl:2: data.{cause}"]


def test_a_broken_task_schema_stops_it_before_any_output(project):
    project.write("resize.schema.json", "{")
    outcome = project.run("validate", "--json", stdin=json.dumps([1, resize({})]).encode())
    assert (outcome.status, outcome.out, "resize.schema.json:1" in outcome.err) == (1, "", True)


def test_every_bad_record_is_reported(project):
    lines = validate(project, [task_message(attempt=-1), task_message()] * 300)
    assert [int(line.split(":")[1]) for line in lines] == list(range(1, 600, 2))


@pytest.mark.parametrize(
    ("options", "limit"),
    [((), 500_000), (("--queue", "slow"), 256_000), (("--max-bytes", "999"), 999)],
)
def test_size_is_counted_in_bytes_as_sent(project, options, limit):
    room = limit - len(stringify({"message": task_message(note="")}).encode())
    fitting = "한" * (room // 3) + "x" * (room % 3)
    records = [task_message(note=fitting), task_message(note=fitting + "x")]
    assert validate(project, records, *options) == [
        f"p.jsonl:2: $: takes {limit + 1:,} bytes, and the limit is {limit:,}"
    ]


@pytest.mark.fault("Q15")
@pytest.mark.parametrize("form", ["text", "json", "github"])
def test_no_key_is_echoed(project, form):
    jwk = {"kty": "RSA", "d": SECRET}
    keys = [{"keyId": "k", "privateKey": jwk}]
    records = [
        recorded("outbox", keys=keys, inbox=...),
        recorded("outbox", keys=keys[0]),
        recorded("outbox", keys=[{"keyId": jwk, "privateKey": SECRET}]),
        recorded("outbox", keys=keys, headers={SECRET: 1}),
        recorded("outbox", keys=keys, type=SECRET),
    ]
    text = "".join(json.dumps(record) + "\n" for record in records) + json.dumps(records[0])[:-9]
    outcome = project.run("validate", "--format", form, stdin=text.encode())
    assert "6 bad" in outcome.err
    assert SECRET[:12] not in outcome.out + outcome.err


@pytest.mark.fault("H9")
@pytest.mark.parametrize("padding", [0, 4_500_000])
def test_a_record_of_millions_of_values_is_refused_unbuilt(project, padding):
    huge = b'{"type": "task", "a": "%s", "b": [%s[]]}' % (b"x" * padding, b"[]," * 8_000_000)
    project.write("p.jsonl", huge + b"\n" + json.dumps(task_message()).encode())
    tracemalloc.start()
    outcome = project.run("validate", "p.jsonl")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert outcome.lines == ["p.jsonl:1: $: the record takes more than the limit of 500,000 bytes"]
    assert (outcome.err, peak < 70_000_000) == ("2 records in 1 file, 1 bad\n", True)


@pytest.mark.fault("H9")
@pytest.mark.parametrize("tag", ["Set", "Map"])
def test_numbers_of_one_hash_are_never_put_in_a_table(tag):
    numbers = [n * sys.hash_info.modulus for n in range(200)]
    slots = [[tag, *range(1, 201)], *(["BigInt", str(number)] for number in numbers)]
    pairs = list(zip(numbers[::2], numbers[1::2], strict=True))
    assert decode_task_data(json.dumps(slots)) == (numbers if tag == "Set" else pairs)


def test_json_output_survives_a_file_name_that_is_not_text(project):
    report = project.run("validate", "--json", "caf\udce9.json").json()
    assert report["problems"][0]["file"] == "caf\udce9.json"


def test_json_output(project):
    outcome = project.run("validate", "--json", stdin=json.dumps([resize({}), 1]).encode())
    report = outcome.json()
    first = {"file": "<stdin>", "line": 1, "path": "data.width", "cause": "is missing"}
    assert (outcome.status, report.pop("problems")[0]) == (1, first)
    assert report == {"files": 1, "records": 2, "bad_records": 2, "ok": False}
    good = project.run("validate", "--format", "json", DATA / "envelopes.jsonl").json()
    assert (good["ok"], good["problems"]) == (True, [])


def test_github_output_is_one_escaped_annotation_a_problem(project):
    project.write("a,100%.json", task_message(traceContext={"x\n::warning::": 1}))
    (line,) = project.run("validate", "--format", "github", ".").lines
    assert line.startswith("::error file=a%2C100%25.json,line=1::./a,100%25.json:1: traceContext")


def test_a_folder_is_searched_for_payload_files(project):
    for name in ("b.JSON", "a/c.ndjson", "a/d.jsonl", "x.txt", ".e.json", "node_modules/f.json"):
        project.write(f"in/{name}", {})
    found = [line.partition(":")[0] for line in project.run("validate", "in").lines]
    assert found == ["in/a/c.ndjson", "in/a/d.jsonl", "in/b.JSON"]


@pytest.mark.parametrize("content", [b"", b"\n\n", b"[]", None])
def test_finding_no_records_is_a_failure(project, content):
    project.write("in/notes.txt" if content is None else "in/a.json", content or b"")
    outcome = project.run("validate", "in")
    assert (outcome.status, "found no records" in outcome.err) == (1, True)


def test_a_missing_file_fails_and_the_others_are_still_read(project):
    outcome = project.run("validate", "gone.json", DATA / "envelopes.jsonl")
    assert outcome.lines == ["gone.json:1: $: cannot be read: No such file or directory"]
    assert (outcome.status, "30 records" in outcome.err) == (1, True)


def test_another_schema(project):
    lines = validate(project, [{"width": 1}, {"width": 1.5}], "--schema", "resize.schema.json")
    assert lines == ["p.jsonl:2: width: must be an integer, not a number"]
    state = {"nextSequence": 1, "completedSequence": 0, "cancelledSequences": []}
    assert validate(project, [state], "--schema", "ordering_state") == []
    assert "did you mean 'envelope'?" in project.run("validate", "--schema", "envelop", "-").err


def test_a_bundled_schema_refers_to_its_own_parts(project):
    part = "https://schemas.invalid/width"
    bundle = {"$id": f"{part}s", "$ref": part, "$defs": {"width": {"$id": part, **WIDTH}}}
    project.write("bundle.json", bundle)
    assert validate(project, [{}], "--schema", "bundle.json") == ["p.jsonl:1: width: is missing"]


def test_an_array_is_one_record_if_the_schema_wants_arrays(project):
    project.write("pair.json", {"type": "array", "minItems": 2})
    lines = validate(project, [[1, 2], [1]], "--schema", "pair.json")
    assert lines == ["p.jsonl:2: $: must have at least 2 items"]


@pytest.mark.parametrize("schema", ["{", "[]", '{"type": "text"}', '{"$ref": "gone.json"}'])
def test_a_broken_schema_is_named(project, schema):
    project.write("broken.json", schema)
    outcome = project.run("validate", "--schema", "broken.json", stdin=b"{}")
    assert (outcome.status, outcome.err[:18]) == (1, "error: broken.json")


def test_it_works_without_a_yaml_and_says_what_is_unchecked(project):
    (project.root / "fedify-netlify.yaml").unlink()
    outcome = project.run("validate", stdin=json.dumps(event("any", resize({}))).encode())
    assert (outcome.status, "task schemas are unchecked" in outcome.err) == (0, True)


@pytest.mark.parametrize(
    "options", ["--queue other", "--max-bytes 0", "--queue main --schema x", "--format xml"]
)
def test_a_wrong_call(project, options):
    assert project.run("validate", *options.split(), stdin=b"{}").status == 2


def test_the_pre_commit_hooks_pass_a_good_project_and_fail_a_bad_one(project):
    hooks = yaml.safe_load((CHECKOUT / ".pre-commit-hooks.yaml").read_text())

    def statuses():
        calls = [
            shlex.split(hook["entry"])[1:] + ["payloads/a.json"] * hook.get("pass_filenames", True)
            for hook in hooks
        ]
        return [project.run(*call).status for call in calls]

    project.write("payloads/a.json", resize({"width": 1}))
    project.run("export")
    assert statuses() == [0, 0, 0]
    project.write("resize.schema.json", {"type": "text"})
    assert statuses() == [1, 1, 1]


@pytest.mark.parametrize("command", ["", "check", "export", "validate", "generate"])
def test_help_imports_nothing_slow(command):
    call = [sys.executable, "-X", "importtime", "-m", "fedify_netlify", *command.split(), "--help"]
    imports = subprocess.run(call, capture_output=True, text=True, check=True).stderr
    assert "argparse" in imports
    assert [name for name in ("pydantic", "httpx", "yaml", "asyncio") if name in imports] == []


@pytest.mark.fault("H15")
def test_an_envelope_with_a_key_and_no_sequence_is_refused():
    record = {"message": task_message(), "orderingKey": "k"}
    assert QueueCheck(None, None).flaws(record, 100) == [(("orderingSequence",), "is missing")]
    assert QueueCheck(None, None, are_to_be_sent=True).flaws(record, 100) == []


def test_the_command_imports_nothing_that_only_runs_jobs(project):
    """Those imports would take a tenth of its start."""
    project.configure(queues={"main": {"consumer": {"type": "python", "handler": "app:site"}}})
    project.write("p.jsonl", json.dumps({"message": task_message()}))
    code = (
        "import sys; from fedify_netlify.cli import main; "
        "print(main(['validate', 'p.jsonl']), 'asyncio' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=project.root, text=True)
    assert printed == "0 False\n"
