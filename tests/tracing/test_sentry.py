"""What Sentry's real SDK sends of a failure, with a plain `init`."""

import json
import subprocess
import sys

import pytest

from tests.scenarios.inboxes import make_key
from tests.support.messages import recorded_envelopes
from tests.support.project import Project

# A process of its own, since `init` patches libraries for good.
PROGRAM = """
import json, sys, sentry_sdk
from fedify_netlify import load
from fedify_netlify.testing import LocalPlatform

sentry_sdk.init(sys.argv[1])

class Consumer:
    async def process_queued_task(self, context_data, message):
        private = message["keys"][0]["privateKey"]
        raise OSError(f"cannot sign with {private['d']}")

consumer = Consumer()

async def app(scope, receive, send):
    if scope["type"] == "http":
        raise ZeroDivisionError

if __name__ == "__main__":
    from fedify_netlify import blocking
    with LocalPlatform(load()) as platform:
        platform.client().get("/")
        blocking.load().queues["main"].enqueue(json.loads(sys.stdin.read()))
        platform.settle_blocking()
    sentry_sdk.flush()
"""


@pytest.mark.fault("D13")
def test_each_failure_is_one_event_and_holds_no_private_key(tmp_path, sentry):
    project, key = Project(tmp_path), make_key()
    project.configure(
        apps={"web": {"app": "site_app:app", "paths": ["/*"]}},
        queues={"main": {"consumer": {"type": "python", "handler": "site_app:consumer"}}},
    )
    command = [sys.executable, project.write("site_app.py", PROGRAM), sentry.dsn]
    outbox = next(e["message"] for e in recorded_envelopes() if e["message"]["type"] == "outbox")
    message = json.dumps({**outbox, "keys": [key]})
    subprocess.run(command, cwd=tmp_path, input=message, text=True, check=True)
    errors = [event["exception"]["values"][-1]["type"] for event in sentry.events]
    assert errors == ["ZeroDivisionError", "OSError"]
    assert not any(key["privateKey"][part][:30] in str(sentry.events) for part in "dpq")
