"""Real workerd behind the exported proxy Worker, and a stand-in for pulling, which it lacks."""

import base64
import itertools
import json
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import respx

from fedify_netlify import Runtime, load
from fedify_netlify.backends.cloudflare.client import API_URL
from fedify_netlify.backends.cloudflare.exporting import cloudflare_files
from fedify_netlify.cloudflare import CloudflareClient
from tests.support.clock import FakeClock
from tests.support.node import node, node_environ, peer
from tests.support.processes import stop, wait_until

TOKEN = "proxy-token-for-tests"
API_TOKEN = "api-token-for-tests"
# Nothing listens here. It takes the real API's place, so that no test can reach that.
NOWHERE = "http://127.0.0.1:9/client/v4"
CONFIG = """\
version: 1
stores:
  d1: {type: cloudflare-d1, database_id: "${DATABASE_ID}", url: "${PROXY_URL}"}
  migrated:
    type: cloudflare-d1
    database_id: ${DATABASE_ID}
    url: ${PROXY_URL}
    table: migrated
    initialized: true
  kv: {type: cloudflare-kv, namespace_id: namespace, url: "${PROXY_URL}", binding: CACHE}
  memory: {type: memory}
queues:
  jobs:
    type: cloudflare
    queue_id: queue
    queue_name: fedify-jobs
    url: ${PROXY_URL}
    ordering: {store: kv}
    dead_letters: {store: d1}
"""
_BINDINGS = {"sql": "D1_D1", "d1": "D1_D1", "kv": "CACHE"}


