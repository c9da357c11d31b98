"""`kv get`, `set`, `delete` and `list`."""

import base64
import io
import json
import re
import signal
import sys

import pytest

from fedify_netlify.backends.netlify.blob_format import encode_key
from fedify_netlify.core.kv import KvEntry, epoch_ms
from fedify_netlify.ordering.ledger import PARKED_PREFIX
from tests.kv.project import (
    CTRL_C,
    JWK,
    ORDERING,
    SECRET,
    awkward_entries,
    from_now,
    numbered,
    ordering_state,
)
from tests.support.messages import recorded_envelopes

BLOBS = ("--store", "blobs")


@pytest.mark.parametrize("store", ["blobs", "pg"])
def test_an_entry_is_set_read_listed_and_deleted(project, store):
    def kv(*words):
        return project.kv(*words, "--store", store)

    assert kv("set", "followers", "alice", '{"n": 1.0}', "--ttl", "1h").status == 0
    assert kv("set", "followers", "bob", "null").status == 0
    expires_at = project[store].get_entry(("followers", "alice")).expires_at
    assert from_now(minutes=55) < expires_at < from_now(minutes=61)
    assert kv("get", '["followers", "alice"]', "--json").json == {
        "key": ["followers", "alice"],
        "value": {"n": 1},
        "expires_at": epoch_ms(expires_at),
    }
    assert kv("get", "followers", "bob") == (0, "null\n", "")
    assert kv("list", "followers", "bob").out == '["followers","bob"]\tnever\tnull\n'
    assert kv("list", "follow", "--json").json == []
    assert kv("delete", "followers", "bob", "--dry-run").out.startswith("would delete")
    assert kv("delete", "followers", "bob").out.startswith("deleted")
    assert "has no entry" in kv("delete", "followers", "bob").out
    assert kv("get", "followers", "bob")[:2] == (1, "")
    assert kv("list", "--keys", "--json").json == [["followers", "alice"]]


def test_each_listed_key_can_be_given_back(project):
    entries = awkward_entries()
    project.fill("blobs", entries)
    keys = project.kv("list", "--keys", *BLOBS).out.splitlines()
    read = [project.kv("get", key, "--reveal", "--json", *BLOBS).json for key in keys]
    assert {tuple(e["key"]): e["value"] for e in read} == {e.key: e.value for e in entries}
    assert len(project.kv("list", "--limit", 3, "--json", *BLOBS).json) == 3


def test_a_value_comes_as_text_or_from_stdin(project, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO('\ufeff["é"]\r\n'.encode())))
    for words in (("a", "-"), ("b", "12", "--text"), ("c", "-1")):
        assert project.kv("set", *words, *BLOBS).status == 0
    assert [project["blobs"].get([name]) for name in "abc"] == [["é"], "12", -1]


def test_the_stores_default_ttl_applies(project):
    project.declare(ruled={"type": "netlify-blobs", "ttls": [{"prefix": ["cache"], "ttl": "5m"}]})
    project.kv("set", "cache", "1", "--store", "ruled")
    assert project["ruled"].get_entry(["cache"]).expires_at < from_now(minutes=6)


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (("get", "a"), "choose a store with --store"),
        (("get", "a", "--store", "nope"), "The YAML declares"),
        (("set", "a", "1", "--store", "memory"), "memory"),
        (("copy", "blobs", "memory"), "memory"),
        (("copy", "pg", "pg"), "same store"),
        (("get", "[1]", *BLOBS), "JSON array of strings"),
        (("get", "[a,b]", *BLOBS), "JSON array of strings"),
        (("set", "a", "hello", *BLOBS), "--text"),
        (("set", "a", "NaN", *BLOBS), "not JSON"),
        (("set", "a", "1e999", *BLOBS), "not JSON"),
        (("set", "a", "1", "--ttl", "60", *BLOBS), "needs a unit"),
        (("set", "a" * 500, "1", *BLOBS), "allows 600"),
        (("delete", *BLOBS), "give a KEY"),
        (("delete", "--prefix", "[]", "--yes", *BLOBS), "JSON array of strings"),
        (("delete", "a", "--prefix", "b", *BLOBS), "not both"),
        (("list", "--prefix", "a", "--prefix", "b", *BLOBS), "once"),
        (("list", "--rate", "-1", *BLOBS), "requests a minute"),
        (("list", "--limit", "0", *BLOBS), "from 1"),
        (("export", "-", "--json", *BLOBS), "need a FILE"),
        (("gc", "--shrink", "--writers-stopped", *BLOBS), "without"),
    ],
)
def test_a_wrong_call_says_what_to_do_and_sends_nothing(project, netlify, words, remedy):
    netlify.take_requests()
    result = project.kv(*words)
    assert (result.status, result.out) == (2, "")
    assert remedy in result.err
    assert netlify.take_requests() == []


