"""Takes Sentry's envelopes on loopback, slowly enough that a missing flush shows."""

import gzip
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Envelopes(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.headers["content-encoding"] == "gzip":
            body = gzip.decompress(body)
        lines = [json.loads(line) for line in body.splitlines()]
        time.sleep(0.2)
        items = zip(lines[1::2], lines[2::2], strict=True)
        self.server.events += [item for head, item in items if head["type"] == "event"]
        self.send_response(200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


def serve():
    with ThreadingHTTPServer(("127.0.0.1", 0), Envelopes) as server:
        server.events = []
        server.dsn = f"http://key@127.0.0.1:{server.server_port}/1"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
