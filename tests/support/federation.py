"""A federation on a queue in a list, and a network that exists only in memory."""

from dataclasses import dataclass
from datetime import timedelta

from fedify_netlify import Federation, MemoryKvStore, MessageQueue
from fedify_netlify.core.jsontext import parse
from fedify_netlify.errors import PayloadTooLargeError
from fedify_netlify.federation import DeliveryHost, DeliveryResponse
from fedify_netlify.text.secrets import guarded
from tests.support.fedify import key_pair

SITE = "https://site.example"
ACTOR = f"{SITE}/users/alice"
# Public by the rules, and never connected to: FakeNetwork has no sockets.
PUBLIC_ADDRESS = "8.8.8.8"


def sender_keys():
    return [key_pair().sender_key(f"{ACTOR}#main-key")]


def activity(kind="Create", **members):
    return {"id": f"{SITE}/activities/{kind}", "type": kind, "actor": ACTOR, **members}


@dataclass
class Sent:
    message: dict
    ordering_key: str | None
    delay: timedelta | None


class ListQueue(MessageQueue):
    """`before_send(messages, ordering_key)` may wait, or raise."""

    max_message_bytes = 500_000
    before_send = None

    def __init__(self):
        super().__init__()
        self.sent = []

    async def enqueue_many(self, messages, *, delay=None, ordering_key=None):
        texts = [self._message_text(message) for message in messages]
        if any(len(text.encode()) > self.max_message_bytes for text in texts):
            raise PayloadTooLargeError("too large")
        batch = [Sent(guarded(parse(text)), ordering_key, delay) for text in texts]
        if self.before_send:
            await self.before_send([sent.message for sent in batch], ordering_key)
        self.sent += batch

    def take(self):
        messages = [sent.message for sent in self.sent]
        self.sent.clear()
        return messages

    def listen(self, *args, **kwargs):
        raise TypeError

    async def aclose(self):
        pass


class FakeNetwork:
    """`answers` maps a URL to its answers in turn, the last repeating. Others answer 202."""

    def __init__(self):
        self.dns = {}
        self.answers = {}
        self.lookups = []
        self.requests = []
        self.host = DeliveryHost(resolver=self.resolve, transport=self.post)

    async def resolve(self, host):
        self.lookups.append(host)
        return self.dns.get(host, [PUBLIC_ADDRESS])

    async def post(self, request):
        self.requests.append(request)
        script = self.answers.get(request.url, [202])
        answer = script.pop(0) if len(script) > 1 else script[0]
        if isinstance(answer, Exception):
            raise answer
        return DeliveryResponse(answer) if isinstance(answer, int) else answer

    @property
    def urls(self):
        return [request.url for request in self.requests]


def list_federation(**options):
    return Federation(ListQueue(), **{"kv": MemoryKvStore(), "base_url": SITE, **options})


async def run_all(federation, context_data=None):
    """Processes the queue's messages, and those that they enqueue."""
    while federation.queue.sent:
        await federation.process_queued_task(context_data, federation.queue.sent.pop(0).message)


def outbox_message(inbox, **members):
    """As another producer might write it, with none of `send_activity`'s checks."""
    message = {"type": "outbox", "baseUrl": SITE, "keys": sender_keys(), "activity": activity()}
    return message | {"inbox": inbox, **members}