class Workerd:
    """Exports CONFIG into `folder`, and serves the result."""

    def __init__(self, folder):
        self.config = folder / "fedify-netlify.yaml"
        self.config.write_text(CONFIG)
        for name, text in cloudflare_files(load(self.config)).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        self._process = subprocess.Popen(
            [node(), "serve.mjs", folder / "cloudflare", TOKEN],
            cwd=peer("cloudflare"),
            env=node_environ(DATABASE_ID="database"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.urls = json.loads(self._process.stdout.readline() or "null")
        assert self.urls, "workerd did not start"
        self._peer = httpx.Client(base_url=self.urls["peer"], timeout=60, trust_env=False)
        self.environ = {
            "PROXY_URL": self.urls["proxy"],
            "DATABASE_ID": "database",
            "NAMESPACE_ID": "namespace",
            "QUEUE_ID": "queue",
            "CLOUDFLARE_API_TOKEN": TOKEN,
            "CLOUDFLARE_API_BASE_URL": NOWHERE,
        }

    def site(self):
        return load(self.config, runtime=Runtime(environ=self.environ))

    def client(self, **options):
        options = {"base_url": self.urls["proxy"], **options}
        runtime = Runtime(environ=self.environ, transport=options.pop("transport", None))
        return CloudflareClient(runtime=runtime, **options)

    def js(self, action, *arguments):
        """Runs one of peer.mjs's actions inside workerd."""
        binding = next((name for kind, name in _BINDINGS.items() if action.startswith(kind)), "")
        response = self._peer.post("/", content=json.dumps([action, binding, *arguments]))
        assert response.status_code == 200, response.text
        return response.json()

    def received(self, count):
        """Waits until the Worker's queue() handler has had `count` more messages."""
        items = []

        def all_came():
            items.extend(self.js("takeReceived"))
            return len(items) >= count

        wait_until(all_came, f"{count} messages")
        return items

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._peer.close()
        self._process.stdin.close()
        try:
            self._process.wait(20)
        finally:
            stop(self._process)


class Counting(httpx.AsyncHTTPTransport):
    """Sends for real, and keeps the requests."""

    def __init__(self):
        super().__init__()
        self.requests = []

    async def handle_async_request(self, request):
        self.requests.append(request)
        return await super().handle_async_request(request)


def success(result=None, **members):
    return httpx.Response(200, json={"success": True, "errors": [], "result": result, **members})


def refusal(status, code=0, message="refused", headers=None):
    body = {"success": False, "errors": [{"code": code, "message": message}], "result": None}
    return httpx.Response(status, json=body, headers=headers)


class MockedApi:
    """The REST API as a respx router. It is the transport, so no request reaches a socket."""

    def __init__(self):
        self.router = respx.Router(assert_all_called=False)
        self.clock = FakeClock()
        self.environ = {"CLOUDFLARE_API_TOKEN": API_TOKEN, "CLOUDFLARE_ACCOUNT_ID": "account"}
        self.transport = httpx.MockTransport(self.router.async_handler)
        self.runtime = Runtime(clock=self.clock, environ=self.environ, transport=self.transport)

    def client(self, **options):
        return CloudflareClient(runtime=self.runtime, **options)

    def route(self, path):
        return self.router.route(url__startswith=f"{API_URL}/accounts/account/{path}")

    @property
    def bodies(self):
        return [json.loads(call.request.content or "null") for call in self.router.calls]


class PullApi:
    """Queues' REST calls, written from Cloudflare's documentation. Call it with a request.

    Delays are recorded and shortened. Like Cloudflare, it drops a message after `max_retries`.
    """

    def __init__(self, *, first_attempt=1, max_retries=100, dead_letter_queue=""):
        self.first_attempt = first_attempt
        self.max_retries = max_retries
        self.dead_letter_queue = dead_letter_queue
        self.ready, self.leased = [], {}
        self.acknowledged, self.dropped, self.retry_delays = [], [], []
        self.pulls, self.pushes, self.settlements = [], [], []
        self._ids = itertools.count(1)

    @property
    def idle(self):
        return not self.ready and not self.leased

    def add(self, body=None, *, raw=None, deliveries=0, delay=0):
        number = next(self._ids)
        encoded = base64.b64encode(json.dumps(body).encode()).decode() if raw is None else raw
        message = {"id": f"m{number}", "body": encoded, "timestamp_ms": number}
        self.ready.append({**message, "deliveries": deliveries, "due": _due(delay)})
        return message["id"]

    def end_leases(self):
        for lease in list(self.leased):
            self._return(lease, 0)

    def __call__(self, request):
        action = request.url.path.rpartition("/")[2]
        return success(getattr(self, f"_{action}")(json.loads(request.content or "null")))

    def _consumers(self, _):
        settings = {"max_retries": self.max_retries}
        return [
            {"type": "http_pull", "dead_letter_queue": self.dead_letter_queue, "settings": settings}
        ]

    def _batch(self, body):
        for message in body["messages"]:
            self.pushes.append(message)
            self.add(message["body"], delay=message["delay_seconds"])

    def _pull(self, body):
        self.pulls.append(body)
        taken = []
        for message in [m for m in self.ready if m["due"] <= time.time()][: body["batch_size"]]:
            lease = f"lease-{next(self._ids)}"
            self.leased[lease] = message
            self.ready.remove(message)
            attempts = message["deliveries"] + self.first_attempt
            shown = {name: message[name] for name in ("id", "body", "timestamp_ms")}
            taken.append({**shown, "lease_id": lease, "attempts": attempts})
            message["deliveries"] += 1
        # Cloudflare promises no order.
        return {"message_backlog_count": len(self.ready), "messages": taken[::-1]}

    def _ack(self, body):
        self.settlements.append(body)
        for ack in body["acks"]:
            self.acknowledged.append(self.leased[ack["lease_id"]]["id"])
            del self.leased[ack["lease_id"]]
        for retry in body["retries"]:
            self.retry_delays.append(retry["delay_seconds"])
            self._return(retry["lease_id"], retry["delay_seconds"])
        return {"ackCount": len(body["acks"]), "retryCount": len(body["retries"]), "warnings": {}}

    def _return(self, lease, delay):
        message = self.leased[lease]
        spent = message["deliveries"] > self.max_retries
        (self.dropped if spent else self.ready).append({**message, "due": _due(delay)})
        del self.leased[lease]


def _due(delay):
    return time.time() + (0.01 if delay else 0)


@contextmanager
def serving(api):
    """Puts a PullApi on loopback, for a worker in another process. Gives its base URL."""
    lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            content = self.rfile.read(int(self.headers.get("content-length", 0)))
            url = f"http://127.0.0.1{self.path}"
            with lock:
                response = api(httpx.Request(self.command, url, content=content))
            self.send_response(response.status_code)
            self.send_header("content-length", str(len(response.content)))
            self.end_headers()
            self.wfile.write(response.content)

        do_GET = do_POST

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/client/v4"
        finally:
            server.shutdown()
