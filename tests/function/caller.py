"""Calls the host of a built pack, as its function does."""

import json
import subprocess

from tests.support.messages import task_message
from tests.support.node import PEERS, node, node_environ
from tests.support.processes import stop

# Long enough for a start on a loaded machine.
AMPLE_MS = 120_000


class Function:
    def __init__(self, pack, log, **environ):
        self._log = log
        self._answers = {}
        with log.open("w") as errors:
            self._process = subprocess.Popen(
                [node(), PEERS / "function" / "call.mjs", pack / "host.mjs"],
                env=node_environ(**environ),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )

    def log(self):
        return self._log.read_text()

    def start(self, name, *arguments, queue="main", attempt=0, order=(), timeout_ms=AMPLE_MS, **to):
        message = task_message(name, arguments=arguments)
        call = {
            "eventName": "fedify:queue" if queue == "main" else queue,
            "eventId": message["id"],
            "eventData": {"message": message, **dict(order)},
            "attempt": attempt,
        }
        line = {"id": message["id"], "queue": queue, "call": call, "timeoutMs": timeout_ms}
        print(json.dumps({"environ": {}, **line, **to}), file=self._process.stdin, flush=True)
        return message["id"]

    def answer(self, id):
        while id not in self._answers:
            line = self._process.stdout.readline()
            assert line, self.log()
            reply = json.loads(line)
            self._answers[reply["id"]] = reply["answer"]
        return self._answers[id]

    def result_of(self, id):
        assert self.answer(id) == {"verdict": "done"}, self.log()[-3000:]
        return json.loads(self.log().partition(f"result {id} ")[2].partition("\n")[0])

    def ask(self, *arguments, **options):
        return self.answer(self.start(*arguments, **options))

    def run(self, *arguments, **options):
        return self.result_of(self.start(*arguments, **options))

    def kill(self):
        self._process.kill()

    def close(self):
        stop(self._process)
