"""The parts of delivery that reach outside, which a user or a test may replace."""

from dataclasses import dataclass

from fedify_netlify.activitypub.signatures.signers import Signer
from fedify_netlify.http.addresses import Resolver
from fedify_netlify.http.guarded import Transport


@dataclass(frozen=True)
class DeliveryHost:
    """Replaces how deliveries are signed, resolved or sent. What is left out has its default."""

    signer: Signer | None = None
    resolver: Resolver | None = None
    transport: Transport | None = None
