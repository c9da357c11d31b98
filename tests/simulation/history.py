"""What has really happened to each message and key, whatever the store says."""

import math
from dataclasses import dataclass, field
from functools import cache, partial

from fedify_netlify import MemoryKvStore, Runtime
from fedify_netlify.ordering.ledger import PARKED_PREFIX, Ledger
from tests.simulation.services import EVENT_NAME

INITIAL_STATE = {"nextSequence": 1, "completedSequence": 0, "cancelledSequences": []}


@dataclass(eq=False)
class Run:
    message: "Message"
    invocation: object
    outcome: str | None = None
    claim_lapsed: bool = False


@dataclass(eq=False)
class Message:
    key: "Key"
    behaviour: str
    sequence: int | None = None
    reached: bool = False
    due: float = -math.inf
    """When a Python producer asked for it to be delivered."""
    has_secret_delay: bool = False
    """A TypeScript producer delayed it, which the simulated platform tells no consumer."""
    events: list = field(default_factory=list)
    """Those that Netlify holds for it."""
    runs: list = field(default_factory=list)
    lapsed_claims: int = 0
    function_kills: int = 0
    dead_letters: int = 0
    raced: bool = False
    """Another invocation ran it or handed it over while its first event was still at work."""
    died_unseen: bool = False
    """Netlify gave it up without the handler's knowing."""

    def __repr__(self):
        return f"{self.key.name}{self.sequence} ({self.behaviour})"

    def note_race(self, event):
        """`event` takes the message up."""
        others = [e for e in self.events if e is not event and not e.handed_over]
        self.raced |= any(not other.sleep for other in others)

    def overtakes_another(self):
        earlier = (m for m in self.key.messages.values() if m.sequence < self.sequence)
        return any(message.events and not message.reached for message in earlier)

    def ended_in(self, outcome):
        return sum(run.outcome == outcome for run in self.runs)

    @property
    def setbacks(self):
        """All that may cost it an attempt."""
        return self.ended_in("failure") + self.lapsed_claims + self.function_kills

    @property
    def is_settled(self):
        return self.dead_letters or self.ended_in("success")


_ledger = cache(partial(Ledger, MemoryKvStore(), EVENT_NAME, runtime=Runtime()))


class Key:
    def __init__(self, name):
        ledger = _ledger(name)
        self.name = name
        self.state_key, self.record_key = ledger.state_key, ledger.record_key
        self.parked_prefix = (*PARKED_PREFIX, ledger.record_key[-1])
        self.state = INITIAL_STATE
        self.record = {}
        self.messages = {}
        self.runs = []
        self.parked = {}
        """The invocation that wrote each copy."""
        self.released = {}
        """When a producer or an operator released each sequence."""
        self.reserved = {}
        """When each sequence was."""
        self.timed_out = set()
        self.claim_holder = None
        self.claimed_until = -math.inf
        self.left_to_the_sweep = False
        self.orphaned = False
        """Netlify killed one of its events for good, and nothing could stand in for it."""

    @property
    def events(self):
        return [event for message in self.messages.values() for event in message.events]

    def waits_for(self):
        return self.state["completedSequence"] + 1


def claim_in(record):
    return (record or {}).get("head", {}).get("claim")


def released_in(state):
    state = state or INITIAL_STATE
    return {*range(1, state["completedSequence"] + 1), *state["cancelledSequences"]}
