"""Durations as people write them, and retry schedules."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from fedify_netlify._duration_text import Duration as Duration
from fedify_netlify._duration_text import as_timedelta as as_timedelta
from fedify_netlify._duration_text import parse_duration as parse_duration


def instant_text(instant: datetime) -> str:
    """An instant in UTC, as JavaScript writes it."""
    return instant.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def time_text(time: datetime) -> str:
    """A time for people: to the second, in its own zone."""
    return time.isoformat(timespec="seconds").replace("+00:00", "Z")


def slot_text(time: datetime) -> str:
    """A schedule's time, with its weekday, since a cron expression may go by that."""
    return f"{time:%a} {time_text(time)}"


def milliseconds(duration: timedelta) -> int:
    return duration // timedelta(milliseconds=1)


def time_until(instant: datetime, now_ms: int, name: str) -> timedelta:
    """Checks an argument. It is zero for a time that has passed."""
    if not isinstance(instant, datetime):
        raise TypeError(f"{name} must be a datetime, not {type(instant).__name__}.")
    if instant.utcoffset() is None:
        raise ValueError(f"{name} needs a time zone, as in datetime.now(UTC).")
    return max(instant - datetime.fromtimestamp(now_ms / 1000, UTC), timedelta(0))


def format_duration(duration: timedelta) -> str:
    """The form that `parse_duration` reads, such as `1h30m`."""
    left = abs(milliseconds(duration))
    text = ""
    for unit, size in (("d", 86400000), ("h", 3600000), ("m", 60000), ("s", 1000), ("ms", 1)):
        count, left = divmod(left, size)
        text += f"{count}{unit}" if count else ""
    return ("-" if duration < timedelta(0) else "") + (text or "0s")


def roughly(span: timedelta) -> str:
    """In its two largest units."""
    seconds = max(0, int(span.total_seconds()))
    step = 3600 if seconds >= 86400 else 60 if seconds >= 3600 else 1
    return format_duration(timedelta(seconds=seconds - seconds % step))


@dataclass(frozen=True)
class Backoff:
    """The waits between attempts. The last one repeats."""

    delays: Sequence[timedelta]

    @classmethod
    def exponential(
        cls, initial: timedelta, factor: float, max_delay: timedelta, retries: int
    ) -> "Backoff":
        delays = [min(initial, max_delay)]
        while len(delays) < retries:
            seconds = min(delays[-1].total_seconds() * factor, max_delay.total_seconds())
            if timedelta(seconds=seconds) == delays[-1]:
                break
            delays.append(timedelta(seconds=seconds))
        return cls(tuple(delays))

    def before(self, retry: int) -> timedelta:
        """The wait before a retry. The first retry is number 1."""
        return self.delays[min(max(retry, 1), len(self.delays)) - 1]
