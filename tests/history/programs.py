"""Random programs made of asyncio's usual forms, and the ordinary code that carries one out.

Nothing here knows whether its `ctx` is a job's or the model's.
"""

import asyncio
import random
from dataclasses import dataclass, replace
from itertools import count

HOUR = 3600
QUIET_SECONDS = 30
"""The period of a program that is debounced."""
_GROUPS = ("gather", "gather all", "first", "first, keep", "as_completed", "task group")
_LIMITS = ("timeout", "wait_for", "wait with timeout")


@dataclass(frozen=True)
class Node:
    form: str
    id: int
    seconds: float = 0
    name: str = ""
    parts: tuple["Node", ...] = ()


@dataclass(frozen=True)
class Program:
    body: Node
    events: tuple[tuple[float, str], ...]
    """When each is sent, and its name."""
    edits: tuple[float, ...] = ()
    """With any, it is debounced, and enqueued at each of these times with that time as payload."""


class Declined(Exception):
    pass


class Customer:
    """A plain object, which only its place in the program tells from another."""

    def __init__(self, label):
        self._label = label


def generate(seed):
    dice, ids = random.Random(seed), count(1)

    def node(form, seconds=0, name="", parts=()):
        return Node(form, next(ids), seconds, name, tuple(parts))

    def moment():
        return dice.randrange(20, 900) / 1000

    def hours():
        return dice.randrange(HOUR, 48 * HOUR)

    def leaf():
        form = dice.choice(("step",) * 4 + ("failing step", "sleep", "sleep", "event", "pause"))
        if form == "event":
            return node(form, hours(), dice.choice("xy"))
        return node(form, hours() if form == "sleep" else moment(), dice.choice("ab"))

    def tree(depth):
        if depth == 0 or dice.random() < 0.25:
            return leaf()
        form = dice.choice(("then", "then", "except", "finally", "loop", *_GROUPS, *_LIMITS))
        if form == "loop":
            return node(form, parts=[tree(depth - 1)])
        if form in _LIMITS:
            return node(form, dice.choice((hours, moment))(), parts=[tree(depth - 1)])
        if form == "first, keep":
            # The loser goes on waiting, as when nobody thinks of cancelling it.
            return node(form, parts=[node("sleep", hours()), node("event", hours(), "z")])
        return node(form, parts=[tree(depth - 1) for _ in range(2 + (dice.random() < 0.2))])

    opening = []
    if dice.random() < 0.15:
        forms = dice.sample(("flaky step", "step"), 2)
        opening = [node("charges", parts=[node(form, moment(), "charge") for form in forms])]
    ending = [node("sleep", hours()), node("step", moment(), "a")] * (dice.random() < 0.7)
    middle = node("except", parts=[tree(3), leaf()])
    events = sorted((hours(), dice.choice("xyz")) for _ in range(dice.randrange(4)))
    if seed % 20 == 0:
        size = dice.choice((1, dice.randint(2, 7), dice.randint(8, 12)))
        forms = dice.choices(("step",) * 6 + ("failing step", "sleep"), k=size)
        children = [node(form, 60 if form == "sleep" else moment()) for form in forms]
        family = node("call" if size == 1 else "map", name=dice.choice(("free", "limited")))
        # How long children take is not promised, so a longer sleep sets the time of what follows.
        both = [replace(family, parts=tuple(children)), node("sleep", 2 * HOUR + hours())]
        opening.append(node("gather all", parts=both))
    edits = (0, *sorted(dice.sample(range(1, QUIET_SECONDS), dice.randrange(3))))
    body = node("then", parts=[*opening, middle, *ending])
    return Program(body, tuple(events), edits if seed % 7 == 0 else ())


async def child(ctx, world, payload):
    """The code of a child job."""
    if payload["form"] == "sleep":
        await ctx.sleep(world.childs_duration(payload["seconds"]))
    result = await ctx.step("only", world.act_as_child, payload["label"], payload["seconds"])
    if payload["form"] == "failing step":
        raise world.final_error(payload["label"])
    return result


