"""Limits how much each server may send.

The consumer counts, so that only verified senders are counted and the inbox writes nothing for it.
It notes a pause beside the blocks, which the inbox reads anyway.
"""

from datetime import timedelta

from fedify_netlify.activitypub.activities import actors_of
from fedify_netlify.activitypub.actors.directory import Directory
from fedify_netlify.activitypub.actors.stored.blocks import Blocks
from fedify_netlify.activitypub.actors.stored.fair_share import domain_of
from fedify_netlify.activitypub.actors.stored.home import digest
from fedify_netlify.core import key_prefixes
from fedify_netlify.errors import FedifyNetlifyError
from fedify_netlify.generated.models.actor_records import RatesRecord
from fedify_netlify.generated.models.config import ActorConfig
from fedify_netlify.generated.models.message import InboxMessage
from fedify_netlify.text.logs import get_logger
from fedify_netlify.throttling.limits import Rate, parse_rate

logger = get_logger()

ANY_ACTOR = "*"
"""Whose pauses a shared inbox goes by, if not all the actors behind it can be named."""

MAX_COUNTED = 200
# A server reaches its limit in about this many writes, however high that is.
_SAMPLES = 30


class Rates:
    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._home = directory.home

    async def count(self, message: InboxMessage) -> None:
        if self._directory.is_empty or not self._home.federates:
            return
        rate = self._rate()
        weight = max(1, rate.starts // _SAMPLES)
        # The message's id is ours, so a sender cannot choose to be left out.
        if int(digest(message.id), 16) % weight:
            return
        forwarder = (message.model_extra or {}).get("forwardedBy")
        domain = domain_of(str(forwarder or actors_of(message.activity)[0]))
        try:
            if until := await self._add(domain, weight, rate):
                logger.warning("%r has sent more than `server_rate`, and is paused.", domain)
                await self._pause(domain, until, message.identifier)
        except FedifyNetlifyError as error:
            # The next sample tries again, and this activity must not wait for that.
            logger.warning("An activity of %r was not counted: %s", domain, error)

    async def _add(self, domain: str, weight: int, rate: Rate) -> float | None:
        """The end of the period, if the domain has had its share of it."""
        now, period = self._home.runtime.clock.now(), timedelta(milliseconds=rate.period_ms)

        def change(record: RatesRecord | None) -> RatesRecord:
            if record is None or record.ends <= now:
                record = RatesRecord(version=1, ends=now + period.total_seconds(), counts={})
            count = record.counts.pop(domain, 0) + weight
            busiest = sorted(record.counts.items(), key=lambda item: -item[1])[: MAX_COUNTED - 1]
            record.counts = dict(busiest) | {domain: count}
            return record

        record = await self._home.edit(RatesRecord, key_prefixes.RATES, change, ttl=period)
        return record.ends if record and record.counts[domain] >= rate.starts else None

    async def _pause(self, domain: str, until: float, inbox: str | None) -> None:
        names = {*self._directory.listed}
        if not await self._directory.behind(None):
            names |= {ANY_ACTOR, inbox or ANY_ACTOR}
        for name in sorted(names):
            await Blocks(self._home, name, ()).pause(domain, until)

    def _rate(self) -> Rate:
        profiles = [actor._profile for actor in self._directory.listed.values()] or [ActorConfig()]
        rates = (parse_rate(profile.server_rate) for profile in profiles)
        return max(rates, key=lambda rate: rate.starts / rate.period_ms)
