"""How a request fails."""

from fedify_netlify.errors import DoNotRetry, FedifyNetlifyError, ServiceError


class NoResponseError(ServiceError):
    """A back end gave no answer. `maybe_received` is False only if no connection was ever made."""

    def __init__(self, message: str, *, maybe_received: bool = True) -> None:
        super().__init__(message)
        self.maybe_received = maybe_received


def no_answer(host: str, cause: Exception, *, maybe_received: bool = True) -> NoResponseError:
    message = f"no answer from {host}: {str(cause) or type(cause).__name__}"
    return NoResponseError(message, maybe_received=maybe_received)


class DeliveryError(FedifyNetlifyError):
    """Another server did not accept a request. `status` is None if it gave no answer."""

    def __init__(self, message: str, *, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class AddressRefusedError(DeliveryError, DoNotRetry):
    """Another server's address is private or malformed. Nothing was sent to it."""
