"""A project with fresh stores on real servers, and its `kv` commands."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
import termios
import uuid
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import yaml

from fedify_netlify import blocking
from fedify_netlify.cli import main
from fedify_netlify.concurrency import bridge
from fedify_netlify.core.kv import KvEntry

SECRET = "c2VjcmV0LWtleS1tYXRlcmlhbA"
JWK = {"kty": "RSA", "n": "public-modulus", "e": "AQAB", "d": SECRET, "p": SECRET}
CTRL_C = "\x03"
ORDERING = ("fedify", "netlify", "ordering", "fedify:queue")


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Project:
    """The stores are `blobs`, `spare` (Blobs too), `pg` and `memory`."""

    def __init__(self, folder, table, capsys):
        self.folder = folder
        self.table = table
        self._capsys = capsys
        self._stores = {
            "blobs": {"type": "netlify-blobs", "name": uuid.uuid4().hex},
            "spare": {"type": "netlify-blobs", "name": uuid.uuid4().hex},
            "pg": {"type": "postgres", "table": table},
            "memory": {"type": "memory"},
        }
        self.site = None
        self.declare()

    def declare(self, **stores):
        self._stores.update(stores)
        config = {"version": 1, "stores": self._stores}
        (self.folder / "fedify-netlify.yaml").write_text(yaml.safe_dump(config))
        if self.site:
            self.site.close()
        self.site = blocking.load(self.folder)

    def __getitem__(self, store):
        return self.site.stores[store]

    def fill(self, store, entries):
        for entry in entries:
            self[store].set_entry(entry)

    def contents(self, store):
        return {entry.key: (entry.value, entry.expires_at) for entry in self[store].list()}

    def raw(self, store, method, *arguments, **options):
        """Calls the Blobs client that lies under a store."""
        blobs = self[store].asynchronous.blobs
        return bridge.wait(lambda: getattr(blobs, method)(*arguments, **options))

    def kv(self, *words):
        try:
            status = main(["kv", *map(str, words)])
        except SystemExit as exit:
            status = exit.code
        return Result(status, *self._capsys.readouterr())

    def start(self, *words, **options):
        """The command as a process of its own."""
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        command = [sys.executable, "-m", "fedify_netlify", "kv", *words]
        return subprocess.Popen(command, text=True, **{**streams, **options})

    def at_terminal(self, *words, typing=""):
        """The exit status, and all that the terminal showed."""
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, 100))
        with self.start(*words, stdin=theirs, stdout=theirs, stderr=theirs) as process:
            os.close(theirs)
            shown = b""
            while chunk := _read(ours, process):
                shown += chunk
                if typing and b"[y/N] " in shown:
                    if typing == CTRL_C:
                        process.send_signal(signal.SIGINT)
                    else:
                        os.write(ours, typing.encode())
                    typing = ""
        os.close(ours)
        return process.returncode, shown.decode()


def only_looking(store, other):
    """The commands that may change nothing in `store`. The file "backup" must exist."""
    here = ("--store", store)
    return [
        ("copy", other, store, "--dry-run"),
        ("copy", store, other, "--dry-run"),
        ("import", "backup", "--dry-run", *here),
        ("delete", "k", "--dry-run", *here),
        ("delete", "--dry-run", *here, "--prefix", "k"),
        ("gc", "--remove", "--dry-run", *here),
        ("list", *here),
        ("export", "other-backup", *here),
    ]


def _read(terminal, process):
    if not select.select([terminal], [], [], 90)[0]:
        process.kill()
    try:
        return os.read(terminal, 4096)
    except OSError:
        return b""


def from_now(**span):
    return datetime.now(UTC).replace(microsecond=123_000) + timedelta(**span)


def numbered(count, prefix="n"):
    return [KvEntry((prefix, str(n)), {"n": n}) for n in range(count)]


def awkward_entries():
    """What every back end can hold, and a careless copy would change."""
    parts = ["https://a.example/u#main-key", "a?b", "50%20", "..", "한글", "", "a\nb", 'q"\\{,}']
    values = [None, False, 0, "", "null", [], {}, 1e30, 0.1, 2**53 - 1, "\u2028😀\\u0000"]
    return [
        *(KvEntry(("part", part), part) for part in parts),
        *(KvEntry(("value", str(n)), value) for n, value in enumerate(values)),
        KvEntry(("part",), {"end": True, "2": [{"deep": [None]}], "1": "x"}),
        KvEntry(("keys", "alice"), JWK, from_now(days=30)),
        KvEntry(("soon",), True, from_now(minutes=30)),
    ]


def as_contents(entries):
    return {entry.key: (entry.value, entry.expires_at) for entry in entries}


def ordering_state(key, *, next, completed, cancelled=()):
    state = {"nextSequence": next, "completedSequence": completed}
    return KvEntry((*ORDERING, key), {**state, "cancelledSequences": list(cancelled)})
