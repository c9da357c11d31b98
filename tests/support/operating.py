"""A project on the local platform, and the commands run against it."""

import json
import sys
from dataclasses import dataclass

from fedify_netlify import blocking
from fedify_netlify.cli import main
from tests.support.messages import task_message

APP = "operated_app"
CONFIG = f"""\
version: 1
stores:
  main: {{type: netlify-blobs}}
queues:
  main:
    retries: {{max: 2, backoff: [30s]}}
    ordering: {{store: main, gap_timeout: false}}
    consumer: {{type: remote, handler: "{APP}:consumer"}}
"""
_SOURCE = """\
import asyncio

from fedify_netlify import DoNotRetry, Snooze

ran, broken, flaky, held, sleepy = [], set(), set(), set(), set()


class Consumer:
    async def process_queued_task(self, context_data, message):
        name = message.get("taskName", message["type"])
        while name in held:
            await asyncio.sleep(0.01)
        if name in broken:
            raise DoNotRetry(message.get("complaint") or f"{name} is broken: {message.get('keys')}")
        if name in flaky:
            raise OSError(f"{name} is flaky")
        if name in sleepy:
            raise Snooze("1d")
        ran.append(name)


consumer = Consumer()
"""


def write_project(folder, config=CONFIG):
    (folder / "fedify-netlify.yaml").write_text(config)
    (folder / f"{APP}.py").write_text(_SOURCE)
    sys.modules.pop(APP, None)


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run_command(capsys, *words):
    capsys.readouterr()
    try:
        status = main([str(word) for word in words])
    except SystemExit as stop:
        status = stop.code
    return Result(status, *capsys.readouterr())


class Producer:
    """Sends as any producer may, and can lose a message on the way."""

    def __init__(self, queue="main"):
        self.site = blocking.load()
        self.queue = self.site.queues[queue]
        self.kv = self.site.stores["main"]

    def send(self, *names, key=None, **options):
        for name in names:
            self.queue.enqueue(task_message(name), ordering_key=key, **options)

    def reserve(self, key, count=1):
        initial = {"nextSequence": 1, "completedSequence": 0, "cancelledSequences": []}
        self.kv.update(
            self.state_key(key),
            lambda state: {**state, "nextSequence": state["nextSequence"] + count},
            default=initial,
        )

    def deliver(self, name, key, sequence):
        envelope = {"message": task_message(name), "orderingKey": key, "orderingSequence": sequence}
        return self.send_data(envelope)

    def send_data(self, data, **options):
        with blocking.AsyncWorkloadsClient() as client:
            result = client.send(self.queue.event_name, data, **options)
        assert result.send_status == "succeeded"
        return result.event_id

    def state_key(self, key):
        return ("fedify", "netlify", "ordering", self.queue.event_name, key)

    def completed(self, key):
        return self.kv.get(self.state_key(key))["completedSequence"]
