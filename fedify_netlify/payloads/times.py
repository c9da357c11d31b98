"""Dates and Temporal values, to and from their ISO text."""

import re
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from fedify_netlify.payloads.values import Instant, JsValue

TEMPORAL_KINDS = frozenset(
    {"Duration", "Instant", "PlainDate", "PlainTime", "PlainDateTime"}
    | {"PlainMonthDay", "PlainYearMonth", "ZonedDateTime"}
)

_DURATION = re.compile(
    r"([+-])?P(?=.)(?:(\d+)W)?(?:(\d+)D)?(?:T(?=.)(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)(?:\.(\d+))?S)?)?",
    re.ASCII,
)
_NANOSECONDS = re.compile(r"\.[0-9]{6}([0-9]{1,3})")
_ZONED = re.compile(r"([^\[]+)\[([\w/+:-]+)\]", re.ASCII)


def read_time(kind: str, text: str) -> object:
    """What Python cannot hold, such as the year 275760 or another calendar, stays a JsValue."""
    try:
        value = _read(kind, text)
    except (ValueError, OverflowError):
        value = None
    return JsValue(kind, text) if value is None else value


def write_time(value: date | time | timedelta) -> JsValue:
    if isinstance(value, timedelta):
        return JsValue("Duration", _duration_text(value))
    if isinstance(value, time):
        if value.tzinfo is not None:
            raise ValueError("JavaScript has no time of day with a zone. Use a datetime.")
        return JsValue("PlainTime", _trimmed(value.isoformat("microseconds")))
    if not isinstance(value, datetime):
        return JsValue("PlainDate", value.isoformat())
    if value.utcoffset() is None:
        return JsValue("PlainDateTime", _trimmed(value.isoformat(timespec="microseconds")))
    try:
        utc = value.astimezone(UTC)
    except OverflowError:
        raise ValueError(f"In UTC, {value} is outside the years 1 to 9999.") from None
    if isinstance(value, Instant):
        return JsValue("Instant", f"{_trimmed(f'{_clock_text(utc)}{value.nanosecond:03}')}Z")
    if isinstance(value.tzinfo, ZoneInfo) and value.tzinfo.key:
        # By way of UTC, since Temporal refuses a time that the zone skipped.
        local = utc.astimezone(value.tzinfo)
        offset = local.isoformat(timespec="seconds")[19:]
        text = f"{_trimmed(_clock_text(local))}{offset}[{value.tzinfo.key}]"
        return JsValue("ZonedDateTime", text)
    # JavaScript ignores digits past the milliseconds, and Python gets them back.
    return JsValue("Date", f"{_clock_text(utc).removesuffix('000')}Z")


def _read(kind: str, text: str) -> object:
    if kind == "Duration":
        return _read_duration(text)
    if kind == "PlainDate":
        return date.fromisoformat(text)
    if kind == "PlainTime":
        return time.fromisoformat(text).replace(tzinfo=None)
    if kind == "PlainDateTime":
        return datetime.fromisoformat(text).replace(tzinfo=None)
    if kind == "Date":
        return _read_aware(text).astimezone(UTC)
    if kind == "Instant":
        utc = _read_aware(text).astimezone(UTC)
        instant = Instant.combine(utc.date(), utc.timetz())
        if finer := _NANOSECONDS.search(text):
            instant.nanosecond = int(finer[1].ljust(3, "0"))
        return instant
    if kind == "ZonedDateTime" and (zoned := _ZONED.fullmatch(text)):
        fixed = _read_aware(zoned[1])
        utc = fixed.astimezone(UTC)
        try:
            return utc.astimezone(ZoneInfo(zoned[2]))
        except (KeyError, ValueError, OSError, ImportError):
            # This machine lacks the zone. The instant and its offset are still right.
            return fixed
    return None


def _read_aware(text: str) -> datetime:
    value = datetime.fromisoformat(text)
    if value.tzinfo is None:
        raise ValueError("no offset")
    return value


def _read_duration(text: str) -> timedelta | None:
    if not (match := _DURATION.fullmatch(text)):
        return None
    weeks, days, hours, minutes, seconds = (int(n or 0) for n in match.groups()[1:6])
    microseconds = int((match[7] or "")[:6].ljust(6, "0"))
    duration = timedelta(days, seconds, microseconds, 0, minutes, hours, weeks)
    return -duration if match[1] == "-" else duration


def _duration_text(duration: timedelta) -> str:
    size = abs(duration)
    minutes, seconds = divmod(size.seconds, 60)
    hours, minutes = divmod(minutes, 60)
    parts = {"H": str(hours), "M": str(minutes), "S": _trimmed(f"{seconds}.{size.microseconds:06}")}
    clock = "".join(count + unit for unit, count in parts.items() if count != "0")
    text = (f"{size.days}D" if size.days else "") + (f"T{clock}" if clock else "")
    return f"{'-' if duration < timedelta(0) else ''}P{text or 'T0S'}"


def _clock_text(value: datetime) -> str:
    return value.replace(tzinfo=None).isoformat(timespec="microseconds")


def _trimmed(text: str) -> str:
    """Without the zeros that end its fraction."""
    return text.rstrip("0").removesuffix(".")
