"""Ordinary work with ordinary packages. The tests add it to the starter's app."""

import io
import os
import traceback
from typing import TYPE_CHECKING

import jinja2
import requests
import stripe
from app import federation
from PIL import Image

if TYPE_CHECKING:
    from fedify_netlify.federation import Context


def note(ctx, name, value):
    ctx.stores["main"].update(("notes", name), lambda notes: [*notes, value], default=[])


@federation.task("thumbnail")
def thumbnail(ctx, picture: bytes):
    image = Image.open(io.BytesIO(picture))
    image.thumbnail((16, 16))
    image.save(jpeg := io.BytesIO(), "JPEG")
    note(ctx, "thumbnail", [Image.open(jpeg).format, *Image.open(jpeg).size])


@federation.task("render")
def render(ctx: Context, name: str):
    note(ctx, "render", jinja2.Template("<p>{{ name }}</p>", autoescape=True).render(name=name))


@federation.task("count")
def count(ctx, number: int):
    if number == 2 and ctx.attempt == 0:
        raise RuntimeError("once")
    note(ctx, "count", number)


@federation.task("charge")
def charge(ctx, email: str):
    client = stripe.StripeClient("sk_test_1", base_addresses={"api": os.environ["MOCK_URL"]})
    note(ctx, "charge", client.v1.customers.create({"email": email})["form"])
    note(ctx, "charge", requests.post(os.environ["MOCK_URL"], data=email, timeout=30).text)


@federation.task("trace")
def trace(ctx, url: str):
    try:
        requests.get(url, timeout=30)
    except ValueError:
        note(ctx, "trace", traceback.format_exc())


@federation.on("Like")
def liked(ctx: Context, activity):
    pass
