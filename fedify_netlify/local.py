"""Netlify's router and Blobs on loopback, for development and tests."""

from fedify_netlify.hosts.local.clock import VirtualClock
from fedify_netlify.hosts.local.platform import LocalPlatform
from fedify_netlify.hosts.local.workloads.draining import DrainError

__all__ = ["DrainError", "LocalPlatform", "VirtualClock"]
