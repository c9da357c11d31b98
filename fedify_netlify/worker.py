"""Serves the `remote` consumers to their exported functions, as an ASGI or a WSGI app."""

from fedify_netlify.hosts.worker.mounting import mount_asgi, mount_wsgi
from fedify_netlify.hosts.worker.service import create_asgi_app, create_wsgi_app

__all__ = ["create_asgi_app", "create_wsgi_app", "mount_asgi", "mount_wsgi"]