def test_missing_credentials_are_named(project, monkeypatch):
    for store, variable in (("pg", "NETLIFY_DB_URL"), ("blobs", "NETLIFY_BLOBS_CONTEXT")):
        monkeypatch.delenv(variable)
        for words in (("list",), ("export", "out"), ("gc",)):
            result = project.kv(*words, "--store", store)
            assert result.status == 1
            assert variable in result.err
    assert list(project.folder.glob("out*")) == []


@pytest.mark.fault("Q15")
def test_private_keys_are_shown_only_on_request_and_kept_in_backups(project):
    outbox = next(e for e in recorded_envelopes() if e["message"]["type"] == "outbox")
    outbox["message"]["keys"] = [{"keyId": "https://a.example/#key", "privateKey": JWK}]
    text = json.dumps(outbox)
    values = {
        (*PARKED_PREFIX, "digest", "2"): {"version": 1, "eventData": text},
        ("envelope",): outbox,
        ("jwk",): {"d": SECRET, "kty": "OKP"},
        ("twice",): json.dumps(json.dumps({"d": SECRET, "kty": "OKP"})),
        ("cut",): text[: text.index(SECRET) + 40],
        ("raw",): {"rawBody": base64.b64encode(text.encode()).decode()},
        ("pem",): f"-----BEGIN PRIVATE KEY-----\n{SECRET}\n-----END PRIVATE KEY-----",
    }
    project.fill("blobs", [KvEntry(key, value) for key, value in values.items()])
    project.fill("pg", [KvEntry(key, [value]) for key, value in values.items()])
    reads = [("get", *key, *BLOBS) for key in values] + [("list", *BLOBS)]
    for words in [*reads, *((*words, "--json") for words in reads)]:
        hidden = project.kv(*words)
        assert hidden.status == 0
        assert not re.search(f"{SECRET[:12]}|eyJ", hidden.out + hidden.err)
        assert "--reveal" in hidden.err
        assert re.search(f"{SECRET}|eyJ", project.kv(*words, "--reveal").out)
    for words in (("copy", "blobs", "pg", "--json"), ("delete", "--prefix", "jwk", *BLOBS)):
        assert SECRET not in str(project.kv(*words))

    project.kv("export", "backup", *BLOBS)
    project.kv("import", "backup", "--store", "spare", "--yes")
    assert project.contents("spare") == project.contents("blobs")
    backup = project.folder / "backup"
    backup.write_text(backup.read_text().replace('"value"', '"valu"'))
    damaged = project.kv("import", "backup", *BLOBS)
    assert damaged.status == 1
    assert SECRET not in damaged.err

    status, shown = project.at_terminal("export", "-", *BLOBS)
    assert status == 2
    assert SECRET not in shown


