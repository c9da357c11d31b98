"""A plain ASGI app that starts a task."""

from urllib.parse import parse_qs

from app import Welcome, federation, welcome


async def api(scope, receive, send):
    if scope["type"] != "http":
        return
    body, more = b"", True
    while more:
        part = await receive()
        body, more = body + part.get("body", b""), part.get("more_body")
    name = parse_qs(body.decode(errors="replace")).get("name", [""])[0].strip()
    if scope["method"] == "POST" and 0 < len(name) <= 60:
        await federation.enqueue_task(welcome, Welcome(name))
        status, text = 202, f"Thank you, {name}. A task will welcome you in the log."
    else:
        status, text = 400, "Go back to the form, and give a name of up to 60 characters."
    headers = [(b"content-type", b"text/plain; charset=utf-8")]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": text.encode()})
