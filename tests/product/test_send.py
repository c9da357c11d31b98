import io
import json
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from fedify_netlify import Runtime
from fedify_netlify.cli import main
from fedify_netlify.core.runtime import default_runtime
from tests.support.messages import DATA, recorded_envelopes, task_message

YAML = """
version: 1
stores: {main: {type: memory}}
queues:
  main: {ordering: {store: main}}
"""


class Router:
    """Acknowledges each event, unless `answers` has a status for its task's name."""

    def __init__(self):
        self.envelopes = []
        self.answers = {}

    def __call__(self, request):
        [event] = json.loads(request.content)
        if status := self.answers.get(event["data"]["message"].get("taskName")):
            return httpx.Response(status)
        self.envelopes.append(event["data"])
        return httpx.Response(200, headers={"x-awl-ack": "ack"})

    def names_in_order(self):
        ordered = sorted(self.envelopes, key=lambda envelope: envelope["orderingSequence"])
        return [(e["orderingSequence"], e["message"]["taskName"]) for e in ordered]


class NoWaiting:
    def now(self):
        return 0.0

    async def sleep(self, seconds):
        pass


@pytest.fixture
def router(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fedify-netlify.yaml").write_text(YAML)
    router = Router()
    environ = {"URL": "http://site.test", "AWL_API_KEY": "key"}
    transport = httpx.MockTransport(router)
    with default_runtime(Runtime(environ=environ, transport=transport, clock=NoWaiting())):
        yield router


@pytest.fixture
def send(router, tmp_path, capsys):
    def send(content, *options):
        (tmp_path / "in").write_bytes(content if isinstance(content, bytes) else content.encode())
        return main(["send", *options, "in"]), *capsys.readouterr()

    return send


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def envelope(name, sequence=None, key="k"):
    numbered = {"orderingSequence": sequence} if sequence else {}
    return {"message": task_message(name), "orderingKey": key, **numbered}


def test_recorded_envelopes_are_sent_as_they_are(send, router):
    status, out, _ = send((DATA / "envelopes.jsonl").read_bytes())
    expected = recorded_envelopes()
    assert (status, out.split(",")[0]) == (0, f"sent {len(expected)} messages to main")
    canonical = json.JSONEncoder(sort_keys=True).encode
    assert sorted(map(canonical, router.envelopes)) == sorted(map(canonical, expected))


MESSAGES = [task_message("é"), task_message("한")]
FORMS = {
    "array": json.dumps(MESSAGES),
    "indented array": json.dumps(MESSAGES, indent=2),
    "jq's output": "\n".join(json.dumps(message, indent=2) for message in MESSAGES),
    "Notepad": lines(*MESSAGES).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "PowerShell": lines(*MESSAGES).encode("utf-16"),
    "null ordering": lines(*({"message": m, "orderingKey": None} for m in MESSAGES)),
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them(send, router, form):
    assert send(FORMS[form])[:2] == (0, "sent 2 messages to main\n")
    assert router.envelopes == [{"message": message} for message in MESSAGES]


def test_one_message_from_stdin_keeps_its_own_ordering_key(router, monkeypatch):
    message = task_message(orderingKey="k")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(json.dumps(message).encode())))
    assert main(["send", "-"]) == 0
    assert router.envelopes == [{"message": message, "orderingKey": "k", "orderingSequence": 1}]


@pytest.mark.parametrize(
    ("sequences", "order"),
    [((90, 7, 8.0), "bca"), ((None, None, None), "abc"), ((2, 1, 2), "abc"), ((2, None, 1), "abc")],
)
def test_a_key_gets_new_sequences_in_its_recorded_order(send, router, sequences, order):
    assert send(lines(*map(envelope, "abc", sequences)))[0] == 0
    assert router.names_in_order() == list(enumerate(order, 1))


def test_a_long_key_keeps_its_order_across_parts(send, router):
    names = [str(number) for number in range(1100)]
    assert send(lines(*map(envelope, names)))[0] == 0
    assert router.names_in_order() == list(enumerate(names, 1))


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ('{"type": "task"', "cut short"),
        ("7", "must be an object"),
        ('{"type": "Create"}', 'type: must be one of "fanout"'),
        ('{"message": null}', "message"),
        ('{"message": {"type": "task"}, "orderingKey": ""}', "orderingKey"),
        ('{"message": {"type": "task"}, "ordering_key": "k"}', "write orderingKey"),
        ('{"message": {"type": "task"}, "orderingSequence": 1}', "orderingKey: is missing"),
        ('{"type": "task", "n": 1e999}', "too large for JSON"),
        pytest.param(json.dumps(task_message(data="x" * 500_000)), "500,000", id="too large"),
    ],
)
def test_one_bad_record_stops_the_whole_file(send, router, record, cause):
    status, out, err = send(lines(task_message()) + record + "\n" + lines(task_message()))
    assert (status, out, router.envelopes) == (1, "", [])
    assert err.startswith("in:2: record 2: ")
    assert cause in err


@pytest.mark.parametrize(
    ("queue", "record", "cause"),
    [
        ("{}", envelope("a"), "needs a queue with `ordering`"),
        ("{filter: {type: [inbox]}}", task_message(), "filter"),
    ],
)
def test_what_the_queue_cannot_take_is_found_first(send, router, tmp_path, queue, record, cause):
    (tmp_path / "fedify-netlify.yaml").write_text(YAML.replace("{ordering: {store: main}}", queue))
    status, out, _ = send(lines({"type": "inbox"}, record), "--json")
    [mistake] = json.loads(out)["mistakes"]
    assert (status, mistake["line"], router.envelopes) == (1, 2, [])
    assert cause in mistake["error"]


