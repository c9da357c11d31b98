"""A stand-in for another server's inbox, on this machine."""

import asyncio
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Inbox(ThreadingHTTPServer):
    """Answers its first `failures` requests with 503. It wants a signature, but checks none."""

    daemon_threads = False  # so that closing waits until each answer is sent

    def __init__(self, name: str, failures: int = 0) -> None:
        super().__init__(("127.0.0.1", 0), _Requests)
        self.name = name
        self.url = f"http://127.0.0.1:{self.server_port}/inbox"
        self.failures = failures
        self.accepted: list[str] = []
        self.history: list[str] = []

    def __enter__(self) -> "Inbox":
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()

    async def wait_for(self, activities: int, seconds: float = 60) -> None:
        deadline = time.monotonic() + seconds
        while len(self.accepted) < activities:
            if time.monotonic() > deadline:
                raise TimeoutError(f"Inbox {self.name} got only {self.accepted} in {seconds} s.")
            await asyncio.sleep(0.05)


class _Requests(BaseHTTPRequestHandler):
    server: Inbox

    def do_POST(self) -> None:
        inbox = self.server
        kind = json.loads(self.rfile.read(int(self.headers["content-length"])))["type"]
        status = 503 if inbox.failures > 0 else 202 if self.headers["signature"] else 401
        inbox.failures -= 1
        inbox.history.append(kind if status == 202 else f"{kind} (failed with {status})")
        if status == 202:
            inbox.accepted.append(kind)
        self.send_response_only(status)
        if status == 503:
            self.send_header("retry-after", "1")
        self.send_header("content-length", "0")
        self.end_headers()
