"""A handler that does what each message names, inside a pack, and prints what came of it."""

import asyncio
import contextlib
import gc
import hashlib
import inspect
import itertools
import json
import logging
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from datetime import datetime
from importlib import import_module
from importlib.util import cache_from_source
from pathlib import Path
from zoneinfo import ZoneInfo

from laid_out import GREETING

from fedify_netlify import blocking, load
from fedify_netlify.federation import DeliveryHost, Federation, generate_key_pair, load_key_pair

# An import that is tried again registers it again.
load().federation("main").task("early")(lambda ctx: None)
if os.environ.get("BREAK_IMPORT"):
    raise RuntimeError("this import is broken")

if seen := os.environ.get("SEEN_BY_BUILD"):
    Path("start.log").write_text(seen)

INTERPRETER = str(uuid.uuid4())
site = load()
# A blocking call may come before any task runs.
blocking.MemoryKvStore().set(("at import",), True)
asyncio.run(asyncio.sleep(0))
signal.signal(signal.SIGUSR1, signal.SIG_IGN)
meetings = {}
timed = site.federation("timed")
timed.task("digest")(lambda ctx: None)


class Probe:
    async def process_queued_task(self, context_data, message):
        method = getattr(self, message["taskName"])
        if inspect.iscoroutinefunction(method):
            result = await method(*message["arguments"])
        else:
            result = await asyncio.to_thread(method, *message["arguments"])
        print(f"result {message['id']} {json.dumps(result)}")

    async def identify(self):
        return INTERPRETER

    async def process_id(self):
        return os.getpid()

    async def describe(self):
        import linux_only

        return {
            "platform": sys.platform,
            "greetings": [Path("data/greeting.txt").read_text(), GREETING],
            "offset": datetime(2026, 1, 1, tzinfo=ZoneInfo("Asia/Seoul")).strftime("%z"),
            "dependency": linux_only.NAME,
            "uncompiled": [
                name
                for name, module in list(sys.modules.items())
                if (getattr(module, "__file__", None) or "").endswith(".py")
                and not os.path.exists(cache_from_source(module.__file__))
                and os.path.exists(module.__file__)
            ],
            "version": list(sys.version_info[:2]),
            "one_site": load().stores["main"] is site.stores["main"],
        }

    async def operate(self):
        from fedify_netlify import MemoryKvStore, operations
        from fedify_netlify.operations.kv import copy_store
        from fedify_netlify.tasks.schedules import scheduled_tasks

        with contextlib.suppress(operations.RefusedError):
            await operations.run_schedule(site, "absent")
        [[run]] = [task.cron.next_runs(time.time(), 1) for task in scheduled_tasks(site.config)]
        source, target = MemoryKvStore(), MemoryKvStore()
        await source.set(("copied",), 1)
        await copy_store(source, target)
        return {"next": f"{run:%H:%M%z}", "copied": await target.get(("copied",))}

    async def use_the_system(self):
        with tempfile.NamedTemporaryFile("w+") as file:
            code = f"import pydantic; open({file.name!r}, 'w').write('from a subprocess')"
            subprocess.run([sys.executable, "-c", code], check=True)
            key = await asyncio.to_thread(hashlib.scrypt, b"a", salt=b"b", n=2, r=1, p=1)
            return [file.read(), len(key)]

    async def import_all(self):
        """The standard modules that cannot be imported."""
        failed = []
        for name in sorted(sys.stdlib_module_names - {"antigravity", "this"}):
            try:
                import_module(name)
            except ImportError:
                failed.append(name)
        return failed

    async def fetch(self, url):
        return urllib.request.urlopen(url, b"hello").read().decode()

    async def litter(self):
        for descriptor in range(1, 10):
            with contextlib.suppress(OSError):
                if descriptor < 3 or "socket" not in os.readlink(f"/proc/self/fd/{descriptor}"):
                    os.write(descriptor, b'{"id": 0, "kind": "verdict"}\n\xff{')
        print("x" * 1_000_000)
        subprocess.run("echo from a shell; echo nonsense >&3", shell=True)

    async def linger(self):
        child = subprocess.Popen(["sleep", "600"])
        print("lingering", os.getpid(), child.pid)
        sum(itertools.repeat(0))

    async def draw(self):
        return random.random()

    async def getenv(self, name):
        return os.environ.get(name)

    def import_from_zips(self):
        import inspect
        import tempfile
        import zipfile

        with tempfile.TemporaryDirectory() as folder:
            with zipfile.ZipFile(archive := f"{folder}/vendor.zip", "w") as zipped:
                zipped.writestr("lib/vendored/__init__.py", "")
                zipped.writestr("lib/vendored/part.py", "A = 1\n")
            sys.path.append(f"{archive}/lib")
            from vendored import part

            sys.path.pop()
            files = [part.__file__.removeprefix(folder), zipfile.__file__.rpartition(".")[2]]
            return [inspect.getsource(part), *files]

    async def store(self, value):
        await site.stores["main"].set(("probe",), value)
        return await site.stores["main"].get(("probe",))

    def store_blocking(self, name):
        kv = blocking.load().stores["main"]
        for number in range(3):
            kv.update((name, str(number)), lambda n: n + 1, default=0)
        return sorted(entry.value for entry in kv.list((name,)))

    def enqueue_blocking(self, key):
        federation = blocking.load().federation("typed")
        federation.enqueue_task_many("resize", [{"width": 1}, {"width": 2}], ordering_key=key)

    async def nest(self, depth):
        json.loads("[" * depth)

    async def count_objects(self):
        gc.collect()
        return len(gc.get_objects())

    async def deliver(self, key, inbox, allow_private):
        async def resolver(host):
            return ["127.0.0.1"]

        federation = Federation(
            site.queues["main"],
            host=DeliveryHost(resolver=resolver),
            allow_private_address=allow_private,
        )
        message = {
            "type": "outbox",
            "id": "1",
            "baseUrl": "https://example.com",
            "keys": [key],
            "activity": {"type": "Create"},
            "activityType": "https://www.w3.org/ns/activitystreams#Create",
            "inbox": inbox,
            "sharedInbox": False,
            "started": "2026-01-02T03:04:05Z",
            "attempt": 0,
            "headers": {},
            "traceContext": {},
        }
        await federation.process_queued_task(None, message)

    async def enqueue(self, payload):
        await site.federation("typed").enqueue_task("resize", payload)

    async def abandon_enqueue(self, key):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.05):
                await site.federation("typed").enqueue_task(
                    "resize", {"width": 1}, ordering_key=key
                )

    async def talk(self):
        logging.getLogger("probe").warning("a warning, 한글")
        sys.stderr.write("no line feed")

    async def meet(self, place, guests):
        await meetings.setdefault(place, asyncio.Barrier(guests)).wait()
        return INTERPRETER

    async def key_pair(self, source):
        pair = load_key_pair(source) if source else generate_key_pair()
        return [dict(pair.private_jwk), pair.public_pem]

    async def hang(self):
        await asyncio.Event().wait()

    async def spin(self):
        while True:
            pass

    async def doze(self):
        time.sleep(3600)

    async def spin_in_c(self):
        print("spinning in C")
        sum(itertools.repeat(0))

    async def ignore_cancellation(self):
        while True:
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(3600)

    async def leave(self):
        os._exit(3)

    async def exit(self):
        sys.exit(3)

    async def interrupt(self):
        raise KeyboardInterrupt

    async def in_subtask(self, name):
        await asyncio.gather(getattr(self, name)())


probe = Probe()
