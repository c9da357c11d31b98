"""The changes to a limit's record. They do no I/O, and each may be made twice."""

from itertools import pairwise

from fedify_netlify.durable.waiting import ON_ITS_WAY_MS
from fedify_netlify.generated.models.limit_record import Holder, LimitRecord, Starts, WakeUp
from fedify_netlify.throttling.limits import Limit, Rate

# All who are called write to the one record, so more at once would only get in each other's way.
_MOST_CALLS = 16
# With these, the record stays one that Blobs can swap without reading it first.
_MOST_UPCOMING = 200
_MOST_STARTS = 64


def initial() -> LimitRecord:
    return LimitRecord(version=1, starts=[], holders=[], calls=[], upcoming=[])


def slack_ms(rate: Rate) -> int:
    """How late a run may start. Each counts for that much longer, so the rate holds even so."""
    return min(max(rate.period_ms // 20, 50), 1000)


def _counted_until(start: int, rate: Rate) -> int:
    return start + rate.period_ms + slack_ms(rate)


class Permits:
    """A record at the moment `now`, as whoever has `token` changes it."""

    def __init__(self, record: LimitRecord, limit: Limit, now: int, token: str) -> None:
        self.record, self.limit, self.now, self.token = record, limit, now, token
        record.starts = [starts for starts in record.starts if starts.until > now]
        record.holders = [holder for holder in record.holders if holder.until > now]
        record.upcoming[:0] = [call.place for call in record.calls if call.until <= now]
        record.calls = [call for call in record.calls if call.until > now]

    @property
    def has_waiters(self) -> bool:
        return self.record.has_waiters is True

    @property
    def has_line(self) -> bool:
        return bool(self.record.calls or self.record.upcoming)

    @property
    def is_full(self) -> bool:
        others = sum(holder.token != self.token for holder in self.record.holders)
        return self.limit.concurrency is not None and others >= self.limit.concurrency

    @property
    def own_calls(self) -> list[str]:
        return [call.place for call in self.record.calls if call.token == self.token]

    def is_called(self, place: str | None) -> bool:
        return any(call.place == place for call in self.record.calls)

    def next_start(self, earliest: int, missed: int | None) -> int:
        """The first moment, from `earliest`, at which the rate allows another run.

        `missed` is a start that this run was too late for, and gives back.
        """
        if self.limit.rate:
            counted = 0
            for starts in reversed(self._starts_without(missed)):
                counted += starts.count
                if counted >= self.limit.rate.starts:
                    return max(earliest, starts.until)
        return earliest

    def count_start(self, at: int, missed: int | None) -> None:
        """Made twice, it may take out another's start, but puts a later one in its place."""
        if not (rate := self.limit.rate):
            return
        starts = self.record.starts = self._starts_without(missed)
        starts.append(Starts(until=_counted_until(at, rate), count=1))
        starts.sort(key=lambda each: each.until)
        if len(starts) > _MOST_STARTS:
            # Counting a start for longer is always safe. This merges where it costs least.
            costs = [
                (later.until - earlier.until) * earlier.count for earlier, later in pairwise(starts)
            ]
            merged = starts.pop(index := costs.index(min(costs)))
            starts[index].count += merged.count

    def _starts_without(self, missed: int | None) -> list[Starts]:
        starts, rate = list(self.record.starts), self.limit.rate
        if (
            rate
            and missed
            and (own := Starts(until=_counted_until(missed, rate), count=1)) in starts
        ):
            starts.remove(own)
        return starts

    def hold(self, until: int) -> None:
        self.let_go()
        if self.limit.concurrency:
            self.record.holders.append(Holder(token=self.token, until=until))

    def let_go(self) -> None:
        self.record.holders = [each for each in self.record.holders if each.token != self.token]

    def forget(self, place: str | None) -> None:
        self.record.calls = [call for call in self.record.calls if call.place != place]
        self.record.upcoming = [other for other in self.record.upcoming if other != place]

    def keep_call(self, place: str, due: int) -> None:
        """For the head of the line, whose own event waits for the rate."""
        self.forget(place)
        self.record.calls.append(WakeUp(place=place, token="", until=due + ON_ITS_WAY_MS))

    def refill(self, places: list[str]) -> None:
        if not self.record.upcoming:
            called = {call.place for call in self.record.calls}
            self.record.upcoming = [each for each in places if each not in called][:_MOST_UPCOMING]

    def wanted_calls(self, by: int) -> int:
        """How many more waiters could start by then. One is always there to wait for the rate."""
        room = _MOST_CALLS
        if self.limit.concurrency:
            room = min(room, self.limit.concurrency - len(self.record.holders))
        if self.limit.rate:
            counted = sum(starts.count for starts in self.record.starts if starts.until > by)
            room = min(room, max(1, self.limit.rate.starts - counted))
        return max(0, room - len(self.record.calls))

    def call_next(self, by: int) -> None:
        record, count = self.record, self.wanted_calls(by)
        until = self.now + ON_ITS_WAY_MS
        record.calls += [
            WakeUp(place=p, token=self.token, until=until) for p in record.upcoming[:count]
        ]
        del record.upcoming[:count]

    def next_expiry(self) -> int:
        """Until then, whoever is running or on the way will move the line on."""
        expiries = [holder.until for holder in self.record.holders]
        return min(expiries + [call.until for call in self.record.calls], default=self.now)
