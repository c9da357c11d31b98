"""The errors of actors."""

from fedify_netlify.errors import FedifyNetlifyError


class ActorKeyError(FedifyNetlifyError):
    """The actor's key is not the one that other servers know it by. Nothing was signed."""


class AddressChangedError(FedifyNetlifyError):
    """The site's address is not the one that other servers know its actors by. Nothing was sent."""


class FeedError(FedifyNetlifyError):
    """A feed could not be fetched or read. No post was changed."""


class NotFoundError(FedifyNetlifyError, LookupError):
    """The actor has no such post or follower, or an addressed account does not exist."""
