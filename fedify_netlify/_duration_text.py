"""Reads durations as people write them. It is below `errors`, which needs it too.

Everything else imports these names from `core.durations`.
"""

import re
from datetime import timedelta

Duration = timedelta | str

_UNIT_NAMES = {
    0.001: "ms msec msecs millisecond milliseconds",
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
    604800: "w week weeks",
}
_UNIT_SECONDS = {name: size for size, names in _UNIT_NAMES.items() for name in names.split()}
_NUMBER = r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_PART = re.compile(rf"{_NUMBER}\s*([a-z]+)(?:,?\s*(?:and\s+)?(?=[0-9.])|$)")
_ISO = re.compile(
    rf"p(?=.)(?:{_NUMBER}w)?(?:{_NUMBER}d)?(?:t(?=.)(?:{_NUMBER}h)?(?:{_NUMBER}m)?(?:{_NUMBER}s)?)?"
)


def parse_duration(text: str) -> timedelta:
    """Reads `5s`, `5 seconds`, `1h30m` or `PT5S`. Raises ValueError."""
    lowered = text.strip().lower()
    if iso := _ISO.fullmatch(lowered):
        parts = [(n, unit) for n, unit in zip(iso.groups(), "wdhms", strict=True) if n]
    else:
        parts = [] if _PART.sub("", lowered) else _PART.findall(lowered)
    if re.fullmatch(_NUMBER, lowered):
        raise ValueError(f"the duration {text} needs a unit, as in {text}s or {text}m")
    if not parts or any(unit not in _UNIT_SECONDS for _, unit in parts):
        raise ValueError(f"{text!r} is not a duration: write it like 5s, 2 minutes, 1h30m or PT5S")
    if not iso and _may_mean_months(text, [unit for _, unit in parts]):
        raise ValueError(f"{text!r} could mean minutes or months: write {lowered}, or use days")
    try:
        return timedelta(seconds=sum(float(n) * _UNIT_SECONDS[unit] for n, unit in parts))
    except OverflowError:
        raise ValueError(f"the duration {text!r} is too long") from None


def _may_mean_months(text: str, units: list[str]) -> bool:
    """A capital M is minutes only where the units around it say so, as in `1H30M`."""
    return any(
        written == "M" and (len(units) == 1 or any(_UNIT_SECONDS[u] >= 60 for u in units[at + 1 :]))
        for at, written in enumerate(re.findall(r"[0-9]\s*([A-Za-z]+)", text))
    )


def as_timedelta(value: Duration, name: str) -> timedelta:
    """Checks an argument. A bare number is refused, since its unit would be a guess."""
    if isinstance(value, str):
        return parse_duration(value)
    if not isinstance(value, timedelta):
        raise TypeError(
            f"{name} must be a timedelta or text like '5s', not {type(value).__name__}."
        )
    return value
