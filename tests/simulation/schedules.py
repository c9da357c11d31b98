"""What one run does. Everything else about it follows from its seed."""

import random
from dataclasses import dataclass, replace

# These are no failures, so promise 3 holds in spite of them.
HARMLESS = ("reorder", "duplicate", "skew")
FAILURES = (
    "lost response",
    "lost hand-over",
    "lost event",
    "429",
    "503",
    "508",
    "stall",
    "kill",
    "lost verdict",
    "late call",
)
# What a message's handler does.
BEHAVIOURS = (
    *["succeed"] * 6,
    "be slow",
    "fail once",
    "ask for a retry once",
    "always fail",
    "refuse",
    "hang",
    "overrun",
    "block the loop",
    "crash once",
    "always crash",
    "be malformed",
)
# What a job of a whole site does.
PLOTS = (
    *["take two steps"] * 3,
    "sleep",
    "wait for an event",
    "wait for an event or a timeout",
    "be cancelled",
    "fail once",
    "always fail",
    "crash once",
    "always crash",
)
CHILD_PLOTS = (*["take two steps"] * 8, "sleep", "fail once", "always fail", "crash once")
TENANTS = ("x", "y")
PRODUCERS = ("python 1", "python 2", "typescript")
KEYS = ("a", "b", "c")


@dataclass(frozen=True)
class Send:
    producer: str
    key: str | None
    behaviours: tuple[str, ...]
    at: float = 0
    delay: float = 0
    cut_short: tuple[str, float] | None = None
    """Whether a Python producer is cancelled or killed, and how far into the call."""
    deduplication_key: str | None = None
    is_limited: bool = False
    tenant: str = "x"
    """The key of its limits, or of its burst."""
    children: tuple[str, ...] = ()
    children_are_limited: bool = False


@dataclass(frozen=True)
class Skip:
    """An operator who does not check first whether the message can still run."""

    operator: str
    key: str
    sequence: int
    at: float


@dataclass(frozen=True)
class Schedule:
    sends: tuple[Send, ...]
    seed: int = 0
    consumer: str = "remote"
    store: str = "database"
    workers: int = 2
    max_retries: int = 2
    disturbances: tuple[str, ...] = ()
    fault_rate: float = 0.05
    skips: tuple[Skip, ...] = ()
    offline: tuple[float, float] | None = None
    """When the workers go offline, and for how long."""
    kill_at_step: int | None = None
    gap_timeout: float | None = None
    servers: tuple[tuple[int | None, ...], ...] = ()
    """With any, each send is a fan-out. These are their first answers, and None is silence."""
    circuit_breaker: bool = False
    is_swept: bool = False
    """A whole site, as the shortest YAML makes it. Each send is then of jobs, or else a fan-out."""
    rate: str | None = None
    concurrency: int | None = None
    limits_by_key: bool = False


_TIMES = (0, 0, 0, 0.05, 0.1, 0.2, 0.4, 1, 5, 25, 61, 300)
_SHARE_OF_SITES = 0.5
_SHARE_OF_FANOUTS = 0.1
_SHARE_OF_FAMILIES, _SHARE_OF_BURSTS = 0.25, 0.2
_EDIT_TIMES = (0, 0, 0.03, 1, 20, 29.9, 45, 59.9, 60, 60.1, 80, 100, 120, 300)
# A server that fails is asked again at once, with the other signature scheme.
_ANSWERS = (
    *[()] * 3,
    (502, 502),
    (202, *[502] * 4),
    (502,) * 12,
    (500,) * 4,
    (429,),
    (None,),
    (202, None),
)
_KEYS = (KEYS[0], KEYS[0], *KEYS)


