"""Stand-ins for a mail service and a card processor. They only write to the store."""

import uuid

from pydantic import BaseModel

from fedify_netlify import load

store = load().stores["main"]


class Mail(BaseModel):
    campaign: str
    to: str
    text: str


class Charge(BaseModel):
    id: str
    cents: int


async def send_mail(mail: Mail) -> None:
    await store.set(("mails", mail.campaign, mail.to), mail.text, ttl="30d")


async def charge_card(cents: int, idempotency_key: str) -> Charge:
    """As a real processor does, it answers a key that it has seen with the first charge."""
    new = Charge(id=f"ch_{uuid.uuid4().hex[:12]}", cents=cents).model_dump()
    return Charge(**await store.update(("charges", idempotency_key), lambda first: first or new))
