"""Real Fedify on loopback: inboxes that verify signatures, a producer and a worker."""

import json
import subprocess
import uuid
from functools import cache

import httpx

from fedify_netlify.federation import generate_key_pair
from tests.support.node import node, node_environ, peer
from tests.support.processes import stop


@cache
def key_pair():
    """One for the whole test process."""
    return generate_key_pair()


class _Peer:
    def __init__(self, script, **variables):
        self._process = start_script(script, **variables)
        self.url = self._process.stdout.readline().strip()
        assert self.url, "Fedify did not start"
        self._http = httpx.Client(timeout=60, trust_env=False)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._http.close()
        stop(self._process)

    def _order(self, order, **details):
        body = json.dumps({"order": order, **details})
        response = self._http.post(f"{self.url}/control", content=body)
        assert response.is_success, response.text
        return response.json()


class FedifyServer(_Peer):
    """A context manager. It serves `actor`, whose `keys` its inboxes accept.

    await federation.send_activity(
        fedify.activity("Create"), keys=fedify.keys, inboxes=[fedify.inbox("bob")]
    )
    ...
    assert [a["type"] for a in fedify.take_received()] == ["Create"]
    """

    def __init__(self):
        super().__init__("server.mjs", PUBLIC_KEY_PEM=key_pair().public_pem)
        self.actor = f"{self.url}/actors/alice"
        self.keys = [key_pair().sender_key(f"{self.actor}#main-key")]

    def inbox(self, name="bob", site=""):
        """Any name has an inbox. The site "challenging" wants a nonce, and "queueing" enqueues."""
        return f"{self.url}{site and '/' + site}/users/{name}/inbox"

    def activity(self, kind="Create", **members):
        return {
            "@context": "https://www.w3.org/ns/activitystreams",
            "id": f"{self.url}/activities/{uuid.uuid4()}",
            "type": kind,
            "actor": self.actor,
            "object": {"id": f"{self.url}/notes/1", "type": "Note", "content": "안녕 <b>🌍</b>"},
            **members,
        }

    def take_received(self):
        """What passed verification since the last call, in order: recipient, type and id."""
        return self._order("take", what="received")

    def take_requests(self):
        """The requests to inboxes since the last call: path, scheme, status and headers."""
        return self._order("take", what="requests")

    def take_ran(self):
        """The payloads that the task "echo" got, as Node prints them. It enqueues each again."""
        return self._order("take", what="ran")

    def take_enqueued(self):
        """What Fedify has enqueued: each a `message`, and perhaps an `orderingKey`."""
        return self._order("enqueued")

    def refuse_scheme(self, scheme):
        """Answers 401 to one signature scheme, as a server that knows only the other does."""
        self._order("refuse", scheme=scheme)

    def answer_with(self, status):
        """As a proxy in front of it would while it is down. None brings it back."""
        self._order("answerWith", status=status)

    def enqueue_task(self, source, **options):
        """Enqueues "echo" with the value of a JavaScript expression."""
        self._order("enqueueTask", source=source, options=options)

    def send_activity(self, activity, recipients, **options):
        details = {"activity": activity, "key": self.keys[0], "recipients": recipients}
        self._order("sendActivity", options=options, **details)

    def process(self, message):
        self._order("process", message=message)

    def actor_of(self, activity, contexts):
        """Whom an inbox would authenticate, with `contexts` standing in for the remote ones."""
        return self._order("actorOf", activity=activity, contexts=contexts)

    def preloaded_contexts(self):
        return self._order("preloadedContexts")

    def kv_get(self, key):
        return self._order("kvGet", key=key)

    def kv_set(self, key, value):
        self._order("kvSet", key=key, value=value)


class FedifyAccount(_Peer):
    """A context manager: the account `actor`, as Fedify serves it and sends for it."""

    def __init__(self, pair=None):
        jwk = dict((pair or key_pair()).private_jwk)
        super().__init__("account.mjs", PRIVATE_JWK=json.dumps(jwk))
        self.actor = f"{self.url}/users/bob"
        self.handle = f"@bob@{self.url.removeprefix('http://')}"

    def demand_signed_fetches(self, demand=True, *, refused_scheme=None):
        self._order("set", signedFetches=demand, refusedScheme=refused_scheme)

    def take_fetches(self):
        """The path, scheme and status of each request since the last call."""
        return [tuple(fetch) for fetch in self._order("fetches")]

    def send(self, activity, inbox, scheme):
        """Returns once the inbox has accepted it."""
        self._order("send", activity=activity, inbox=inbox, scheme=scheme)

    def ed25519_jwk(self):
        """The private half of `#multikey-2`."""
        return self._order("ed25519")

    def sign_linked_data(self, activity):
        return self._order("signLinkedData", activity=activity)

    def sign_requests(self, bodies, url, scheme):
        signed = self._order("signRequests", bodies=bodies, url=url, scheme=scheme)
        return [{"headers": h, "body": body} for h, body in zip(signed, bodies, strict=True)]

    def receive(self, requests, url):
        """Its own inbox takes them. Gives the `cpu` seconds, and the enqueued `messages`."""
        return self._order("receive", requests=requests, url=url)


class InboxSink:
    """A context manager: loopback servers that accept any signed POST, and count it."""

    def __init__(self, servers):
        self._process = start_script("sink.mjs", str(servers))
        self.origins = json.loads(self._process.stdout.readline())

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        stop(self._process)

    def inboxes(self, count):
        """Spread evenly over the servers."""
        return [f"{self.origins[n % len(self.origins)]}/users/u{n}/inbox" for n in range(count)]

    def take_counts(self):
        """How often each inbox was posted to since the last call."""
        return httpx.get(self.origins[0], timeout=60, trust_env=False).json()


def start_script(name, *arguments, **variables):
    return subprocess.Popen(
        [node(), peer("fedify") / name, *arguments],
        env=node_environ(**variables),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
