"""What the three apps do alike."""

import os
import time
from pathlib import Path

COOKIES = {"first": "1", "second": "2"}
finished = []


def pass_gate(name):
    """Waits until the test has made a file."""
    while not Path(os.environ["GATES"], name).exists():
        time.sleep(0.01)


def afterwork(gate):
    pass_gate(gate)
    finished.append(gate)


def chunks(kind, gate):
    try:
        yield b"first\n"
        pass_gate(gate)
        if kind == "failing":
            raise RuntimeError(f"the stream failed at {gate}")
        for _ in range({"long": 10, "huge": 1000}.get(kind, 0)):
            yield bytes(3_000_000 if kind == "huge" else 1)
            time.sleep(0.01)
        yield b"second\n"
        Path(os.environ["GATES"], f"{gate}.whole").touch()
    finally:
        finished.append(gate)


def verified(body, headers):
    from standardwebhooks import Webhook, WebhookVerificationError

    try:
        return Webhook(os.environ["WEBHOOK_SECRET"]).verify(body, dict(headers))
    except WebhookVerificationError:
        return None


def take_webhook(body, headers):
    from fedify_netlify import blocking

    if (order := verified(body, headers)) is None:
        return 401
    federation = blocking.load().federation("main")
    federation.enqueue_task("record", order, ordering_key=order["customer"])
    return 202


def recorded(customer):
    from fedify_netlify import blocking

    return blocking.load().stores["main"].get(("orders", customer)) or []
