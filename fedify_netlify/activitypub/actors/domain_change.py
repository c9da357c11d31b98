"""Moves a site's actors to its new domain. Their old ids stay served, and point to the new ones.

A post keeps its id, since other servers hold it and its replies by that.
"""

from dataclasses import dataclass

from fedify_netlify.activitypub.activities import as_list, origin_of_id
from fedify_netlify.activitypub.actors.addresses import Addresses, is_loopback
from fedify_netlify.activitypub.actors.directory import Directory
from fedify_netlify.activitypub.actors.errors import AddressChangedError
from fedify_netlify.activitypub.actors.stored.home import ADDRESS_KEY, Home
from fedify_netlify.activitypub.documents import read_document
from fedify_netlify.core.wire import given
from fedify_netlify.generated.models.actor_records import AddressRecord
from fedify_netlify.generated.models.actor_reports import AccountMove, DomainChangeReport
from fedify_netlify.http.errors import DeliveryError

_MAX_ANSWER_BYTES = 10_000


@dataclass(frozen=True)
class DomainChange:
    directory: Directory
    old: str
    new: str

    @classmethod
    async def to(cls, directory: Directory, domain: str) -> "DomainChange":
        """After a change, it is that change again, which may have been cut short."""
        home = directory.home
        home.refuse_preview()
        new = origin_of_id(domain.strip() if "://" in domain else f"https://{domain.strip()}")
        if new is None or is_loopback(new):
            raise ValueError(f"{domain[:120]!r} is no public address, such as blog.example.")
        if new != home.origin():
            raise AddressChangedError(
                f"The site's address is {home.origin()} here, not {new}. Make that its primary "
                "domain on Netlify, set URL or the YAML's `site.url` to it, and deploy. Then run "
                "this again."
            )
        known = await home.known_address()
        if known == new and not home.urls.former:
            raise AddressChangedError(f"The actors are at {new} already, so nothing has to move.")
        return cls(directory, home.urls.former[-1] if known == new else known, new)

    async def run(self, *, confirmed: bool, old_is_gone: bool) -> DomainChangeReport:
        """Unless it is confirmed, it only checks, and says what would move."""
        home = self.directory.home
        if flaw := await _flaw(home, self.new, self.new):
            raise AddressChangedError(f"{flaw} Deploy the site at its new address first.")
        if not old_is_gone and (flaw := await _flaw(home, self.old, self.new)):
            raise AddressChangedError(
                f"{flaw} Other servers check the move there, so keep it as an alias of the site, "
                "with no redirect of /ap/* and /.well-known/*. If it is lost for good, add "
                "--old-is-gone: only servers that still hold the key then follow."
            )
        actors, moves = await self.directory.all(), []
        for actor in actors:
            # A missing key is noticed before anything is changed.
            await actor._key.pair()
            old = f"@{actor.name}@{Addresses(self.old).host}"
            followers = await actor._followers.count()
            moves.append(AccountMove(old=old, new=actor.handle, followers=followers))
        if confirmed:
            await home.edit(AddressRecord, ADDRESS_KEY, self._changed)
            for actor in actors:
                await actor._public_profile.move_from(self.old)
        return DomainChangeReport(done=confirmed, old=self.old, new=self.new, moves=moves)

    def _changed(self, record: AddressRecord | None) -> AddressRecord:
        earlier = given(record.former, []) if record else []
        former = [origin for origin in earlier if origin not in (self.old, self.new)]
        return AddressRecord(version=1, origin=self.new, former=[*former, self.old])


async def _flaw(home: Home, origin: str, expected: str) -> str | None:
    """At any of its domains, a site's NodeInfo link names the address that it was deployed with."""
    # The query gets it past the CDN, which may hold an earlier deploy's answer.
    url = f"{origin}/.well-known/nodeinfo?at={home.runtime.now_ms()}"
    try:
        final, response = await home.client.fetch("GET", url, {}, max_bytes=_MAX_ANSWER_BYTES)
    except DeliveryError as error:
        return f"{origin} does not answer: {error}"
    if final.origin != origin:
        return f"{origin} redirects to {final.origin}."
    try:
        links = as_list(read_document(response.body).get("links"))
    except ValueError:
        links = []
    if not any(isinstance(k, dict) and origin_of_id(str(k.get("href"))) == expected for k in links):
        return f"{origin} does not serve the actors of {expected}."
    return None
