"""Posts to several servers under one ordering key, and checks what each inbox takes."""

import asyncio
import json
from collections import defaultdict
from functools import cache

from fedify_netlify import Federation
from fedify_netlify.federation import DeliveryHost, DeliveryResponse
from fedify_netlify.ordering.ledger import PARKED_PREFIX
from tests.simulation.actors import Producers, cutting_short
from tests.simulation.history import Key, Message
from tests.simulation.loop import current_process
from tests.support.federation import ACTOR, PUBLIC_ADDRESS, SITE, sender_keys

_keys = cache(sender_keys)


def _number_of(activity):
    return int(activity["id"].rpartition("/")[2])


class Servers:
    """Each gives its scripted answers in turn, and then accepts everything."""

    def __init__(self, world):
        self._world = world
        self.scripts = {
            f"https://s{number}.example/inbox": list(answers)
            for number, answers in enumerate(world.schedule.servers)
        }
        self._host = DeliveryHost(signer=self._sign, resolver=self._resolve, transport=self._post)

    def federation_on(self, queue):
        breaker = self._world.schedule.circuit_breaker
        return Federation(
            queue, kv=queue.ordering_kv, base_url=SITE, circuit_breaker=breaker, host=self._host
        )

    async def _sign(self, key, data):
        return b"signature"

    async def _resolve(self, host):
        return [PUBLIC_ADDRESS]

    async def _post(self, request):
        world, script = self._world, self.scripts[request.url]
        await asyncio.sleep(world.random.random() / 10)
        answer = script.pop(0) if script else 202
        number = _number_of(json.loads(request.body))
        world.note("run", f"answer {answer}", request.url, number)
        if answer is None:
            await asyncio.Future()
        if answer == 202:
            world.promises.accepted(request.url, number)
        if world.network.strikes("kill"):
            current_process.get().kill()
        await asyncio.sleep(world.random.random() / 10)
        return DeliveryResponse(answer, {"retry-after": "900"} if answer == 429 else {})


class Publisher(Producers):
    """Sends one activity at a time, so that their numbers are their order."""

    def __init__(self, world):
        super().__init__(world)
        self._turn, self._sent = asyncio.Lock(), 0

    async def send(self, send):
        await asyncio.sleep(send.at)
        async with self._turn:
            self._sent += 1
            process, queue = self.connected(send.producer)
            await self._world.act(process, self._publish(send, queue, self._sent))

    async def _publish(self, send, queue, number):
        servers = self._world.application
        sending = servers.federation_on(queue).send_activity(
            {"id": f"{SITE}/activities/{number}", "type": "Update", "actor": ACTOR},
            keys=_keys(),
            inboxes=list(servers.scripts),
            ordering_key="post",
        )
        try:
            await cutting_short(self._world, send, sending, [])
        finally:
            await queue.aclose()


class DeliveryPromises:
    """Each inbox takes the activities in order, and misses one only if a dead letter holds it."""

    def __init__(self, world):
        self._world = world
        self.keys = {}
        self._carries = {}
        """The activity and the inboxes that each message is for."""
        self._taken = defaultdict(list)

    def sent(self, envelope):
        name, body = envelope["orderingKey"], envelope["message"]
        key = self.keys.get(name) or self.keys.setdefault(name, Key(name))
        sequence = envelope["orderingSequence"]
        message = key.messages.setdefault(sequence, Message(key, body["type"], sequence))
        inboxes = list(body["inboxes"]) if body["type"] == "fanout" else [body["inbox"]]
        load = _number_of(body["activity"]), inboxes
        self._world.note("event", body["type"], message, *load)
        if self._carries.setdefault(message, load) != load:
            self._world.fail(f"promise 1: {message} shares its sequence")
        return message

    def accepted(self, inbox, number):
        taken = self._taken[inbox]
        if taken and number < taken[-1]:
            self._world.fail(f"promise 1: {inbox} takes activity {number} after {taken[-1]}")
        taken.append(number)

    def killed_for_good(self, event):
        is_sweep = event.message is self._world.platform.sweeps
        for key in self.keys.values() if is_sweep else [event.message.key]:
            key.orphaned = True

    def stored(self, name, before, after):
        if name[:2] != PARKED_PREFIX:
            self._world.note("store", name[1], name[-1], after)
            return
        key = next(key for key in self.keys.values() if name[:-1] == key.parked_prefix)
        self._world.note("store", "park" if after else "unpark", key.name, name[-1])
        key.parked[int(name[-1])] = None
        if after is None:
            del key.parked[int(name[-1])]

    def decided(self, invocation, verdict):
        """The schedules of tasks check ordering's own steps."""

    def check_step(self):
        pass

    def check_at_rest(self):
        pass

    def check_idle(self):
        world, owed, excused = self._world, set(), set()
        for message, (number, inboxes) in self._carries.items():
            # Netlify acknowledged and lost one that never reached a consumer.
            is_owed = message.reached and not message.dead_letters
            (owed if is_owed else excused).update((inbox, number) for inbox in inboxes)
        for inbox, number in sorted(owed - excused):
            if number not in self._taken[inbox]:
                world.fail(f"promise 2: {inbox} never takes activity {number}")
        if not world.network.faults and not any(world.schedule.servers):
            for inbox, taken in self._taken.items():
                if excused or len(set(taken)) != len(taken):
                    world.fail(f"promise 2: with no fault, {inbox} takes {taken}")
