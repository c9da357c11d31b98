from datetime import timedelta

import pytest

from fedify_netlify.core.durations import Backoff, format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("5s", 5),
        (" 5 Seconds ", 5),
        ("250ms", 0.25),
        ("1h30m", 5400),
        ("1H30M", 5400),
        ("2M30S", 150),
        ("1 hour, 30 minutes", 5400),
        ("1.5h", 5400),
        ("2w", 1209600),
        ("PT5S", 5),
        ("P1DT2M", 86520),
        ("0s", 0),
    ],
)
def test_spellings(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)
    assert parse_duration(format_duration(parse_duration(text))) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "5",
        "s",
        "-5s",
        "1h30",
        "1,5s",
        "1:30",
        "5 parsecs",
        "P",
        "PT",
        "P1M",
        "1M",
        "9" * 30 + "d",
    ],
)
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="duration|months"):
        parse_duration(text)


@pytest.mark.fault("H8")
@pytest.mark.parametrize("text", ["1M 2d", "1M2w", "1 M and 3 hours", "1w 1M 2d", "1M 30m"])
def test_a_capital_m_before_a_longer_unit_may_be_months(text):
    with pytest.raises(ValueError, match="minutes or months"):
        parse_duration(text)


def test_backoff_counts_from_one_and_repeats_its_last_wait():
    rule = Backoff.exponential(timedelta(seconds=5), 3, timedelta(minutes=1), retries=1000)
    assert [rule.before(retry).seconds for retry in (1, 2, 3, 4, 900)] == [5, 15, 45, 60, 60]
    assert len(rule.delays) == 4
