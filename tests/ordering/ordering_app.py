"""The user's code that a worker process runs. It reports through a file, which costs no request."""

import asyncio
import json
import os
import signal
import time
from pathlib import Path

from fedify_netlify import DoNotRetry, Snooze

JOURNAL = Path(__file__).with_name("journal.jsonl")


class Consumer:
    def __init__(self, event):
        self._event = event

    async def process_queued_task(self, context_data, message):
        event = self._event
        entry = {"key": event.event_data["orderingKey"], "name": message["taskName"]}
        with JOURNAL.open("a") as journal:
            print(json.dumps({**entry, "attempt": event.attempt, "at": time.time()}), file=journal)
        match message["taskName"]:
            case "hang":
                await asyncio.Future()
            case "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            case "snooze" if JOURNAL.with_name("snoozing").exists():
                raise Snooze("1s")
            case "refuse":
                raise DoNotRetry("refused as scripted")