def holding(text):
    return json.dumps(task_message(extra="?")).replace('"?"', text)


EVENT = {
    "eventId": "0e41463e-dce5-40de-85ea-80d9fec3d0b8",
    "eventName": "fedify:queue",
    "baseUrl": "https://example.com",
    "eventChain": ["fedify:queue"],
    "data": envelope("a", 1),
}
VERDICTS = {
    "extra member": (lines({"message": task_message(), "note": 1}), 0),
    "misspelled key": (lines({"message": task_message(), "orderKey": "k"}), 1),
    "null key": (lines(envelope("a", key=None)), 0),
    "key too long for the store": (lines(envelope("a", 1, "k" * 600)), 1),
    "a message's own key": (lines(task_message(orderingKey="")), 1),
    "event": (lines(EVENT), 0),
    "another queue's event": (lines(EVENT | {"eventName": "other"}), 1),
    "1e999": (holding("[-1e999]") + "\n", 1),
    "deepest": (holding('{"a":' * 299 + "1" + "}" * 299), 0),
    "900 deep": (holding("[" * 900 + "]" * 900), 1),
}


@pytest.mark.fault("H7")
@pytest.mark.parametrize("case", VERDICTS)
def test_send_and_validate_agree(send, router, tmp_path, case):
    content, status = VERDICTS[case]
    if "store" in case:
        (tmp_path / "fedify-netlify.yaml").write_text(YAML.replace("memory", "netlify-blobs"))
    assert (send(content)[0], main(["validate", "in"])) == (status, status)
    assert len(router.envelopes) == 1 - status


def test_what_enqueue_would_take_is_sent_with_a_warning(send, router):
    status, _, err = send(lines({"type": "inbox"}, {"message": task_message(), "delay": 5}))
    first, second = err.splitlines()
    assert (status, len(router.envelopes)) == (0, 2)
    assert first.startswith("warning: in:1: record 1: id: is missing")
    assert second == "warning: in:2: record 2: delay: is not sent"


@pytest.mark.fault("H9")
def test_it_stops_reading_a_file_of_endless_bad_records(send):
    status, out, err = send(json.dumps([[]] * 20_000), "--json")
    assert (status, len(json.loads(out)["mistakes"])) == (1, 10_000)
    assert "of the first 10000" in err


@pytest.mark.parametrize("content", ["", "\n", "[]"])
def test_an_empty_file_is_an_error(send, content):
    assert send(content) == (1, "", "error: nothing was sent: in holds no message.\n")


@pytest.mark.fault("Q15")
def test_a_mistake_never_quotes_a_private_key(send):
    keys = [{"keyId": "k", "privateKey": {"kty": "RSA", "d": "SECRETSECRETSECRET"}}]
    text = lines({"type": "wrong", "keys": keys}, {"message": keys}, {"type": keys})
    status, out, err = send(text + text[:-4], "--json")
    assert status == 1
    assert "SECRET" not in out + err


def test_a_failure_names_each_line_and_saves_the_rest(send, router, tmp_path):
    router.answers = {"c": 503}
    status, out, err = send(lines(*map(envelope, "abcde")), "--unsent", "rest")
    assert status == 1
    assert out.splitlines() == [
        "sent 2 of 5 messages to main",
        "sent: lines 1-2",
        "unanswered, and may still run: line 3",
        "not sent: lines 4-5",
    ]
    assert "Sequence 3 of 'k' stays reserved" in err
    assert (tmp_path / "rest").stat().st_mode & 0o077 == 0
    router.envelopes.clear()
    assert main(["send", "rest"]) == 0
    assert [name for _, name in router.names_in_order()] == ["d", "e"]


def test_records_that_share_a_line_are_named_by_number(send, router):
    router.answers = {"b": 401}
    content = json.dumps([task_message(name) for name in "abc"])
    assert send(content)[1].splitlines()[1:] == ["sent: record 1", "not sent: records 2-3"]
    report = json.loads(send(content, "--json")[1])
    assert (report["sent"], [place["record"] for place in report["unsent"]]) == (1, [2, 3])


def test_unsent_never_overwrites(send, router):
    with pytest.raises(SystemExit, match="2"):
        send(lines(task_message()), "--unsent", "in")
    assert router.envelopes == []


def test_missing_credentials_are_named(send):
    with default_runtime(Runtime(environ={})):
        status, out, err = send(lines(task_message()))
    assert (status, out.splitlines()[-1]) == (1, "not sent: line 1")
    assert "Set URL" in err


def test_ctrl_c_finishes_what_is_under_way_and_reports(tmp_path, router):
    arrived, interrupted, received = threading.Event(), threading.Event(), []

    class SlowRouter(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["content-length"])))
            arrived.set()
            interrupted.wait(60)
            self.send_response_only(200)
            self.send_header("x-awl-ack", "ack")
            self.end_headers()

    (tmp_path / "in").write_text(lines(*(envelope("a", key=str(key)) for key in range(40))))
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowRouter) as server:
        server.socket.listen(64)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        process = subprocess.Popen(
            [sys.executable, "-m", "fedify_netlify", "send", "--json", "in"],
            env={"URL": f"http://127.0.0.1:{server.server_port}", "AWL_API_KEY": "key"},
            stdout=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        assert arrived.wait(60)
        process.send_signal(signal.SIGINT)
        interrupted.set()
        report = json.loads(process.communicate()[0])
        server.shutdown()
    assert process.returncode == 130
    assert report["sent"] == len(received) == 40 - len(report["unsent"])
