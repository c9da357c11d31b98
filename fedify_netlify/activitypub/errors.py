"""The errors of signing."""

from fedify_netlify.errors import DoNotRetry, FedifyNetlifyError


class InvalidKeyError(DoNotRetry, ValueError):
    """A private key is unusable. The message never quotes it."""


class MissingExtraError(FedifyNetlifyError, ImportError):
    """Signing needs the `delivery` extra."""
