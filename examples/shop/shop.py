"""The shop's background work."""

from pydantic import BaseModel, Field
from services import Charge, Mail, charge_card, send_mail, store

from fedify_netlify import Context, ScheduledRun, load

federation = load().federation("main")


class SignUp(BaseModel):
    email: str = Field(pattern=r"^[^@\s]+@[^@\s]+$", max_length=254)


class Order(BaseModel):
    id: str = Field(min_length=1, max_length=100)
    email: str = Field(min_length=1, max_length=254)
    cents: int = Field(gt=0)


@federation.task("mail")
async def mail(ctx: Context, letter: Mail) -> None:
    """Every mail goes through this task, which the YAML holds to ten a second."""
    await send_mail(letter)


async def post(*letters: Mail) -> None:
    await mail.enqueue_many(letters)


@federation.task("sign-up")
async def sign_up(ctx: Context, form: SignUp) -> bool:
    link = f"{ctx.base_url}/api/confirm/{ctx.message_id}"
    for campaign in ("welcome", "reminder"):
        letter = Mail(campaign=campaign, to=form.email, text=f"Please confirm: {link}")
        await ctx.step(campaign, post, letter)
        if await ctx.wait_for("confirmed", timeout="3d"):
            await store.set(("subscribers", form.email), True)
            return True
    return False


@federation.task("fulfil")
async def fulfil(ctx: Context, order: Order) -> Charge:
    # A retry skips this step. The key covers a kill between the charge and its record.
    charge = await ctx.step("charge", charge_card, order.cents, idempotency_key=order.id)
    text = f"We charged {charge.cents / 100:.2f} as {charge.id}."
    await ctx.step("receipt", post, Mail(campaign=f"receipt/{order.id}", to=order.email, text=text))
    return charge


async def subscribers() -> list[str]:
    return [key[-1] async for key in store.list_keys(("subscribers",))]


@federation.task("digest")
async def digest(ctx: Context, run: ScheduledRun) -> int:
    campaign = f"digest/{ctx.message_id}"
    addresses = await ctx.step("subscribers", subscribers)
    text = f"New in the shop on {run.scheduled_at:%d %B}."
    letters = [Mail(campaign=campaign, to=to, text=text) for to in addresses]
    # A mail that keeps failing becomes a dead letter, and the others still go.
    return (await ctx.map("mails", mail, letters, return_exceptions=True)).count(None)
