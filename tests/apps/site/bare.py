"""An ASGI app with no framework to catch its mistakes."""

import os
import sys
import time

if "UNIMPORTABLE" in os.environ:
    raise LookupError("a variable is missing")

starts = []
HEADERS = {
    "repeat": [(b"Link", b"<a>"), (b"link", b"<b>")],
    "split": [(b"x-name", b"a\r\nset-cookie: b=c")],
    "short": [(b"content-length", b"99")],
}


async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        starts.append(None)
        await send({"type": "lifespan.startup.complete"})
        await receive()
    action = scope["path"].rpartition("/")[2]
    if action == "block":
        time.sleep(4)
    elif action == "exit":
        sys.exit(3)
    elif action == "die":
        os._exit(3)
    elif action == "silent":
        return
    await send({"type": "http.response.start", "status": 200, "headers": HEADERS.get(action, [])})
    await send({"type": "http.response.body", "body": f"{os.getpid()} {len(starts)}".encode()})
