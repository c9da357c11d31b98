"""Netlify's router and Blobs on loopback, for development and tests."""

from fedify_netlify.hosts.local.clock import VirtualClock
from fedify_netlify.hosts.local.draining import DrainError
from fedify_netlify.hosts.local.platform import LocalPlatform

__all__ = ["DrainError", "LocalPlatform", "VirtualClock"]
