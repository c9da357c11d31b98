"""Cloudflare's D1, Workers KV and Queues."""
