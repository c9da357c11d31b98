"""HTTP in both directions: messages, ASGI and WSGI, retries, and the guarded fetch."""
