"""An event loop that never waits, and processes that can be killed on it."""

import asyncio
import math
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from heapq import heappop, heappush
from itertools import count

from fedify_netlify.durable.lease import RENEWAL_SECONDS

EPOCH = 1_800_000_000

current_process = ContextVar("current_process", default=None)
_on_another_thread = ContextVar("on_another_thread", default=False)


class _Call:
    """asyncio's own handles took a fifth of the time."""

    __slots__ = ("arguments", "callback", "context")

    def __init__(self, callback, arguments, context):
        self.callback, self.arguments, self.context = callback, arguments, context

    def cancel(self):
        self.callback = None


class VirtualLoop(asyncio.BaseEventLoop):
    """Jumps to the next timer whenever nothing is ready."""

    def __init__(self):
        super().__init__()
        self.now = 0.0
        self.blocked_until = -1.0
        """Until then, some process is blocked."""
        self._timers, self._order = [], count()

    def time(self):
        return self.now

    def get_debug(self):
        return False

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        task = asyncio.Task(coroutine, loop=self, **options)
        if process := current_process.get():
            process.adopt(task)
        return task

    def call_soon(self, callback, *arguments, context=None):
        call = _Call(callback, arguments, copy_context() if context is None else context)
        self._ready.append(call)
        return call

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self.now + delay, callback, *arguments, context=context)

    def call_at(self, when, callback, *arguments, context=None):
        call = _Call(callback, arguments, copy_context() if context is None else context)
        heappush(self._timers, (when, next(self._order), call))
        return call

    def pause(self, seconds):
        """`asyncio.sleep`, with less work."""
        future = asyncio.Future(loop=self)
        heappush(self._timers, (self.now + seconds, next(self._order), future))
        return future

    def _run_once(self):
        ready, timers = self._ready, self._timers
        while ready or not self._stopping:
            if ready:
                call = ready.popleft()
            else:
                assert timers, "deadlock: every task waits, and no timer is set"
                when, _, call = heappop(timers)
                if type(call) is not _Call:
                    if not call.done():
                        self.now = when
                        call.set_result(None)
                    continue
                if call.callback and when > self.now:
                    self.now = when
            if call.callback and not (self.now < self.blocked_until and self._holds_back(call)):
                call.context.run(call.callback, *call.arguments)

    def _holds_back(self, call):
        process = call.context.get(current_process)
        if not (process and process.is_blocked) or call.context.get(_on_another_thread):
            return False
        heappush(self._timers, (process.blocked_until, next(self._order), call))
        return True

    def _write_to_self(self):
        pass


def run_virtually(main):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(main)


def now():
    return asyncio.get_running_loop().now


class LoopClock:
    def __init__(self, skew=0.0):
        self._skew = skew

    def now(self):
        return EPOCH + asyncio.get_running_loop().now + self._skew

    async def sleep(self, seconds):
        await asyncio.sleep(seconds)


class Process:
    """Owns every task that is started from within it."""

    def __init__(self, name, role, skew=0.0):
        self.name = name
        self.role = role
        self.clock = LoopClock(skew)
        self._tasks = []
        self.blocked_until = -math.inf
        self.dead = False
        self.troubled_until = -math.inf

    def start(self, work):
        context = copy_context()
        context.run(current_process.set, self)
        return context.run(asyncio.ensure_future, work)

    def adopt(self, task):
        self._tasks.append(task)
        if self.dead:
            task.cancel()

    @property
    def tasks(self):
        if self._tasks:
            self._tasks = [task for task in self._tasks if not task.done()]
        return self._tasks

    def kill(self):
        self.dead = True
        for task in self.tasks:
            task.cancel()

    def block(self, seconds):
        """As `time.sleep` on its event loop does: none of its tasks and timers runs meanwhile."""
        loop = asyncio.get_running_loop()
        self.blocked_until = loop.now + seconds
        loop.blocked_until = max(loop.blocked_until, self.blocked_until)

    @property
    def is_blocked(self):
        return now() < self.blocked_until and not self.dead

    def was_held_up_since(self, time):
        return self.had_trouble_since(time) or self.blocked_until >= time

    def had_trouble_since(self, time):
        # A 429 pauses all of a process's calls for up to 65 s.
        return self.troubled_until > time - 65


@contextmanager
def beside_the_loop(renew, after, disconnect):
    """Stands in for the thread that keeps a claim, which would go by real time."""
    process, is_over = current_process.get(), False

    async def keep():
        while not is_over:
            if process.is_blocked:
                await renew()
            await asyncio.sleep(RENEWAL_SECONDS)

    context = copy_context()
    context.run(_on_another_thread.set, True)
    loop = asyncio.get_running_loop()
    timer = loop.call_later(
        after + RENEWAL_SECONDS, lambda: process.dead or process.start(keep()), context=context
    )
    try:
        yield
    finally:
        is_over = True
        timer.cancel()
