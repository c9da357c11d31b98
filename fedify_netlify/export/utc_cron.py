"""Netlify's cron knows only UTC. This finds one that fires at every slot of a schedule.

It may also fire in between, as at the other season's hour, and the function then does nothing.
"""

from collections.abc import Collection, Iterator
from datetime import timedelta
from itertools import pairwise, product

from fedify_netlify.tasks.cron import Cron

_DAY_SECONDS = 86_400
_DAY_MINUTES = 1440
# Every season of two years, so that the result is the same on any day until a zone's law changes.
_DAYS_AHEAD = 740


def utc_cron(cron: Cron, now: float) -> str:
    fields = cron.fields
    days = [int(now // _DAY_SECONDS + day) * _DAY_SECONDS for day in range(_DAYS_AHEAD)]
    offsets = {day: _minutes(cron.offset_at(day)) for day in days}
    walls = {hour * 60 + minute for hour, minute in product(fields.hours, fields.minutes)}
    # In minutes from the start of the local date, read as UTC: they can fall outside that day.
    times = {wall - offset for wall, offset in product(walls, set(offsets.values()))}
    for before, after in pairwise(days):
        if offsets[after] > offsets[before] and not cron.is_hourly:
            times.update(_resumptions(cron, walls, before, offsets[before], offsets[after]))
    shifts = {time // _DAY_MINUTES for time in times}
    minutes = _field({time % 60 for time in times}, range(60))
    hours = _field({time // 60 % 24 for time in times}, range(24))
    return f"{minutes} {hours} {_dates(cron, shifts)}"


def _resumptions(cron: Cron, walls: set[int], day: int, old: int, new: int) -> Iterator[int]:
    """For each time that the clock skips on that day, when it resumes."""
    change = next(
        minute
        for minute in range(_DAY_MINUTES + 1)
        if _minutes(cron.offset_at(day + minute * 60)) != old
    )
    for wall in range(change + old, change + new):
        if wall % _DAY_MINUTES in walls:
            yield change - wall // _DAY_MINUTES * _DAY_MINUTES


def _dates(cron: Cron, shifts: set[int]) -> str:
    """At most one of day and weekday is narrowed, since crons differ on how they combine."""
    fields = cron.fields
    months = _field(fields.months, range(1, 13)) if shifts == {0} else "*"
    weekdays = {day if isinstance(day, int) else day[0] for day in fields.weekdays}
    shifted = {(day + shift) % 7 for day, shift in product(weekdays, shifts)}
    if fields.day_and and len(shifted) < 7:
        return f"* {months} {_field(shifted, range(7))}"
    if fields.day_and and shifts == {0} and min(fields.days) > 0:
        return f"{_field(fields.days, range(1, 32))} {months} *"
    return f"* {months} *"


def _field(values: Collection[int], whole: range) -> str:
    ordered = sorted(values)
    if ordered == list(whole):
        return "*"
    steps = {after - before for before, after in pairwise(ordered)}
    if len(ordered) > 4 and len(steps) == 1 and steps != {1}:
        return f"{ordered[0]}-{ordered[-1]}/{steps.pop()}"
    starts = [value for value in ordered if value - 1 not in values]
    ends = [value for value in ordered if value + 1 not in values]
    return ",".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(starts, ends, strict=True))


def _minutes(offset: timedelta) -> int:
    return offset // timedelta(minutes=1)
