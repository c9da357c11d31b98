"""The errors of signing, and of reading other servers' documents."""

from fedify_netlify.errors import DoNotRetry, FedifyNetlifyError
from fedify_netlify.http.errors import DeliveryError


class InvalidKeyError(DoNotRetry, ValueError):
    """A private key is unusable. The message never quotes it."""


class MissingExtraError(FedifyNetlifyError, ImportError):
    """Signing and sanitising need the `delivery` extra."""


class ActivityRefusedError(DeliveryError, DoNotRetry):
    """An inbox will never take this activity, as when it is too large."""


class DocumentRefusedError(DeliveryError, DoNotRetry):
    """Another server's answer is no ActivityPub document, or is not of that server's origin."""
