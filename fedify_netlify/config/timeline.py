"""When a failing message really runs again."""

from datetime import timedelta
from typing import Any

from fedify_netlify.backend_api import settings
from fedify_netlify.backend_api.traits import QueueTraits
from fedify_netlify.generated.models.check_report import RetryTimes


def retry_timeline(queue: QueueTraits[Any]) -> list[RetryTimes]:
    backoff = settings.backoff(queue.config)
    retries = []
    earliest = latest = timedelta(0)
    for number in range(1, settings.max_retries(queue.config) + 1):
        wait, longest = queue.retry_window(backoff.before(number))
        earliest += wait
        latest += longest
        retries.append(
            RetryTimes(
                retry=number,
                wait_seconds=wait.total_seconds(),
                earliest_seconds=earliest.total_seconds(),
                latest_seconds=latest.total_seconds(),
            )
        )
    return retries
