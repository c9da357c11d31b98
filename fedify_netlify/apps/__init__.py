"""Runs ASGI and WSGI apps, in the same way inside a function and on the local platform.

Each cold start imports all but declared.py and routes.py, so the rest must not import pydantic,
the generated models or httpx.
"""
