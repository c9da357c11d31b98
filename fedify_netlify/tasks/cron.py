"""A cron expression in a time zone, and the instants that it names.

cronsim matches times on a wall clock. Where summer time changes, a schedule that names every hour
follows the time that passes. Any other runs a repeated time at its first passing, and the skipped
ones once, when the clock resumes. export/templates/schedule.mts.template has the same rule.
"""

import heapq
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import groupby, islice
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from fedify_netlify.text.hints import quoted, suggestion

_NAMED = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_FORM = "write minute, hour, day, month and weekday, as in `0 9 * * MON`"
# cronsim counts SUN as 0, so SAT-SUN would run backwards.
_UP_TO_SUNDAY = re.compile(r"(?i)(?<=MON|TUE|WED|THU|FRI|SAT)-SUN")
_LONGEST = 500
_ANY_TIME = datetime(2000, 1, 1)
_MINUTE = timedelta(minutes=1)
_DAY_SECONDS = 86_400


def read_zone(name: str) -> ZoneInfo:
    # By the list, so that no name works only on a machine with that file, or that ignores case.
    known = ["UTC"] if name == "UTC" else sorted(available_timezones() - {"localtime", "Factory"})
    if name in known:
        return ZoneInfo(name)
    city = name.replace(" ", "_").lower()
    near = [zone for zone in known if city in (zone.lower(), zone.lower().rpartition("/")[2])]
    hint = f"did you mean {near[0]!r}?" if near else suggestion(name, known)
    advice = hint if hint.startswith("did you") else "write an IANA name, such as Europe/Berlin"
    raise ValueError(f"there is no time zone {quoted(name)}: {advice}")


class Cron:
    """Times are seconds since the epoch. A wrong expression is a ValueError."""

    def __init__(self, expression: str, zone: ZoneInfo) -> None:
        self.expression = " ".join(expression.split())
        self.zone = zone
        self._plain = _UP_TO_SUNDAY.sub("-7", _NAMED.get(self.expression.lower(), self.expression))
        if len(self._plain) > _LONGEST:
            raise ValueError(f"a cron expression takes {_LONGEST} characters at most")
        if self._plain.startswith("@"):
            raise ValueError(f"the named schedules are {', '.join(_NAMED)}")
        if (count := len(self._plain.split())) != 5:
            raise ValueError(f"a cron expression has 5 fields, and this has {count}: {_FORM}")
        try:
            self.fields = CronSim(self._plain, _ANY_TIME)
        except CronSimError as error:
            field = str(error).removeprefix("Bad ")
            raise ValueError(f"{quoted(expression)} has an impossible {field}: {_FORM}") from None
        if next(CronSim(self._plain, _ANY_TIME), None) is None:
            raise ValueError(f"no date matches {quoted(expression)}")

    def __str__(self) -> str:
        return f"{self.expression} {self.zone.key}"

    @property
    def is_hourly(self) -> bool:
        return len(self.fields.hours) == 24

    def slots_after(self, time: float) -> Iterator[int]:
        return (slot for slot, _ in groupby(self._instants(time)) if slot > time)

    def next_runs(self, time: float, count: int) -> list[datetime]:
        slots = islice(self.slots_after(time), count)
        return [datetime.fromtimestamp(slot, self.zone) for slot in slots]

    def offset_at(self, time: float) -> timedelta:
        return datetime.fromtimestamp(time, self.zone).utcoffset() or timedelta()

    def _instants(self, time: float) -> Iterator[int]:
        """In order, from just before `time`."""
        offset = min(self.offset_at(time + days * _DAY_SECONDS) for days in (-1, 0, 1))
        start = datetime.fromtimestamp(time, UTC).replace(tzinfo=None) + offset
        repeats: list[int] = []
        for wall in CronSim(self._plain, start):
            if not self._exists(wall) and self.is_hourly:
                continue
            while not self._exists(wall):
                wall += _MINUTE
            first, second = (self._instant(wall, fold) for fold in (0, 1))
            while repeats and repeats[0] < first:
                yield heapq.heappop(repeats)
            yield first
            if second > first and self.is_hourly:
                heapq.heappush(repeats, second)

    def _exists(self, wall: datetime) -> bool:
        return self._instant(wall, 0) <= self._instant(wall, 1)

    def _instant(self, wall: datetime, fold: int) -> int:
        return int(wall.replace(tzinfo=self.zone, fold=fold).timestamp())
