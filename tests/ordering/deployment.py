"""An exported project on Netlify's own servers, with a worker process."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import yaml

from fedify_netlify import load
from fedify_netlify.invocation.dead_letters import read_reason
from fedify_netlify.ordering.state import reserve_through
from tests.support.messages import task_message
from tests.support.netlify import WAITING_STATES, NetlifyServers, link_node_modules
from tests.support.worker import WorkerProcess, export_remote_functions


def _write_project(folder):
    def queue(name, retries, **ordering):
        reach = {"handler": "ordering_app:Consumer", "url": f"${{WORKER_URL}}/{name}"}
        return {
            "event": f"ordering:{name}",
            "retries": {"max": retries, "backoff": ["30s"]},
            "ordering": {"store": "state", **ordering},
            "consumer": {"type": "remote", **reach},
        }

    config = {
        "version": 1,
        "stores": {"state": {"type": "netlify-blobs"}},
        "queues": {
            "main": queue("main", 2),
            "once": queue("once", 0),
            "timed": queue("timed", 2, gap_timeout="1s"),
        },
    }
    (folder / "fedify-netlify.yaml").write_text(yaml.safe_dump(config))
    shutil.copy(Path(__file__).with_name("ordering_app.py"), folder)
    (folder / "journal.jsonl").touch()
    link_node_modules(folder)


class Deployment:
    """The queue `main` has two retries, and `once` none. `timed` has a gap timeout of 1 s."""

    def __init__(self, folder, servers, worker):
        self.folder, self.servers, self.worker = folder, servers, worker
        self.site = load(folder, runtime=servers.runtime)
        self.main, self.once = self.site.queues["main"], self.site.queues["once"]

    def journal(self, key):
        lines = (self.folder / "journal.jsonl").read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if entry["key"] == key]

    def ran(self, key):
        return [entry["name"] for entry in self.journal(key)]

    def waiting(self, key):
        return self._events(key, WAITING_STATES)

    def dead_letters(self, key):
        return self._events(key, ["dead-lettered"])

    async def reason_of(self, dead_letter):
        return (await read_reason(self.site.stores["state"], dead_letter["eventId"])).reason

    def _events(self, key, states):
        events = [event for state in states for event in self.servers.events(state)]
        return [event for event in events if event["eventData"].get("orderingKey") == key]


async def reserve(queue, key, count):
    await queue.driver.ledger(key).update_state(lambda state: reserve_through(state, count))


async def send(queue, key, sequence, name=None):
    """Sends a sequence that `reserve` has taken, so that the caller picks the order."""
    message = task_message(name or str(sequence), id=f"{key}-{sequence}")
    envelope = {"message": message, "orderingKey": key, "orderingSequence": sequence}
    assert (await queue.client.send(queue.event_name, envelope)).send_status == "succeeded"


@contextmanager
def deploy(folder, *, latency_ms=0):
    _write_project(folder)
    worker = WorkerProcess(folder)
    functions = export_remote_functions(folder)
    environ = {"WORKER_URL": worker.url}
    with (
        NetlifyServers(functions, environ=environ, latency_ms=latency_ms) as servers,
        worker.start(servers.environ),
    ):
        yield Deployment(folder, servers, worker)
