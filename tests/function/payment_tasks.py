"""Calls to other services. The tests add it to the starter's app."""

import os

import requests
import stripe
from app import federation


def note(ctx, name, value):
    ctx.stores["main"].update(("notes", name), lambda notes: [*notes, value], default=[])


@federation.task("charge")
def charge(ctx, email: str):
    client = stripe.StripeClient("sk_test_1", base_addresses={"api": os.environ["MOCK_URL"]})
    note(ctx, "charge", client.v1.customers.create({"email": email})["form"])
    note(ctx, "charge", requests.post(os.environ["MOCK_URL"], data=email, timeout=30).text)
