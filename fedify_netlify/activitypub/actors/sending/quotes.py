"""Consent to quotes (FEP-044f). Anyone may quote, so an authorization is never stored."""

from urllib.parse import urlencode

from fedify_netlify.activitypub.actors.stored.home import Json
from fedify_netlify.activitypub.shape import PUBLIC

POLICY = {"canQuote": {"automaticApproval": [PUBLIC]}}
REQUEST_TYPES = {"QuoteRequest", "https://w3id.org/fep/044f#QuoteRequest"}


def stamp(post: Json, quoter: str, quote_id: str) -> Json:
    address = post["id"].replace("/ap/posts/", "/ap/quotes/", 1)
    return {
        "id": f"{address}?{urlencode({'by': quoter, 'in': quote_id})}",
        "type": "QuoteAuthorization",
        "attributedTo": post["attributedTo"],
        "interactingObject": quote_id,
        "interactionTarget": post["id"],
    }
