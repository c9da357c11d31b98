"""A whole site with no operator: jobs and their children, keys, limits, bursts and fan-outs,
and the sweep behind them."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

from fedify_netlify import Federation, FedifyNetlifyError, Job
from fedify_netlify.backends.netlify.sweeping import NetlifyEvents
from fedify_netlify.core.messages import CHUNK
from fedify_netlify.durable.cleaning import remove_expired
from fedify_netlify.durable.notes import NOTE_PREFIX
from fedify_netlify.durable.sweep import RECORD_KEY, Upkeep, next_look
from fedify_netlify.errors import ChildFailedError, JobNotFoundError
from fedify_netlify.federation import decode_task_data
from fedify_netlify.throttling.limits import parse_rate
from tests.simulation.actors import cutting_short
from tests.simulation.bursts import DEBOUNCE, Bursts
from tests.simulation.fanouts import DeliveryPromises, Publisher, Servers
from tests.simulation.history import Key, Message
from tests.simulation.loop import EPOCH, current_process, now
from tests.simulation.schedules import TENANTS
from tests.simulation.services import EVENT_NAME
from tests.simulation.world import World
from tests.support.federation import SITE
from tests.support.internals import tasks_of

_CRON_SECONDS = 300
_PATIENCE_SECONDS = 30 * 3600
_UNTIL_ALL_HAS_EXPIRED = 40 * 86400
# What docs/reference/sweep.md says stays, by the second part of its key.
_STAYS = {"netlify", "ordering", "sweep", "servers", "httpMessageSignaturesSpec"}
_STAYS_ON_BLOBS = {"limits", "circuit", "debounce"}


@dataclass(eq=False)
class Plot:
    """One job, and what has really happened to it."""

    number: int
    what: str
    key: str | None
    id: str | None = None
    """Known once its producer has been told that it is enqueued."""
    sequence: int | None = None
    record: dict = field(default_factory=dict)
    recorded: set = field(default_factory=set)
    runs: int = 0
    was_told: bool = False
    was_cancelled: bool = False
    has_failed: bool = False
    is_open: asyncio.Event = field(default_factory=asyncio.Event)
    tenant: str = "x"
    children: list = field(default_factory=list)
    children_are_limited: bool = False
    has_returned: bool = False

    def __repr__(self):
        return f"job {self.number} ({self.what})"

    @property
    def has_ended(self):
        return "finishedAt" in self.record

    @property
    def is_to_be_cancelled(self):
        return self.what.startswith("be cancelled")

    @property
    def payload(self):
        return {"number": self.number, "tenant": self.tenant}


class SitePromises(DeliveryPromises):
    def __init__(self, world):
        super().__init__(world)
        self.plots, self._starts, self._running = [], defaultdict(list), []
        self.bursts, self._chunks = Bursts(self), {}
        self._messages = defaultdict(lambda: Message(Key("jobs"), "job", 0))

    def require(self, holds, complaint, *about):
        if not holds:
            self._world.fail(complaint.format(*about))

    def sent(self, envelope):
        if envelope["message"]["type"] != "task":
            return super().sent(envelope)
        plot = self._plot_of(envelope["message"])
        plot.sequence = plot.sequence or envelope.get("orderingSequence")
        self._world.note("event", "job", plot, sorted(envelope), "wakeAt" in envelope["message"])
        return self._messages[plot]

    def stored(self, name, before, after):
        self._world.note("store", name[1], name[-1], _briefly(after))
        if name[1] == "job" and after:
            plot = self._plot_of(after["message"])
            # A last attempt that was killed has failed, even if this write retries it.
            lease = plot.record.get("lease", {})
            plot.has_failed |= lease.get("last", False) and lease["expiresAt"] < _now_ms()
            plot.record = after
            (plot.is_open.clear if plot.has_ended else plot.is_open.set)()
            plot.has_failed |= after["state"] == "failed"
            plot.recorded |= {step["name"] for step in after["steps"] if "outcome" not in step}

    def killed_for_good(self, event):
        pass

    def begins(self, plot, is_limited):
        self._world.note("run", "start", plot)
        self._running = [run for run in self._running if not run[2].dead]
        process, schedule = current_process.get(), self._world.schedule
        # A lease may run out under a process that has lost touch with the store.
        others = [run for run in self._running if not run[2].had_trouble_since(now())]
        for other, *_ in others:
            shares_key = plot.key and other.key == plot.key
            self.require(other is not plot and not shares_key, "order: {} overlaps {}", plot, other)
        for later in self.plots:
            if plot.key and later.key == plot.key and later.runs:
                self.require(later.sequence <= plot.sequence, "order: {} follows {}", plot, later)
        line = self._line_of(plot)
        if is_limited and schedule.concurrency:
            count = sum(limited and self._line_of(other) == line for other, limited, _ in others)
            self.require(count < schedule.concurrency, "limit: {} exceeds the concurrency", plot)
        if is_limited and schedule.rate and "skew" not in schedule.disturbances:
            starts, period_ms = parse_rate(schedule.rate)
            recent = sum(now() - time < period_ms / 1000 for time in self._starts[line])
            self.require(recent < starts, "limit: {} exceeds the rate", plot)
            self._starts[line].append(now())
        plot.runs += 1
        self._running.append(run := (plot, is_limited, process))
        return run

    def _line_of(self, plot):
        return plot.tenant if self._world.schedule.limits_by_key else None

    def ends(self, run):
        self._running = [other for other in self._running if other is not run]

    def check_idle(self):
        for plot in (*self.plots, *self._chunks.values()):
            if plot.id or plot.record:
                self._check_end(plot)
            self._check_children(plot)
        self.bursts.check_idle()
        # With its note, even what never reached a consumer is owed.
        for message in self._carries:
            message.reached = True
        super().check_idle()

    def _check_end(self, plot):
        state, require = plot.record.get("state"), self.require
        require(plot.has_ended, "no operator: {} is left {}", plot, state)
        if state == "failed":
            has_cause = "always" in plot.what or self._world.network.faults
            has_cause = has_cause or (
                plot.what == "fail once" and not self._world.schedule.max_retries
            )
            has_cause = has_cause or (plot.what == "call" and plot.children[0].has_failed)
            require(has_cause, "attempts: {} has failed for no cause", plot)
            require(self._messages[plot].dead_letters, "no loss: {} has no dead letter", plot)
            # A hook is called at least once, unless its own process is the one that is killed.
            is_told = plot.was_told or plot.what == "chunk"
            require(is_told or self._world.network.faults > plot.runs, "{} is untold", plot)
        else:
            wanted = "cancelled" if plot.was_cancelled else "done"
            require(
                state == wanted or not plot.id or plot.is_to_be_cancelled,
                "{} is {}",
                plot,
                state,
            )
            # With no retries, a duplicate looks just like a dead letter that is retried.
            is_calm = not (
                self._world.network.faults or "duplicate" in self._world.schedule.disturbances
            )
            require(
                not (is_calm and self._messages[plot].dead_letters), "{} has a dead letter", plot
            )

    def _check_children(self, parent):
        state = parent.record.get("state")
        for child in parent.children:
            if state == "done":
                self.require(
                    child.has_returned or child.has_failed, "children: {} never ran", child
                )
            if state == "cancelled" and child.what == "sleep for hours" and child.has_returned:
                # One that a retry has started again is no longer its parent's concern.
                was_first = child.record["finishedAt"] < parent.record["finishedAt"] + 3_600_000
                self.require(was_first or child.has_failed, "children: {} outlives a cancel", child)

    def check_results(self, parent, results):
        self.require(len(results) == len(parent.children), "children: {} lacks results", parent)
        for child, result in zip(parent.children, results, strict=False):
            if isinstance(result, ChildFailedError):
                # A last attempt that was killed has failed before its record says so.
                has_failed = child.has_failed or child.record.get("lease", {}).get("last")
                self.require(has_failed, "children: {} is said to have failed: {}", child, result)
            else:
                is_its_own = child.has_returned and result == child.number
                self.require(is_its_own, "children: {} gives {}", child, result)

    def _plot_of(self, message):
        if CHUNK in message:
            return self._chunks.setdefault(message["id"], Plot(len(self._chunks), "chunk", None))
        return self.plots[decode_task_data(message["data"])["number"]]


class SiteApplication(Servers):
    def federation_on(self, queue):
        kv = queue.ordering_kv
        federation = Federation(
            queue, kv=kv, jobs_kv=kv, base_url=SITE, circuit_breaker=True, host=self._host
        )
        tasks = {}
        tasks[False] = federation.task("free")(partial(self._task, tasks, False))
        tasks[True] = federation.task("limited")(partial(self._task, tasks, True))
        federation.task("debounced")(self._world.promises.bursts.task)
        tasks_of(federation).debounced = {"debounced": DEBOUNCE}
        federation.on_task_failure(self._hook)
        return federation

    async def _hook(self, ctx, failure):
        self._world.promises.plots[failure.payload["number"]].was_told = True

    async def _task(self, tasks, is_limited, ctx, payload):
        promises = self._world.promises
        run = promises.begins(plot := promises.plots[payload["number"]], is_limited)
        try:
            await self._play(ctx, plot, tasks[plot.children_are_limited])
        finally:
            promises.ends(run)
        plot.has_returned = True
        return plot.number

    async def _play(self, ctx, plot, child_task):
        await ctx.step("first", _work, plot.number, "first")
        is_first = plot.runs == 1
        if plot.what == "always fail" or (plot.what == "fail once" and is_first):
            raise RuntimeError("failed")
        if plot.what == "always crash" or (plot.what == "crash once" and is_first):
            self._world.network.note_fault("crash")
            current_process.get().kill()
            raise asyncio.CancelledError
        if plot.what == "sleep":
            await ctx.sleep("7m")
        elif plot.what == "sleep for hours":
            await ctx.sleep("8h")
        elif plot.children:
            payloads = [child.payload for child in plot.children]
            if plot.what == "call":
                results = [await ctx.call("child", child_task, payloads[0])]
            else:
                results = await ctx.map("children", child_task, payloads, return_exceptions=True)
            self._world.promises.check_results(plot, results)
        elif plot.what == "wait for an event or a timeout":
            await ctx.wait_for("go", timeout="20m")
        elif plot.what in ("wait for an event", "be cancelled"):
            await ctx.wait_for("go")
        await ctx.step("second", _work, plot.number, "second")


async def _work(number, name):
    promises = current_process.get().world.promises
    plot = promises.plots[number]
    promises.require(name not in plot.recorded, "history: {} repeats its step {}", plot, name)
    await asyncio.sleep(0.1)


class SiteWorld(World):
    def _cast(self):
        return SitePromises(self), SiteApplication(self)

    def new_process(self, role):
        process = super().new_process(role)
        process.world = self
        return process

    def upkeep(self, queue):
        async def tell(findings):
            self.note("alert", "told", findings)

        clean = partial(remove_expired, [queue.ordering_kv], lambda key: True)
        return Upkeep(NetlifyEvents(queue.client.runtime, lambda envelope: True), clean, tell)

    async def _direct(self):
        publisher, cron = Publisher(self), self.spawn(self._cron())
        sends = self.schedule.sends
        await asyncio.gather(
            *(self._enqueue(s) if s.behaviours else publisher.send(s) for s in sends)
        )
        await self._come_to_rest()
        self.promises.check_idle()
        cron.cancel()
        self.network.calm_down()
        await asyncio.sleep(_UNTIL_ALL_HAS_EXPIRED)
        self._last_progress = now()
        self._fire()
        self.spawn(self._cron())
        await self._come_to_rest()
        self._check_what_is_left()
        return self._end.done() or self._end.set_result(None)

    async def _come_to_rest(self):
        while True:
            await asyncio.sleep(_CRON_SECONDS + 7)
            is_busy = any(process.tasks for process in self._processes)
            is_owed = any(key[1] in ("owed", "parked", "throttled") for key in self.entries.texts)
            if not (self.platform.events or is_owed or is_busy):
                return
            if now() - self._last_progress > _PATIENCE_SECONDS:
                self.fail("no operator: the site never came to rest")
                await asyncio.Future()

    async def _cron(self):
        while True:
            await asyncio.sleep(_CRON_SECONDS - now() % _CRON_SECONDS + 0.01)
            self._fire()

    def _fire(self):
        """As the scheduled function does, whose own requests are not simulated."""
        last = ((self.entries.value(RECORD_KEY) or {}).get("queues") or {}).get(EVENT_NAME, {})
        names = [key[-1] for key in self.entries.keys(NOTE_PREFIX)]
        times = [last.get("cleanAt", 0), *(next_look(n, last.get("looks", {})) for n in names)]
        if min(times) <= _now_ms():
            mark = current_process.set(self.new_process("cron"))
            self.platform.accept(f"cron-{now()}", {"sweep": True})
            current_process.reset(mark)

    async def _enqueue(self, send):
        await asyncio.sleep(send.at)
        plots, returned = self.promises.plots, []
        own = [Plot(len(plots) + n, what, send.key) for n, what in enumerate(send.behaviours)]
        plots += own
        for plot in own:
            plot.tenant, plot.children_are_limited = send.tenant, send.children_are_limited
            for place, what in enumerate(send.children):
                plots.append(child := Plot(len(plots), what, None, tenant=TENANTS[place % 5 == 1]))
                plot.children.append(child)
        process, is_edit = self.new_process("producer"), "edit" in send.behaviours
        federation = self.application.federation_on(queue := self.connect(process))

        async def call():
            task = federation.task("sender")(lambda ctx, payload: None)
            task.name = "limited" if send.is_limited else "free"
            payloads, delay = [plot.payload for plot in own], f"{send.delay}s"
            if is_edit:
                enqueueing = self.promises.bursts.edit(federation, own, send.delay)
            else:
                enqueueing = task.enqueue_many(payloads, ordering_key=send.key, delay=delay)
            try:
                await cutting_short(self, send, enqueueing, returned)
            finally:
                await federation.aclose()
                await queue.aclose()

        await self.act(process, call())
        for plot, job in zip(own, returned[0] if returned and not is_edit else (), strict=False):
            plot.id = job.id
        await asyncio.gather(*map(self._visit, own))

    async def _visit(self, plot):
        """Whoever the job waits for. One that was never enqueued may turn up all the same."""
        if not (plot.what.startswith("wait") or plot.is_to_be_cancelled):
            return
        await asyncio.sleep(self.random.choice((0, 0.3, 5, 100, 1190, 2000)))
        for _ in range(0 if plot.id else 24):
            await asyncio.sleep(0 if plot.record else 1800)
        if job_id := plot.id or plot.record.get("id"):
            await self._ask(plot, job_id)

    async def _ask(self, plot, job_id):
        if plot.is_to_be_cancelled:
            is_taken = plot.was_cancelled = await self._insist(plot, job_id, Job.cancel)
        else:
            is_taken = await self._insist(plot, job_id, lambda job: job.send("go"))
        if not is_taken and plot.record.get("state") != "done":
            self.spawn(self._ask_if_retried(plot, job_id))

    async def _ask_if_retried(self, plot, job_id):
        """It was told that the job has failed. A second delivery may yet retry that job."""
        await asyncio.sleep(60)
        await plot.is_open.wait()
        await self._ask(plot, job_id)

    async def _insist(self, plot, job_id, action):
        """As a web request that is repeated until it is answered."""
        while True:
            process = self.new_process("visitor")

            async def ask(process=process):
                return await action(
                    self.application.federation_on(self.connect(process)).job(job_id)
                )

            await asyncio.wait([task := process.start(ask())])
            error = None if task.cancelled() else task.exception()
            if isinstance(error, JobNotFoundError):
                return self.fail(f"no loss: {plot} cannot be found")
            if not task.cancelled() and not isinstance(error, FedifyNetlifyError):
                self.note("run", "visited", plot)
                return task.result()
            await asyncio.sleep(5)

    def _check_what_is_left(self):
        stays = _STAYS | (_STAYS_ON_BLOBS if self.schedule.store == "blobs" else set())
        left = [key for key in self.entries.texts if self.entries.text(key) and key[1] not in stays]
        self.promises.require(not left, "nothing left behind: {} stay", left)


def _now_ms():
    return (EPOCH + now()) * 1000


def _briefly(value):
    if not isinstance(value, dict):
        return value
    long = ("message", "runs", "steps", "fingerprints", "eventData", "envelope", "events", "id")
    return {name: member for name, member in value.items() if name not in long}