class Interpreter:
    """`world` has the steps' effects, and says how long things take. `wording` is a deploy's."""

    def __init__(self, ctx, world, wording):
        self._ctx, self._world, self._wording = ctx, world, wording

    async def result(self, program):
        try:
            return await self._run(program.body, "")
        except (Declined, ExceptionGroup) as error:
            return f"ended by {type(error).__name__}"

    async def _run(self, node, rounds):
        label = f"{node.id}{rounds}"
        form = node.form.replace(",", "").replace(" ", "_")
        return await getattr(self, f"_{form}")(node, label, rounds)

    def _tasks(self, node, rounds):
        return [asyncio.create_task(self._run(part, rounds)) for part in node.parts]

    def _step(self, node, label, rounds):
        self._world.length(label, node.seconds)

        async def act(customer, wording):
            return await self._world.act(customer._label, node.form)

        act.__name__ = self._wording
        return self._ctx.step(node.name, act, Customer(label), self._wording)

    _failing_step = _flaky_step = _step

    async def _charges(self, node, label, rounds):
        return await asyncio.gather(*(self._step(p, str(p.id), rounds) for p in node.parts))

    async def _call(self, node, label, rounds):
        task = self._world.child_tasks[node.name]
        return await self._ctx.call("child", task, _payloads(node)[0])

    async def _map(self, node, label, rounds):
        task = self._world.child_tasks[node.name]
        ends = await self._ctx.map("children", task, _payloads(node), return_exceptions=True)
        return [type(end).__name__ if isinstance(end, Exception) else end for end in ends]

    async def _sleep(self, node, label, rounds):
        await self._ctx.sleep(self._world.duration(label, node.seconds))
        return f"slept {label}"

    async def _pause(self, node, label, rounds):
        await asyncio.sleep(self._world.length(label, node.seconds))
        return f"paused {label}"

    async def _event(self, node, label, rounds):
        timeout = self._world.duration(label, node.seconds)
        return await self._ctx.wait_for(node.name, timeout=timeout)

    async def _then(self, node, label, rounds):
        return [await self._run(part, rounds) for part in node.parts]

    async def _loop(self, node, label, rounds):
        return [await self._run(node.parts[0], f"{rounds}.{turn}") for turn in range(2)]

    async def _except(self, node, label, rounds):
        try:
            return await self._run(node.parts[0], rounds)
        except Declined as error:
            return [error.args, await self._run(node.parts[1], rounds)]

    async def _finally(self, node, label, rounds):
        try:
            return await self._run(node.parts[0], rounds)
        finally:
            await self._run(node.parts[1], rounds)

    async def _gather(self, node, label, rounds):
        return await asyncio.gather(*(self._run(part, rounds) for part in node.parts))

    async def _gather_all(self, node, label, rounds):
        ends = await asyncio.gather(*self._tasks(node, rounds), return_exceptions=True)
        return [type(end).__name__ if isinstance(end, BaseException) else end for end in ends]

    async def _first(self, node, label, rounds):
        tasks = self._tasks(node, rounds)
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            if task in pending and node.form == "first":
                task.cancel()
        return [task.result() if task in done else "lost" for task in tasks]

    _first_keep = _first

    async def _as_completed(self, node, label, rounds):
        return [await next_one for next_one in asyncio.as_completed(self._tasks(node, rounds))]

    async def _task_group(self, node, label, rounds):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._run(part, rounds)) for part in node.parts]
        return [task.result() for task in tasks]

    async def _timeout(self, node, label, rounds):
        try:
            async with asyncio.timeout(self._world.length(label, node.seconds)):
                return await self._run(node.parts[0], rounds)
        except TimeoutError:
            return "timed out"

    async def _wait_for(self, node, label, rounds):
        seconds = self._world.length(label, node.seconds)
        try:
            return await asyncio.wait_for(self._run(node.parts[0], rounds), seconds)
        except TimeoutError:
            return "timed out"

    async def _wait_with_timeout(self, node, label, rounds):
        [task] = self._tasks(node, rounds)
        done, _ = await asyncio.wait([task], timeout=self._world.length(label, node.seconds))
        return [bool(done), await task]


def _payloads(family):
    return [
        {
            "label": f"child {each.id}",
            "form": each.form,
            "seconds": each.seconds,
            "key": int(place == 1),
        }
        for place, each in enumerate(family.parts)
    ]
