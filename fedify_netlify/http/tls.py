"""The authorities that our connections trust."""

import os
import ssl
from functools import cache

from fedify_netlify.errors import ServiceError


def ssl_context() -> ssl.SSLContext:
    return _trusting(os.environ.get("SSL_CERT_FILE"))


@cache
def _trusting(file: str | None) -> ssl.SSLContext:
    """Shared, since each one reads every authority's certificate."""
    try:
        # A function always has that variable, and so starts without httpx.
        if file:
            return ssl.create_default_context(cafile=file)
        import httpx

        return httpx.create_ssl_context()
    except OSError as error:
        raise ServiceError(f"No connection can be opened. Check SSL_CERT_FILE: {error}") from None