def test_stored_text_puts_no_control_character_on_the_terminal(project):
    hostile = "\x1b[2J\x07\x9b\u202e\r"
    project["blobs"].set(("k", hostile), {hostile: hostile})
    project["pg"].set(("k", hostile), 1)
    header = {"format": "fedify-netlify-kv", "version": 1}
    lines = [header, {"key": ["k"], "value": 1, hostile: 1}]
    (project.folder / "in").write_text("\n".join(map(json.dumps, lines)))
    for words in (
        ("list", *BLOBS),
        ("get", "k", hostile, *BLOBS),
        ("get", hostile, *BLOBS),
        ("copy", "blobs", "pg"),
        ("delete", "--prefix", "k", "--dry-run", *BLOBS),
        ("import", "in", *BLOBS),
    ):
        for result in (project.kv(*words), project.kv(*words, "--json")):
            assert "\\u001b" in result.out + result.err
            assert not re.search("[\x1b\x07\x9b\u202e\r]", result.out + result.err)


def test_a_damaged_blob_is_named_and_can_be_deleted(project):
    project.fill("blobs", numbered(2))
    project.raw("blobs", "set", encode_key(("n", "bad")), "{")
    listed = project.kv("list", "--json", *BLOBS)
    assert (listed.status, len(listed.json)) == (1, 2)
    assert "['n', 'bad']" in listed.err
    assert project.kv("delete", "n", "bad", *BLOBS).status == 0
    assert project.kv("list", *BLOBS).status == 0


def test_a_queues_state_is_changed_only_with_consent(project):
    state = ordering_state("post/1", next=4, completed=1)
    project.fill("blobs", [state])
    assert project.kv("set", *state.key, "{}", *BLOBS).status == 2
    assert project.kv("delete", *state.key, *BLOBS).status == 2
    assert "2 unfinished" in project.kv("delete", "--prefix", *ORDERING, *BLOBS).err
    assert project["blobs"].get(state.key) == state.value
    assert project.kv("delete", *state.key, "--yes", *BLOBS).status == 0
    assert project.contents("blobs") == {}


@pytest.mark.parametrize("store", ["blobs", "pg"])
def test_a_prefix_is_deleted_after_its_plan(project, store):
    project.fill(store, numbered(12) + numbered(1, "nn"))
    words = ("delete", "--store", store, "--prefix", "n")
    unasked = project.kv(*words)
    assert unasked.status == 2
    assert "Delete 12 entries" in unasked.err
    assert project.kv(*words, "--dry-run", "--yes").status == 0
    assert len(project.contents(store)) == 13
    assert project.kv(*words, "--yes")[:2] == (0, "deleted 12 of 12 entries\n")
    assert list(project.contents(store)) == [("nn", "0")]


def test_a_failed_delete_is_counted(project, netlify):
    project.fill("blobs", numbered(3))
    netlify.fault("blobs", method="DELETE", status=400)
    result = project.kv("delete", "--prefix", "n", "--yes", *BLOBS)
    assert result[:2] == (1, "deleted 2 of 3 entries\n")
    assert len(project.contents("blobs")) == 1


def test_a_terminal_is_asked(project):
    project.fill("blobs", numbered(2))
    words = ("delete", "--prefix", "n", *BLOBS)
    assert project.at_terminal(*words, typing="\n")[0] == 1
    status, shown = project.at_terminal(*words, typing=CTRL_C)
    assert status == 130
    assert "Traceback" not in shown
    assert len(project.contents("blobs")) == 2
    status, shown = project.at_terminal(*words, typing="y\n")
    assert status == 0
    assert "deleting: " in shown
    assert project.contents("blobs") == {}


@pytest.mark.parametrize("words", [("import", "-", "--yes"), ("set", "k", "-")])
def test_a_signal_ends_the_wait_for_stdin(project, monkeypatch, words):
    class Stalled(io.BytesIO):
        def read(self, size=-1):
            assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
            signal.raise_signal(signal.SIGINT)
            pytest.fail("it would go on waiting")

        readline = read

    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(Stalled()))
    assert project.kv(*words, "--store", "blobs").status == 130