def schedule_of(seed):
    chance = random.Random(seed)
    pick = chance.choice

    def some(items):
        return tuple(item for item in items if chance.random() < 0.4)

    def send():
        return Send(
            pick(PRODUCERS),
            pick(_KEYS),
            tuple(chance.choices(BEHAVIOURS, k=pick((1, 1, 2, 2, 3, 4)))),
            pick(_TIMES),
            pick((*[0] * 12, 30, 30, 1500)),
            (pick(("cancel", "kill")), chance.random() * 0.06) if chance.random() < 0.15 else None,
            pick("xxy") if chance.random() < 0.15 else None,
        )

    def skip():
        return Skip(pick(("python", "typescript")), pick(_KEYS), chance.randint(1, 5), pick(_TIMES))

    sends = [send() for _ in range(chance.randint(2, 4))]
    if chance.random() < 0.15:
        # A backlog that is long enough to be joined, and run, by the short ways.
        sends[0] = Send("python 1", KEYS[0], ("succeed",) * 3, delay=30)
        for at in (0.5, pick((1, 5, 60, 60.1, 60.2))):
            sends.append(Send(pick(PRODUCERS), KEYS[0], ("succeed", "succeed"), at))
    schedule = Schedule(
        sends=tuple(sends),
        seed=seed,
        consumer=pick(("remote", "remote", "python")),
        store=pick((*["database"] * 9, "blobs")),
        workers=chance.randint(1, 3),
        max_retries=pick((2, 1, 0, 3)),
        disturbances=some(HARMLESS) + pick(((), some(FAILURES), FAILURES)),
        fault_rate=pick((0.01, 0.05, 0.2)),
        skips=tuple(skip() for _ in range(pick((0, 0, 0, 1, 2, 3)))),
        offline=(pick(_TIMES), pick((1, 1, 90, 90, 4000))) if chance.random() < 0.25 else None,
        gap_timeout=pick((None, None, 300, 300, 3600)),
    )
    if chance.random() < _SHARE_OF_SITES:

        def of_jobs(send):
            plots = tuple(chance.choices(PLOTS, k=pick((1, 1, 2))))
            key = pick((KEYS[0], KEYS[0], KEYS[1], None))
            return Send(
                "python 1",
                key,
                plots,
                send.at,
                send.delay,
                send.cut_short,
                None,
                pick((False, True)),
                pick(TENANTS),
            )

        def family(send):
            what = pick(("call", "map", "map", "be cancelled with its children"))
            plots = ("take two steps", "sleep for hours") if "cancel" in what else CHILD_PLOTS
            count = 1 if what == "call" else pick((2, 2, 3, 4, chance.randint(5, 12), 8, 12))
            children = tuple(chance.choices(plots, k=count))
            limited = pick((False, True))
            return replace(
                send, behaviours=(what,), children=children, children_are_limited=limited
            )

        def edit():
            cut_short, delay = send().cut_short, pick((*[0] * 9, 30))
            tenant, at = pick((TENANTS[0], *TENANTS)), pick(_EDIT_TIMES)
            return Send("python 1", None, ("edit",), at, delay, cut_short, tenant=tenant)

        posts = [Send("python 2", "post", (), pick(_TIMES)) for _ in range(pick((0, 0, 1, 2)))]
        sends, kind = [*map(of_jobs, sends[: 4 - len(posts)]), *posts], chance.random()
        # These take the place of other work, so that a schedule takes about as long.
        if kind < _SHARE_OF_FAMILIES:
            first = family(sends[0])
            sends = [first, *sends[1 : 1 + (len(first.children) < 5)]]
        elif kind < _SHARE_OF_FAMILIES + _SHARE_OF_BURSTS:
            sends = [sends[0], *(edit() for _ in range(chance.randint(2, 6)))]
        return replace(
            schedule,
            sends=tuple(sends),
            skips=(),
            gap_timeout=pick((3600, 3600, 300)),
            servers=tuple(pick(_ANSWERS) for _ in range(2)),
            circuit_breaker=True,
            is_swept=True,
            rate=pick((None, "1/s", "1/30s", "2/10m")),
            concurrency=pick((None, 1, 2)),
            limits_by_key=pick((False, False, True)),
        )
    if chance.random() >= _SHARE_OF_FANOUTS:
        return schedule
    return replace(
        schedule,
        sends=tuple(Send("python 1", "post", (), s.at, cut_short=s.cut_short) for s in sends[:3]),
        skips=(),
        gap_timeout=schedule.gap_timeout or 300,
        servers=tuple(pick(_ANSWERS) for _ in range(chance.randint(2, 3))),
        circuit_breaker=pick((False, True)),
    )


def simpler(schedule):
    """Each schedule that has one thing less."""
    for name in ("sends", "skips", "disturbances"):
        items = getattr(schedule, name)
        for index in range(len(items)):
            yield replace(schedule, **{name: items[:index] + items[index + 1 :]})
    for index, send in enumerate(schedule.sends):
        if len(send.children) > 1:
            fewer = replace(send, children=send.children[:-1])
            sends = (*schedule.sends[:index], fewer, *schedule.sends[index + 1 :])
            yield replace(schedule, sends=sends)
    if schedule.offline:
        yield replace(schedule, offline=None)
