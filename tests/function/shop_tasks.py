"""Ordinary work with ordinary packages. The tests add it to the starter's app."""

import io
from typing import TYPE_CHECKING

import jinja2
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


@federation.on("Like")
def liked(ctx: Context, activity):
    pass
