import io
import os
import traceback

import sentry_sdk

from fedify_netlify import load

sentry_sdk.init(os.environ.get("SENTRY_DSN"))
site = load()
federation = site.federation("main")


@federation.task("thumbnail")
async def thumbnail(ctx, name: str) -> list[int]:
    from PIL import Image

    picture = await site.files.get(f"pictures/{name}")
    image = Image.open(io.BytesIO(picture.data))
    image.thumbnail((16, 16))
    image.save(jpeg := io.BytesIO(), "JPEG")
    await site.files.put(f"thumbnails/{name}", jpeg.getvalue(), content_type="image/jpeg")
    return list(image.size)


@federation.task("caption")
def caption(ctx, text: str):
    import jinja2

    html = jinja2.Template("<p>{{ text }}</p>", autoescape=True).render(text=text)
    ctx.stores["db"].update(("captions",), lambda all: [*all, html], default=[])


@federation.task("charge")
def charge(ctx, url: str) -> list[str]:
    import stripe

    client = stripe.StripeClient("sk_test_1", base_addresses={"api": url})
    customer = client.v1.customers.create({"email": "a@example.com"})
    with open(stripe.ca_bundle_path) as roots:
        assert "BEGIN CERTIFICATE" in roots.read()
    return [type(customer).__name__, customer["form"]]


@federation.task("inspect")
def inspect(ctx, data: bytes):
    from PIL import Image

    try:
        Image.open(io.BytesIO(data))
    except OSError:
        ctx.stores["db"].set(("traceback",), traceback.format_exc())
        raise ValueError("that is no picture") from None
