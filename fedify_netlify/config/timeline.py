"""When a failing message really runs again."""

from dataclasses import dataclass
from datetime import timedelta
from math import ceil

from fedify_netlify.core import settings
from fedify_netlify.core.settings import QueueConfig
from fedify_netlify.netlify import limits

# How often Netlify's scheduler runs in production, unless the site has changed that.
SCHEDULER_INTERVAL = timedelta(seconds=60)
# A retry this far ahead rests in another state first, which can cost a second run.
DELAYED_FROM = timedelta(seconds=15)


@dataclass(frozen=True)
class Retry:
    """`earliest` and `latest` count from the first failure, without the handler's own time."""

    number: int
    wait: timedelta
    earliest: timedelta
    latest: timedelta


def retry_timeline(queue: QueueConfig) -> list[Retry]:
    backoff = settings.backoff(queue)
    retries = []
    earliest = latest = timedelta(0)
    for number in range(1, settings.max_retries(queue) + 1):
        wait = min(backoff.before(number), limits.MAX_BACKOFF)
        if queue.type == "cloudflare":
            wait = timedelta(seconds=ceil(wait.total_seconds()))
        else:
            latest += SCHEDULER_INTERVAL * (1 if wait < DELAYED_FROM else 2)
        earliest += wait
        latest += wait
        retries.append(Retry(number, wait, earliest, latest))
    return retries
