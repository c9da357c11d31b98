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


def is_temporary(error: DeliveryError) -> bool:
    """Whether the same fetch may well succeed later."""
    if isinstance(error, DoNotRetry):
        return False
    return error.status is None or error.status >= 500 or error.status in (408, 429)
