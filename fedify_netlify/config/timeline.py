"""When a failing message really runs again."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from fedify_netlify.core import settings
from fedify_netlify.core.rules import QueueRules


@dataclass(frozen=True)
class Retry:
    """`earliest` and `latest` count from the first failure, without the handler's own time."""

    number: int
    wait: timedelta
    earliest: timedelta
    latest: timedelta


def retry_timeline(queue: QueueRules[Any]) -> list[Retry]:
    backoff = settings.backoff(queue.config)
    retries = []
    earliest = latest = timedelta(0)
    for number in range(1, settings.max_retries(queue.config) + 1):
        wait, longest = queue.retry_window(backoff.before(number))
        earliest += wait
        latest += longest
        retries.append(Retry(number, wait, earliest, latest))
    return retries
